//! Zstandard (RFC 8878).

use std::io::{self, Write};

use xxhash_rust::xxh64::Xxh64;
use zstd::zstd_safe::CParameter;

use super::{Compression, Digest};

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const EMPTY_LAST_BLOCK: [u8; 3] = [1, 0, 0];
const WINDOW_LOG: u8 = 20;
const WINDOW: u8 = (WINDOW_LOG - 10) << 3;
/// With a checksum, and the content's length in 8 bytes.
const DESCRIPTOR: u8 = 0b1100_0100;

pub const ZSTD: Compression = Compression {
    decompress: |source| Ok(Box::new(zstd::Decoder::new(source)?)),
    // Python's `zstandard.decompress` needs the length. To libzstd, the greatest is unknown.
    header: |len| {
        [&MAGIC[..], &[DESCRIPTOR, WINDOW], &len.unwrap_or(u64::MAX).to_le_bytes()].concat()
    },
    compress,
    digest: |_| Box::new(Xxh64::new(0)),
};

/// An upload can be neither overwritten nor read back, so its frame has no length or checksum.
pub const UPLOADED: Compression = Compression {
    header: |_| [&MAGIC[..], &[0, WINDOW]].concat(),
    digest: |_| Box::new(Unchecked),
    ..ZSTD
};

/// Ordinary blocks may repeat the offsets and tables of those before them. But what libzstd gives
/// to a worker thread, after the first job, can follow anything: that is how it works in parallel.
/// So a byte is spent on the first job, which also takes the frame's header with it.
fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
    let no_overlap = CParameter::OverlapSizeLog(1);
    let (window, job) =
        (CParameter::WindowLog(WINDOW_LOG.into()), CParameter::JobSize(1 << WINDOW_LOG));
    for parameter in [CParameter::NbWorkers(1), no_overlap, window, job] {
        encoder.set_parameter(parameter)?;
    }
    encoder.write_all(&[0]).and_then(|()| encoder.flush())?;
    encoder.get_mut().clear();
    encoder.write_all(bytes).and_then(|()| encoder.flush())?;
    Ok(std::mem::take(encoder.get_mut()))
}

impl Digest for Xxh64 {
    fn add(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }

    fn state(&self) -> Option<u32> {
        None
    }

    fn trailer(&self, _: u64) -> Vec<u8> {
        [&EMPTY_LAST_BLOCK[..], &(self.digest() as u32).to_le_bytes()].concat()
    }
}

struct Unchecked;

impl Digest for Unchecked {
    fn add(&mut self, _: &[u8]) {}

    fn state(&self) -> Option<u32> {
        Some(0)
    }

    fn trailer(&self, _: u64) -> Vec<u8> {
        EMPTY_LAST_BLOCK.into()
    }
}
