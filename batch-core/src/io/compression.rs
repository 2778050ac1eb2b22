//! gzip and zstd, by a file's extension.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, bail};

pub type Stream = Box<dyn Read + Send>;

#[derive(Clone, Copy)]
pub struct Compression {
    pub decompress: fn(Stream) -> io::Result<Stream>,
    /// Makes one whole member or frame. A file may have any number, so it can be cut between them.
    pub compress: fn(&[u8]) -> io::Result<Vec<u8>>,
}

impl Compression {
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let (feature, built) = match extension(path).as_str() {
            "gz" | "gzip" => ("gzip", GZIP),
            "zst" | "zstd" => ("zstd", ZSTD),
            _ => return Ok(None),
        };
        if built.is_none() {
            bail!("a .{} file needs batch-core's cargo feature `{feature}`", extension(path));
        }
        Ok(built)
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// `path` without the extension of its compression.
pub fn uncompressed_name(path: &Path) -> &Path {
    match Compression::of(path) {
        Ok(None) => path,
        _ => path.file_stem().map_or(path, Path::new),
    }
}

const GZIP: Option<Compression> = cfg_select! {
    feature = "gzip" => Some(Compression {
        decompress: |source| Ok(Box::new(flate2::read::MultiGzDecoder::new(source))),
        compress: |bytes| {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            io::Write::write_all(&mut encoder, bytes).and_then(|()| encoder.finish())
        },
    }),
    _ => None,
};

const ZSTD: Option<Compression> = cfg_select! {
    feature = "zstd" => Some(Compression {
        decompress: |source| Ok(Box::new(zstd::Decoder::new(source)?)),
        compress: |bytes| {
            let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
            compressor.include_checksum(true).and_then(|()| compressor.compress(bytes))
        },
    }),
    _ => None,
};
