//! What a text format provides. Checkpoints, checksums, compression and staging are not its concern.
//!
//! | To | Implement | And give users |
//! |---|---|---|
//! | read | [`ReadFormat`], with its [`Framer`] and [`Decoder`] | a [`FileReader`] |
//! | write | [`WriteFormat`] and [`Envelope`] | a [`FileWriter`] |
//!
//! A format's options are fields of its value, which `with_format` reaches. [`LineFormat`],
//! [`Named`] and [`Tabular`] each add the options that such formats share.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use anyhow::{Error, Result};
use batch_store::Wrapping;
pub use encoding_rs::Encoding;
use encoding_rs::{DecoderResult, UTF_8};
use serde::Serialize;

pub use super::charset::{Charset, not_in};
pub use super::compression::uncompressed_name;
pub use super::{FileReader, FileWriter, Grouped, Totals};
use crate::pipeline::{BadRecord, Unskippable};
use crate::rows::{NumberMarks, Spelling};
use crate::secret::quoted;
use crate::value::Storable;

/// How much of a file's start a format sees when it looks for its header.
pub const HEAD_BYTES: usize = 1 << 20;

/// The start of a file, after any byte order mark.
pub struct Head<'a> {
    /// As the user gave it.
    pub path: &'a Path,
    /// At most [`HEAD_BYTES`].
    pub bytes: &'a [u8],
    /// Whether that is all of it.
    pub whole: bool,
    /// Always one in which ASCII is itself.
    pub encoding: &'static Encoding,
    /// Whether these are not the file's own bytes, but their translation to UTF-8.
    pub transcoded: bool,
    /// How many records to pass over, if the user has said.
    pub title_rows: Option<usize>,
    /// How each line of the declared trailer starts.
    pub trailer: &'a [Vec<u8>],
}

impl Head<'_> {
    /// The start of the line after the one at `from`.
    pub fn next_line(&self, from: usize) -> usize {
        frame_line(&self.bytes[from..], true).map_or(self.bytes.len(), |line| from + line.len)
    }

    /// Where the declared title lines end.
    pub fn after_titles(&self, from: usize) -> usize {
        (0..self.title_rows.unwrap_or(0).min(self.bytes.len()))
            .fold(from, |at, _| self.next_line(at))
    }

    /// For records that are lines, under `header`. Titles differ from file to file, so they are blank.
    pub fn wrapping(&self, header: &[u8]) -> Wrapping {
        let first = frame_line(self.bytes, true)
            .map_or(&[][..], |line| &self.bytes[line.content..line.len]);
        let line_end = if first.is_empty() { b"\n" } else { first };
        let titles = line_end.repeat(self.title_rows.unwrap_or(0).min(self.bytes.len()));
        Wrapping {
            before: [&titles, header].concat(),
            between: line_end.into(),
            after: line_end.into(),
        }
    }
}

/// What the start of a file says about the rest.
pub struct Sniffed<D> {
    /// How its records are framed.
    pub dialect: D,
    /// The number of bytes before the first record.
    pub len: usize,
    /// What makes such a file of rejected records.
    pub wrapping: Wrapping,
}

/// A format that yields items of type `T`.
pub trait ReadFormat<T>: Send {
    /// It is kept in the checkpoint.
    type Dialect: Framer;
    /// All workers share one for each file.
    type Decoder: Decoder<T>;

    /// Whether it takes bytes in this `encoding`, in which ASCII is itself but may also be the second half
    /// of a character. If not, it gets their translation to UTF-8.
    fn can_frame(&self, _encoding: &'static Encoding) -> bool {
        true
    }

    /// The label of the encoding that the `start` of a file names, for when the user names none.
    fn named_encoding<'a>(&self, _start: &'a [u8]) -> Option<&'a str> {
        None
    }

    /// Returns whether the declared encoding is one that the format decodes by itself.
    fn take_encoding(&mut self, _label: &str) -> bool {
        false
    }

    /// Whether any bytes may occur, so that a file has neither lines nor a byte order mark.
    fn is_binary(&self) -> bool {
        false
    }

    /// Whether even a file with no records has a first line.
    fn expects_header(&self) -> bool {
        false
    }

    /// Looks at a file's start. It is not asked again when a step resumes in that file.
    fn sniff(&self, head: &Head) -> Result<Sniffed<Self::Dialect>>;

    /// `optional` are the fields that the file may lack.
    fn decoder(
        &self,
        dialect: &Self::Dialect,
        spelling: &Spelling,
        optional: &[String],
    ) -> Result<Self::Decoder>;
}

/// A format whose records are lines of text, so that lines can come before and after them.
pub trait LineFormat {}

/// A format whose values have names, by which they find a struct's fields.
pub trait Named {}

/// A format whose values are all text, in spellings that vary.
///
/// This gives it `date_format` and `decimal_mark`, so its writer must put each cell through
/// [`Spelling::respell`].
pub trait Tabular: LineFormat {}

