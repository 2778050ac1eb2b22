//! `convert` into SQLite by hand: one prepared statement in one transaction.

fn main() -> anyhow::Result<()> {
    let (input, output) = bench::paths();
    let mut database = rusqlite::Connection::open(output)?;
    let transaction = database.transaction()?;
    let mut insert = transaction.prepare("INSERT INTO payments VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
    for payment in csv::Reader::from_path(input)?.deserialize() {
        let bench::Converted { id, cents, currency, at, payer, payee, status, eur_cents } =
            bench::convert(payment?);
        insert.execute((id, cents, currency, at, payer, payee, status, eur_cents))?;
    }
    drop(insert);
    Ok(transaction.commit()?)
}
