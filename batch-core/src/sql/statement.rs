//! What a user's statement does, where that is plain from its text.

use std::collections::BTreeSet;

use crate::rows::Cell;

/// A closure that makes up more statements than this is not followed any further.
const MOST_STATEMENTS: usize = 64;

/// Looks out for a row that is inserted and then left alone.
#[derive(Default)]
pub struct FirstInsert {
    statements: BTreeSet<String>,
    row: Option<Inserted>,
}

/// A column, as a statement means it.
pub enum Target {
    Named(String),
    At(usize),
}

struct Inserted {
    statement: String,
    /// As the statement spells it.
    table: String,
    /// Each after its column.
    values: Vec<(Target, Cell<'static>)>,
}

impl FirstInsert {
    pub fn note(&mut self, sql: &str, cells: &[Cell], changed: u64) {
        let is_new = self.statements.len() < MOST_STATEMENTS && !self.statements.contains(sql);
        self.statements.extend(is_new.then(|| sql.to_owned()));
        if self.row.is_none() && changed == 1 {
            self.row = inserted(sql, cells);
        }
    }

    pub fn forget_row(&mut self) {
        self.row = None;
    }

    /// Its table and values. If the row may yet be updated, only the first value, as the likely key.
    pub fn row(&self) -> Option<(&str, &[(Target, Cell<'static>)])> {
        let Inserted { statement, table, values } = self.row.as_ref()?;
        let name = table.rsplit('.').next()?.trim_matches('"');
        let does = |verb| {
            let mut all = self.statements.iter().chain([statement]);
            all.any(|sql| has_word(sql, verb) && has_word(sql, name))
        };
        let kept = if does("UPDATE") || does("REPLACE") { 1 } else { values.len() };
        Some((&**table, values.get(..kept)?)).filter(|_| !does("DELETE"))
    }
}

fn has_word(sql: &str, word: &str) -> bool {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|any| any.eq_ignore_ascii_case(word))
}

/// Of `INSERT INTO table (a, b) VALUES ($1, $2)`, up to the first value that has brackets or quotes.
fn inserted(sql: &str, cells: &[Cell]) -> Option<Inserted> {
    if !first_word(sql).eq_ignore_ascii_case("INSERT") {
        return None;
    }
    let (head, rest) = sql.split_once('(')?;
    let mut words = head.split_whitespace().skip_while(|word| !word.eq_ignore_ascii_case("INTO"));
    let (table, after) = (words.nth(1)?, Vec::from_iter(words));
    let (columns, rest) = match after[..] {
        [word] if word.eq_ignore_ascii_case("VALUES") => (None, rest),
        [] => {
            let (columns, rest) = rest.split_once(')')?;
            let (word, rest) = rest.split_once('(')?;
            (Some(columns), Some(rest).filter(|_| word.trim().eq_ignore_ascii_case("VALUES"))?)
        }
        _ => return None,
    };
    let columns = Vec::from_iter(columns.into_iter().flat_map(|list| list.split(',')));
    let value = |(position, value): (usize, &str)| {
        let number: usize = value.trim().strip_prefix('$')?.parse().ok()?;
        let column = match columns.get(position) {
            Some(name) => Target::Named(name.trim().trim_matches('"').into()),
            None => Target::At(position),
        };
        Some((column, cells.get(number.checked_sub(1)?)?.clone().into_owned()))
    };
    let values = rest.split(['(', ')', '\'']).next()?.split(',').enumerate().filter_map(value);
    Some(Inserted { statement: sql.into(), table: table.into(), values: values.collect() })
}

/// The table from which a statement that has changed so many `rows` has removed any, if that is plain.
pub fn cleared_table(sql: &str, rows: u64) -> Option<String> {
    const KEYWORDS: [&str; 7] = ["DELETE", "TRUNCATE", "DROP", "FROM", "TABLE", "IF", "EXISTS"];
    let is_among =
        |word: &str, words: &[&str]| words.iter().any(|any| any.eq_ignore_ascii_case(word));
    let verbs = if rows == 0 { &KEYWORDS[1..3] } else { &KEYWORDS[..3] };
    if !is_among(first_word(sql), verbs) {
        return None;
    }
    let mut words = sql.split_whitespace().skip_while(|word| !is_among(word, verbs));
    Some(words.find(|word| !is_among(word, &KEYWORDS))?.replace(['"', '`', ';', ','], ""))
}

pub fn first_word(sql: &str) -> &str {
    let sql = sql.trim_start();
    let comment_end =
        [("--", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| sql.starts_with(start));
    match comment_end.and_then(|(_, end)| sql.split_once(end)) {
        Some((_, rest)) => first_word(rest),
        None => sql.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default(),
    }
}
