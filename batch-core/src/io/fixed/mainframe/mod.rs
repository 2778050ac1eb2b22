//! What mainframes add to fixed width: EBCDIC, numbers that are not text, descriptor words and copybooks.

pub mod copybook;
mod ebcdic;
mod edited;
mod floats;
pub mod framing;
pub mod number;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

pub use self::ebcdic::CodePage;
pub use self::framing::Descriptor;
use crate::connect::BadRecord;
use crate::connect::format::{Charset, Record, hexadecimal};
use crate::rows::CellError;

/// How the machine at the other end keeps `COMP-1`, `COMP-2` and `COMP-5`, which a copybook does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Native {
    /// IBM's hexadecimal floats, and the high byte first.
    Mainframe,
    /// IEEE 754, and the high byte first.
    BigEndian,
    /// IEEE 754, and the low byte first, as on a PC.
    LittleEndian,
}

/// What decides how a field's bytes are read and written, beside its column.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    pub page: Option<CodePage>,
    pub native: Option<Native>,
}

impl Machine {
    pub fn is_usual(&self) -> bool {
        self.page.is_none() && self.native.is_none()
    }

    /// The file's byte for an ASCII character.
    #[inline]
    pub fn byte(self, ascii: u8) -> u8 {
        self.page.and_then(|page| page.byte(ascii)).unwrap_or(ascii)
    }

    /// Whether `bytes` are this `ascii` text.
    #[inline]
    pub fn spells(self, bytes: &[u8], ascii: &[u8]) -> bool {
        match self.page {
            Some(_) => ascii.iter().map(|&byte| self.byte(byte)).eq(bytes.iter().copied()),
            None => bytes == ascii,
        }
    }

    #[inline]
    pub fn decode<'a>(self, part: Record<'a>, is_double: bool) -> Result<Cow<'a, str>, CellError> {
        match self.page {
            Some(page) => page
                .decode(part.bytes, is_double)
                .ok_or_else(|| unlike(&format!("text in {}", page.name()), part.bytes)),
            None => part.decode().ok_or_else(|| {
                unlike("text (name the file's `.encoding(..)`, such as IBM037)", part.bytes)
            }),
        }
    }

    /// Appends `text` in the code page, or else in the `charset`.
    pub fn encode(
        self,
        (text, is_double): (&str, bool),
        field: Option<&str>,
        charset: Charset,
        out: &mut Vec<u8>,
    ) -> Result<(), BadRecord> {
        let Some(page) = self.page else { return charset.encode(text, field, out) };
        page.encode(text, is_double, out).map_err(|character| {
            let problem = format!(
                "a character does not exist in {}; replace it, or choose another `.encoding(..)`",
                page.name()
            );
            BadRecord::new(
                field,
                problem,
                Some(format!(": {character:?} (U+{:04X})", character as u32)),
            )
        })
    }
}

/// That `bytes` are not `what` was expected.
#[cold]
fn unlike(what: &str, bytes: &[u8]) -> CellError {
    serde::de::Error::custom(format_args!(
        "the bytes {} are no {what}",
        hexadecimal(&bytes[..bytes.len().min(40)])
    ))
}
