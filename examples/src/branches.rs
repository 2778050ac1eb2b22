use std::fs;
use std::path::{Path, PathBuf};

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

const BRANCHES: [&str; 3] = ["東京", "大阪", "福岡"];

#[derive(Deserialize, Serialize)]
struct Account {
    branch: String,
    customer: u32,
    balance: i64,
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub struct Changes {
    branch: String,
    updated: u64,
    inserted: u64,
}

/// Puts the sample database in its opening state, so that the example can be run again.
#[chunk]
fn open_accounts(data: &Path, database: &Path) -> Result<Counts> {
    database.parent().map(fs::create_dir_all).transpose()?;
    let db = Database::sqlite(database)?;
    db.once(|tx| {
        tx.execute(
            "CREATE TABLE IF NOT EXISTS sample_accounts (branch TEXT, customer INTEGER, \
             balance INTEGER NOT NULL CHECK (balance >= 0), PRIMARY KEY (branch, customer))",
            (),
        )?;
        tx.execute("DELETE FROM sample_accounts", ())
    })?;
    Csv::read::<Account>(data.join("opening.csv")).write(db.insert("sample_accounts").atomic())
}

#[chunk(size = 5)]
fn update_branch(data: &Path, database: &Path, branch: &str) -> Result<Changes> {
    let counts = Csv::read::<Account>(data.join(format!("{branch}.csv")))
        .write(Database::sqlite(database)?.upsert("sample_accounts", ["branch", "customer"]))?;
    let (updated, inserted) = (counts.counter("updated"), counts.counter("inserted"));
    Ok(Changes { branch: branch.into(), updated, inserted })
}

#[step]
fn report(changes: &[Changes]) -> Result<()> {
    for Changes { branch, updated, inserted } in changes {
        println!("{branch}: {updated} updated, {inserted} inserted");
    }
    Ok(())
}

/// Brings each branch's accounts up to date in SQLite, in parallel.
#[job(repeatable)]
pub fn branches(
    /// A folder with opening.csv and a file for each branch.
    #[param(default = "examples/data/branches")]
    data: PathBuf,
    /// The SQLite file, whose table sample_accounts is replaced.
    #[param(default = "target/branches.db")]
    database: PathBuf,
) -> Result<Vec<Changes>> {
    open_accounts(&data, &database)?;
    let changes = partition!(for branch in BRANCHES {
        update_branch(&data, &database, branch)
    })?;
    report(&changes)?;
    Ok(changes)
}

#[cfg(test)]
mod tests {
    use batch_core::testing::{Harness, Point};

    use super::*;

    #[test]
    fn counts_are_whole_after_a_partition_is_resumed() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let job = || branches("data/branches".into(), folder.path().join("test.db"));
        let mut harness = Harness::new::<branches>();
        assert_eq!(
            harness.fail_at(Point::Chunk("update_branch[大阪]", 2)).run(job)?.returned,
            None
        );

        let resumed = harness.run(job)?;
        assert_eq!(resumed.ran(), ["update_branch[大阪]", "report"]);
        let changes = resumed.returned.into_iter().flatten();
        let counts: Vec<_> = changes.map(|branch| (branch.updated, branch.inserted)).collect();
        assert_eq!(counts, [(11, 6), (11, 6), (8, 8)]);
        Ok(())
    }
}
