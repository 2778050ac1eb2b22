//! The table of checkpoints in the users' database, which makes writing there exactly once.
//!
//! A step has one row. It *claims* the row, which advances its sequence number, and only then
//! relies on what the row holds. Every transaction begins by advancing that number from the value
//! that the step last knew. So once a step has claimed the row, nothing that an earlier holder has
//! under way can commit: not a process that was paused, and not the step's own lost connection.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use batch_store::{Instance, Value};
use parking_lot::Mutex;
use serde::Deserialize;

use super::cell::{Cell, parameters};
use super::driver::Connection;
use super::pool::{Lease, Pool};
use super::tx::{Tx, decode_all};
use super::unlogged::Watch;
use crate::engine::failure::setback::Setback;
use crate::engine::{Frame, Refusal, StepRun, has_cause, require_step};
use crate::pipeline::parts::{Transaction, restore};
use crate::value::{self, Storable};
use crate::work::Ambient;

const TABLE: &str = "batch_checkpoints";
const CREATE: &str = "CREATE TABLE IF NOT EXISTS batch_checkpoints (job TEXT, parameters TEXT, \
    step TEXT, instance TEXT NOT NULL, step_key TEXT NOT NULL, epoch BIGINT NOT NULL, \
    since BIGINT NOT NULL, sequence BIGINT NOT NULL, finished BOOLEAN NOT NULL, state BYTEA, \
    PRIMARY KEY (job, parameters, step))";
const IS_OURS: &str = "job = $1 AND parameters = $2 AND step = $3";

#[derive(Deserialize)]
struct Entry {
    /// The nonce of the instance that holds the row.
    instance: String,
    /// Changes when the step is forgotten and starts afresh.
    step_key: String,
    /// The number of the step's execution.
    epoch: u64,
    /// The turn of the job's execution.
    since: u64,
    sequence: u64,
    finished: bool,
    #[serde(with = "serde_bytes")]
    state: Option<Vec<u8>>,
}

/// A step's hold on its row.
struct HeldRow {
    row: Vec<Cell<'static>>,
    sequence: u64,
    watch: Watch,
}

impl HeldRow {
    /// Returns it with the state that the step has committed, if any.
    fn take(
        connection: &mut dyn Connection,
        (step, instance): (&StepRun, &Instance),
        name: &str,
    ) -> Result<(Self, Option<Value>)> {
        let row = parameters(&(&instance.job, &instance.identity, name))?;
        let mut watch = Watch::new((step, instance), name)?;
        let mut ours = Entry::new(step, instance);
        loop {
            let found = read_entry(connection, &row)?;
            let sql = match &found {
                Some(found) => {
                    found.check_yields_to(&ours, instance)?;
                    connection.evict(TABLE, IS_OURS, &row)?;
                    format!(
                        "UPDATE {TABLE} SET instance = $4, step_key = $5, epoch = $6, since = $7, \
                         sequence = $8, finished = $9, state = $10 WHERE {IS_OURS} AND sequence + 1 = $8"
                    )
                }
                None => format!(
                    "INSERT INTO {TABLE} (job, parameters, step, instance, step_key, epoch, since, \
                     sequence, finished, state) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) \
                     ON CONFLICT DO NOTHING"
                ),
            };
            ours.sequence = found.as_ref().map_or(0, |found| found.sequence) + 1;
            let resumed = found.filter(|found| found.step_key == ours.step_key);
            (ours.finished, ours.state) =
                resumed.map_or((false, None), |found| (found.finished, found.state));
            let Entry { instance, step_key, epoch, since, sequence, finished, state } = &ours;
            let values =
                parameters(&(instance, step_key, epoch, since, sequence, finished, state))?;
            // One statement, so that no pause can come between its lock and its commit. It changes
            // nothing if a commit that was under way has landed since the read.
            if connection.execute(&sql, &[row.clone(), values].concat())? == 1 {
                watch.check(connection)?;
                return Ok((Self { row, sequence: ours.sequence, watch }, ours.state.map(Value)));
            }
        }
    }

