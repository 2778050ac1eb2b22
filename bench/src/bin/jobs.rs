//! Jobs that each put weight on one part of the engine.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use batch_core::prelude::*;
use bench::{COLUMNS, Converted, Payment, convert, convert_any};

#[step]
fn trivial(key: u64) -> Result<u64> {
    Ok(key)
}

#[job]
fn partitions(count: u64) -> Result<u64> {
    Ok(partition!(for key in 0..count {
        trivial(key)
    })?
    .iter()
    .sum())
}

#[step]
fn wait(seconds: u64) -> Result<()> {
    Ok(StepContext::current().sleep(Duration::from_secs(seconds))?)
}

#[job]
fn waits(count: u64, seconds: u64) -> Result<Vec<()>> {
    partition!(for _key in 0..count {
        wait(seconds)
    })
}

#[job(repeatable)]
fn tiny() -> Result<u64> {
    let first = trivial(1)?;
    'second: { trivial(first) }
}

#[chunk]
fn call_service(items: u64) -> Result<u64> {
    let slow_service = |item: &u64, _: &str| {
        thread::sleep(Duration::from_millis(10));
        Ok(*item)
    };
    (0..items)
        .collect::<Vec<_>>()
        .call(slow_service)
        .concurrency(64)
        .fold(0, |sum, item| *sum += item)
}

#[job]
fn calls(items: u64) -> Result<u64> {
    call_service(items)
}

#[chunk]
fn hash_rows(input: &Path, output: &Path) -> Result<Counts> {
    let grind = |payment: Payment| {
        (0..2000).fold(payment.cents as u64, |hash, n| (hash.rotate_left(5) ^ n).wrapping_mul(31))
    };
    Csv::read(input).map(grind).write(Csv::create(output))
}

#[job]
fn heavy(input: PathBuf, output: PathBuf) -> Result<Counts> {
    hash_rows(&input, &output)
}

#[chunk]
fn total_by_payer(input: &Path) -> Result<HashMap<String, i64>> {
    Csv::read(input).fold(HashMap::new(), |totals, payment: Payment| {
        *totals.entry(payment.payer).or_default() += payment.cents
    })
}

#[job]
fn totals(input: PathBuf) -> Result<usize> {
    Ok(total_by_payer(&input)?.len())
}

#[chunk]
fn expand_one(items: u64, output: Option<&Path>) -> Result<u64> {
    let numbers = vec![items].flat_map(|items| 0..items);
    match output {
        Some(output) => Ok(numbers.write(Csv::create(output))?.written),
        None => numbers.fold(0, |sum, n| *sum += n),
    }
}

#[job]
fn expand(items: u64, output: Option<PathBuf>) -> Result<u64> {
    expand_one(items, output.as_deref())
}

#[chunk]
fn gather_files(input: &Path, output: &Path) -> Result<Counts> {
    Csv::read(input.join("*.csv")).glob().map(convert).write(Csv::create(output))
}

#[job]
fn gather(input: PathBuf, output: PathBuf) -> Result<Counts> {
    gather_files(&input, &output)
}

#[derive(serde::Deserialize)]
struct Movement {
    day: Text,
    branch: Text,
    _customer: Text,
    yen: u64,
}

#[chunk]
fn total_by_branch(input: &Path, output: &Path) -> Result<Counts> {
    let texts = [("day", 8), ("branch", 12), ("_customer", 20)]
        .map(|(name, width)| Column::text(name, width));
    FixedWidth::read(input, Layout::new(texts.into_iter().chain([Column::text("yen", 9).right()])))
        .encoding("Shift_JIS")
        .group_by(
            |movement: &Movement| (movement.day.clone(), movement.branch.clone()),
            (0u64, 0),
            |total, movement| *total = (total.0 + 1, total.1 + movement.yen),
        )
        .map(|group| (group.key, group.total))
        .write(Csv::create(output).encoding("Shift_JIS"))
}

