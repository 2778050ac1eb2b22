//! A record of a run: the lengths of its key and its body, its tag, the key, and the body.

use anyhow::{Result, ensure};

pub const HEADER: usize = 16;
const LONGEST_MB: usize = 1000;

/// Eight bytes that go with a record, for its owner to give a meaning.
pub type Tag = u64;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Packed.
    pub key: &'a [u8],
    pub body: &'a [u8],
    pub tag: Tag,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(super) fn append_to(self, out: &mut Vec<u8>) -> Result<()> {
        let Self { key, body, tag } = self;
        ensure!(
            key.len() + body.len() <= LONGEST_MB * 1_000_000,
            "an item of over {LONGEST_MB} MB cannot be spilled"
        );
        let header = key.len() as u128 | (body.len() as u128) << 32 | u128::from(tag) << 64;
        out.extend_from_slice(&header.to_le_bytes());
        out.extend_from_slice(key);
        out.extend_from_slice(body);
        Ok(())
    }

    /// The length of the one that `bytes` begin with, if they have its header.
    #[inline(always)]
    pub(super) fn len_at(bytes: &[u8]) -> Option<usize> {
        let header = u128::from_le_bytes(*bytes.first_chunk()?);
        Some(HEADER + header as u32 as usize + (header >> 32) as u32 as usize)
    }

    /// `bytes` are one whole record.
    #[inline(always)]
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        let (header, rest) = bytes.split_first_chunk().unwrap_or((&[0; HEADER], &[]));
        let header = u128::from_le_bytes(*header);
        let (key, body) = rest.split_at(header as u32 as usize);
        Self { key, body, tag: (header >> 64) as u64 }
    }
}
