//! Where binary records end, since any byte may be a part of one.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Machine;
use crate::connect::format::{Bounds, Head, Sniffed};
use crate::connect::{BadRecord, Wrapping};
use crate::io::fixed::{FixedWidth, Layout};

pub const DESCRIPTOR_BYTES: usize = 4;
/// In EBCDIC and in ASCII.
const LINE_ENDS: [&[u8]; 6] = [b"\x0d\x25", b"\x0d\x15", b"\x15", b"\x25", b"\r\n", b"\n"];

/// The four bytes before each record of a variable-length file, which give its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Descriptor {
    /// IBM's RDW: two bytes that count the descriptor too, with the high byte first, and two zeros.
    Ibm,
    /// The same without counting the descriptor, as GnuCOBOL writes it.
    Exclusive,
    /// Two zeros, and two bytes that do not count the descriptor, with the low byte first.
    LittleEndian,
}

impl Descriptor {
    /// That of the record at the start of `bytes`, with its descriptor.
    fn len(self, bytes: &[u8]) -> Option<usize> {
        let len = match (self, *bytes.first_chunk()?) {
            (Self::Ibm, [high, low, 0, 0]) => usize::from(u16::from_be_bytes([high, low])),
            (Self::Exclusive, [high, low, 0, 0]) | (Self::LittleEndian, [0, 0, low, high]) => {
                usize::from(u16::from_be_bytes([high, low])) + DESCRIPTOR_BYTES
            }
            _ => 0,
        };
        (len > DESCRIPTOR_BYTES).then_some(len)
    }

    /// Puts one before the record in `out[start..]`.
    pub fn insert(self, out: &mut Vec<u8>, start: usize) -> Result<(), BadRecord> {
        let len = out.len() - start + if self == Self::Ibm { DESCRIPTOR_BYTES } else { 0 };
        let too_long =
            |_| BadRecord::new(None, "the record is too long for a descriptor word", None);
        let [high, low] = u16::try_from(len).map_err(too_long)?.to_be_bytes();
        out.splice(
            start..start,
            if self == Self::LittleEndian { [0, 0, low, high] } else { [high, low, 0, 0] },
        );
        Ok(())
    }

