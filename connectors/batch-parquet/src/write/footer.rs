//! The schema in Parquet's terms, and the index at the end of a file.

use std::sync::Arc;

use batch_core::Result;
use batch_core::rows::{Column, TimeUnit, Type};
use parquet::basic::{self, Encoding, LogicalType, Repetition, Type as Physical};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type as Field, TypePtr};
use serde::{Deserialize, Serialize};

use super::Codec;

/// A row group that has been written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Group {
    pub offset: u64,
    pub rows: u64,
    /// Of each leaf's pages, one after another.
    pub sizes: Vec<Size>,
}

/// Levels, bytes, and bytes before compression.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Size(pub u64, pub u64, pub u64);

pub fn schema(columns: &[Column]) -> Result<SchemaDescPtr> {
    Ok(Arc::new(SchemaDescriptor::new(
        Field::group_type_builder("schema").with_fields(fields(columns)?).build()?.into(),
    )))
}

fn fields(columns: &[Column]) -> Result<Vec<TypePtr>> {
    columns.iter().map(|column| field(&column.name, column)).collect()
}

fn field(name: &str, column: &Column) -> Result<TypePtr> {
    let repetition = if column.is_optional { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    let group = |name: &str, repetition, logical, fields| {
        let group =
            Field::group_type_builder(name).with_repetition(repetition).with_logical_type(logical);
        Ok(Arc::new(group.with_fields(fields).build()?))
    };
    let repeated = |logical, inner, fields| {
        group(
            name,
            repetition,
            Some(logical),
            vec![group(inner, Repetition::REPEATED, None, fields)?],
        )
    };
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::Millis => basic::TimeUnit::MILLIS,
        TimeUnit::Micros => basic::TimeUnit::MICROS,
        TimeUnit::Nanos => basic::TimeUnit::NANOS,
    };
    let (physical, logical) = match &column.holds {
        Type::Record(parts) => return group(name, repetition, None, fields(parts)?),
        Type::List(item) => {
            return repeated(LogicalType::List, "list", vec![field("element", item)?]);
        }
        Type::Map(value) => {
            return repeated(
                LogicalType::Map,
                "key_value",
                vec![field("key", &Column::new("", Type::Text))?, field("value", value)?],
            );
        }
        Type::Bool => (Physical::BOOLEAN, None),
        &Type::Integer { bits, signed } => (
            if bits > 32 { Physical::INT64 } else { Physical::INT32 },
            Some(LogicalType::integer(bits.cast_signed(), signed)),
        ),
        Type::Float { bits: 32 } => (Physical::FLOAT, None),
        Type::Float { .. } => (Physical::DOUBLE, None),
        &Type::Decimal { precision, scale } => {
            let physical = match precision {
                ..=9 => Physical::INT32,
                10..=18 => Physical::INT64,
                _ => Physical::FIXED_LEN_BYTE_ARRAY,
            };
            (physical, Some(LogicalType::decimal(scale.into(), precision.into())))
        }
        Type::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Type::Json => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        Type::Bytes => (Physical::BYTE_ARRAY, None),
        Type::Uuid => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
        Type::Date => (Physical::INT32, Some(LogicalType::Date)),
        Type::Time(of) => (
            if *of == TimeUnit::Millis { Physical::INT32 } else { Physical::INT64 },
            Some(LogicalType::time(false, unit(of))),
        ),
        Type::DateTime(of) => (Physical::INT64, Some(LogicalType::timestamp(false, unit(of)))),
        Type::Timestamp(of) => (Physical::INT64, Some(LogicalType::timestamp(true, unit(of)))),
    };
    let mut leaf = Field::primitive_type_builder(name, physical)
        .with_repetition(repetition)
        .with_logical_type(logical);
    if physical == Physical::FIXED_LEN_BYTE_ARRAY {
        leaf = leaf.with_length(16);
    }
    if let Type::Decimal { precision, scale } = column.holds {
        leaf = leaf.with_precision(precision.into()).with_scale(scale.into());
    }
    Ok(leaf.build()?.into())
}

pub fn footer(schema: &SchemaDescPtr, codec: Codec, groups: &[Group]) -> Result<Vec<u8>> {
    let describe = |Group { offset, rows, sizes }: &Group| {
        let (mut group, mut offset) =
            (RowGroupMetaData::builder(schema.clone()).set_num_rows(rows.cast_signed()), *offset);
        for (leaf, &Size(levels, packed, unpacked)) in schema.columns().iter().zip(sizes) {
            let chunk = ColumnChunkMetaData::builder(leaf.clone())
                .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
                .set_compression(codec.into())
                .set_data_page_offset(offset.cast_signed())
                .set_num_values(levels.cast_signed())
                .set_total_compressed_size(packed.cast_signed())
                .set_total_uncompressed_size(unpacked.cast_signed());
            (group, offset) = (group.add_column_metadata(chunk.build()?), offset + packed);
        }
        group.set_total_byte_size(sizes.iter().map(|size| size.2.cast_signed()).sum()).build()
    };
    let rows = groups.iter().map(|group| group.rows.cast_signed()).sum();
    let writer = format!("batch-parquet version {}", env!("CARGO_PKG_VERSION"));
    let file = FileMetaData::new(1, rows, Some(writer), None, schema.clone(), None);
    let (metadata, mut bytes) = (
        ParquetMetaData::new(file, groups.iter().map(describe).collect::<Result<_, _>>()?),
        Vec::new(),
    );
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish()?;
    Ok(bytes)
}
