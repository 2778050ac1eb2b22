//! Records of several lines, in any format of lines.

use std::marker::PhantomData;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::FileReader;
use super::cursor::starts;
use crate::files::format::{
    Bounds, Charset, Decoder, Encoding, Framer, Head, LineFormat, Named, ReadFormat, Record,
    Sniffed, Tabular,
};
use crate::pipeline::BadRecord;
use crate::rows::Spelling;
use crate::secret::quoted;

/// The format `F`, with several of its lines to a record.
#[derive(Clone, Debug)]
pub struct Grouped<F> {
    lines: F,
    first: String,
    last: Option<String>,
}

impl<T, F: LineFormat> FileReader<T, F> {
    /// Reads each line that starts with `mark`, and its details up to the next such line, as one record.
    /// That is read, skipped and rejected as a whole. The format's own options come before this call.
    pub fn records_from(self, mark: impl Into<String>) -> FileReader<Vec<T>, Grouped<F>> {
        self.grouped(mark.into(), None)
    }

    /// As [`records_from`](Self::records_from), for records that end with a line that starts with `last`.
    /// Both lines are among the items.
    pub fn records_between(
        self,
        first: impl Into<String>,
        last: impl Into<String>,
    ) -> FileReader<Vec<T>, Grouped<F>> {
        self.grouped(first.into(), Some(last.into()))
    }

    fn grouped(self, first: String, last: Option<String>) -> FileReader<Vec<T>, Grouped<F>> {
        FileReader {
            path: self.path,
            format: Grouped { lines: self.format, first, last },
            glob: self.glob,
            text: self.text,
            optional: self.optional,
            max_record_bytes: self.max_record_bytes,
            member: self.member,
            is_loaded: self.is_loaded,
            resolved: self.resolved,
            title_rows: self.title_rows,
            trailer: self.trailer,
            check_trailer: self.check_trailer,
            item: PhantomData,
        }
    }
}

impl<F: LineFormat> LineFormat for Grouped<F> {}

impl<F: Named> Named for Grouped<F> {}

impl<F: Tabular> Tabular for Grouped<F> {}

impl<T, F: ReadFormat<T>> ReadFormat<Vec<T>> for Grouped<F> {
    type Dialect = Marks<F::Dialect>;
    type Decoder = (Grouped<F::Decoder>, Marks<F::Dialect>);

    fn can_frame(&self, encoding: &'static Encoding) -> bool {
        self.lines.can_frame(encoding)
    }

    fn take_encoding(&mut self, label: &str) -> bool {
        self.lines.take_encoding(label)
    }

    fn is_binary(&self) -> bool {
        self.lines.is_binary()
    }

    fn expects_header(&self) -> bool {
        self.lines.expects_header()
    }

    fn sniff(&self, head: &Head) -> Result<Sniffed<Self::Dialect>> {
        let encode = |mark: &String| {
            ensure!(!mark.is_empty(), "the mark of a record's first or last line is empty");
            let mut bytes = Vec::new();
            Charset::whole(head.encoding).encode(mark, None, &mut bytes)?;
            Ok(bytes)
        };
        let Sniffed { dialect: lines, len, wrapping } = self.lines.sniff(head)?;
        let (first, last) = (encode(&self.first)?, self.last.as_ref().map(encode).transpose()?);
        Ok(Sniffed {
            dialect: Marks { lines, first, last, trailer: head.trailer.into() },
            len,
            wrapping,
        })
    }

    fn decoder(
        &self,
        marks: &Self::Dialect,
        spelling: &Spelling,
        optional: &[String],
    ) -> Result<Self::Decoder> {
        let lines = self.lines.decoder(&marks.lines, spelling, optional)?;
        Ok((Grouped { lines, first: self.first.clone(), last: self.last.clone() }, marks.clone()))
    }
}

/// How lines start, in the file's encoding.
#[derive(Clone, Serialize, Deserialize)]
pub struct Marks<D> {
    lines: D,
    first: Vec<u8>,
    last: Option<Vec<u8>>,
    trailer: Vec<Vec<u8>>,
}

impl<D: Framer> Marks<D> {
    /// The line at the start of `bytes`; `None` if it needs more bytes, or there are none.
    fn line(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        let line = if bytes.is_empty() { None } else { self.lines.frame(bytes, at_end)? };
        Ok(line.map(|line| Bounds {
            blank: line.blank || bytes[..line.content].trim_ascii().is_empty(),
            ..line
        }))
    }

    /// Whether `rest` has nothing but lines of the trailer.
    fn is_trailer(&self, mut rest: &[u8], at_end: bool) -> Result<bool> {
        let mut expected = self.trailer.iter();
        while let Some(line) = self.line(rest, at_end)? {
            if !line.blank && expected.next().is_none_or(|start| !starts(rest, start)) {
                return Ok(false);
            }
            rest = &rest[line.len..];
        }
        Ok(true)
    }
}

impl<D: Framer> Framer for Marks<D> {
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        let mut whole = match self.line(bytes, at_end)? {
            Some(first) if !first.blank && self.lines.has_mark(bytes, &self.first) => first,
            // Each stray line is a bad record, or one skip could hide a whole file of them.
            other => return Ok(other),
        };
        while let rest = &bytes[whole.len..]
            && let Some(line) = self.line(rest, at_end)?
        {
            let is_last = self.last.as_ref().is_some_and(|last| self.lines.has_mark(rest, last));
            if !is_last && self.lines.has_mark(rest, &self.first) {
                return Ok(Some(whole));
            }
            if !is_last && !line.blank && self.is_trailer(rest, at_end)? {
                break;
            }
            if !line.blank {
                whole.content = whole.len + line.content;
            }
            (whole.len, whole.line_breaks) =
                (whole.len + line.len, whole.line_breaks + line.line_breaks);
            if is_last {
                return Ok(Some(whole));
            }
        }
        Ok(at_end.then_some(whole))
    }
}

impl<T, L: Decoder<T>, D: Framer> Decoder<Vec<T>> for (Grouped<L>, Marks<D>) {
    type Scratch = L::Scratch;

    fn decode(&self, record: Record, scratch: &mut L::Scratch) -> Result<Vec<T>> {
        let (Grouped { lines: decoder, first, last }, marks) = self;
        if !marks.lines.has_mark(record.bytes, &marks.first) {
            let problem =
                format!("this line is in no record, since each starts with {}", quoted(first));
            return Err(
                BadRecord::new(None, problem, Some(format!(": {}", record.quoted()))).into()
            );
        }
        let (mut items, mut at, mut number, mut is_closed) = (Vec::new(), 0, 1, false);
        while let Some(line) = marks.line(&record.bytes[at..], true)? {
            if !line.blank {
                let unterminated = record.unterminated && at + line.len == record.bytes.len();
                let part = Record { unterminated, ..record.slice(at..at + line.content) };
                is_closed = at > 0
                    && marks
                        .last
                        .as_ref()
                        .is_some_and(|last| marks.lines.has_mark(part.bytes, last));
                items.push(
                    decoder
                        .decode(part, scratch)
                        .with_context(|| format!("in the record's line {number}"))?,
                );
            }
            (at, number) = (at + line.len, number + line.line_breaks);
        }
        match last.as_ref().filter(|_| !is_closed) {
            Some(last) => Err(record.incomplete(format!(
                "the record lacks its last line, which starts with {}",
                quoted(last)
            ))),
            None => Ok(items),
        }
    }
}
