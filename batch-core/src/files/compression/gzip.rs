//! gzip (RFC 1952).

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::bufread::GzDecoder;
use flate2::write::DeflateEncoder;

use super::{Compression, Digest, Stream};

pub const GZIP: Compression = Compression {
    decompress: |source| {
        let source = BufReader::with_capacity(1 << 15, source);
        Ok(Box::new(Members(Some(GzDecoder::new(source)))))
    },
    // Deflate, with no name or time, from an unknown system.
    header: |_| vec![0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff],
    compress: |bytes| {
        let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::default());
        // A flush ends on a whole byte, and leaves the stream open.
        encoder.write_all(bytes).and_then(|()| encoder.flush())?;
        Ok(std::mem::take(encoder.get_mut()))
    },
    digest: |state| Box::new(crc32fast::Hasher::new_with_initial(state)),
};

impl Digest for crc32fast::Hasher {
    fn add(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }

    fn state(&self) -> Option<u32> {
        Some(self.clone().finalize())
    }

    fn trailer(&self, len: u64) -> Vec<u8> {
        let empty_last_block = [3, 0];
        let (checksum, len) = (self.clone().finalize().to_le_bytes(), (len as u32).to_le_bytes());
        [&empty_last_block[..], &checksum, &len].concat()
    }
}

/// Any number of members, and then the zeros with which tapes and `tar` fill their last block.
struct Members(Option<GzDecoder<BufReader<Stream>>>);

impl Read for Members {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            if let len @ 1.. = member.read(buffer)? {
                return Ok(len);
            }
            let has_next = is_at_member(member.get_mut())?;
            self.0 =
                self.0.take().filter(|_| has_next).map(|done| GzDecoder::new(done.into_inner()));
        }
        Ok(0)
    }
}

fn is_at_member(source: &mut impl BufRead) -> io::Result<bool> {
    if source.fill_buf()?.first().is_some_and(|byte| *byte != 0) {
        return Ok(true);
    }
    while let zeros @ [_, ..] = source.fill_buf()? {
        if zeros.iter().any(|byte| *byte != 0) {
            let problem = "it has zeros between its parts, so some may be lost; fetch it again";
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        let len = zeros.len();
        source.consume(len);
    }
    Ok(false)
}
