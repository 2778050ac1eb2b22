//! A leaf's values, and the data page that they make.

use batch_core::Result;
use batch_core::rows::Scalar;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page as Content, PageWriter};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescriptor;

use super::footer::Size;

/// How the pages of a Parquet file are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    None,
    /// In the way that the oldest readers know.
    Snappy,
    /// Smallest.
    #[default]
    Zstd,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::None => Self::UNCOMPRESSED,
            Codec::Snappy => Self::SNAPPY,
            Codec::Zstd => Self::ZSTD(Default::default()),
        }
    }
}

/// In the plain encoding, but for a byte to each truth.
#[derive(Clone, Default)]
pub struct Values {
    /// How far each is defined, and at which level it repeats.
    pub levels: Vec<[u8; 2]>,
    pub bytes: Vec<u8>,
}

/// How many levels and bytes of some [`Values`] come before a point.
pub type Mark = (usize, usize);

/// With its header.
pub struct Page {
    pub bytes: Vec<u8>,
    pub size: Size,
}

impl Values {
    #[inline]
    pub fn mark(&self) -> Mark {
        (self.levels.len(), self.bytes.len())
    }

    pub fn truncate(&mut self, (levels, bytes): Mark) {
        self.levels.truncate(levels);
        self.bytes.truncate(bytes);
    }

    #[inline]
    pub fn push(&mut self, scalar: Scalar, physical: Physical) {
        let out = &mut self.bytes;
        match (scalar, physical) {
            (Scalar::Bytes(bytes), Physical::BYTE_ARRAY) => {
                out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
                out.extend_from_slice(&bytes);
            }
            (Scalar::Bytes(bytes), _) => out.extend_from_slice(&bytes),
            (Scalar::Int(whole), Physical::INT64) => {
                out.extend_from_slice(&(whole as i64).to_le_bytes());
            }
            (Scalar::Int(whole), Physical::INT32) => {
                out.extend_from_slice(&(whole as i32).to_le_bytes());
            }
            (Scalar::Int(units), _) => out.extend_from_slice(&units.to_be_bytes()),
            (Scalar::Float(float), Physical::FLOAT) => {
                out.extend_from_slice(&(float as f32).to_le_bytes());
            }
            (Scalar::Float(float), _) => out.extend_from_slice(&float.to_le_bytes()),
            (Scalar::Bool(truth), _) => out.push(truth.into()),
        }
    }

    /// The page of those up to a mark.
    pub fn page(
        &self,
        (levels, bytes): Mark,
        leaf: &ColumnDescriptor,
        codec: Codec,
    ) -> Result<Page> {
        let (levels, values, mut content) =
            (&self.levels[..levels], &self.bytes[..bytes], Vec::with_capacity(bytes + 64));
        for (kind, most) in [(1, leaf.max_rep_level()), (0, leaf.max_def_level())] {
            if most > 0 {
                let runs = run_lengths(levels, kind);
                content.extend([&u32::try_from(runs.len())?.to_le_bytes()[..], &runs].concat());
            }
        }
        match leaf.physical_type() {
            Physical::BOOLEAN => content.extend(
                values
                    .chunks(8)
                    .map(|eight| eight.iter().rev().fold(0, |bits, bit| bits << 1 | bit)),
            ),
            _ => content.extend_from_slice(values),
        }
        let len = usize::try_from(i32::try_from(content.len())?)?;
        let packed = match codec {
            Codec::None => content,
            Codec::Snappy => snap::raw::Encoder::new().compress_vec(&content)?,
            Codec::Zstd => zstd::bulk::compress(&content, 1)?,
        };
        let content = Content::DataPage {
            buf: packed.into(),
            num_values: levels.len().try_into()?,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let mut out = TrackedWrite::new(Vec::new());
        let written =
            SerializedPageWriter::new(&mut out).write_page(CompressedPage::new(content, len))?;
        Ok(Page {
            bytes: out.into_inner()?,
            size: Size(
                levels.len() as u64,
                written.bytes_written,
                written.uncompressed_size as u64,
            ),
        })
    }
}

/// One `kind` of level in the hybrid encoding, with runs only. Compression takes care of short ones.
fn run_lengths(levels: &[[u8; 2]], kind: usize) -> Vec<u8> {
    let mut out = Vec::new();
    for run in levels.chunk_by(|a, b| a[kind] == b[kind]) {
        let mut header = run.len() << 1;
        while header >= 0x80 {
            out.push(header as u8 | 0x80);
            header >>= 7;
        }
        out.extend([header as u8, run[0][kind]]);
    }
    out
}
