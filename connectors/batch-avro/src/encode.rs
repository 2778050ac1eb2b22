//! Columns as an Avro schema, and cells in its binary encoding.

use batch_core::connect::quoted;
use batch_core::rows::{Cell, CellError, Column, Parts, Scalar, TimeUnit, Type, in_order};
use batch_core::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::schema::TIMES;

/// The schema of a record. Those inside it have their path in their names, which must differ.
pub fn record_schema(name: &str, fields: &[Column]) -> Result<Value> {
    let field = |column: &Column| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
        ensure!(
            column.name.starts_with(|first: char| !first.is_ascii_digit())
                && column.name.chars().all(is_allowed),
            "{} is no name in Avro, which has only ASCII letters, digits and `_`; rename the field",
            quoted(&column.name)
        );
        let mut field = json!({ "name": column.name, "type": schema(column, &format!("{name}.{}", column.name))? });
        if column.is_optional {
            field["default"] = Value::Null;
        }
        Ok(field)
    };
    Ok(
        json!({ "type": "record", "name": format!("{name}.Record"), "fields": fields.iter().map(field).collect::<Result<Value>>()? }),
    )
}

fn schema(column: &Column, path: &str) -> Result<Value> {
    let schema = match &column.holds {
        Type::Bool => json!("boolean"),
        Type::Integer { bits: ..32, .. } | Type::Integer { bits: 32, signed: true } => json!("int"),
        Type::Integer { .. } => json!("long"),
        Type::Float { bits: 32 } => json!("float"),
        Type::Float { .. } => json!("double"),
        Type::Decimal { precision, scale } => {
            json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale })
        }
        Type::Text => json!("string"),
        Type::Bytes => json!("bytes"),
        Type::Uuid => json!({ "type": "string", "logicalType": "uuid" }),
        Type::Json => json!({ "type": "string", "logicalType": "json" }),
        Type::List(item) => json!({ "type": "array", "items": schema(item, path)? }),
        Type::Map(value) => json!({ "type": "map", "values": schema(value, path)? }),
        Type::Record(fields) => record_schema(path, fields)?,
        time => {
            let (name, _) = TIMES
                .into_iter()
                .find(|(_, known)| known == time)
                .context("Avro has no time of day in nanoseconds")?;
            json!({ "type": if matches!(time, Type::Date | Type::Time(TimeUnit::Millis)) { "int" } else { "long" }, "logicalType": name })
        }
    };
    Ok(if column.is_optional { json!(["null", schema]) } else { schema })
}

#[inline]
pub fn put_long(number: i64, out: &mut Vec<u8>) {
    let mut bits = (number << 1 ^ number >> 63) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

#[inline]
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

#[inline]
pub fn put(column: &Column, cell: &Cell, out: &mut Vec<u8>) -> Result<(), CellError> {
    match (column.is_optional, cell) {
        (true, Cell::Null) => {
            put_long(0, out);
            return Ok(());
        }
        (true, _) => put_long(1, out),
        (false, Cell::Null) => {
            return Err(CellError::expected("a value, since its column is not optional"));
        }
        (false, _) => {}
    }
    if matches!(column.holds, Type::List(_) | Type::Map(_) | Type::Record(_)) {
        return put_parts(&column.holds, cell, out);
    }
    match (&column.holds, column.holds.scalar(cell)?) {
        (Type::Uuid, _) => put_bytes(cell.text()?.as_bytes(), out),
        (_, Scalar::Bytes(bytes)) => put_bytes(&bytes, out),
        (Type::Decimal { .. }, Scalar::Int(units)) => {
            let spare_bits = (units ^ units >> 127).leading_zeros() as usize - 1;
            put_bytes(&units.to_be_bytes()[spare_bits / 8..], out);
        }
        (_, Scalar::Int(whole)) => put_long(
            whole
                .try_into()
                .map_err(|_| CellError::expected("a number that fits Avro's signed 64 bits"))?,
            out,
        ),
        (_, Scalar::Bool(truth)) => out.push(truth.into()),
        (Type::Float { bits: 32 }, Scalar::Float(float)) => {
            out.extend((float as f32).to_le_bytes());
        }
        (_, Scalar::Float(float)) => out.extend(float.to_le_bytes()),
    }
    Ok(())
}

fn put_parts(holds: &Type, cell: &Cell, out: &mut Vec<u8>) -> Result<(), CellError> {
    let (column, entries): (_, Vec<_>) = match holds {
        Type::Record(fields) => {
            return in_order(cell, fields, |field, cell| put(&fields[field], cell, out));
        }
        Type::List(item) if let Parts::List(items) = cell.parts()? => {
            (item, items.into_iter().map(|item| (None, item)).collect())
        }
        Type::Map(value) if let Parts::Record(all) = cell.parts()? => {
            (value, all.into_iter().map(|(key, value)| (Some(key), value)).collect())
        }
        _ => return Err(CellError::expected("a list or a map, as its column says")),
    };
    if !entries.is_empty() {
        put_long(entries.len() as i64, out);
    }
    for (key, cell) in &entries {
        key.iter().for_each(|key| put_bytes(key.as_bytes(), out));
        put(column, cell, out)?;
    }
    put_long(0, out);
    Ok(())
}
