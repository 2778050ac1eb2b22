//! gzip, zstd and zip, by a file's extension.

#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "zip")]
pub mod zip;
#[cfg(feature = "zstd")]
mod zstd;

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, bail};

use crate::location::is_url;

pub type Stream = Box<dyn Read + Send>;

#[derive(Clone, Copy)]
pub struct Compression {
    pub decompress: fn(Stream) -> io::Result<Stream>,
    /// The start of a member or frame, with the length of its content once that is known.
    pub header: fn(Option<u64>) -> Vec<u8>,
    /// Makes blocks that may follow any others, so that pieces can be compressed side by side and
    /// a file can be cut between them.
    pub compress: fn(&[u8]) -> io::Result<Vec<u8>>,
    /// From a [state](Digest::state), which is 0 at the start.
    pub digest: fn(u32) -> Box<dyn Digest>,
}

/// The checksum of a member's content.
pub trait Digest: Send {
    fn add(&mut self, bytes: &[u8]);

    /// What it can go on from, unless that would put some of the content in the store.
    fn state(&self) -> Option<u32>;

    /// What ends the member, after `len` bytes of content.
    fn trailer(&self, len: u64) -> Vec<u8>;
}

impl Compression {
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let (feature, built) = match extension(path).as_str() {
            "gz" | "gzip" => ("gzip", GZIP),
            "zst" | "zstd" => ("zstd", ZSTD.map(|forms| forms[usize::from(is_url(path))])),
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

pub fn is_zip(path: &Path) -> bool {
    extension(path) == "zip"
}

/// `path` without the extension of its compression.
pub fn uncompressed_name(path: &Path) -> &Path {
    match Compression::of(path) {
        Ok(None) if !is_zip(path) => path,
        _ => path.file_stem().map_or(path, Path::new),
    }
}

const GZIP: Option<Compression> = cfg_select! {
    feature = "gzip" => Some(gzip::GZIP),
    _ => None,
};

const ZSTD: Option<[Compression; 2]> = cfg_select! {
    feature = "zstd" => Some([zstd::ZSTD, zstd::UPLOADED]),
    _ => None,
};