/// Finds where records end. This is the only serial work on a file, so it does no more.
pub trait Framer: Storable + Clone + Send + Sync + 'static {
    /// Whether blank frames are empty rows, which the log counts.
    const HAS_ROWS: bool = true;

    /// The frame at the start of `bytes`, which is not empty; `None` if it needs more bytes.
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>>;

    /// A short cut: gives `take` the frames that [`frame`](Self::frame) would find one after another
    /// if more bytes were to come. It stops when `take` says no, or anywhere before.
    fn frame_many(&self, _bytes: &[u8], _take: impl FnMut(Bounds) -> bool) {}

    /// The framer for what follows a `frame`, if that changes anything. The records after it get a new
    /// decoder. [`frame_many`](Self::frame_many) must stop before such a frame.
    fn after(&self, _frame: &[u8]) -> Result<Option<Self>> {
        Ok(None)
    }

    /// Fails if a file cannot end here.
    fn check_end(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the frame at the start of `bytes` has the `mark` that a user has given to
    /// [`records_from`](FileReader::records_from).
    fn has_mark(&self, bytes: &[u8], mark: &[u8]) -> bool {
        bytes.starts_with(mark)
    }
}

/// Where a record ends.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// Its length without the terminator.
    pub content: usize,
    /// Its length with it, which is not 0.
    pub len: usize,
    /// How many it has, with the terminator.
    pub line_breaks: u64,
    /// Whether it holds nothing, and is passed over.
    pub blank: bool,
}

/// The bytes of a record, or of a part of one.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// In the file's encoding, without the terminator.
    pub bytes: &'a [u8],
    /// The same, if they are known to be text as they stand.
    pub(super) text: Option<&'a str>,
    pub(super) encoding: &'static Encoding,
    /// Whether the file ends here without a terminator, so that it may have been cut off.
    pub(super) unterminated: bool,
}

impl<'a> Record<'a> {
    /// Its text, or the error for a record that has none.
    #[inline(always)]
    pub fn text(&self) -> Result<Cow<'a, str>> {
        match self.text {
            Some(text) => Ok(text.into()),
            None => self.decode().ok_or_else(|| self.undecodable(None)),
        }
    }

    /// Its text, if the bytes are known to be that as they stand.
    #[inline(always)]
    pub fn as_str(&self) -> Option<&'a str> {
        self.text
    }

    /// Its text, if it is valid in the file's encoding.
    pub fn decode(&self) -> Option<Cow<'a, str>> {
        self.text.map(Cow::Borrowed).or_else(|| {
            self.encoding.decode_without_bom_handling_and_without_replacement(self.bytes)
        })
    }

    /// As [`decode`](Self::decode), with `room` to use in place of allocating.
    #[inline(always)]
    pub fn decode_in<'b>(&self, room: &'b mut String) -> Option<&'b str>
    where
        'a: 'b,
    {
        self.text.or_else(|| self.transcode(room))
    }

    fn transcode<'b>(&self, room: &'b mut String) -> Option<&'b str>
    where
        'a: 'b,
    {
        if self.bytes.is_ascii() {
            return str::from_utf8(self.bytes).ok();
        }
        let mut decoder = self.encoding.new_decoder_without_bom_handling();
        room.clear();
        room.reserve(decoder.max_utf8_buffer_length_without_replacement(self.bytes.len())?);
        let (result, _) = decoder.decode_to_string_without_replacement(self.bytes, room, true);
        (result == DecoderResult::InputEmpty).then_some(room)
    }

    /// The same record, once it has been decoded to `text`.
    pub fn decoded_as<'b>(&self, text: &'b str) -> Record<'b> {
        let unterminated = self.unterminated;
        Record { bytes: text.as_bytes(), text: Some(text), encoding: UTF_8, unterminated }
    }

    /// A part of it, which must be within its bytes.
    #[inline(always)]
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self {
            bytes: &self.bytes[range.clone()],
            text: self.text.and_then(|text| text.get(range)),
            ..*self
        }
    }

    /// For a message.
    pub fn quoted(&self) -> String {
        quoted(&self.encoding.decode_without_bom_handling(self.bytes).0)
    }

    /// The error for a record, or a `field` of one, that is not in the file's encoding.
    #[cold]
    pub fn undecodable(&self, field: Option<&str>) -> Error {
        BadRecord::new(field, not_in(self.encoding), Some(format!(": {}", self.quoted()))).into()
    }

    /// The error for a record that is too short, which at the very end means more than one bad record.
    #[cold]
    pub fn incomplete(&self, problem: String) -> Error {
        if self.unterminated {
            return Unskippable(format!(
                "{problem}; the file ends here without a line end, so it may have been cut off"
            ))
            .into();
        }
        BadRecord::new(None, problem, Some(format!(": {}", self.quoted()))).into()
    }
}

/// Makes items of a file's records, on all cores.
pub trait Decoder<T>: Send + Sync {
    /// What a worker keeps from one record to the next, so as not to allocate.
    type Scratch: Default + Send;

    /// A [`BadRecord`] can be skipped.
    fn decode(&self, record: Record, scratch: &mut Self::Scratch) -> Result<T>;
}

