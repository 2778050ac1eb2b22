//! Rows that replace those with their key.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use anyhow::{Result, ensure};

use super::Session;
use super::values::Bound;
use super::write::{MOST_ROWS, cells_of, insert, split_off};
use crate::connect::{BadRecord, ConnectionFault, has_cause};
use crate::sql::driver::{Connection, Entry, Habits, TableColumns, Tuples, Written};

/// How many rows in a row must have been new for the next ones to be taken for new.
const FEWEST_NEW: u64 = 4096;

/// What a session has learnt of the table that it upserts into.
#[derive(Default)]
pub struct Upserting {
    /// They are read anew for each writer, and so tell it from others.
    habits: Weak<Habits>,
    /// Whether it is an ordinary table that does nothing but store its rows.
    is_plain: bool,
    /// How many rows have been new since the last that was not.
    new: u64,
    /// Each wrong guess quadruples the rows that the next one takes.
    wrong_guesses: u32,
}

impl Session {
    pub(super) fn upsert(
        &mut self,
        into: &TableColumns,
        key: &[usize],
        rows: Tuples,
    ) -> Result<Written> {
        let habits = Arc::downgrade(&into.habits);
        if !self.upserting.habits.ptr_eq(&habits) {
            let sql = "SELECT relkind = 'r' AND has_table_privilege(oid, 'SELECT') FROM pg_class \
                       WHERE oid = $1::text::regclass";
            let is_plain = into.habits.entry == Entry::Direct
                && !into.habits.has_triggers
                && self.all::<bool>(sql, &into.table)? == [true];
            self.upserting = Upserting { habits, is_plain, ..Upserting::default() };
        }
        let Upserting { is_plain, new, wrong_guesses, .. } = self.upserting;
        // COPY is several times as fast. The index that ON CONFLICT has used refuses a key that is there.
        if is_plain && new >= FEWEST_NEW << (2 * wrong_guesses) {
            self.savepoint()?;
            match self.copy(into, rows) {
                Ok(inserted) => {
                    return self.release(false).map(|()| Written { inserted, updated: 0 });
                }
                Err(failure) if self.lost || has_cause::<ConnectionFault>(&failure.error) => {
                    return Err(failure.error);
                }
                Err(_) => self.roll_back()?,
            }
            self.upserting.wrong_guesses += 1;
        }
        let written = self.merge(into, key, rows)?;
        self.upserting.new = if written.updated == 0 { new + written.inserted } else { 0 };
        Ok(written)
    }

    fn merge(&mut self, into: &TableColumns, key: &[usize], rows: Tuples) -> Result<Written> {
        let (cells, width, mut written) = (cells_of(rows), into.columns.len(), Written::default());
        let conflict = Conflict::new(into, key, self.upserting.is_plain);
        let (mut rest, mut seen, mut prepared) = (&cells[..], HashSet::new(), None);
        while !rest.is_empty() {
            // One statement may not touch a row twice.
            seen.clear();
            let is_new =
                |row: &&[_]| seen.insert(key.iter().map(|&index| row[index]).collect::<Vec<_>>());
            let distinct = rest.chunks(width).take(MOST_ROWS).take_while(is_new).count();
            let now = split_off(&mut rest, width, distinct);
            let statement = match prepared.take().filter(|(len, _)| *len == now.len()) {
                Some((_, statement)) => statement,
                None => self.prepare(&format!("{} {}", insert(into, now), conflict.clause))?,
            };
            let values: Vec<_> = now.iter().map(|cell| Bound::encoded(*cell)).collect();
            let values: Vec<_> = values.iter().map(|value| value as _).collect();
            let outcomes: Vec<(bool, bool)> = (self.client.query(&statement, &values))
                .and_then(|rows| {
                    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
                })
                .map_err(|error| self.classify_write(into, &error))?;
            prepared = Some((now.len(), statement));
            let problem = "the row has another value in a column that is GENERATED ALWAYS";
            ensure!(!outcomes.contains(&(true, false)), BadRecord::new(None, problem, None));
            let inserted = outcomes.iter().filter(|(is_update, _)| !is_update).count();
            let all = if conflict.updates { outcomes.len() } else { now.len() / width };
            written.inserted += inserted as u64;
            written.updated += (all - inserted) as u64;
        }
        Ok(written)
    }
}

/// The end of an upsert. For each row written it returns whether that was an update, and if so
/// whether the item agrees with the columns that no update may set.
struct Conflict {
    clause: String,
    /// Without anything to set, a row that is there is left alone, and not returned.
    updates: bool,
}

impl Conflict {
    fn new(into: &TableColumns, key: &[usize], is_plain: bool) -> Self {
        let is_fixed = |index: &usize| into.sequence_of(*index).is_some_and(|found| found.always);
        let (fixed, others): (Vec<_>, Vec<_>) =
            (0..into.columns.len()).filter(|index| !key.contains(index)).partition(is_fixed);
        let assigned = match others.is_empty() {
            true => key.iter().copied().filter(|index| !is_fixed(index)).collect(),
            false => others,
        };
        let target =
            format!("ON CONFLICT ({})", into.join(key.iter().copied(), ", ", str::to_owned));
        if assigned.is_empty() {
            return Self {
                clause: format!("{target} DO NOTHING RETURNING FALSE, TRUE"),
                updates: false,
            };
        }
        let set =
            into.join(assigned.iter().copied(), ", ", |name| format!("{name} = excluded.{name}"));
        if is_plain && fixed.is_empty() {
            let clause =
                format!("{target} DO UPDATE SET {set} RETURNING batch_row.xmax <> 0, TRUE");
            return Self { clause, updates: true };
        }
        // `xmax` cannot be returned from a partitioned table, and a trigger may call an update off
        // after its condition has held. So the condition leaves the key that is being updated.
        let key_after = |row: &str| {
            let column = |&index: &usize| {
                let row = if assigned.contains(&index) { row } else { "batch_row" };
                format!("{row}.{}", into.columns[index])
            };
            format!("ROW({})::text", key.iter().map(column).collect::<Vec<_>>().join(", "))
        };
        let leave = |name, value| format!("set_config('batch.{name}', {value}, true) IS NOT NULL");
        let (mut condition, mut agrees) = (leave("updating", key_after("excluded")), "TRUE");
        if !fixed.is_empty() {
            let same =
                into.join(fixed, " AND ", |name| format!("batch_row.{name} = excluded.{name}"));
            condition = format!("{condition} AND {}", leave("agrees", format!("({same})::text")));
            agrees = "current_setting('batch.agrees', true) = 'true' IS TRUE";
        }
        let clause = format!(
            "{target} DO UPDATE SET {set} WHERE {condition} \
             RETURNING current_setting('batch.updating', true) = {} IS TRUE, {agrees}",
            key_after("batch_row")
        );
        Self { clause, updates: true }
    }
}
