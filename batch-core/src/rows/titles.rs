//! Telling titles above a header from records, which must never be dropped.

use super::find_name;

/// More rows of one width than this are a table.
const MOST_TITLES_ALIKE: usize = 10;

type Cells<'a> = &'a [String];

/// How many of a struct's `fields` a row names. The first row that names the most is the header.
pub fn count_named(row: &[String], fields: &[&str]) -> usize {
    let mut named: Vec<_> = row.iter().filter_map(|cell| find_name(cell, fields)).collect();
    named.sort_unstable();
    named.dedup();
    named.len()
}

/// Whether the `next` row, after an empty one, is words that reach further than those of the `first`.
pub fn is_wider_header(first: &[String], next: &[String]) -> bool {
    let reach = |row: &[String]| row.iter().rposition(|cell| !cell.trim().is_empty());
    reach(next) > reach(first) && outline(next).iter().all(|kind| *kind == Kind::Words)
}

/// The rows around a header.
#[derive(Debug)]
pub struct Top<'a> {
    /// Those that hold anything.
    pub above: Vec<Cells<'a>>,
    /// Whether an empty line lies between those and the header.
    pub set_apart: bool,
    /// Its cells.
    pub header: Cells<'a>,
    /// The first records.
    pub below: Vec<Cells<'a>>,
}

impl Top<'_> {
    /// The first row above that may be a record, and why.
    pub fn doubt(&self) -> Option<(usize, &'static str)> {
        let above: Vec<_> = self.above.iter().map(|row| outline(row)).collect();
        let below: Vec<_> = self.below.iter().map(|row| outline(row)).collect();
        let columns = outline(self.header).len();
        let why = |(index, row): (usize, &Vec<Kind>)| {
            let alike = above.iter().filter(|other| other.len() == row.len()).count();
            if row.len() >= columns {
                Some((index, "is as wide as"))
            } else if self.is_like_records(row, columns, &below) || self.starts_like_records(index)
            {
                Some((index, "looks like a record, and is above"))
            } else {
                (alike > MOST_TITLES_ALIKE).then_some((index, "starts a table above"))
            }
        };
        above.iter().enumerate().find_map(why)
    }

    /// Whether `row` is like a record that lacks some columns. Titles are often a name and a value,
    /// so one that starts with words must have most of the columns.
    fn is_like_records(&self, row: &[Kind], columns: usize, records: &[Vec<Kind>]) -> bool {
        let is_wide = match row.first() {
            Some(Kind::Figures) => row.len() > 1 || columns == 2,
            Some(Kind::Words) => row.len() > 1 && row.len() * 2 > columns,
            Some(Kind::Label) | None => false,
        };
        let is_part_of = |record: &Vec<Kind>| {
            let mut kinds = record.iter();
            row.iter().all(|kind| kinds.any(|other| other == kind))
                && (!self.set_apart || record.first() == row.first())
        };
        is_wide && (records.is_empty() || records.iter().any(is_part_of))
    }

    /// Whether a narrow row is spelt like the start of a record, letter for letter and digit for
    /// digit. The plainer that pattern, the more rows must share it.
    fn starts_like_records(&self, index: usize) -> bool {
        let own = pattern(self.above[index]);
        let alike = self.above.iter().filter(|other| pattern(other) == own).count();
        let needed = match own.contains('9') {
            true if own.split(',').any(|cell| cell.contains("a9") && !cell.contains(' ')) => 1,
            true => 2,
            false => 3,
        };
        alike >= needed && self.below.iter().any(|record| pattern(record).starts_with(&own))
    }
}

#[derive(PartialEq)]
enum Kind {
    /// A number, a date or a time.
    Figures,
    /// As in `Account:`.
    Label,
    Words,
}

/// `A17;250` and the cells `B3`, `-9.5` are both `a9,9,`.
fn pattern(row: Cells) -> String {
    let class = |c: char| match c {
        ';' | '\t' | '|' => ',',
        _ if c.is_alphabetic() => 'a',
        _ if c.is_numeric() => '9',
        _ => c,
    };
    let cell = |cell: &String| match cell.trim() {
        number if number.parse::<f64>().is_ok() => "9,".into(),
        other => format!("{other},"),
    };
    let cells: String = row.iter().filter(|cell| !cell.trim().is_empty()).map(cell).collect();
    let mut classes: Vec<_> = cells.chars().map(class).collect();
    classes.dedup();
    classes.into_iter().collect()
}

/// The kinds of the cells that hold anything.
fn outline(row: Cells) -> Vec<Kind> {
    let kind = |cell: &str| match cell {
        _ if cell.ends_with([':', '：']) => Kind::Label,
        _ if cell.contains(char::is_alphabetic) => Kind::Words,
        _ => Kind::Figures,
    };
    row.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty()).map(kind).collect()
}
