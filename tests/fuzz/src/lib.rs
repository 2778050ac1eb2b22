//! What the fuzz targets share.

use std::io::Write;

use batch_core::prelude::*;
use tempfile::NamedTempFile;

pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().expect("a temporary file");
    file.write_all(bytes).expect("room for it");
    file
}

/// Every item, if no record is bad. It reads on past bad ones, and renders their messages.
pub fn read_all<T>(items: impl IntoIterator<Item = Result<T>>) -> Option<Vec<T>> {
    let results: Vec<_> =
        items.into_iter().map(|item| item.map_err(|e| format!("{e:#}"))).collect();
    results.into_iter().map(Result::ok).collect()
}

/// Whether a byte order mark may change how the bytes are decoded, which the oracles do not know.
pub fn is_marked(bytes: &[u8]) -> bool {
    matches!(bytes, [0xEF | 0xFE | 0xFF, ..])
}
