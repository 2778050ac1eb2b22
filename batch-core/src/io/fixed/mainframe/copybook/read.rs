//! A record by its copybook.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Result, bail};
use serde::de::DeserializeOwned;

use super::{Content, Copybook, Item, Parsed};
use crate::connect::BadRecord;
use crate::connect::format::Record;
use crate::io::fixed::mainframe::Machine;
use crate::io::fixed::mainframe::number::Usage;
use crate::rows::{Cell, CellError, Form, Memo, Node, Problem, TreeMapping, Wanted};

/// What all nodes of one record share.
#[derive(Clone, Copy)]
struct Whole<'a> {
    book: &'a Parsed,
    record: Record<'a>,
    machine: Machine,
    gaps: &'a [Range<usize>],
    /// Whether text may have lost its trailing spaces.
    is_ragged: bool,
}

#[derive(Clone, Copy)]
struct Field<'a> {
    whole: &'a Whole<'a>,
    index: usize,
    /// How far it is from its first occurrence.
    shift: usize,
    /// Whether it stands for all of its occurrences.
    is_table: bool,
    /// Whether it is null if it does not decode, since the record may hold another view.
    is_view: bool,
}

impl Copybook {
    pub fn read<T: DeserializeOwned>(
        &self,
        record: Record,
        machine: Machine,
        is_ragged: bool,
        mapping: &TreeMapping,
    ) -> Result<T> {
        let (book, mut gaps) = (&*self.0, Vec::new());
        let whole = Whole { book, record, machine, gaps: &[], is_ragged };
        if book.has_counters {
            let value_of = |counter: &Item, gaps: &[_]| {
                Whole { gaps, ..whole }.cell(counter, 0).map(Cell::into_owned)
            };
            book.add_gaps(&book.items[0], 0, &value_of, &mut gaps)
                .map_err(|error| error.blame(None, None))?;
        }
        let (len, expected) =
            (record.bytes.len(), self.width() - gaps.iter().map(Range::len).sum::<usize>());
        let whole = Whole { gaps: &gaps, ..whole };
        let root = Field { whole: &whole, index: 0, shift: 0, is_table: false, is_view: false };
        let is_spaces = |extra: &[u8]| is_ragged && extra.trim_ascii().is_empty();
        let is_short = len < expected && !is_ragged && !(book.has_views && root.ends_within(len));
        if is_short
            || (len > expected && len != self.width() && !is_spaces(&record.bytes[expected..]))
        {
            let problem = format!(
                "expected {expected} bytes, found {len}; check the copybook, and that the file has no block descriptors"
            );
            bail!(BadRecord::new(None, problem, None));
        }
        let is_moved = gaps.last().is_some_and(|last| last.end < self.width());
        if is_moved
            && !is_ragged
            && record
                .bytes
                .iter()
                .skip(expected)
                .any(|&byte| byte != 0 && byte != machine.byte(b' '))
        {
            let problem = "it has data after its end, so a table may not vary as the copybook says; drop its DEPENDING ON, \
                           or if those bytes are only left over, add `.ragged()`";
            bail!(BadRecord::new(None, problem, None));
        }
        if book.has_views {
            root.check(false).map_err(|(name, error)| error.blame(name, None))?;
        }
        mapping.read(root)
    }
}

impl<'a> Whole<'a> {
    fn offset(&self, longest: usize) -> usize {
        longest
            - self.gaps.iter().take_while(|gap| gap.end <= longest).map(Range::len).sum::<usize>()
    }

    #[inline]
    fn part(&self, item: &Item, shift: usize) -> Result<Record<'a>, CellError> {
        let (start, len) = (self.offset(item.start + shift), self.record.bytes.len());
        match start + item.width {
            end if end <= len => Ok(self.record.slice(start..end)),
            _ if self.is_ragged
                && (start >= len || !matches!(item.content, Content::Number(..))) =>
            {
                Ok(self.record.slice(start.min(len)..len))
            }
            _ => Err(CellError::expected("a value, but the record ends before it does")),
        }
    }

    #[inline]
    fn cell(&self, item: &Item, shift: usize) -> Result<Cell<'a>, CellError> {
        let part = self.part(item, shift)?;
        let (is_right, is_double) = match item.content {
            Content::Number(..) if part.bytes.is_empty() => return Ok(Cell::Null),
            Content::Number(ref number, scale) => {
                return number.decode(part.bytes, scale, self.machine);
            }
            Content::Text { is_right, is_double } => (is_right, is_double),
            Content::Group => (false, false),
        };
        let is_padding = |c| c == ' ' || c == '\0' || (is_double && c == '\u{3000}');
        let unpadded = |text: &str| match is_right {
            true => text.len() - text.trim_start_matches(is_padding).len()..text.len(),
            false => 0..text.trim_end_matches(is_padding).len(),
        };
        Ok(Cell::Text(match self.machine.decode(part, is_double)? {
            Cow::Borrowed(text) => text[unpadded(text)].into(),
            Cow::Owned(mut text) => {
                let Range { start, end } = unpadded(&text);
                text.truncate(end);
                text.drain(..start);
                text.into()
            }
        }))
    }
}