    fn begin(&mut self, connection: &mut dyn Connection) -> Result<()> {
        connection.begin()?;
        let sql =
            format!("UPDATE {TABLE} SET sequence = sequence + 1 WHERE {IS_OURS} AND sequence = $4");
        let values = [self.row.clone(), parameters(&self.sequence)?].concat();
        ensure!(connection.execute(&sql, &values)? == 1, taken_over());
        self.sequence += 1;
        Ok(())
    }

    fn save(
        &mut self,
        connection: &mut dyn Connection,
        state: &Value,
        finished: bool,
    ) -> Result<()> {
        self.watch.before_commit(connection)?;
        let sql = format!("UPDATE {TABLE} SET state = $4, finished = $5 WHERE {IS_OURS}");
        let values = [&self.row[..], &[Cell::Bytes(state.0[..].into()), Cell::Bool(finished)]];
        connection.execute(&sql, &values.concat()).map(drop)
    }
}

impl Entry {
    /// For a step that has committed nothing.
    fn new(step: &StepRun, instance: &Instance) -> Self {
        Self {
            instance: format!("{:032x}", instance.nonce),
            step_key: format!("{:032x}", step.key),
            epoch: step.attempt() as u64,
            since: instance.last_turn().map_or(0, |turn| turn.0),
            sequence: 0,
            finished: false,
            state: None,
        }
    }

    fn check_yields_to(&self, ours: &Self, instance: &Instance) -> Result<(), Refusal> {
        let starts = || instance.executions.iter().map(|execution| execution.turn().0);
        let is_earlier = starts().all(|start| self.since < start);
        let expected = instance.successor || (instance.repeatable && self.finished);
        let cause = match (self.step_key == ours.step_key, self.instance == ours.instance) {
            (true, _) if self.epoch <= ours.epoch => return Ok(()),
            (true, _) => return Err(taken_over()),
            // An operator or `always_run` has made the step start afresh.
            (false, true) if starts().any(|start| start == self.since) => return Ok(()),
            (false, true) => {
                "an execution that this store does not know of, so the store was restored"
            }
            (false, false) if is_earlier && expected => return Ok(()),
            (false, false) if is_earlier => "a run that this store does not know of",
            (false, false) => "a later run",
        };
        let extent = if self.finished { "all of this step" } else { "this step, or part of it," };
        Err(final_refusal(format!(
            "the table {TABLE} says that {extent} was done with these parameters by {cause}. Use \
             that run's store; or, to write everything once more, add `--again` to `run`"
        )))
    }
}

fn taken_over() -> Refusal {
    final_refusal(format!("the table {TABLE} says that another process has taken this step over"))
}

fn final_refusal(cause: String) -> Refusal {
    Refusal { redoable: false, ..Refusal::new(cause) }
}

/// Creates the table if need be.
fn read_entry(connection: &mut dyn Connection, row: &[Cell]) -> Result<Option<Entry>> {
    let sql = format!("SELECT * FROM {TABLE} WHERE {IS_OURS}");
    let rows = match connection.query(&sql, row) {
        Err(error) if !has_cause::<Setback>(&error) => {
            // It fails as well if another process has just done it.
            let created = connection.script(CREATE);
            connection.query(&sql, row).map_err(|error| created.err().unwrap_or(error)).with_context(|| {
                format!(
                    "cannot use the table {TABLE}. Ask the database's administrator for: {CREATE}; \
                     GRANT SELECT, INSERT, UPDATE ON {TABLE} TO <this role>; The database says"
                )
            })?
        }
        rows => rows?,
    };
    Ok(decode_all(&*rows)?.pop())
}

/// The transactions of one pipeline.
pub struct Ledger {
    pub pool: Arc<Pool>,
    pub atomic: bool,
    pub writes: Writes,
    state: Mutex<State>,
}

#[derive(Clone)]
pub enum Writes {
    /// To the table with this quoted name.
    Inserts(String),
    Upserts,
    OwnStatements,
}

#[derive(Default)]
struct State {
    /// There is none if the pipeline is not recorded.
    claim: Option<HeldRow>,
    /// The connection of the open transaction.
    open: Option<Lease>,
}

impl Ledger {
    pub fn new(pool: Arc<Pool>, atomic: bool, writes: Writes) -> Self {
        Self { pool, atomic, writes, state: Mutex::default() }
    }

