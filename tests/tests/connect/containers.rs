//! A format with groups of rows and an index at its end, as Parquet has.

use std::collections::VecDeque;
use std::io::Read;

use batch_core::connect::*;
use batch_core::prelude::*;
use batch_core::testing::{Point, conformance};
use batch_tests::{Folder, assert_mentions};

use crate::bucket::Bucket;
use crate::{Row, Work, harness, nightly, rows};

const GROUP_ROWS: usize = 5;

struct Groups(Location);

/// Where each group ends.
type Index = Vec<u64>;

impl Destination<Row> for Groups {
    type Encoder = AsIs;
    type Sink = GroupSink;

    fn open(
        self,
        opening: &mut Opening,
        saved: Option<(OutputState, Index)>,
    ) -> Result<(AsIs, GroupSink)> {
        let (file, index) = saved.unzip();
        let file = OutputFile::open(opening, &self.0, file)?;
        Ok((AsIs, GroupSink { file, index: index.unwrap_or_default(), group: Vec::new() }))
    }
}

struct GroupSink {
    file: OutputFile,
    index: Index,
    group: Vec<Row>,
}

impl GroupSink {
    fn end_group(&mut self) -> Result<()> {
        if !self.group.is_empty() {
            self.file.append(&serde_json::to_vec(&std::mem::take(&mut self.group))?)?;
            self.index.push(self.file.offset());
        }
        Ok(())
    }
}

impl Sink for GroupSink {
    type Batch = VecDeque<Row>;
    type State = (OutputState, Index);

    fn write(&mut self, batch: &mut VecDeque<Row>, delivery: &mut Delivery) -> Result<()> {
        self.group.extend(batch.range(delivery.items()).cloned());
        if self.group.len() >= GROUP_ROWS { self.end_group() } else { Ok(()) }
    }

    fn is_ready(&self) -> bool {
        self.group.is_empty() && self.file.is_ready()
    }

    fn checkpoint(&mut self) -> Result<Self::State> {
        ensure!(self.group.is_empty(), "a checkpoint in the middle of a group");
        Ok((self.file.checkpoint()?, self.index.clone()))
    }

    fn syncer(&self) -> Syncer {
        self.file.syncer()
    }

    fn finish(&mut self, _: &Counts) -> Result<()> {
        self.end_group()?;
        let start = self.file.offset().to_be_bytes();
        self.file.append(&[&serde_json::to_vec(&self.index)?[..], &start].concat())?;
        self.file.finish()
    }

    fn publish(&mut self) -> Result<Published> {
        self.file.publish()
    }
}

#[derive(Debug)]
struct GroupFormat;

fn groups(at: &Location) -> ContainerReader<Row, GroupFormat> {
    ContainerReader::new(at, GroupFormat)
}

fn parse<T: Storable>(file: &InputFile, from: u64, to: u64) -> Result<T> {
    Ok(serde_json::from_reader(file.at(from).take(to - from))?)
}

impl ContainerFormat<Row> for GroupFormat {
    type Unit = Rows;

    fn open(&self, file: InputFile, _: u64, _: &[String]) -> Result<Units<Rows>> {
        let mut start = [0; 8];
        file.at(file.size() - 8).read_exact(&mut start)?;
        let index: Index = parse(&file, u64::from_be_bytes(start), file.size() - 8)?;
        let read = move |start: &mut u64, end| {
            Some(parse(&file, std::mem::replace(start, end), end).map(Rows))
        };
        Ok(Units { passed: 0, rest: Box::new(index.into_iter().scan(0, read)) })
    }
}

struct Rows(Vec<Row>);

impl Unit<Row> for Rows {
    fn rows(&self) -> usize {
        self.0.len()
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn decode(&self, row: usize) -> Result<Row> {
        Ok(self.0[row].clone())
    }

    fn json(&self, row: usize) -> String {
        serde_json::to_string(&self.0[row]).unwrap()
    }
}

struct Written(Location, Folder);

impl conformance::Target for Written {
    type Item = Row;

    fn destination(&self) -> Result<impl Destination<Row>> {
        Ok(Groups(self.0.clone()))
    }

    fn contents(&self) -> Result<Vec<Row>> {
        assert!(self.1.names().iter().all(|name| name == "out.bin"), "{:?}", self.1.names());
        groups(&self.0).into_iter().collect()
    }
}

#[test]
fn a_sink_that_says_not_yet_conforms_at_any_location() {
    for is_local in [true, false] {
        let target = || {
            let folder = Folder::default();
            let at =
                if is_local { folder.path("out.bin").into() } else { Bucket::new().url("out.bin") };
            Ok(Written(at, folder))
        };
        conformance::sink(&rows(14), target).unwrap();
    }
}

#[test]
fn a_source_that_reads_at_offsets_conforms() {
    let url = Bucket::new().url("in.bin");
    rows(14).write(Groups(url.clone())).unwrap();
    let prepare = || {
        let url = url.clone();
        Ok(move || Ok(groups(&url)))
    };
    conformance::source(&rows(14), prepare).unwrap();
}

#[test]
fn a_container_may_be_replaced_only_until_items_have_come_of_it() {
    for (chunk, is_refused) in [(1, false), (3, true)] {
        let (folder, mut harness) = (Folder::default(), harness());
        let (input, output) = (Location::from(folder.path("in.bin")), folder.path("out.csv"));
        rows(14).write(Groups(input.clone())).unwrap();
        let source = input.clone();
        let work = Work::new(move || groups(&source).write(Csv::create(&output)));
        harness.fail_at(Point::Chunk("transfer", chunk)).run(|| nightly(&work)).unwrap();

        rows(15).write(Groups(input)).unwrap();
        let resumed = harness.run(|| nightly(&work)).unwrap();
        match is_refused {
            true => assert_mentions(resumed.error.as_ref().unwrap(), &["in.bin has changed"]),
            false => assert_eq!(resumed.returned.unwrap().written, 15),
        }
    }
}
