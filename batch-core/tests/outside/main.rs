//! The formats and databases, compiled here as another crate would be, so that they can use nothing
//! but the public API.
#![cfg(test)]
#![allow(dead_code, unused_imports, reason = "only a part is used here")]

mod io;
#[path = "../../src/sql/mod.rs"]
mod sql;
#[path = "../../src/text.rs"]
mod text;

use batch_core::{Pipeline, Result, connect, rows};

#[test]
fn they_work_from_outside() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let db = sql::Database::sqlite(folder.path().join("bank.db"))?;
    db.once(|tx| tx.execute("CREATE TABLE payments (id INTEGER, payee TEXT)", ()))?;
    std::fs::write(folder.path().join("in.csv"), "1,Ada\n2,Bo\n")?;
    io::csv::Csv::read::<(u32, String)>(folder.path().join("in.csv"))
        .write(db.insert("payments"))?;
    assert_eq!(db.query::<String>("SELECT payee FROM payments ORDER BY id", ())?, ["Ada", "Bo"]);
    Ok(())
}
