//! A crash or a failover empties PostgreSQL's unlogged tables, and leaves the checkpoints as they
//! are. So a step that changes such a table commits a note with its rows, in a second row of the
//! checkpoint table, and the run goes no further once a note is from before the last crash.

use anyhow::{Result, bail};
use serde_bytes::ByteBuf;

use super::cell::parameters;
use super::driver::{Connection, Unlogged};
use super::tx::decode_all;
use crate::connect::{Claim, ConnectionFault, Refusal, StepContext, has_cause};
use crate::rows::Cell;

const SUFFIX: &str = " (unlogged)";
const IS_OF_RUN: &str = "job = $1 AND parameters = $2 AND instance = $3";

/// The server's [`last_crash`](Connection::last_crash), and the ids of the tables changed since.
type Note = (String, Vec<i64>);

/// Keeps one step's note, and checks those of its run.
pub struct Watch {
    /// The parameters of [`IS_OF_RUN`].
    run: Vec<Cell<'static>>,
    name: String,
    step_key: String,
    /// When the job's execution began.
    since: u64,
    force: bool,
    /// Whether the database has any such table. It is asked late, since the step may create one.
    is_needed: Option<bool>,
    /// As of the last check.
    note: Option<Note>,
}

impl Watch {
    pub fn new(claim: &Claim) -> Result<Self> {
        Ok(Self {
            run: parameters(&(&claim.job, &claim.parameters, &claim.instance))?,
            name: format!("{}{SUFFIX}", claim.step),
            step_key: claim.step_key.clone(),
            since: claim.since,
            force: StepContext::current().is_forced(),
            is_needed: None,
            note: None,
        })
    }

    /// Fails if a crash has taken rows that the run has committed.
    pub fn check(&mut self, connection: &mut dyn Connection) -> Result<()> {
        let tables = connection.unlogged(Unlogged::All)?;
        if tables.is_empty() {
            return Ok(());
        }
        let (last_crash, mut ours) = (connection.last_crash()?, Vec::new());
        let sql = format!(
            "SELECT step, step_key, since, state FROM batch_checkpoints WHERE {IS_OF_RUN} \
             AND step LIKE '%{SUFFIX}' AND state IS NOT NULL"
        );
        let notes =
            decode_all::<(String, String, u64, ByteBuf)>(&*connection.query(&sql, &self.run)?)?;
        for (name, step_key, since, state) in notes {
            let (crash, changed): Note = serde_json::from_slice(&state)?;
            if crash == last_crash {
                ours = if name == self.name { changed } else { ours };
                continue;
            }
            // One that has been dropped or made logged since has lost nothing.
            let Some((_, table)) = tables.iter().find(|(id, _)| changed.contains(id)) else {
                continue;
            };
            let is_redone = name == self.name && step_key != self.step_key;
            // `--force` cannot have been meant for a crash that came after it.
            if !(is_redone || (self.force && since != self.since)) {
                let cause = format!(
                    "the server has crashed or failed over since the step {} wrote to the unlogged \
                     table {table}, which empties it. Remove what the run wrote to other tables, \
                     and add `--again` to `run`",
                    name.trim_end_matches(SUFFIX)
                );
                bail!(Refusal::forceable(cause).without_redo());
            }
            let sql = format!(
                "UPDATE batch_checkpoints SET state = NULL WHERE {IS_OF_RUN} AND step = $4"
            );
            connection.execute(&sql, &[self.run.clone(), parameters(&name)?].concat())?;
        }
        self.note = Some((last_crash, ours));
        Ok(())
    }

    /// Notes what the open transaction has changed.
    pub fn before_commit(&mut self, connection: &mut dyn Connection) -> Result<()> {
        if self.is_needed.is_none() {
            self.is_needed = Some(!connection.unlogged(Unlogged::All)?.is_empty());
        }
        if self.is_needed == Some(false) {
            return Ok(());
        }
        // A crash between two transactions need not have made any statement fail.
        let last_crash = connection.last_crash()?;
        if self.note.as_ref().is_none_or(|(crash, _)| *crash != last_crash) {
            self.check(connection)?;
        }
        let note = self.note.get_or_insert((last_crash, Vec::new()));
        let mut changed = connection.unlogged(Unlogged::Changed)?;
        changed.retain(|(id, _)| !note.1.contains(id));
        if changed.is_empty() {
            return Ok(());
        }
        note.1.extend(changed.iter().map(|(id, _)| id));
        let sql = "INSERT INTO batch_checkpoints (job, parameters, instance, step, step_key, since, \
            state, epoch, sequence, finished) VALUES ($1, $2, $3, $4, $5, $6, $7, 0, 0, TRUE) \
            ON CONFLICT (job, parameters, step) \
            DO UPDATE SET instance = $3, step_key = $5, since = $6, state = $7";
        let values =
            parameters(&(&self.name, &self.step_key, self.since, serde_json::to_vec(note)?))?;
        connection.execute(sql, &[self.run.clone(), values].concat()).map(drop)
    }
}

/// Whether a query reads an unlogged table. If so, it also checks the notes of the current run.
pub fn is_read_by(connection: &mut dyn Connection, sql: &str, cells: &[Cell]) -> Result<bool> {
    if connection.unlogged(Unlogged::All)?.is_empty() {
        return Ok(false);
    }
    connection.begin()?;
    connection.query(sql, cells)?;
    let is_read = !connection.unlogged(Unlogged::Used)?.is_empty();
    connection.commit()?;
    if let Some(claim) = Claim::current().filter(|_| is_read) {
        match Watch::new(&claim)?.check(connection) {
            Err(error) if has_cause::<ConnectionFault>(&error) || error.is::<Refusal>() => {
                return Err(error);
            }
            // A role that only reads need have no checkpoint table, and has left no notes.
            _ => {}
        }
    }
    Ok(is_read)
}
