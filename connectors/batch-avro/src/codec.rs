//! The compression of blocks.

use std::io::{Read, Write};

use batch_core::connect::quoted;
use batch_core::{Context, Result, ensure};
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

/// Of one block. Writers end theirs at 64 kB to a few megabytes.
pub const MOST_BYTES: usize = 256 << 20;

/// How the blocks of an Avro file are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    None,
    /// In the way that every reader knows.
    #[default]
    Deflate,
    /// Fastest.
    Snappy,
    /// Smallest.
    Zstd,
}

impl Codec {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "null",
            Self::Deflate => "deflate",
            Self::Snappy => "snappy",
            Self::Zstd => "zstandard",
        }
    }

    pub(crate) fn by_name(name: &str) -> Result<Self> {
        let known = [Self::None, Self::Deflate, Self::Snappy, Self::Zstd]
            .into_iter()
            .find(|codec| codec.name() == name);
        known.with_context(|| {
            format!(
                "its codec is {}, and only deflate, snappy and zstandard can be read",
                quoted(name)
            )
        })
    }

    pub(crate) fn compress(self, bytes: &[u8]) -> Result<Vec<u8>> {
        Ok(match self {
            Self::None => bytes.into(),
            Self::Deflate => {
                let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(bytes).and_then(|()| encoder.finish())?
            }
            Self::Snappy => [
                &snap::raw::Encoder::new().compress_vec(bytes)?[..],
                &crc32fast::hash(bytes).to_be_bytes(),
            ]
            .concat(),
            Self::Zstd => zstd::bulk::compress(bytes, 1)?,
        })
    }

    pub(crate) fn decompress(self, packed: &[u8]) -> Result<Vec<u8>> {
        const TOO_LARGE: &str = "it expands to more than 256 MiB";
        let (mut bytes, limit) = (Vec::with_capacity(packed.len() * 4), MOST_BYTES as u64 + 1);
        match self {
            Self::None => bytes.extend_from_slice(packed),
            Self::Deflate => {
                DeflateDecoder::new(packed).take(limit).read_to_end(&mut bytes)?;
            }
            Self::Zstd => {
                zstd::Decoder::with_buffer(packed)?.take(limit).read_to_end(&mut bytes)?;
            }
            Self::Snappy => {
                let (packed, checksum) = packed.split_last_chunk().context("it has no checksum")?;
                ensure!(snap::raw::decompress_len(packed)? <= MOST_BYTES, TOO_LARGE);
                bytes = snap::raw::Decoder::new().decompress_vec(packed)?;
                ensure!(
                    crc32fast::hash(&bytes).to_be_bytes() == *checksum,
                    "its checksum is wrong"
                );
            }
        }
        ensure!(bytes.len() <= MOST_BYTES, TOO_LARGE);
        Ok(bytes)
    }
}
