//! A zip archive that is only ever appended to, and whose state fits a checkpoint.

use std::io::Write;

use batch_core::connect::OutputFile;
use batch_core::{Context, Result};
use crc32fast::Hasher;
use flate2::Compression;
use flate2::write::DeflateEncoder;
use serde::{Deserialize, Serialize};

/// Version 2.0, sizes after the content, Deflate, and midnight of 1980-01-01.
const METHOD: [u8; 10] = [20, 0, 8, 0, 8, 0, 0, 0, 0x21, 0];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

/// Compressed bytes that may follow any others.
pub struct Piece {
    packed: Vec<u8>,
    len: u64,
    checksum: u32,
}

impl Piece {
    pub fn of(bytes: &[u8]) -> Result<Self> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(2));
        // A flush ends on a whole byte, and leaves the stream open.
        encoder.write_all(bytes).and_then(|()| encoder.flush())?;
        Ok(Self {
            packed: std::mem::take(encoder.get_mut()),
            len: bytes.len() as u64,
            checksum: crc32fast::hash(bytes),
        })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Archive(Vec<Member>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Member {
    name: String,
    offset: u64,
    checksum: u32,
    packed: u64,
    len: u64,
}

fn word(number: u64) -> Result<[u8; 4]> {
    let word = u32::try_from(number).ok().filter(|word| *word < u32::MAX);
    word.map(u32::to_le_bytes)
        .context("a workbook, and the XML of each sheet, can have at most 4 GiB; write several")
}

impl Member {
    fn sizes(&self) -> Result<Vec<u8>> {
        Ok([self.checksum.to_le_bytes(), word(self.packed)?, word(self.len)?].concat())
    }

    fn name_len(&self) -> [u8; 2] {
        (self.name.len() as u16).to_le_bytes()
    }
}

impl Archive {
    pub fn begin(&mut self, name: &str, file: &mut OutputFile) -> Result<()> {
        let member = Member { name: name.into(), offset: file.offset(), ..Member::default() };
        file.append(
            &[
                &b"PK\x03\x04"[..],
                &METHOD,
                &member.sizes()?,
                &member.name_len(),
                &[0; 2],
                name.as_bytes(),
            ]
            .concat(),
        )?;
        self.0.push(member);
        Ok(())
    }

    pub fn append(&mut self, piece: &Piece, file: &mut OutputFile) -> Result<()> {
        let member = self.0.last_mut().context("no part has been begun")?;
        let mut checksum = Hasher::new_with_initial(member.checksum);
        checksum.combine(&Hasher::new_with_initial_len(piece.checksum, piece.len));
        (member.checksum, member.len) = (checksum.finalize(), member.len + piece.len);
        member.packed += piece.packed.len() as u64;
        word(member.len.max(file.offset())).and_then(|_| file.append(&piece.packed))
    }

    /// Appends the `last` of a member's content.
    pub fn end(&mut self, last: &str, file: &mut OutputFile) -> Result<()> {
        let mut piece = Piece::of(last.as_bytes())?;
        piece.packed.extend(EMPTY_LAST_BLOCK);
        self.append(&piece, file)?;
        file.append(&[&b"PK\x07\x08"[..], &self.0[self.0.len() - 1].sizes()?].concat())
    }

    pub fn finish(&self, file: &mut OutputFile) -> Result<()> {
        let mut directory = Vec::new();
        for member in &self.0 {
            let (sizes, offset) = (member.sizes()?, word(member.offset)?);
            directory.extend(
                [
                    &b"PK\x01\x02\x14\0"[..],
                    &METHOD,
                    &sizes,
                    &member.name_len(),
                    &[0; 12],
                    &offset,
                    member.name.as_bytes(),
                ]
                .concat(),
            );
        }
        let (count, len) =
            (u16::try_from(self.0.len())?.to_le_bytes(), word(directory.len() as u64)?);
        file.append(
            &[
                &directory[..],
                b"PK\x05\x06\0\0\0\0",
                &count,
                &count,
                &len,
                &word(file.offset())?,
                &[0; 2],
            ]
            .concat(),
        )
    }
}
