//! The formats' options, as methods of their readers and writers. Another crate would put its own
//! in an extension trait.

use serde::de::DeserializeOwned;

use super::{Csv, CsvOutput, Descriptor, FileReader, FileWriter, FixedWidth, Json, Native};
use crate::rows::schema;

impl<T> FileReader<T, Csv> {
    /// Sets the separator, such as `';'` or `"||"`, instead of finding it.
    pub fn separator(self, separator: impl Into<String>) -> Self {
        self.with_format(|csv| csv.separator = Some(separator.into()))
    }

    /// Declares the character that makes the next one plain text, if that is a quote, the separator, a line
    /// end or itself. `None` confirms that there is none.
    pub fn escape(self, escape: impl Into<Option<char>>) -> Self {
        self.with_format(|csv| csv.escape = Some(escape.into()))
    }

    /// Declares how the file spells no value, as in `\N` or `NULL`; call it again for each other way. An empty
    /// field is then empty text to an `Option<String>`, unless `""` is declared too.
    pub fn null(self, spelling: impl Into<String>) -> Self {
        self.with_format(|csv| csv.nulls.push(spelling.into()))
    }

    /// Passes over the lines that start like this.
    pub fn comment(self, start: impl Into<String>) -> Self {
        self.with_format(|csv| csv.comment = Some(start.into()))
    }

    /// Passes over this many rows just under the header, which give labels or units.
    pub fn rows_under_header(self, rows: usize) -> Self {
        self.with_format(|csv| csv.rows_under_header = rows)
    }

    /// Sets the character that encloses fields, or with `None` makes `"` ordinary text.
    pub fn quote(self, quote: impl Into<Option<char>>) -> Self {
        self.with_format(|csv| csv.quote = quote.into())
    }

    /// Says whether the file has a header. By default it has one if `T` is a struct or a map.
    /// Without one, a struct's fields are read in order.
    pub fn header(self, present: bool) -> Self {
        self.with_format(|csv| csv.header = Some(present))
    }

    /// Says whether spaces after a separator belong to it, as in `id, name`, or to the next field.
    /// By default they belong to it if the header is written that way.
    pub fn spaced(self, spaced: bool) -> Self {
        self.with_format(|csv| csv.spaced = Some(spaced))
    }

    /// Reads a row such as `Total,,1250` like any other. By default it is a bad record for a
    /// struct or a tuple, because its amounts would be counted twice.
    pub fn keep_totals(self) -> Self {
        self.with_format(|csv| csv.keep_totals = true)
    }
}

impl<T> FileWriter<T, CsvOutput> {
    /// Sets the separator, an ASCII character. The default is a comma, or a tab in a `.tsv` file.
    pub fn separator(self, separator: char) -> Self {
        self.with_format(|csv| csv.separator = separator)
    }

    /// Sets the character that encloses fields.
    pub fn quote(self, quote: char) -> Self {
        self.with_format(|csv| csv.quote = quote)
    }

    /// Encloses every field, not only those that need it.
    pub fn quote_all(self) -> Self {
        self.with_format(|csv| csv.quote_all = true)
    }

    /// Says whether to write a header.
    pub fn header(self, present: bool) -> Self {
        self.with_format(|csv| csv.header = present)
    }

    /// Declares the header, which otherwise comes from the items' field names.
    pub fn columns(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with_format(|csv| {
            csv.columns = Some(names.into_iter().map(|name| name.into().into()).collect());
        })
    }

    /// Writes for people with spreadsheets: with a byte order mark, CRLF, and a `'` before text
    /// that would be taken for a formula.
    pub fn spreadsheet(self) -> Self {
        self.with_format(|csv| csv.guard_formulas = true).line_end("\r\n")
    }
}

impl<T: DeserializeOwned> FileWriter<T, CsvOutput> {
    /// Takes the header from the fields of `T`, so that a file with no rows has it too. A map, or
    /// a struct with a flattened field, has none to give.
    pub fn columns_from_type(self) -> Self {
        let names = schema::<T>().map(|all| all.into_iter().map(|(name, _)| name.into()).collect());
        self.with_format(|csv| csv.columns = names)
    }
}

impl<T> FileReader<T, Json> {
    /// Reads the array under this key of the file's object, or under a path such as `data/items`.
    pub fn at(self, keys: impl Into<String>) -> Self {
        self.with_format(|json| json.keys = Some(keys.into()))
    }
}

impl<T> FileReader<T, FixedWidth> {
    /// Says whether records end with a line end, instead of looking for one.
    pub fn terminated(self, terminated: bool) -> Self {
        self.with_format(|fixed| fixed.terminated = Some(terminated))
    }

    /// Accepts lines that have lost or gained trailing spaces. By default they are bad records,
    /// because a field of the wrong width looks the same and shifts all that follow.
    pub fn ragged(self) -> Self {
        self.with_format(|fixed| fixed.ragged = true)
    }

    /// Confirms that the widths are in bytes, which [`ragged`](Self::ragged) lines cannot show.
    pub fn widths_in_bytes(self) -> Self {
        self.with_format(|fixed| fixed.surely_bytes = true)
    }

    /// Counts the layout's widths in characters, not bytes. The records must be lines.
    pub fn widths_in_characters(self) -> Self {
        self.with_format(|fixed| fixed.in_characters = true)
    }

    /// Passes over so many bytes at the start and at the end of each file.
    pub fn margins(self, header: usize, footer: usize) -> Self {
        self.with_format(|fixed| fixed.margins = (header, footer))
    }

    /// Declares that each record starts with its length.
    pub fn descriptors(self, kind: Descriptor) -> Self {
        self.with_format(|fixed| fixed.descriptor = Some(kind))
    }

    /// Declares how a copybook's `COMP-1`, `COMP-2` and `COMP-5` are kept.
    pub fn native(self, native: Native) -> Self {
        self.with_format(|fixed| fixed.machine.native = Some(native))
    }
}

impl<T> FileWriter<T, FixedWidth> {
    /// Declares that each record starts with its length.
    pub fn descriptors(self, kind: Descriptor) -> Self {
        self.with_format(|fixed| fixed.descriptor = Some(kind))
    }

    /// Declares how a copybook's `COMP-1`, `COMP-2` and `COMP-5` are kept.
    pub fn native(self, native: Native) -> Self {
        self.with_format(|fixed| fixed.machine.native = Some(native))
    }

    /// Counts the layout's widths in characters, not bytes.
    pub fn widths_in_characters(self) -> Self {
        self.with_format(|fixed| fixed.in_characters = true)
    }
}
