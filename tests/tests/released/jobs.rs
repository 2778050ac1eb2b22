//! The jobs of the kept stores. Their names, parameters, arguments and outputs must stay as they are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use batch_core::prelude::*;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Sale {
    id: i64,
    region: String,
    cents: i64,
}

/// Fails `here` while a store is being made, with an error that is never skipped.
fn break_if(here: bool) -> Result<()> {
    if here && std::env::var_os("BROKEN").is_some() {
        bail!(Transient::new(anyhow!("out of order")));
    }
    Ok(())
}

fn breaking_midway(sale: Sale) -> Result<Sale> {
    break_if(sale.id == 550).map(|()| sale)
}

/// Stands for a service, and keeps what it is told.
fn tell(text: &str) -> Result<()> {
    let line = format!("{} {text}\n", StepContext::current().path());
    Ok(File::options().append(true).create(true).open("told")?.write_all(line.as_bytes())?)
}

fn connect(url: Option<&Secret>) -> Result<Database> {
    match url {
        #[cfg(feature = "postgres")]
        Some(url) => Database::postgres(url),
        _ => Database::sqlite("data.db"),
    }
}

#[chunk(skip(limit = 10))]
fn copy_sales(input: &str, output: &str, roll: Option<u64>) -> Result<Counts> {
    let (mut reader, mut writer) = (Csv::read(input), Csv::create(output));
    if input.contains('*') {
        reader = reader.glob();
    }
    if let Some(items) = roll {
        writer = writer.roll_every(items);
    }
    let writer = writer.sum(|sale: &Sale| sale.cents).footer(|all| format!("END,{}", all.sums[0]));
    reader.try_map(breaking_midway).write(writer)
}

#[job]
fn copy(input: String, output: String, roll: Option<u64>) -> Result<u64> {
    Ok(copy_sales(&input, &output, roll)?.written)
}

#[job(repeatable)]
fn statements() -> Result<u64> {
    Ok(copy_sales("in/short.csv", "out/statement.csv", Some(120))?.written)
}

#[chunk]
fn to_columns(layout: &str) -> Result<Counts> {
    Json::read("in/sales.json")
        .try_map(breaking_midway)
        .write(FixedWidth::create(layout, columns()))
}

#[chunk]
fn to_totals(input: &str) -> Result<Counts> {
    FixedWidth::read(input, columns())
        .try_map(breaking_midway)
        .group_by(|sale| sale.id / 130, 0, |sum, sale| *sum += sale.cents)
        .map(|group| (group.key, group.total))
        .scan(0, |balance, (key, total)| {
            *balance += total;
            Ok([(key, total, *balance)])
        })
        .write(Json::create("out/totals.json"))
}

fn columns() -> Layout {
    Layout::new([Column::number("id", 4), Column::text("region", 5), Column::number("cents", 6)])
}

#[job]
fn reshape() -> Result<()> {
    split!(to_columns("out/sales.dat"), to_totals("in/sales.dat")).map(drop)
}

#[chunk(skip(limit = 10))]
fn price_sales(db: &Database) -> Result<Counts> {
    let rates: Vec<(String, i64)> = db.query("SELECT region, rate FROM rates ORDER BY 1", ())?;
    let rates: HashMap<_, _> = rates.into_iter().collect();
    let fees: HashMap<String, i64> = Csv::read("in/fees.csv").into_iter().collect::<Result<_>>()?;
    Csv::read("in/sales.csv")
        .try_map(breaking_midway)
        .map(|sale| Sale { cents: sale.cents * rates[&sale.region] + fees[&sale.region], ..sale })
        .write(JsonLines::create("out/priced.jsonl"))
}

#[job]
fn price(
    _database_url: Option<Secret>,
    #[param(from = connect(_database_url.as_ref())?)] db: Database,
) -> Result<u64> {
    Ok(price_sales(&db)?.written)
}

#[chunk(skip(limit = 10))]
fn load_sales(db: &Database) -> Result<Counts> {
    Csv::read("in/sales.csv").try_map(breaking_midway).write(db.insert("loaded"))
}

#[chunk]
fn export_sales(db: &Database) -> Result<Counts> {
    db.read("SELECT id, region, cents FROM sales", ())
        .by_key(["id"])
        .try_map(breaking_midway)
        .write(Csv::create("out/exported.csv"))
}

