//! Keeping the sequence of an identity or `serial` column ahead of the values that items bring,
//! or whoever next leaves the column out would get one that is taken.

use anyhow::{Result, ensure};

use super::Session;
use crate::connect::Unskippable;
use crate::sql::driver::{Connection, Sequence, TableColumns, Tuples};

impl Session {
    pub(super) fn sequences_of(&mut self, table: &str) -> Result<Vec<Sequence>> {
        let sql = "SELECT attname AS column, attidentity = 'a' AS always, \
                seqrelid::int8 AS id, seqrelid::regclass::text AS name, \
                seqincrement AS step, seqmin AS least, seqmax AS most, \
                has_sequence_privilege(seqrelid, 'SELECT') \
                    AND has_sequence_privilege(seqrelid, 'UPDATE') AS may_set, \
                seqtypid <> atttypid AS may_overflow \
            FROM pg_depend JOIN pg_sequence ON seqrelid = objid \
            JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid \
            WHERE refobjid = $1::text::regclass AND deptype IN ('a', 'i') \
                AND classid = 'pg_class'::regclass AND refclassid = classid \
                AND atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)";
        self.all(sql, &table)
    }

    /// Moves the table's sequences past `rows`, some of which have been added.
    pub(super) fn advance_sequences(&mut self, into: &TableColumns, rows: Tuples) -> Result<()> {
        for column in 0..into.columns.len() {
            let Some(sequence) = into.sequence_of(column) else { continue };
            let Some(value) = furthest(sequence, column, rows) else { continue };
            let Sequence { id, name, step, .. } = sequence;
            if !sequence.may_set {
                let problem = format!(
                    "the items have their own values for `{}`, and this role cannot move the \
                     column's sequence past them. Leave the field out, or ask for: \
                     GRANT SELECT, UPDATE ON SEQUENCE {name} TO <this role>",
                    sequence.column
                );
                // Any other column is declared to take values that its sequence knows nothing of.
                ensure!(!sequence.always, Unskippable(problem));
                sequence.warned.get_or_init(|| tracing::warn!("{problem}"));
                continue;
            }
            // The lock keeps partitions from undoing each other's moves. The rollback frees it,
            // and does not undo `setval`. Whole steps keep interleaved sequences apart.
            self.script(&format!(
                "SAVEPOINT sequence; \
                 SELECT pg_advisory_xact_lock('pg_class'::regclass::int, {id}::oid::int); \
                 SELECT setval({id}, (next + div({value} - next, {step}) * {step})::int8) \
                 FROM (SELECT last_value::numeric + is_called::int * {step} AS next FROM {name}) s \
                 WHERE ({value} - next) * {step} >= 0; \
                 ROLLBACK TO sequence; RELEASE sequence"
            ))?;
        }
        Ok(())
    }
}

/// Of the values in `column` that the sequence could give, the one that it would give last.
fn furthest(sequence: &Sequence, column: usize, mut rows: Tuples) -> Option<i64> {
    let mut cells = Vec::new();
    let values = std::iter::from_fn(|| {
        cells.clear();
        rows.take_row(&mut cells).map(|()| cells[column])
    });
    values
        .filter_map(|bytes| {
            let (first, rest) = bytes?.split_first()?;
            Some(rest.iter().fold(i64::from(*first as i8), |high, low| high << 8 | i64::from(*low)))
        })
        .filter(|value| (sequence.least..=sequence.most).contains(value))
        .reduce(if sequence.step > 0 { i64::max } else { i64::min })
}
