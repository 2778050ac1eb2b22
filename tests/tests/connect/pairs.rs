//! A text format from outside: `name=value` pairs, a record to a line, inside a named section.

use std::path::Path;

use batch_core::connect::BadRecord;
use batch_core::connect::format::{
    Bounds, Columns, Decoder, Envelope, FileReader, FileWriter, Framer, Head, LineFormat, Output,
    ReadFormat, Record, Sniffed, Style, Tabular, WriteFormat, frame_line,
};
use batch_core::prelude::*;
use batch_core::rows::{Cell, CellError, CellSink, Heading, Label, Mapping, Spelling, write};
use batch_core::testing::conformance;
use batch_tests::{Folder, assert_mentions};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Row, rows};

#[derive(Clone, Serialize)]
struct Pairs {
    section: String,
}

fn pairs() -> Pairs {
    Pairs { section: "rows".into() }
}

impl LineFormat for Pairs {}

impl Tabular for Pairs {}

/// The names in the first record.
#[derive(Clone, Deserialize, Serialize)]
struct Names(Vec<String>);

fn split(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.split_terminator('&').filter_map(|pair| pair.split_once('='))
}

impl<T: DeserializeOwned> ReadFormat<T> for Pairs {
    type Dialect = Names;
    type Decoder = PairDecoder;

    fn sniff(&self, head: &Head) -> Result<Sniffed<Names>> {
        let len = head.next_line(0);
        let first = str::from_utf8(&head.bytes[len..head.next_line(len)])?;
        let dialect = Names(split(first).map(|(name, _)| name.into()).collect());
        Ok(Sniffed { dialect, len, wrapping: head.wrapping(&head.bytes[..len]) })
    }

    fn decoder(&self, names: &Names, spelling: &Spelling, _: &[String]) -> Result<PairDecoder> {
        let heading = Heading { names: &names.0, spelling: Some(spelling), ..Heading::default() };
        Ok(PairDecoder(Mapping::new::<T>(heading)?))
    }
}

impl Framer for Names {
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        Ok(frame_line(bytes, at_end).map(|line| Bounds { blank: bytes[0] == b'[', ..line }))
    }
}

struct PairDecoder(Mapping);

impl<T: DeserializeOwned> Decoder<T> for PairDecoder {
    type Scratch = ();

    fn decode(&self, record: Record, (): &mut ()) -> Result<T> {
        let (text, keys) = (record.text()?, self.0.keys());
        let cells = Vec::from_iter(split(&text).map(|(_, value)| Cell::Text(value.into())));
        ensure!(cells.len() == keys.len(), BadRecord::new(None, "a pair is missing", None));
        self.0.read(&mut &cells[..]).map_err(|error| {
            let field = error.column().map(|(column, _)| &*keys[column]);
            error.blame(field, Some(&text))
        })
    }
}

impl Envelope for Pairs {
    fn opening(&self, _: &Columns, style: &Style) -> Result<String> {
        Ok(format!("[{}]{}", self.section, style.line_end))
    }

    fn closing(&self) -> String {
        format!("[end of {}]", self.section)
    }
}

struct Line<'a>(String, &'a Spelling);

impl CellSink for Line<'_> {
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        let text = cell.spell(str::to_owned)?;
        let text = self.1.respell(label.kind, &text).map_err(CellError::expected)?.unwrap_or(text);
        self.0 += &format!("{}={text}&", label.name.as_str().unwrap_or_default());
        Ok(())
    }
}

impl<T: Serialize> WriteFormat<T> for Pairs {
    fn encode(&self, item: &T, style: &Style, out: &mut Output) -> Result<()> {
        let mut line = Line(String::new(), &style.spelling);
        write(item, &mut line).map_err(|error| error.blame(None, None))?;
        Ok(style.charset.encode(&(line.0 + style.line_end), None, &mut out.bytes)?)
    }
}

fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<T, Pairs> {
    FileReader::new(path, pairs())
}

#[test]
fn it_has_its_own_options_and_the_shared_ones() {
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    struct Price {
        euros: f64,
    }
    let (folder, prices) = (Folder::default(), vec![Price { euros: 1.5 }]);
    let path = folder.path("prices");
    let writer = FileWriter::new(&path, pairs()).with_format(|pairs| pairs.section = "May".into());
    prices.clone().write(writer.decimal_mark(',')).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "[May]\neuros=1,5&\n[end of May]");

    let all = |reader: FileReader<Price, Pairs>| reader.into_iter().collect::<Result<Vec<_>>>();
    assert_eq!(all(read(&path).decimal_mark(',')).unwrap(), prices);
    assert_mentions(all(read(&path)).unwrap_err(), &["line 2: field `euros`", ".decimal_mark("]);
}

#[test]
fn it_survives_every_crash() {
    struct File(Folder);

    impl conformance::Target for File {
        type Item = Row;

        fn destination(&self) -> Result<impl batch_core::Destination<Row>> {
            Ok(FileWriter::new(self.0.path("rows"), pairs()))
        }

        fn contents(&self) -> Result<Vec<Row>> {
            read(self.0.path("rows")).fold(Vec::new(), |all, row: Row| all.push(row))
        }
    }

    conformance::sink(&rows(5), || Ok(File(Folder::default()))).unwrap();
}