    /// Whether all of a file's start is such records, of which none is more than `widest`.
    fn fits(self, mut bytes: &[u8], widest: usize, is_whole: bool) -> bool {
        let len = |bytes| self.len(bytes).filter(|len| len - DESCRIPTOR_BYTES <= widest);
        while let Some(rest) = len(bytes).and_then(|len| bytes.get(len..)) {
            bytes = rest;
        }
        bytes.is_empty() || (!is_whole && (bytes.len() < DESCRIPTOR_BYTES || len(bytes).is_some()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Binary {
    layout: Layout,
    machine: Machine,
    descriptor: Option<Descriptor>,
    line_end: Vec<u8>,
    /// How many bytes at the end of the file are no record.
    footer: usize,
}

impl Binary {
    pub fn sniff(format: &FixedWidth, head: &Head) -> Result<Sniffed<Self>> {
        let FixedWidth { layout, machine, descriptor, margins: (header, footer), .. } =
            format.clone();
        let bytes = head.bytes.get(header..).context("the file is shorter than its header")?;

        if let Some(page) = machine.page {
            ensure!(
                !looks_like_ascii(bytes),
                "the file is ASCII text, not {}; its transfer may have translated it, so name `.encoding(\"windows-1252\")` or the like",
                page.name()
            );
        }
        // A copybook may have the descriptor as a field.
        let fits = |kind: &Descriptor| {
            kind.len(bytes).is_some_and(|len| descriptor.is_some() || len != layout.widest())
                && kind.fits(bytes, layout.widest(), head.whole)
        };
        if !descriptor.as_ref().is_some_and(fits)
            && let Some(kind) = [Descriptor::Ibm, Descriptor::Exclusive, Descriptor::LittleEndian]
                .into_iter()
                .find(fits)
        {
            bail!("each record starts with its length; add `.descriptors(Descriptor::{kind:?})`");
        }
        let mut framer = Self { layout, machine, descriptor, line_end: Vec::new(), footer };
        if descriptor.is_none() && format.terminated != Some(false) {
            let end = LINE_ENDS.into_iter().find(|end| framer.ends_each_with(bytes, end));
            ensure!(
                end.is_some() || format.terminated.is_none() || bytes.is_empty(),
                "the records do not all have the layout's length and then a line end"
            );
            framer.line_end = end.unwrap_or_default().into();
        }
        let mut len = header;
        for _ in 0..head.title_rows.unwrap_or(0) {
            let title = Some(&head.bytes[len..])
                .filter(|rest| !rest.is_empty())
                .map(|rest| framer.frame(rest, head.whole));
            len += title.transpose()?.flatten().map_or(0, |title| title.len);
        }
        let (between, after) = (
            framer.line_end.clone(),
            [&framer.line_end[..], &vec![0; footer.min(1 << 20)]].concat(),
        );
        Ok(Sniffed {
            dialect: framer,
            len,
            wrapping: Wrapping { before: head.bytes[..len].into(), between, after },
        })
    }

    /// Whether `end` follows each record that is wholly in `bytes`, and there is one.
    fn ends_each_with(&self, mut bytes: &[u8], end: &[u8]) -> bool {
        let mut records = 0;
        while let Some(rest) =
            self.layout.width_of(bytes, self.machine).and_then(|width| bytes.get(width..))
            && rest.len() >= end.len() + self.footer
        {
            let Some(rest) = rest.strip_prefix(end) else { return false };
            (bytes, records) = (rest, records + 1);
        }
        // One such byte may be the start of the next record.
        records > 1 || (records == 1 && bytes.len() == self.footer)
    }

    /// That of the record at the start of `bytes`; `None` if they are too few to tell.
    #[inline]
    fn len(&self, bytes: &[u8]) -> Result<Option<usize>> {
        let (len, needed, problem) = match self.descriptor {
            Some(descriptor) => (
                descriptor.len(bytes),
                DESCRIPTOR_BYTES,
                "no descriptor word is here; the transfer may have dropped them, or they are of another kind",
            ),
            None => (
                self.layout.width_of(bytes, self.machine),
                self.layout.widest(),
                "no layout has this record's tag, so where it ends is unknown",
            ),
        };
        ensure!(len.is_some() || bytes.len() < needed, problem);
        Ok(len)
    }

    #[inline]
    pub fn frame(&self, all: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        let bytes = &all[..all.len().saturating_sub(self.footer)];
        let bounds = |content, len, blank| Ok(Some(Bounds { content, len, line_breaks: 0, blank }));
        match self.len(bytes)?.and_then(|len| Some((len, bytes.get(len..)?))) {
            Some((len, rest)) if rest.starts_with(&self.line_end) => {
                bounds(len, len + self.line_end.len(), false)
            }
            Some((len, [])) if at_end => bounds(len, len, false),
            Some((_, rest)) if rest.len() >= self.line_end.len() => {
                bail!("this record has no line end where those before it had one")
            }
            _ if !at_end => Ok(None),
            None if all.len() >= self.footer
                && matches!(bytes, b"" | b"\x1a" | b"\n" | b"\r\n") =>
            {
                bounds(0, all.len(), true)
            }
            _ => bail!(
                "the file ends {} bytes into a record; it may have been cut off, or the layout is not its own",
                bytes.len()
            ),
        }
    }

    pub fn has_mark(&self, bytes: &[u8], mark: &[u8]) -> bool {
        let start = self.descriptor.map_or(0, |_| DESCRIPTOR_BYTES);
        bytes.get(start..start + mark.len()).is_some_and(|start| self.machine.spells(start, mark))
    }
}

/// Whether most bytes are ASCII's letters, digits and spaces, and hardly any are EBCDIC's.
fn looks_like_ascii(bytes: &[u8]) -> bool {
    let ascii = bytes.iter().filter(|byte| byte.is_ascii_alphanumeric() || **byte == b' ').count();
    let ebcdic =
        bytes.iter().filter(|byte| matches!(byte, 0x40 | 0xc1..=0xe9 | 0xf0..=0xf9)).count();
    bytes.len() >= 8 && ascii * 3 > bytes.len() * 2 && ebcdic * 50 < ascii
}
