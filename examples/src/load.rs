use std::path::{Path, PathBuf};

use batch_core::prelude::*;

use crate::convert::to_euros;

#[chunk]
fn load_payments(input: &Path, db: &Database, table: &str) -> Result<Counts> {
    Csv::read(input).try_map(to_euros).write(db.insert(table))
}

/// Converts payments into a PostgreSQL table, each exactly once.
#[job]
pub fn load(
    /// CSV such as `convert` reads.
    input: PathBuf,
    /// An existing table with the same columns and eur_cents.
    table: String,
    /// The database, as in postgres://user:password@host/name.
    database_url: Secret,
) -> Result<Counts> {
    load_payments(&input, &Database::postgres(&database_url)?, &table)
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use super::*;

    #[test]
    fn loads_the_sample() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let db = Database::sqlite(folder.path().join("test.db"))?;
        let columns = "id, cents, currency, at, payer, payee, status, eur_cents";
        db.once(|tx| tx.execute(&format!("CREATE TABLE payments ({columns})"), ()))?;

        assert_eq!(load_payments(Path::new("data/payments.csv"), &db, "payments")?.written, 9);
        assert_eq!(db.query::<i64>("SELECT eur_cents FROM payments LIMIT 2", ())?, [9200, 5850]);
        Ok(())
    }
}
