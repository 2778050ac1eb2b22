//! Which build of a program this process is.

use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{env, io};

use elf::ElfStream;
use elf::endian::AnyEndian;
use etcetera::BaseStrategy;

use crate::disk::checksum;
use crate::value::{fingerprint, random_id};

/// A digest of this executable. One that cannot be read is like no other.
pub(crate) fn digest() -> u64 {
    static DIGEST: LazyLock<u64> = LazyLock::new(|| read().unwrap_or_else(|_| random_id() as u64));
    *DIGEST
}

fn read() -> io::Result<u64> {
    let path = env::current_exe()?;
    let file = File::open(&path)?;
    // Reading all of it costs more than a small job does, and many linkers have done that.
    match linkers_digest(&file) {
        Some(digest) => Ok(fingerprint(&(file.metadata()?.len(), digest))),
        None => own_digest(file, &path),
    }
}

/// It is kept in the user's cache, if there is one, for as long as the file's stamp stays.
fn own_digest(mut file: File, path: &Path) -> io::Result<u64> {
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
    // The search for a build id has moved through it.
    file.rewind()?;
    let digest = fingerprint(&checksum(&mut file, u64::MAX)?);
    if let Some((note, folder)) = note {
        let _ =
            fs::create_dir_all(folder).and_then(|()| fs::write(note, format!("{stamp}{digest}\n")));
    }
    Ok(digest)
}

fn linkers_digest(file: &File) -> Option<u64> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let header = *elf.section_header_by_name(".note.gnu.build-id").ok()??;
    Some(fingerprint(elf.section_data(&header).ok()?.0))
}

#[cfg(test)]
mod tests {
    use std::io::SeekFrom;

    use super::*;

    #[test]
    fn builds_that_differ_only_at_their_start_have_other_digests() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let digest = |name: &str, content: &str| {
            fs::write(folder.path().join(name), content)?;
            let mut file = File::open(folder.path().join(name))?;
            file.seek(SeekFrom::End(-4))?;
            // A path without a name has no place in the cache.
            own_digest(file, Path::new(""))
        };
        assert_ne!(digest("old", "rate 5; tail")?, digest("new", "rate 7; tail")?);
        Ok(())
    }
}
