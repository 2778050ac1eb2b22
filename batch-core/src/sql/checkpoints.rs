//! The table of checkpoints in the users' database, and the transactions that change it.

use std::mem;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::cell::parameters;
use super::driver::Connection;
use super::pool::{Lease, Pool};
use super::tx::{Tx, decode_all};
use super::unlogged::Watch;
use crate::connect::{
    Address, Claim, ConnectionFault, Effect, Transaction, check_not_restored, has_cause,
};
use crate::rows::Cell;

const TABLE: &str = "batch_checkpoints";
const IS_OURS: &str = "job = $1 AND parameters = $2 AND step = $3";

/// One writer's use of the table.
pub struct CheckpointTable {
    pool: Arc<Pool>,
    writes: Writes,
    /// From when the step has claimed its row.
    watch: Option<Watch>,
    /// The connection of the open transaction.
    open: Option<Lease>,
    /// By the last [`lend`](Self::lend).
    removals: Vec<(String, u64)>,
}

pub enum Writes {
    /// To the table with this quoted name.
    Inserts(String),
    Upserts(String),
    OwnStatements,
}

impl CheckpointTable {
    pub(super) fn new(pool: &Arc<Pool>, writes: Writes) -> Self {
        Self { pool: pool.clone(), writes, watch: None, open: None, removals: Vec::new() }
    }

    /// That of the open transaction.
    pub(super) fn connection(&mut self) -> Result<&mut dyn Connection> {
        Ok(&mut **self.open.as_mut().context("no transaction is open")?)
    }

    /// Has `work` run the user's statements in the open transaction.
    pub(super) fn lend<T>(&mut self, work: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        let lent =
            Tx::lend(self.connection()?, None, |tx| Ok((work(tx)?, mem::take(&mut tx.removals))));
        let value;
        (value, self.removals) = lent?;
        Ok(value)
    }
}

/// Before a query. Fails if the database has lost what an earlier step has committed.
pub(super) fn check_before_reading(pool: &Arc<Pool>) -> Result<()> {
    check_not_restored(&mut CheckpointTable::new(pool, Writes::OwnStatements))
}

/// A quoted table with its database.
fn full_name(connection: &mut dyn Connection, table: &str) -> Result<String> {
    Ok(format!("{table} of {}", connection.identity()?))
}

fn key(claim: &Claim) -> Result<Vec<Cell<'static>>> {
    parameters(&(&claim.job, &claim.parameters, &claim.step))
}

impl Transaction for CheckpointTable {
    /// Creates the table if need be.
    fn read(&mut self, claim: &Claim) -> Result<Option<Claim>> {
        let (mut connection, key) = (self.pool.lease()?, key(claim)?);
        let sql = format!("SELECT * FROM {TABLE} WHERE {IS_OURS}");
        let rows = match connection.query(&sql, &key) {
            Err(error) if !has_cause::<ConnectionFault>(&error) => {
                let create = self.pool.driver.create_checkpoint_table();
                // It fails as well if another process has just done it.
                let created = connection.script(create);
                let rows = connection.query(&sql, &key);
                rows.map_err(|error| created.err().unwrap_or(error)).with_context(|| {
                    format!(
                        "cannot use the table {TABLE}. Ask the database's administrator for: {create}; \
                         GRANT SELECT, INSERT, UPDATE ON {TABLE} TO <this role>; The database says"
                    )
                })?
            }
            rows => rows?,
        };
        Ok(decode_all(&*rows)?.pop())
    }

    fn swap(&mut self, claim: &Claim) -> Result<bool> {
        let (mut connection, key) = (self.pool.lease()?, key(claim)?);
        let Claim { instance, step_key, epoch, since, sequence, finished, state, .. } = claim;
        let sql = if *sequence == 1 {
            self.pool.driver.insert_unless_present(&format!(
                "{TABLE} (job, parameters, step, instance, step_key, epoch, since, sequence, \
                 finished, state) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)"
            ))
        } else {
            connection.evict(TABLE, IS_OURS, &key)?;
            format!(
                "UPDATE {TABLE} SET instance = $4, step_key = $5, epoch = $6, since = $7, \
                 sequence = $8, finished = $9, state = $10 WHERE {IS_OURS} AND sequence + 1 = $8"
            )
        };
        let values = parameters(&(instance, step_key, epoch, since, sequence, finished, state))?;
        // One statement, so that no pause can come between its lock and its commit.
        let is_ours = connection.execute(&sql, &[key, values].concat())? == 1;
        if is_ours {
            self.watch.insert(Watch::new(claim)?).check(&mut *connection)?;
        }
        Ok(is_ours)
    }

    fn begin(&mut self, claim: Option<&Claim>) -> Result<bool> {
        let connection = self.open.insert(self.pool.lease()?);
        connection.begin()?;
        let Some(claim) = claim else { return Ok(true) };
        let sql = format!("UPDATE {TABLE} SET sequence = $4 WHERE {IS_OURS} AND sequence + 1 = $4");
        Ok(connection.execute(&sql, &[key(claim)?, parameters(&claim.sequence)?].concat())? == 1)
    }

    fn commit(&mut self, claim: Option<&Claim>) -> Result<()> {
        let mut connection = self.open.take().context("no transaction is open")?;
        if let Some((claim, watch)) = claim.zip(self.watch.as_mut()) {
            watch.before_commit(&mut *connection)?;
            let sql = format!("UPDATE {TABLE} SET state = $4, finished = $5 WHERE {IS_OURS}");
            let state = Cell::Bytes(claim.state.as_deref().unwrap_or_default().into());
            let mut values: Vec<Cell> = key(claim)?;
            values.extend([state, Cell::Bool(claim.finished)]);
            connection.execute(&sql, &values)?;
        }
        connection.commit()
    }

    fn abort(&mut self) {
        self.open = None;
    }

    fn savepoint(&mut self) -> Result<bool> {
        self.connection()?.savepoint().map(|()| true)
    }

    fn release(&mut self, checked: bool) -> Result<()> {
        self.connection()?.release(checked)
    }

    fn roll_back(&mut self) -> Result<()> {
        self.connection()?.roll_back()
    }

    fn address(&self) -> Option<Address> {
        let (driver, place) = (&self.pool.driver, self.pool.driver.address());
        Some(if driver.is_server() { Address::Server(place) } else { Address::File(place) })
    }

    fn effect(&mut self) -> Result<Effect> {
        Ok(match &self.writes {
            Writes::Inserts(table) => Effect::Adds(full_name(&mut *self.pool.lease()?, table)?),
            Writes::Upserts(table) => {
                Effect::Overwrites(full_name(&mut *self.pool.lease()?, table)?)
            }
            Writes::OwnStatements => Effect::Unknown,
        })
    }

    fn is_empty(&mut self) -> Result<bool> {
        let Writes::Inserts(table) = &self.writes else { return Ok(false) };
        let sql = self.pool.driver.limit(&format!("SELECT 1 FROM {table}"), 1, 0);
        Ok(self.pool.lease()?.look(&sql, &[])?.is_empty())
    }

    fn removals(&mut self) -> Result<Vec<(String, u64)>> {
        let mut removals = mem::take(&mut self.removals);
        for (table, _) in &mut removals {
            let quoted = self.pool.quote_table(table);
            *table = full_name(self.connection()?, &quoted)?;
        }
        Ok(removals)
    }
}
