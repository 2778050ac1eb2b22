//! Loading and exporting tables.

use anyhow::Result;
use batch_tests::postgres::Server;

use crate::data::{Style, write_payments};
use crate::rig::{Entrant, Rig, entrant};

const ROWS: u64 = 1_000_000;
pub const DIGEST: &str = "SELECT sum(hashtext(payments::text)) FROM payments";
pub const CREATE: &str = "CREATE TABLE payments (id TEXT PRIMARY KEY, cents BIGINT, currency TEXT, \
                      at TEXT, payer TEXT, payee TEXT, status TEXT, eur_cents BIGINT)";

pub fn postgres(rig: &Rig) -> Result<()> {
    write_payments(&rig.path("in.csv"), ROWS, Style::Plain)?;
    // `psql` cannot convert, so it gets the finished rows.
    rig.run(&entrant("prepare", "bare in.csv converted.csv"))?;
    let server = Server::default();
    let connected = |label, command| entrant(label, command).env("DATABASE_URL", &server.url());
    let psql = |label, command| entrant(label, "psql -X").arg(&server.url()).arg("-c").arg(command);
    let reset = || {
        server.run(&format!("DROP TABLE IF EXISTS payments, batch_checkpoints; {CREATE}"));
        server.run("CHECKPOINT");
        Ok(())
    };
    let digest = || Ok(server.number(DIGEST));
    let entrants = [
        connected("batch-core", "demo run load --input in.csv --table payments"),
        psql("`psql \\copy`", "\\copy payments FROM converted.csv CSV HEADER"),
    ];
    rig.race_into("1 million rows into PostgreSQL", 3, (&reset, &digest), &entrants)?;

    let set = ["cents", "currency", "at", "payer", "payee", "status", "eur_cents"]
        .map(|column| format!("{column} = excluded.{column}"));
    let merge = format!(
        "INSERT INTO payments SELECT * FROM new ON CONFLICT (id) DO UPDATE SET {}",
        set.join(", ")
    );
    let staged = psql("`psql`, by a temporary table", "CREATE TEMP TABLE new (LIKE payments)");
    let staged = ["-c", "\\copy new FROM converted.csv CSV HEADER", "-c", &merge]
        .into_iter()
        .fold(staged, Entrant::arg);
    let upserts = [connected("batch-core", "jobs run import --input in.csv --upsert"), staged];
    rig.race_into("An upsert of 1 million new rows", 3, (&reset, &digest), &upserts)?;
    let fill = || reset().and_then(|()| rig.run(&entrants[1])).map(|_| server.run("CHECKPOINT"));
    rig.race_into("and of 1 million that are there", 3, (&fill, &digest), &upserts)?;

    let script = "jobs run statements --input in.csv";
    write_payments(&rig.path("in.csv"), ROWS / 10, Style::Plain)?;
    let each =
        [connected("`each`", script), connected("`insert`", "jobs run import --input in.csv")];
    rig.race_into("100,000 rows", 3, (&reset, &digest), &each)?;

    reset()?;
    server.run("ALTER TABLE payments SET (autovacuum_enabled = false)");
    rig.run(&entrants[1])?;
    let entrants = [
        connected("batch-core", "jobs run export --output out"),
        psql("`psql \\copy`", "\\copy payments TO out CSV HEADER"),
        psql("the same by key", "\\copy (SELECT * FROM payments ORDER BY id) TO out CSV HEADER"),
    ];
    rig.race("1 million rows out of a table without statistics", 3, true, &entrants)?;
    server.run("VACUUM ANALYZE payments");
    rig.race("1 million rows out of PostgreSQL", 7, true, &entrants).map(drop)
}

pub fn sqlite(rig: &Rig) -> Result<()> {
    write_payments(&rig.path("in.csv"), ROWS, Style::Plain)?;
    let open = || rusqlite::Connection::open(rig.path("out.db"));
    let reset = || {
        rig.remove(&["out.db"]);
        Ok(open()?.execute_batch(CREATE)?)
    };
    let sum =
        "SELECT sum(eur_cents + length(id || currency || at || payer || payee)) FROM payments";
    let digest = || Ok(open()?.query_one(sum, (), |row| row.get(0))?);
    let entrants = [
        entrant("batch-core", "jobs run import --input in.csv --sqlite out.db"),
        entrant("bare loop", "bare-sqlite in.csv out.db"),
    ];
    rig.race_into("1 million rows into SQLite", 5, (&reset, &digest), &entrants)
}
