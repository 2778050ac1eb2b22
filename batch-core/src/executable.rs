//! Which build of a program this process is.

use std::fs::File;
use std::sync::LazyLock;
use std::{env, io};

use elf::ElfStream;
use elf::endian::AnyEndian;

use crate::disk::checksum;
use crate::value::{fingerprint, random_id};

/// A digest of this executable. One that cannot be read is like no other.
pub(crate) fn digest() -> u64 {
    static DIGEST: LazyLock<u64> = LazyLock::new(|| read().unwrap_or_else(|_| random_id() as u64));
    *DIGEST
}

fn read() -> io::Result<u64> {
    let open = || File::open(env::current_exe()?);
    let file = open()?;
    // Reading all of it would cost more than a small job does, and most linkers have done that.
    Ok(match linkers_digest(&file) {
        Some(digest) => fingerprint(&(file.metadata()?.len(), digest)),
        None => fingerprint(&checksum(&mut open()?, u64::MAX)?),
    })
}

fn linkers_digest(file: &File) -> Option<u64> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let header = *elf.section_header_by_name(".note.gnu.build-id").ok()??;
    Some(fingerprint(elf.section_data(&header).ok()?.0))
}
