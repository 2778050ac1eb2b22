//! Which build of a program this process is.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::{env, io};

use etcetera::BaseStrategy;

use crate::disk::checksum;
use crate::value::{fingerprint, random_id};

/// A digest of this executable. One that cannot be read is like no other.
pub(crate) fn digest() -> u64 {
    static DIGEST: LazyLock<u64> = LazyLock::new(|| read().unwrap_or_else(|_| random_id() as u64));
    *DIGEST
}

/// Reading all of it costs more than a small job does. So the digest is kept in the user's cache, if
/// there is one, for as long as the file's stamp stays.
fn read() -> io::Result<u64> {
    let path = env::current_exe()?;
    let mut file = File::open(&path)?;
    let meta = file.metadata()?;
    let stamp =
        format!("{:?} ", (meta.dev(), meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()));
    let folder = etcetera::choose_base_strategy().map(|base| base.cache_dir().join("batch-core"));
    let note = folder.ok().zip(path.file_name()).map(|(folder, name)| (folder.join(name), folder));
    let text =
        note.as_ref().and_then(|(note, _)| fs::read_to_string(note).ok()).unwrap_or_default();
    // Without its line end, it may be half written.
    if let Some(Ok(digest)) =
        text.strip_prefix(&stamp).and_then(|rest| rest.strip_suffix('\n')).map(str::parse)
    {
        return Ok(digest);
    }
    let digest = fingerprint(&checksum(&mut file, u64::MAX)?);
    if let Some((note, folder)) = note {
        let _ =
            fs::create_dir_all(folder).and_then(|()| fs::write(note, format!("{stamp}{digest}\n")));
    }
    Ok(digest)
}
