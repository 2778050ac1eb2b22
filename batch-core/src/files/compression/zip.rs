//! Zip archives. Their directory is at the end, so it is read apart from their content.

use std::io::{self, Read, Seek, Take};

use anyhow::{Context, Result, bail, ensure};
use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use super::Stream;
use crate::secret::quoted;
use crate::text::{list, thousands};

const ALWAYS_ALLOWED: u64 = 1 << 30;
/// Fixed-width text with much padding reaches half of this.
const MOST_RATIO: u64 = 200;

pub fn open(
    directory: impl Read + Seek,
    mut stream: Stream,
    name: Option<&str>,
    limit: Option<u64>,
) -> Result<Stream> {
    let mut archive = ZipArchive::new(directory)
        .context("it is no whole zip archive, so it may have been cut off")?;
    let index = choose(&archive, name)?;
    let member = archive.by_index_raw(index)?;
    let (len, packed) = (member.size(), member.compressed_size());
    let limit = limit.unwrap_or(packed.saturating_mul(MOST_RATIO).max(ALWAYS_ALLOWED));
    ensure!(
        len <= limit,
        "it expands to {} bytes, which is more than {}; if that is right, raise `.max_expanded_bytes(..)`",
        thousands(len),
        thousands(limit)
    );
    ensure!(!member.encrypted(), "the archive has a password; unpack it in an earlier step");
    let start = member.data_start().context("the archive does not say where its file starts")?;
    io::copy(&mut (&mut stream).take(start), &mut io::sink())?;
    let content = match member.compression() {
        CompressionMethod::STORE => Content::Stored(stream.take(packed)),
        CompressionMethod::DEFLATE => Content::Deflated(DeflateDecoder::new(stream.take(packed))),
        _ => bail!(
            "only the usual method, Deflate, can be read; unpack the archive in an earlier step"
        ),
    };
    Ok(Box::new(Checked { content: CrcReader::new(content), left: len, checksum: member.crc32() }))
}

fn choose(archive: &ZipArchive<impl Read + Seek>, wanted: Option<&str>) -> Result<usize> {
    let mut files = Vec::new();
    for (index, name) in archive.file_names().enumerate() {
        let name = name?;
        // Folders, and what a Mac adds.
        if !(name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store")) {
            files.push((index, name));
        }
    }
    let names = list(files.iter().map(|(_, name)| quoted(name)));
    match (&files[..], wanted) {
        ([], _) => bail!("the archive is empty"),
        ([(index, _)], None) => Ok(*index),
        (_, None) => bail!("the archive has {names}; name one with `.member(..)`"),
        (_, Some(wanted)) => {
            (files.iter().find(|(_, name)| name == wanted).map(|(index, _)| *index))
                .with_context(|| format!("the archive has no {}, but {names}", quoted(wanted)))
        }
    }
}

enum Content {
    Stored(Take<Stream>),
    Deflated(DeflateDecoder<Take<Stream>>),
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Stored(stream) => stream.read(buffer),
            Self::Deflated(decoder) => decoder.read(buffer),
        }
    }
}

/// Fails unless the content is what the directory has promised.
struct Checked {
    content: CrcReader<Content>,
    left: u64,
    checksum: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = || io::Error::other("the archive is damaged; fetch it again");
        let len = self.content.read(buffer)?;
        self.left = self.left.checked_sub(len as u64).ok_or_else(damaged)?;
        if len == 0 && !buffer.is_empty() {
            if self.left > 0 || self.content.crc().sum() != self.checksum {
                return Err(damaged());
            }
            let rest = match self.content.get_mut() {
                Content::Stored(stream) => stream,
                Content::Deflated(decoder) => decoder.get_mut(),
            };
            io::copy(rest.get_mut(), &mut io::sink())?;
        }
        Ok(len)
    }
}
