//! What a user's statement does, where that is plain from its text.

use std::collections::BTreeMap;

use super::driver::quote;
use crate::rows::Cell;

/// A closure that makes up more statements than this is not followed any further.
const MOST_STATEMENTS: usize = 64;

/// Looks out for the first row that each statement inserts.
#[derive(Default)]
pub struct FirstInserts {
    statements: BTreeMap<String, Option<Inserted>>,
}

/// A column, as a statement means it.
pub enum Target {
    Named(String),
    At(usize),
}

pub struct Inserted {
    /// Quoted.
    pub table: String,
    /// Those that are parameters, each after its column.
    pub values: Vec<(Target, Cell<'static>)>,
}

impl FirstInserts {
    pub fn note(&mut self, sql: &str, cells: &[Cell], changed: u64) {
        if !self.statements.contains_key(sql) && self.statements.len() < MOST_STATEMENTS {
            self.statements.insert(sql.into(), None);
        }
        if let Some(row @ None) = self.statements.get_mut(sql).filter(|_| changed > 0) {
            *row = inserted(sql, cells);
        }
    }

    pub fn forget_rows(&mut self) {
        self.statements.values_mut().for_each(|row| *row = None);
    }

    /// But for those whose tables the closure also deletes from.
    pub fn rows(&self) -> impl Iterator<Item = &Inserted> {
        let is_kept = |row: &&Inserted| !self.mentions(row).any(|sql| has_word(sql, "DELETE"));
        self.statements.values().flatten().filter(is_kept)
    }

    /// Whether the closure does more with the row's table than add to it. One that only looks may be
    /// deciding between an insert and an update.
    pub fn may_update(&self, row: &Inserted) -> bool {
        let is_more = |sql: &str| {
            !is_insert(sql)
                || ["UPDATE", "REPLACE", "SELECT"].iter().any(|verb| has_word(sql, verb))
        };
        self.mentions(row).any(is_more)
    }

    fn mentions(&self, Inserted { table, .. }: &Inserted) -> impl Iterator<Item = &str> {
        let name = table.rsplit('.').next().unwrap_or(table).trim_matches('"');
        self.statements.keys().map(String::as_str).filter(move |sql| has_word(sql, name))
    }
}

fn is_insert(sql: &str) -> bool {
    first_word(sql).eq_ignore_ascii_case("INSERT")
}

fn has_word(sql: &str, word: &str) -> bool {
    after_word(sql, word).is_some()
}

fn after_word<'a>(sql: &'a str, word: &str) -> Option<&'a str> {
    let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
    let mut start = 0;
    sql.split_inclusive(is_gap).find_map(|piece| {
        start += piece.len();
        let is_it = piece.trim_end_matches(is_gap).eq_ignore_ascii_case(word);
        is_it.then(|| &sql[start - piece.len() + word.len()..])
    })
}

/// Of `INSERT INTO table (a, b) VALUES ($1, $2)`, or the same with `SELECT`.
fn inserted(sql: &str, cells: &[Cell]) -> Option<Inserted> {
    let rest = after_word(Some(sql).filter(|sql| is_insert(sql))?, "INTO")?.trim_start();
    let (table, rest) = rest.split_at(rest.find(|c: char| c == '(' || c.is_whitespace())?);
    let values = match after_word(rest, "VALUES") {
        Some(values) => values.trim_start().strip_prefix('(')?,
        None => after_word(rest, "SELECT")?,
    };
    let head = &rest[..rest.len() - values.len() - 1];
    let columns =
        Vec::from_iter(head.split_once('(').into_iter().flat_map(|(_, list)| list_items(list)));
    let value = |(position, value): (usize, &str)| {
        let number: usize = value.split("::").next()?.trim().strip_prefix('$')?.parse().ok()?;
        let column = match columns.get(position) {
            Some(name) => Target::Named(name.trim().trim_matches('"').into()),
            None => Target::At(position),
        };
        Some((column, cells.get(number.checked_sub(1)?)?.clone().into_owned()))
    };
    let values = list_items(values).enumerate().filter_map(value).collect();
    let part =
        |part: &str| if part.starts_with('"') { part.into() } else { quote(&part.to_lowercase()) };
    let table = Vec::from_iter(table.split('.').map(part)).join(".");
    Some(Inserted { table, values })
}

/// What commas part, up to the end or a bracket that closes the list.
fn list_items(list: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut in_text) = (0, false);
    let items = list.split_inclusive(move |c| {
        in_text ^= c == '\'';
        depth += i32::from(!in_text && c == '(') - i32::from(!in_text && c == ')');
        depth < 0 || (depth == 0 && !in_text && c == ',')
    });
    let mut has_ended = false;
    items.map_while(move |item| {
        let has_ended = std::mem::replace(&mut has_ended, !item.ends_with(','));
        (!has_ended).then(|| item.strip_suffix([',', ')']).unwrap_or(item))
    })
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
