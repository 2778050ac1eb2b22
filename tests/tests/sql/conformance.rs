//! The databases' readers and writers, crashed at every point.

use batch_core::Destination;
use batch_core::prelude::*;
use batch_core::testing::conformance;

use crate::{Row, create_rows, rows, run};

on_each_database!(a_writer_conforms, a_reader_conforms);

struct Table(Database);

impl conformance::Target for Table {
    type Item = Row;

    fn destination(&self) -> Result<impl Destination<Row>> {
        Ok(self.0.insert("rows"))
    }

    fn contents(&self) -> Result<Vec<Row>> {
        self.0.query("SELECT * FROM rows ORDER BY id", ())
    }
}

fn a_writer_conforms(db: &Database) {
    create_rows(db);
    let empty_table = || {
        run(db, "DELETE FROM rows; DROP TABLE IF EXISTS batch_checkpoints");
        Ok(Table(db.clone()))
    };
    conformance::sink(&rows(1..=5), empty_table).unwrap();
}

fn a_reader_conforms(db: &Database) {
    create_rows(db);
    rows(1..=7).write(db.insert("rows")).unwrap();
    let prepare = || {
        let db = db.clone();
        Ok(move || Ok(db.read("SELECT * FROM rows", ()).by_key(["id"]).page_size(2)))
    };
    conformance::source(&rows(1..=7), prepare).unwrap();
}
