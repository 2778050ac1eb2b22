//! Some rows of one leaf column.

use std::sync::OnceLock;

use batch_core::rows::{Scalar, Type};
use batch_core::{Result, ensure};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType, FixedLenByteArray, Int96};
use parquet::schema::types::ColumnDescriptor;

/// Values from a dictionary share their bytes, so a copy of them could be huge.
const MOST_COPIED_BYTES: usize = 8 << 20;
/// The Julian day of 1970-01-01.
const EPOCH_DAY: i128 = 2_440_588;

pub struct Leaf {
    values: Values,
    levels: Levels,
    /// Of each row. Empty if each has exactly one value.
    starts: Vec<Position>,
    /// All values and where each starts, if they are text. One check of them all is much faster than many.
    texts: OnceLock<Option<(String, Vec<u32>)>>,
}

/// Each is empty where the column can have no other than 0.
#[derive(Default)]
struct Levels {
    defined: Vec<i16>,
    repeated: Vec<i16>,
}

/// How many levels and how many values come before.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub level: usize,
    pub value: usize,
}

enum Values {
    Bool(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Int96(Vec<Int96>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Bytes(Vec<ByteArray>),
    Fixed(Vec<FixedLenByteArray>),
}

impl Levels {
    fn read<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
    ) -> Result<Vec<T::T>> {
        let mut values = Vec::with_capacity(rows);
        let (found, ..) = reader.read_records(
            rows,
            Some(&mut self.defined),
            Some(&mut self.repeated),
            &mut values,
        )?;
        ensure!(found == rows, "it has fewer rows than the file says, so the file is damaged");
        Ok(values)
    }
}

impl Leaf {
    pub fn read(reader: &mut ColumnReader, column: &ColumnDescriptor, rows: usize) -> Result<Self> {
        let mut levels = Levels::default();
        let values = match reader {
            ColumnReader::BoolColumnReader(reader) => Values::Bool(levels.read(reader, rows)?),
            ColumnReader::Int32ColumnReader(reader) => Values::Int32(levels.read(reader, rows)?),
            ColumnReader::Int64ColumnReader(reader) => Values::Int64(levels.read(reader, rows)?),
            ColumnReader::Int96ColumnReader(reader) => Values::Int96(levels.read(reader, rows)?),
            ColumnReader::FloatColumnReader(reader) => Values::Float(levels.read(reader, rows)?),
            ColumnReader::DoubleColumnReader(reader) => Values::Double(levels.read(reader, rows)?),
            ColumnReader::ByteArrayColumnReader(reader) => {
                Values::Bytes(levels.read(reader, rows)?)
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                Values::Fixed(levels.read(reader, rows)?)
            }
        };
        let (mut starts, mut value, most) = (Vec::new(), 0, column.max_def_level());
        if !levels.repeated.is_empty() || levels.defined.iter().any(|&defined| defined != most) {
            for (level, &defined) in levels.defined.iter().enumerate() {
                starts.extend(
                    levels
                        .repeated
                        .get(level)
                        .is_none_or(|&repeated| repeated == 0)
                        .then_some(Position { level, value }),
                );
                value += usize::from(defined == most);
            }
            ensure!(starts.len() == rows, "its levels do not fit its rows, so the file is damaged");
        }
        Ok(Self { values, levels, starts, texts: OnceLock::new() })
    }

    pub fn bytes(&self) -> usize {
        match &self.values {
            Values::Bytes(values) => values.iter().map(ByteArray::len).sum(),
            _ => 0,
        }
    }

    /// The value of a row, in a leaf of text that has no nulls and no lists.
    #[inline]
    pub fn text(&self, row: usize) -> Option<&str> {
        let (text, starts) = self.texts.get_or_init(|| self.join_texts()).as_ref()?;
        text.get(*starts.get(row)? as usize..*starts.get(row + 1)? as usize)
    }

    fn join_texts(&self) -> Option<(String, Vec<u32>)> {
        let (Values::Bytes(values), true, len @ ..MOST_COPIED_BYTES) =
            (&self.values, self.starts.is_empty(), self.bytes())
        else {
            return None;
        };
        let (mut bytes, mut starts) =
            (Vec::with_capacity(len), Vec::with_capacity(values.len() + 1));
        for value in values {
            starts.push(bytes.len() as u32);
            bytes.extend_from_slice(value.data());
        }
        starts.push(bytes.len() as u32);
        Some((String::from_utf8(bytes).ok()?, starts))
    }

    #[inline]
    pub fn start_of(&self, row: usize) -> Position {
        self.starts.get(row).copied().unwrap_or(Position { level: row, value: row })
    }

    #[inline]
    pub fn defined(&self, at: Position) -> i16 {
        self.levels.defined.get(at.level).copied().unwrap_or(0)
    }

    pub fn repeated(&self, at: Position) -> i16 {
        self.levels.repeated.get(at.level).copied().unwrap_or(0)
    }

    #[inline]
    pub fn scalar(&self, Position { value, .. }: Position, holds: &Type) -> Option<Scalar<'_>> {
        let is_unsigned = matches!(holds, Type::Integer { signed: false, .. });
        Some(match &self.values {
            Values::Bytes(all) => Scalar::Bytes(all.get(value)?.data().into()),
            Values::Fixed(all) => Scalar::Bytes(all.get(value)?.data().into()),
            Values::Int32(all) if is_unsigned => {
                Scalar::Int(all.get(value)?.cast_unsigned().into())
            }
            Values::Int64(all) if is_unsigned => {
                Scalar::Int(all.get(value)?.cast_unsigned().into())
            }
            Values::Int32(all) => Scalar::Int((*all.get(value)?).into()),
            Values::Int64(all) => Scalar::Int((*all.get(value)?).into()),
            Values::Bool(all) => Scalar::Bool(*all.get(value)?),
            Values::Float(all) => Scalar::Float((*all.get(value)?).into()),
            Values::Double(all) => Scalar::Float(*all.get(value)?),
            Values::Int96(all) => {
                let &[low, high, day] = all.get(value)?.data() else { return None };
                let nanos = (u64::from(high) << 32 | u64::from(low)).cast_signed();
                Scalar::Int(
                    (i128::from(day.cast_signed()) - EPOCH_DAY) * 86_400_000_000_000
                        + i128::from(nanos),
                )
            }
        })
    }
}