/// The names of an output's columns.
pub type Columns = Vec<Cow<'static, str>>;

/// How a writer's text looks.
#[derive(Clone, Debug)]
pub struct Style {
    /// What the records are to be encoded in.
    pub charset: Charset,
    /// Whether the file starts with one.
    pub byte_order_mark: bool,
    /// What ends a record.
    pub line_end: &'static str,
    /// Whether the user has chosen that.
    pub has_line_end: bool,
    /// Of dates and numbers.
    pub spelling: Spelling,
}

impl Style {
    /// Adds the line end to the UTF-8 in `bytes[start..]`, and encodes all that.
    #[inline(always)]
    pub fn end_record(&self, bytes: &mut Vec<u8>, start: usize) -> Result<()> {
        self.line_end.bytes().for_each(|byte| bytes.push(byte));
        if self.charset.encoding == UTF_8 { Ok(()) } else { self.charset.encode_tail(bytes, start) }
    }
}

impl Default for Style {
    fn default() -> Self {
        Self {
            charset: Charset::whole(UTF_8),
            byte_order_mark: false,
            line_end: "\n",
            has_line_end: false,
            spelling: Spelling::default(),
        }
    }
}

/// One worker's encoded records.
#[derive(Default)]
pub struct Output {
    /// What a failed item has added is taken off again.
    pub bytes: Vec<u8>,
    /// Those of the items so far, which the first one sets.
    pub columns: Option<Columns>,
    /// Whether the last item needed escaping, as the next one then probably does.
    pub escaped: bool,
}

/// A format that takes items of type `T`.
pub trait WriteFormat<T>: Envelope {
    /// Appends `item` with its terminator, in the style's encoding.
    fn encode(&self, item: &T, style: &Style, out: &mut Output) -> Result<()>;
}

/// What a format puts around its records. All of it is UTF-8 here.
///
/// A step resumes a file only if the value serializes as it did.
pub trait Envelope: Clone + Serialize + Send + Sync {
    /// How many bytes at the start of a record only separate it from the one before.
    const SEPARATOR_LEN: usize = 0;

    /// Returns whether the declared encoding is one that the format encodes by itself.
    fn take_encoding(&mut self, _label: &str) -> bool {
        false
    }

    /// Appends a line of a title or footer, in the file's encoding.
    fn encode_line(&self, line: &str, style: &Style, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.extend_from_slice(line.as_bytes());
        style.end_record(out, start)
    }

    /// Fails if the options make no sense.
    fn check(&self, _style: &Style) -> Result<()> {
        Ok(())
    }

    /// Whether a file in UTF-8 starts with one.
    fn wants_byte_order_mark(&self) -> bool {
        false
    }

    /// The columns, if the user has declared them.
    fn columns(&self) -> Option<Columns> {
        None
    }

    /// Whether it has a header that only an item can give.
    fn learns_header(&self) -> bool {
        false
    }

    /// What comes before each file's records, after any title.
    fn opening(&self, _columns: &Columns, _style: &Style) -> Result<String> {
        Ok(String::new())
    }

    /// What comes after them, and after any footer.
    fn closing(&self) -> String {
        String::new()
    }
}

/// The options that readers and writers share, as given. They are checked when the file is opened.
#[derive(Clone, Debug, Default)]
pub(super) struct TextOptions {
    pub encoding: Option<String>,
    pub date_formats: Vec<String>,
    pub years_from: Option<i16>,
    pub decimal_mark: Option<char>,
    pub marks: NumberMarks,
}

impl TextOptions {
    pub fn resolve(&self) -> Result<(Charset, Spelling)> {
        Ok((
            self.encoding.as_deref().map_or(Ok(Charset::whole(UTF_8)), Charset::by_label)?,
            Spelling::new(&self.date_formats, self.years_from, self.decimal_mark)?
                .with_marks(self.marks.clone()),
        ))
    }
}

/// Binary data, for people to read.
pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

/// CRLF, LF and CR each count once.
pub fn count_line_breaks(bytes: &[u8]) -> u64 {
    let is_last_of_break = |&at: &usize| bytes[at] == b'\n' || bytes.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(is_last_of_break).count() as u64
}

/// The line at the start of `bytes`; `None` if it needs more bytes.
#[inline]
pub fn frame_line(bytes: &[u8], at_end: bool) -> Option<Bounds> {
    end_line(bytes, memchr::memchr2(b'\n', b'\r', bytes), at_end)
}

/// The frame that ends with the line break at `found`, or with the file if there is none.
#[inline]
pub fn end_line(bytes: &[u8], found: Option<usize>, at_end: bool) -> Option<Bounds> {
    let content = found.unwrap_or(bytes.len());
    let terminator = match bytes[content..] {
        [b'\r', b'\n', ..] => 2,
        [] | [b'\r'] if !at_end => return None,
        [] => 0,
        _ => 1,
    };
    Some(Bounds {
        content,
        len: content + terminator,
        line_breaks: terminator.min(1) as u64,
        blank: false,
    })
}
