//! Finding a sheet's header, by the rules of CSV.

use batch_core::connect::quoted;
use batch_core::rows::{Kind, Shape, Top, count_named, is_wider_header};
use batch_core::{Context, Result, bail, ensure};

use super::book::Book;
use super::rows::Rows;
use crate::{Excel, column_letters};

/// How far down a header may be, and how many rows after it are looked at.
const ROWS_LOOKED_AT: usize = 100;

/// The top of a sheet that is not empty.
#[derive(Clone)]
pub struct Sheet {
    pub name: String,
    /// Each row's number from 0, and its texts.
    rows: Vec<(u32, Vec<String>)>,
    /// Which of them is the header.
    header: Option<usize>,
    /// How many of a struct's fields that names.
    pub named: usize,
}

/// Where a sheet's records are.
pub struct Layout {
    pub sheet: String,
    pub first_row: u32,
    /// Those that are read, in order.
    pub columns: Vec<u32>,
    /// Their names, if there is a header.
    pub names: Vec<String>,
}

fn fields(shape: Shape) -> Option<&'static [&'static str]> {
    if let Shape { kind: Kind::Struct(fields), list: false, .. } = shape {
        Some(fields)
    } else {
        None
    }
}

/// The columns of a row that hold anything.
fn filled(row: &[String]) -> impl Iterator<Item = u32> {
    (0..).zip(row).filter(|(_, text)| !text.trim().is_empty()).map(|(column, _)| column)
}

impl Sheet {
    pub fn look(
        book: &mut Book,
        name: &str,
        options: &Excel,
        shape: Shape,
    ) -> Result<Option<Self>> {
        let mut top = Rows::default();
        let read = book.cells(name, |row, column, value| {
            let is_wanted = top.len() < 2 * ROWS_LOOKED_AT || top.last_number() == Some(row);
            if is_wanted && row >= options.title_rows.unwrap_or(0) {
                let counts = !value.is_blank();
                top.add((row, column), value, counts)?;
            }
            Ok(is_wanted)
        });
        read.with_context(|| format!("in the sheet {}", quoted(name)))?;
        let rows = Vec::from_iter((0..top.len()).map(|row| (top.number(row), top.texts(row))));
        let has_header =
            options.header.unwrap_or(fields(shape).is_some() || shape.kind == Kind::Map);
        let candidates =
            rows.iter().take(if options.title_rows.is_some() { 1 } else { ROWS_LOOKED_AT });
        let scores = candidates.map(|(_, row)| {
            fields(shape).filter(|_| has_header).map_or(0, |fields| count_named(row, fields))
        });
        let best = scores.enumerate().rev().max_by_key(|(_, named)| *named);
        Ok(best.map(|(header, named)| Self {
            name: name.into(),
            header: has_header.then_some(header),
            named,
            rows,
        }))
    }

    /// Whether it may hold more of the `best` one's records: under most of its header, or under none.
    pub fn is_like(&self, best: &Self) -> bool {
        let outline = |row: &[String]| {
            Vec::from_iter(filled(row).map(|column| row[column as usize].parse::<f64>().is_ok()))
        };
        let Some(header) = best.header else {
            return outline(&self.rows[0].1).len() == outline(&best.rows[0].1).len();
        };
        let (top, (_, names)) = (&self.rows[0].1, &best.rows[header]);
        let names = Vec::from_iter(filled(names).map(|column| names[column as usize].as_str()));
        let (named, most) = if best.named > 0 {
            (self.named, best.named)
        } else {
            (count_named(top, &names), names.len())
        };
        let goes_on = names.len() > 2
            && best.rows.get(header + 1).is_some_and(|(_, first)| outline(first) == outline(top));
        self.name == best.name || named * 2 > most || (named == 0 && goes_on)
    }

    pub fn layout(self, options: &Excel, shape: Shape) -> Result<Layout> {
        let mut used = Vec::from_iter(
            self.rows[self.header.unwrap_or(0)..].iter().flat_map(|(_, row)| filled(row)),
        );
        used.sort_unstable();
        used.dedup();
        let Some(header) = self.header else {
            let (first, last) =
                (used.first().copied().unwrap_or(0), used.last().copied().unwrap_or(0));
            let width = match shape.kind {
                Kind::Tuple(len) if !shape.list => Some(len),
                _ => fields(shape).map(<[_]>::len),
            };
            let columns = (first..width.map_or(last + 1, |width| first + width as u32)).collect();
            return Ok(Layout {
                sheet: self.name,
                first_row: self.rows[0].0,
                columns,
                names: Vec::new(),
            });
        };
        self.check(header, options, fields(shape))
            .with_context(|| format!("in the sheet {}", quoted(&self.name)))?;
        let (number, row) = &self.rows[header];
        let name = |&column: &u32| {
            row.get(column as usize)
                .filter(|name| !name.trim().is_empty())
                .cloned()
                .unwrap_or_else(|| column_letters(column))
        };
        let columns = if fields(shape).is_some() { filled(row).collect() } else { used };
        let first_row = number.saturating_add(options.rows_under_header).saturating_add(1);
        Ok(Layout {
            first_row,
            names: columns.iter().map(name).collect(),
            columns,
            sheet: self.name,
        })
    }

    fn check(&self, header: usize, options: &Excel, fields: Option<&[&str]>) -> Result<()> {
        let ((above, rest), (number, row)) = (self.rows.split_at(header), &self.rows[header]);
        let Some(fields) = fields else {
            let is_lone =
                filled(row).count() == 1 && rest.iter().any(|(_, row)| filled(row).count() > 1);
            let is_apart = rest
                .get(1)
                .is_some_and(|(next, cells)| *next > number + 1 && is_wider_header(row, cells));
            let is_title = options.title_rows.is_none() && (is_lone || is_apart);
            ensure!(
                !is_title,
                "row {} has fewer cells than those below it; if it is a title add `.title_rows({0})`, and otherwise `.title_rows(0)`",
                number + 1
            );
            return Ok(());
        };
        ensure!(
            self.named > 0,
            "no row names the columns {}; the first row is {}. If the sheet has no header, add `.header(false)`",
            fields.join(", "),
            quoted(&self.rows[0].1.join(", "))
        );
        let top = Top {
            above: above.iter().map(|(_, row)| &row[..]).collect(),
            set_apart: above.last().is_some_and(|(last, _)| last + 1 < *number),
            header: row,
            below: rest[1..].iter().map(|(_, row)| &row[..]).collect(),
        };
        if let Some((index, why)) = top.doubt() {
            bail!(
                "row {} {why} the header in row {}, so it may be data; move it below the header, or if it is a title add `.title_rows({number})`",
                above[index].0 + 1,
                number + 1
            );
        }
        Ok(())
    }
}
