use batch_core::prelude::*;
use batch_core::sql::Tx;
use jiff::civil::Date;
use serde::Deserialize;

const TAX_PERCENT: i64 = 10;

const TABLES: [&str; 3] = [
    "billing_orders (id BIGINT PRIMARY KEY, customer TEXT NOT NULL, cents BIGINT NOT NULL, \
     billed BOOLEAN NOT NULL DEFAULT FALSE)",
    "billing_invoices (number BIGINT NOT NULL, day DATE NOT NULL, customer TEXT NOT NULL, \
     cents BIGINT NOT NULL CHECK (cents > 0))",
    "billing_lines (invoice BIGINT NOT NULL, item TEXT NOT NULL, cents BIGINT NOT NULL)",
];

#[derive(Deserialize)]
struct Order {
    id: i64,
    customer: String,
    cents: i64,
}

#[step]
fn add_samples(db: &Database, orders: i64) -> Result<()> {
    db.once(|tx| {
        for table in TABLES {
            tx.execute(&format!("CREATE TABLE IF NOT EXISTS {table}"), ())?;
        }
        let last: i64 = tx.query_one("SELECT coalesce(max(id), 0) FROM billing_orders", ())?;
        for id in last + 1..=last + orders {
            let order = (id, format!("customer {}", id % 7), 1000 + id % 90 * 100);
            tx.execute("INSERT INTO billing_orders VALUES ($1, $2, $3, FALSE)", order)?;
        }
        Ok(())
    })
}

fn invoice(tx: &mut Tx, day: Date, order: &Order) -> Result<()> {
    let Order { id, customer, cents } = order;
    // Somebody else may have billed it since its page was read.
    let mark = "UPDATE billing_orders SET billed = TRUE WHERE id = $1 AND NOT billed";
    ensure!(tx.execute(mark, id)? == 1, "it has been billed in the meantime");
    let tax = cents.checked_mul(TAX_PERCENT).context("the amount is too large")? / 100;
    tx.execute(
        "INSERT INTO billing_invoices VALUES ($1, $2, $3, $4)",
        (id, day, customer, cents + tax),
    )?;
    tx.execute(
        "INSERT INTO billing_lines VALUES ($1, 'goods', $2), ($1, 'tax', $3)",
        (id, cents, tax),
    )?;
    Ok(())
}

#[chunk]
fn bill(db: &Database, day: Date) -> Result<Counts> {
    db.read("SELECT id, customer, cents FROM billing_orders WHERE NOT billed", ())
        .by_key(["id"])
        .write(db.each(|tx, order| invoice(tx, day, order)))
}

/// Writes an invoice with its lines for each unbilled order in PostgreSQL, exactly once.
#[job]
pub fn billing(
    /// The date on the invoices.
    day: Date,
    /// How many orders to add to the table billing_orders first.
    #[param(default = 100)]
    samples: i64,
    /// The database, as in postgres://user:password@host/name.
    database_url: Secret,
) -> Result<Counts> {
    let db = Database::postgres(&database_url)?;
    add_samples(&db, samples)?;
    bill(&db, day)
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use super::*;

    #[test]
    fn bills_only_what_is_unbilled() -> Result<()> {
        let (folder, day) = (tempfile::tempdir()?, Date::constant(2027, 1, 31));
        let db = Database::sqlite(folder.path().join("test.db"))?;
        for orders in [3, 2] {
            add_samples(&db, orders)?;
            assert_eq!(bill(&db, day)?.written, orders as u64);
        }
        let totals = "SELECT sum(cents) FROM billing_lines WHERE invoice = $1";
        assert_eq!(db.query::<i64>(totals, 1)?, [1210]);
        Ok(())
    }
}
