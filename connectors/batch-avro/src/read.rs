//! A container file's header and blocks.

use std::io::{BufRead, BufReader, Read, Seek};
use std::sync::{Arc, OnceLock};

use batch_core::connect::{ContainerFormat, InputFile, Unit, Units, Unskippable};
use batch_core::rows::{Cell, CellError, Cells, Heading, Mapping};
use batch_core::{Context, Progress, Result, ensure};
use serde::de::DeserializeOwned;

use crate::codec::{Codec, MOST_BYTES};
use crate::decode::{Input, long};
use crate::schema::Plan;
use crate::{Avro, MAGIC, Marker};

const CUT_OFF: &str =
    "the file ends in the middle of its header or of a block, so it may have been cut off";

/// What all blocks of a file share.
struct Header {
    plan: Plan,
    codec: Codec,
    marker: Marker,
    mapping: Mapping,
}

struct Stream(BufReader<InputFile>);

impl Stream {
    fn long(&mut self) -> Result<i64> {
        long(|| (&mut self.0).bytes().next()?.ok()).context(CUT_OFF)
    }

    fn len(&mut self) -> Result<usize> {
        let len = usize::try_from(self.long()?).ok().filter(|len| *len <= MOST_BYTES);
        len.context("the file is damaged, or has a block of more than 256 MiB")
    }

    fn take(&mut self, len: usize) -> Result<Vec<u8>> {
        ensure!(len as u64 <= self.0.get_ref().size(), CUT_OFF);
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).context(CUT_OFF).map(|()| bytes)
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        self.len().and_then(|len| self.take(len))
    }

    fn header<T: DeserializeOwned>(&mut self, optional: &[String]) -> Result<Header> {
        ensure!(self.take(MAGIC.len())? == MAGIC, "this is no Avro container file");
        let (mut schema, mut codec) = (None, Codec::None);
        while let count = self.long()?
            && count != 0
        {
            if count < 0 {
                self.len()?;
            }
            for _ in 0..count.unsigned_abs() {
                match (&self.bytes()?[..], self.bytes()?) {
                    (b"avro.schema", json) => schema = Some(json),
                    (b"avro.codec", name) => {
                        codec = Codec::by_name(&String::from_utf8_lossy(&name))?;
                    }
                    _ => {}
                }
            }
        }
        let plan =
            Plan::new(&schema.context("it has no schema")?).context("its schema is not valid")?;
        ensure!(!plan.columns.is_empty(), "its records have no fields");
        let names = Vec::from_iter(plan.columns.iter().map(|(name, _)| name.clone()));
        let mapping = Mapping::new::<T>(Heading { names: &names, optional, ..Heading::default() })?;
        mapping.check_distinct()?;
        Ok(Header { plan, codec, marker: self.marker()?, mapping })
    }

    fn marker(&mut self) -> Result<Marker> {
        let mut marker = Marker::default();
        self.0.read_exact(&mut marker).context(CUT_OFF).map(|()| marker)
    }

    fn block(&mut self, header: &Arc<Header>) -> Result<Option<Block>> {
        if self.0.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (rows, packed) = (self.len()?, self.bytes()?);
        ensure!(
            self.marker()? == header.marker,
            "a block does not end with the file's marker, so the file is damaged"
        );
        let progress = Progress { done: self.0.stream_position()?, total: self.0.get_ref().size() };
        let block =
            Block { header: header.clone(), rows, packed, progress, unpacked: OnceLock::new() };
        // Nobody else would look into it.
        if rows == 0 {
            block.unpacked()?;
        }
        Ok(Some(block))
    }
}

impl<T: DeserializeOwned> ContainerFormat<T> for Avro {
    type Unit = Block;

    /// A block is unpacked only when a row of it is needed, so passing over those that are done is cheap.
    fn open(&self, file: InputFile, _: u64, optional: &[String]) -> Result<Units<Block>> {
        let mut stream = Stream(BufReader::with_capacity(1 << 16, file));
        let header = Arc::new(stream.header::<T>(optional)?);
        Ok(Units {
            passed: 0,
            rest: Box::new(std::iter::from_fn(move || stream.block(&header).transpose())),
        })
    }
}

pub struct Block {
    header: Arc<Header>,
    rows: usize,
    packed: Vec<u8>,
    progress: Progress,
    /// By the first worker that needs it.
    unpacked: OnceLock<Result<Unpacked, String>>,
}

struct Unpacked {
    bytes: Vec<u8>,
    /// Of each column of each row.
    starts: Vec<u32>,
}

impl Block {
    #[inline]
    fn unpacked(&self) -> Result<&Unpacked, Unskippable> {
        let unpacked = self.unpacked.get_or_init(|| {
            self.unpack().map_err(|error| format!("its block cannot be read: {error}"))
        });
        unpacked.as_ref().map_err(|problem| Unskippable(problem.clone()))
    }

    fn unpack(&self) -> Result<Unpacked> {
        let Header { plan, codec, .. } = &*self.header;
        let bytes = codec.decompress(&self.packed)?;
        let (mut input, mut starts) = (
            Input::new(plan, &bytes),
            Vec::with_capacity(bytes.len().min(self.rows * plan.columns.len())),
        );
        for (column, (_, node)) in (0..self.rows).flat_map(|_| plan.columns.iter().enumerate()) {
            ensure!(
                plan.top_branch.is_none_or(|branch| column > 0 || input.len() == Some(branch)),
                "one of its records is null"
            );
            starts.push((bytes.len() - input.rest.len()) as u32);
            input.skip(*node, 0).context(
                "its bytes do not fit the schema, or are nested more than 100 levels deep",
            )?;
        }
        ensure!(input.rest.is_empty(), "it has more bytes than records");
        Ok(Unpacked { bytes, starts })
    }

    #[inline]
    fn row(&self, row: usize) -> Result<Row<'_>, Unskippable> {
        let (Unpacked { bytes, starts }, plan) = (self.unpacked()?, &self.header.plan);
        Ok(Row { plan, bytes, starts: &starts[row * plan.columns.len()..][..plan.columns.len()] })
    }
}

impl<T: DeserializeOwned> Unit<T> for Block {
    fn rows(&self) -> usize {
        self.rows
    }

    fn bytes(&self) -> usize {
        self.packed.len() * if self.header.codec == Codec::None { 1 } else { 3 }
    }

    #[inline]
    fn decode(&self, row: usize) -> Result<T> {
        self.header.mapping.item(&mut self.row(row)?)
    }

    fn json(&self, row: usize) -> String {
        self.row(row).map(|mut row| self.header.mapping.json(&mut row)).unwrap_or_default()
    }

    fn progress(&self) -> Option<Progress> {
        Some(self.progress)
    }
}

struct Row<'a> {
    plan: &'a Plan,
    bytes: &'a [u8],
    starts: &'a [u32],
}

impl Cells for Row<'_> {
    #[inline]
    fn width(&self) -> usize {
        self.starts.len()
    }

    #[inline]
    fn text(&mut self, column: usize) -> Option<&str> {
        Input::new(self.plan, &self.bytes[self.starts[column] as usize..])
            .text(self.plan.columns[column].1)
    }

    #[inline]
    fn cell(&mut self, column: usize) -> Result<Cell<'_>, CellError> {
        Input::new(self.plan, &self.bytes[self.starts[column] as usize..])
            .cell(self.plan.columns[column].1)
    }
}