#[step]
fn book_fee(db: &Database) -> Result<()> {
    db.once(|tx| tx.execute("INSERT INTO loaded VALUES (0, 'fee', 1)", ()))?;
    break_if(true)
}

#[job]
fn tables(
    _database_url: Option<Secret>,
    #[param(from = connect(_database_url.as_ref())?)] db: Database,
) -> Result<()> {
    split!(load_sales(&db), export_sales(&db), book_fee(&db)).map(drop)
}

#[step]
fn length(text: &str) -> Result<usize> {
    Ok(text.len())
}

#[job]
fn approve() -> Result<Exit> {
    let amount = length("to be approved")?;
    stop!("approve {amount}");
    copy_sales("in/short.csv", "out/approved.csv", None)?;
    Ok(Exit::new("APPROVED", 0))
}

#[step]
fn pay(region: &str) -> Result<usize> {
    let step = StepContext::current();
    if region == "north" {
        tell(&step.idempotency_key())?;
        break_if(true)?;
    }
    Ok(region.len())
}

#[step]
fn decline() -> Result<()> {
    bail!("declined")
}

#[job]
fn settle(region: &str) -> Result<usize> {
    let mut sum = 0;
    for _key in [(1, 'a'), (2, ']'), (3, 'ü'), (1, 'a')] {
        sum += length(region)?;
    }
    'last: { Ok(sum + pay(region)?) }
}

#[job]
fn regions() -> Result<Vec<usize>> {
    if decline().is_err() {
        length("handled")?;
    }
    partition!(for region in ["east", "north", "far west/[#]"] {
        settle(region)
    })
}

#[chunk(size = 2)]
fn send_letters() -> Result<Counts> {
    Csv::read("in/letters.csv")
        .flat_map(|(id, name): (u8, String)| [(id, name.clone()), (id, name.to_uppercase())])
        .call(|(id, name), key| {
            tell(&format!("{name} {key}"))?;
            break_if(*id == 4).map(|()| name.clone())
        })
        .write(Lines::create("out/letters.txt"))
}

#[job]
fn letters() -> Result<u64> {
    Ok(send_letters()?.written)
}

struct Outbox;

impl Writer for Outbox {
    type Item = u8;

    fn write(&mut self, chunk: &Chunk<u8>) -> Result<()> {
        for (key, item) in chunk.with_ids() {
            tell(&format!("{item} {key} in {}", chunk.id()))?;
            if break_if(*item == 3).is_err() {
                std::process::exit(99);
            }
        }
        Ok(())
    }
}

#[chunk(size = 2)]
fn post_items(items: Vec<u8>) -> Result<Counts> {
    items.write(Outbox)
}

#[job]
fn post() -> Result<u64> {
    Ok(post_items(vec![1, 2, 3, 4, 5])?.written)
}

#[derive(Clone, Serialize, Deserialize)]
enum Method {
    Cash,
    Card(String),
    Split(u8, u8),
    Wire { iban: String },
}

#[derive(Clone, Serialize, Deserialize)]
struct Cents(i128);

/// Has each kind of value that serde knows.
#[derive(Clone, Serialize, Deserialize)]
struct Terms {
    methods: Vec<Method>,
    limits: HashMap<String, Cents>,
    notes: BTreeMap<u8, Option<char>>,
    rest: (f32, (), u64),
}

#[step]
fn agree(terms: &Terms, when: (Date, Timestamp), tags: &HashSet<String>) -> Result<Terms> {
    tell(&format!("{} {} {}", when.0, when.1, tags.len())).map(|()| terms.clone())
}

#[step]
fn sign(terms: Terms, folder: PathBuf, rate: f64, urgent: bool, copies: u8) -> Result<String> {
    let step = StepContext::current();
    if step.saved::<Terms>()?.is_none() {
        step.count("drafts", 1);
        step.save(&terms)?;
    }
    break_if(true).map(|()| format!("{} {rate} {urgent} {copies}", folder.display()))
}

#[job]
#[allow(clippy::too_many_arguments, reason = "one of each kind")]
fn contract(
    terms: Terms,
    day: Date,
    at: Timestamp,
    tags: HashSet<String>,
    folder: PathBuf,
    rate: f64,
    urgent: bool,
    #[param(default = 1, identifying = false)] copies: u8,
) -> Result<String> {
    sign(agree(&terms, (day, at), &tags)?, folder, rate, urgent, copies)
}

batch_core::main!(
    copy, statements, reshape, price, tables, approve, regions, letters, post, contract
);