#[job]
fn report(input: PathBuf, output: PathBuf) -> Result<Counts> {
    total_by_branch(&input, &output)
}

fn layout(fields: usize) -> Layout {
    let column = |&(name, width, number): &(&str, _, _)| {
        if number { Column::text(name, width).right() } else { Column::text(name, width) }
    };
    Layout::new(COLUMNS[..fields].iter().map(column))
}

#[chunk]
fn convert_format(format: &str, input: &Path, output: &Path) -> Result<Counts> {
    match format {
        "shift-jis" => Csv::read(input)
            .encoding("Shift_JIS")
            .map(convert)
            .write(Csv::create(output).encoding("Shift_JIS")),
        "fixed" => FixedWidth::read(input, layout(7))
            .map(convert)
            .write(FixedWidth::create(output, layout(8))),
        "json-lines" => {
            JsonLines::read(input).map(convert_any::<Text>).write(JsonLines::create(output))
        }
        "json" => Json::read(input).map(convert).write(Json::create(output)),
        "lines" => Lines::read(input).map(|line| line.to_uppercase()).write(Lines::create(output)),
        _ => Csv::read(input).map(convert).write(Csv::create(output)),
    }
}

#[job]
fn formats(format: String, input: PathBuf, output: PathBuf) -> Result<Counts> {
    convert_format(&format, &input, &output)
}

#[chunk]
fn write_as(format: &str, input: &Path, output: &Path) -> Result<Counts> {
    let payments = Csv::read::<Payment>(input);
    match format {
        "shift-jis" => {
            let in_japanese = |payment: Payment| Payment {
                payer: payment.payer.replace("account", "東京支店"),
                ..payment
            };
            payments.map(in_japanese).write(Csv::create(output).encoding("Shift_JIS"))
        }
        "fixed" => payments.write(FixedWidth::create(output, layout(7))),
        "json-lines" => payments.write(JsonLines::create(output)),
        "json" => payments.write(Json::create(output)),
        _ => payments.write(Csv::create(output)),
    }
}

/// Makes the input of `formats`.
#[job]
fn prepare(format: String, input: PathBuf, output: PathBuf) -> Result<Counts> {
    write_as(&format, &input, &output)
}

/// SQLite for a file's name, and otherwise `DATABASE_URL`.
fn database(file: Option<&Path>) -> Result<Database> {
    match file {
        Some(file) => Database::sqlite(file),
        None => Database::postgres(&Secret::new(std::env::var("DATABASE_URL")?)),
    }
}

#[chunk]
fn store_payments(input: &Path, sqlite: Option<&Path>, upsert: bool) -> Result<Counts> {
    let db = database(sqlite)?;
    let table = if upsert { db.upsert("payments", ["id"]) } else { db.insert("payments") };
    Csv::read(input).map(convert).write(table)
}

#[job]
fn import(input: PathBuf, sqlite: Option<PathBuf>, upsert: bool) -> Result<Counts> {
    store_payments(&input, sqlite.as_deref(), upsert)
}

#[chunk]
fn insert_one_by_one(input: &Path) -> Result<Counts> {
    let insert = "INSERT INTO payments VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
    let each = database(None)?.each(|tx, row: &Converted| tx.execute(insert, row).map(drop));
    Csv::read(input).map(convert).write(each)
}

#[job]
fn statements(input: PathBuf) -> Result<Counts> {
    insert_one_by_one(&input)
}

#[chunk]
fn fetch_payments(output: &Path) -> Result<Counts> {
    let payments = database(None)?.read("SELECT * FROM payments", ()).by_key::<Converted>(["id"]);
    payments.write(Csv::create(output))
}

#[job]
fn export(output: PathBuf) -> Result<Counts> {
    fetch_payments(&output)
}

batch_core::main!(
    gather, report, waits, import, export, formats, prepare, partitions, tiny, calls, heavy,
    totals, expand, statements
);