impl<'a> Field<'a> {
    #[inline]
    fn item(&self) -> &'a Item {
        &self.whole.book.items[self.index]
    }

    #[inline]
    fn part(&self, index: usize) -> Self {
        let book = self.whole.book;
        let is_view = book.has_views && book.is_behind_view(index, self.index);
        Self { index, is_table: book.items[index].occurs.is_some(), is_view, ..*self }
    }

    fn turns(&self) -> Result<impl Iterator<Item = Self> + use<'a>, CellError> {
        let (this, Whole { book, .. }) = (*self, self.whole);
        let count = book.count(
            self.item(),
            &|counter, _| self.whole.cell(counter, 0).map(Cell::into_owned),
            &[],
        )?;
        Ok((0..count).map(move |turn| Self {
            shift: this.shift + turn * this.item().width,
            is_table: false,
            is_view: false,
            ..this
        }))
    }

    /// Whether a record of `len` bytes has all of it, with at least one of any views at its end.
    fn ends_within(&self, len: usize) -> bool {
        let item = self.item();
        match self.whole.book.sets(item).last().filter(|_| !self.is_table) {
            Some(views) => views.iter().any(|&view| self.part(view).ends_within(len)),
            None => self.whole.offset(item.start + item.extent()) <= len,
        }
    }

    /// Fails unless each set of views has one that decodes, and so do its other fields if it `is_strict`.
    fn check(&self, is_strict: bool) -> Result<(), (Option<&'a str>, CellError)> {
        let item = self.item();
        let blame = |error| (item.name.as_deref(), error);
        if self.is_table {
            return self.turns().map_err(blame)?.try_for_each(|turn| turn.check(is_strict));
        }
        if is_strict && item.parts.is_empty() && item.name.is_some() {
            self.whole.cell(item, self.shift).map_err(blame)?;
        }
        self.whole.book.sets(item).try_for_each(|views| {
            // A view of nothing but FILLER would always do.
            let has_fields = |view: &&usize| {
                self.part(**view).item().name.is_some()
                    || !self.part(**view).item().names.is_empty()
            };
            let mut outcomes = views
                .iter()
                .filter(has_fields)
                .map(|&view| self.part(view).check(is_strict || views.len() > 1));
            let first = outcomes.next().unwrap_or(Ok(()));
            first.or_else(|error| outcomes.find(Result::is_ok).unwrap_or(Err(error)))
        })
    }

    fn add_entries(&self, group: &'a Item, entries: &mut Vec<(Cow<'a, str>, Self)>) {
        for &index in &group.parts {
            let part = self.part(index);
            match &part.item().name {
                Some(name) => entries.push((name.into(), part)),
                None => self.add_entries(part.item(), entries),
            }
        }
    }

    fn not_one(&self) -> CellError {
        Problem::Unfit(format!(
            "{} occurs several times, so it needs a `Vec`",
            self.item().name.as_deref().unwrap_or_default()
        ))
        .into()
    }
}

impl Node for Field<'_> {
    const IS_UNIFORM: bool = true;

    fn form(&self) -> Form {
        match self.item().content {
            _ if self.is_table => Form::List,
            Content::Group => Form::Record,
            _ => Form::Plain,
        }
    }

    fn is_null(&self, wanted: Wanted) -> bool {
        let is_blank = |cell| {
            cell == Cell::Null || (wanted != Wanted::Anything && cell == Cell::Text("".into()))
        };
        let may_be_blank = self.form() == Form::Plain
            && (wanted != Wanted::Anything || matches!(self.item().content, Content::Number(..)));
        (self.is_view && self.check(true).is_err())
            || (may_be_blank && self.cell(Wanted::Other).is_ok_and(is_blank))
    }

    #[inline]
    fn cell(&self, wanted: Wanted) -> Result<Cell<'_>, CellError> {
        let (item, cell) = (
            self.item(),
            if self.is_table {
                Err(self.not_one())
            } else {
                self.whole.cell(self.item(), self.shift)
            },
        );
        match (&item.content, cell?) {
            // Digits without a sign are often a code, whose zeros count.
            (Content::Number(number, 0), digits @ (Cell::Int(_) | Cell::Decimal(_)))
                if wanted == Wanted::Text
                    && !number.is_signed
                    && matches!(number.usage, Usage::Zoned { .. } | Usage::Packed) =>
            {
                digits.spell(|digits| Cell::Text(format!("{digits:0>0$}", number.digits).into()))
            }
            (_, cell) => Ok(cell),
        }
    }

    fn items(&self) -> Result<impl Iterator<Item = Self>, CellError> {
        if !self.is_table {
            let name = self.item().name.as_deref().unwrap_or("the record");
            return Err(
                Problem::Unfit(format!("{name} has no OCCURS, so it is no list or tuple")).into()
            );
        }
        self.turns()
    }

    fn entries(&self) -> Result<Vec<(Cow<'_, str>, Self)>, CellError> {
        let mut entries = Vec::new();
        self.add_entries(self.item(), &mut entries);
        if self.item().names.values().any(Option::is_none) {
            let mut names = HashSet::new();
            if let Some((name, _)) = entries.iter().find(|(name, _)| !names.insert(name)) {
                return Err(Problem::Unfit(format!(
                    "the copybook has {name} twice in one group; rename one"
                ))
                .into());
            }
        }
        if self.is_table { Err(self.not_one()) } else { Ok(entries) }
    }

    #[inline]
    fn field(&self, name: &str, memo: &Memo) -> Result<Option<Self>, CellError> {
        let found = match memo.get() {
            _ if self.is_table => return Err(self.not_one()),
            Some(known) => *known,
            None => {
                self.whole.book.find(self.item(), name).map(|found| *memo.get_or_init(|| found))?
            }
        };
        Ok(found.map(|index| self.part(index)))
    }
}
