//! Decimals as parameters of users' statements. SQLite has no such type, so they are bound as text,
//! which it orders as text, and which a column of numbers turns into a float.

use anyhow::Result;

use super::values::{too_many_digits, would_be_rounded};
use super::{Session, classify};
use crate::rows::Cell;
use crate::sql::decode::misfit;
use crate::sql::driver::Rows;

/// Whether the parameter `name` stands right beside `<`, `>` or `BETWEEN`.
pub fn is_ordered_bare(sql: &str, name: &str) -> bool {
    sql.match_indices(name).any(|(at, _)| {
        let (before, after) = (sql[..at].trim_end().to_uppercase(), &sql[at + name.len()..]);
        let follows = ["<", ">", "<=", ">=", "BETWEEN"].iter().any(|word| before.ends_with(word));
        !after.starts_with(char::is_alphanumeric)
            && (follows || after.trim_start().starts_with(['<', '>']))
    })
}

impl Session {
    /// Only the rows tell which column gets a parameter, so a statement with a long decimal is
    /// tried out first.
    pub(super) fn check_decimals(&self, sql: &str, cells: &[Cell]) -> Result<()> {
        let is_long = |(number, cell): &(usize, &Cell)| {
            matches!(cell, Cell::Decimal(text) if would_be_rounded(text))
                && !sql.to_uppercase().contains(&format!("CAST(${number} "))
        };
        let long: Vec<_> = (1..).zip(cells).filter(is_long).collect();
        if long.is_empty() || self.turn.is_none() || self.prepare(sql)?.readonly() {
            return Ok(());
        }
        let all = if self.prepare(sql)?.column_count() > 0 { ", *" } else { "RETURNING *" };
        let trial = format!("{}\n{all}", sql.trim_end().trim_end_matches(';'));
        if self.prepare(&trial).is_err() {
            return Ok(());
        }
        self.database.execute_batch("SAVEPOINT trial").map_err(classify)?;
        let rows = self.fetch(&trial, cells)?;
        self.database.execute_batch("ROLLBACK TO trial; RELEASE trial").map_err(classify)?;
        match long.iter().find(|(_, cell)| (0..rows.len()).any(|row| has_rounded(&rows, row, cell)))
        {
            Some((number, cell)) => {
                let name = format!("${number}");
                Err(misfit(&name, "its column would round it", too_many_digits(), Some(cell)))
            }
            None => Ok(()),
        }
    }
}

/// Whether the row has nearly `decimal`, and nowhere has it exactly.
fn has_rounded(rows: &dyn Rows, row: usize, decimal: &Cell) -> bool {
    let stored = || (0..rows.names().len()).filter_map(|column| rows.cell(row, column).ok());
    let number = |cell: &Cell| cell.text().ok()?.parse::<f64>().ok();
    let is_near = |cell: Cell| {
        number(&cell).zip(number(decimal)).is_some_and(|(a, b)| (a - b).abs() <= b.abs() * 1e-14)
    };
    let is_exact = |cell: Cell| cell.text().is_ok_and(|text| decimal.check_kept_by(text).is_ok());
    stored().any(is_near) && !stored().any(is_exact)
}