    /// Does `work` in the open transaction, or a new one.
    pub fn write<T>(&self, work: impl FnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let state = &mut *self.state.lock();
        let mut connection = self.resume(state)?;
        let value = work(&mut *connection)?;
        state.open = Some(connection);
        Ok(value)
    }

    fn claim(&self, step: &StepRun, instance: &Instance) -> Result<Option<Value>> {
        let (claim, state) =
            self.pool.with(|connection| HeldRow::take(connection, (step, instance), &step.path))?;
        self.state.lock().claim = Some(claim);
        Ok(state)
    }

    fn resume(&self, state: &mut State) -> Result<Lease> {
        if let Some(connection) = state.open.take() {
            return Ok(connection);
        }
        let mut connection = self.pool.lease()?;
        match &mut state.claim {
            Some(claim) => claim.begin(&mut *connection)?,
            None => connection.begin()?,
        }
        Ok(connection)
    }
}

impl Transaction for Ledger {
    fn is_atomic(&self) -> bool {
        self.atomic
    }

    fn is_repeatable(&self) -> bool {
        matches!(self.writes, Writes::Upserts)
    }

    fn table(&self) -> Result<Option<String>> {
        let Writes::Inserts(table) = &self.writes else { return Ok(None) };
        Ok(Some(format!("{table} of {}", self.pool.with(|connection| connection.identity())?)))
    }

    fn is_table_empty(&self) -> Result<bool> {
        let Writes::Inserts(table) = &self.writes else { return Ok(false) };
        let sql = format!("SELECT 1 FROM {table} LIMIT 1");
        Ok(self.pool.with(|connection| connection.look(&sql, &[]))?.len() == 0)
    }

    fn open(&self, step: &StepRun) -> Result<Option<Value>> {
        let Some(instance) = step.instance() else { return Ok(None) };
        let row = parameters(&(&instance.job, &instance.identity, &step.path))?;
        let found = self.pool.with(|connection| read_entry(connection, &row))?;
        let (Some(found), ours) = (found, Entry::new(step, instance)) else { return Ok(None) };
        found.check_yields_to(&ours, instance)?;
        if found.step_key == ours.step_key { self.claim(step, instance) } else { Ok(None) }
    }

    fn take_over(&self, step: &StepRun) -> Result<()> {
        if let Some(instance) = step.instance().filter(|_| self.state.lock().claim.is_none()) {
            // An earlier attempt that lives on may have got there first.
            ensure!(self.claim(step, instance)?.is_none(), taken_over());
        }
        Ok(())
    }

    fn commit(&self, saved: &Value, finished: bool) -> Result<()> {
        let state = &mut *self.state.lock();
        let mut connection = self.resume(state)?;
        state
            .claim
            .iter_mut()
            .try_for_each(|claim| claim.save(&mut *connection, saved, finished))?;
        connection.commit().context("cannot commit")
    }
}

pub fn once<T: Storable>(
    pool: &Arc<Pool>,
    mut work: impl FnMut(&mut Tx<'_>) -> Result<T>,
) -> Result<T> {
    let ambient = Ambient::current();
    require_step(&ambient, "`once`")?;
    let frame = Frame::of(&ambient);
    ensure!(
        !frame.is_some_and(Frame::is_recorded_body),
        "`once` is called in the job's body; move it into a `#[step]` function"
    );
    let step = frame.and_then(Frame::host);
    // Counting them would give one's value to another as soon as a condition changed.
    if let Some(step) = step.filter(|step| !step.is_first("once")) {
        bail!("the step {} calls `once` twice; join the two, or give each a step", step.path);
    }
    let Some((step, instance)) = step.and_then(|step| Some((step, step.instance()?))) else {
        let mut connection = pool.lease()?;
        connection.begin()?;
        let value = Tx::lend(&mut *connection, work)?;
        return connection.commit().map(|()| value);
    };
    let name = format!("{} (once)", step.path);
    let value = pool.with(|connection| {
        let (mut claim, done) = HeldRow::take(connection, (step, instance), &name)?;
        if let Some(value) = restore(done.as_ref(), "value")? {
            return Ok(value);
        }
        claim.begin(connection)?;
        let value = Tx::lend(connection, &mut work)?;
        claim.save(connection, &value::store(&value)?, true)?;
        connection.commit().map(|()| value)
    })?;
    step.save(|record| record.has_transactions = true).map(|()| value)
}
