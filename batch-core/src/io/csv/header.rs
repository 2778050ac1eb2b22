//! Finding the header and the separator. The row type's field names decide, so it is no guess.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::split::Syntax;
use super::{Csv, is_tsv};
use crate::io::format::{
    Frame, Framer, HEAD_BYTES, Head, count_line_breaks, line_end, without_line_end,
};
use crate::text::{Leaf, Shape, count, find_name, quoted};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// How far down a header may be.
const MOST_TITLE_LINES: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dialect {
    pub syntax: Syntax,
    pub header: Option<Vec<String>>,
}

impl Framer for Dialect {
    #[inline]
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Frame>> {
        self.syntax.frame(bytes, at_end)
    }
}

/// A row near the top of the file, read with one of the possible separators.
struct Candidate {
    start: usize,
    end: usize,
    syntax: Syntax,
    cells: Vec<String>,
}

pub fn sniff(csv: &Csv, head: &Head, shape: Shape) -> Result<(Dialect, usize)> {
    let bytes = head.bytes;
    ensure!(
        !bytes.starts_with(b"\xff\xfe") && !bytes.starts_with(b"\xfe\xff"),
        "the file is UTF-16; save it as UTF-8"
    );
    let mut start = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let mut declared = csv.separator;
    // Excel's way to name the separator.
    if let line @ [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator] =
        without_line_end(&bytes[start..next_line(bytes, start)])
    {
        declared = declared.or(Some(*separator as char));
        start = next_line(bytes, start + line.len());
    }
    start =
        (0..csv.title_rows.unwrap_or(0).min(bytes.len())).fold(start, |at, _| next_line(bytes, at));
    let mut separators = declared.map_or(SEPARATORS.to_vec(), |separator| vec![separator]);
    separators.sort_by_key(|&separator| separator != '\t' || !is_tsv(head.path));
    let syntaxes = separators
        .iter()
        .map(|&separator| Syntax::new(separator, csv.quote))
        .collect::<Result<Vec<_>>>()?;

    let fields = match shape.leaf {
        Leaf::Struct(fields) if !shape.list => Some(fields),
        _ => None,
    };
    let has_header = csv.header.unwrap_or(fields.is_some() || shape.leaf == Leaf::Map);
    let mut rows = Vec::new();
    let mut line = start;
    let mut seen = 0;
    while line < bytes.len()
        && seen
            < if has_header && fields.is_some() && csv.title_rows.is_none() {
                MOST_TITLE_LINES
            } else {
                1
            }
    {
        let is_filler = |byte: &u8| {
            byte.is_ascii_whitespace() || syntaxes.iter().any(|syntax| syntax.separator == *byte)
        };
        if !bytes[line..next_line(bytes, line)].iter().all(is_filler) {
            rows.extend(syntaxes.iter().filter_map(|&syntax| candidate(head, line, syntax)));
            seen += 1;
        }
        line = next_line(bytes, line);
    }
    if rows.is_empty() && (!has_header || (seen == 0 && head.whole)) {
        return Ok((Dialect { syntax: syntaxes[0], header: None }, start));
    }
    ensure!(
        !rows.is_empty(),
        "the first row is no header: it has a stray quote, or is longer than {HEAD_BYTES} bytes"
    );

    let chosen = match fields.filter(|_| has_header) {
        Some(fields) => find_header(head, &rows, fields, start)?,
        None => by_width(&rows, shape),
    };
    let dialect =
        Dialect { syntax: chosen.syntax, header: has_header.then(|| chosen.cells.clone()) };
    Ok((dialect, if has_header { chosen.end } else { start }))
}

fn next_line(bytes: &[u8], from: usize) -> usize {
    let found = memchr::memchr2(b'\n', b'\r', &bytes[from..]);
    found.and_then(|at| line_end(bytes, from + at, true)).unwrap_or(bytes.len())
}

fn candidate(head: &Head, start: usize, syntax: Syntax) -> Option<Candidate> {
    let end = start + syntax.frame(&head.bytes[start..], head.whole).ok()??.len;
    let text = String::from_utf8_lossy(without_line_end(&head.bytes[start..end]));
    let (cells, well_formed) = syntax.split(&text);
    well_formed.then_some(Candidate { start, end, syntax, cells })
}

/// The first of the rows that name the most fields.
fn find_header<'a>(
    head: &Head,
    rows: &'a [Candidate],
    fields: &[&'static str],
    start: usize,
) -> Result<&'a Candidate> {
    let named = |row: &Candidate| {
        fields
            .iter()
            .filter(|&field| row.cells.iter().any(|cell| find_name(cell, fields) == Some(field)))
            .count()
    };
    let Some(header) =
        rows.iter().rev().max_by_key(|row| named(row)).filter(|best| named(best) > 0)
    else {
        bail!(
            "no row names the columns {}; the first row is {}. If the file has no header, add `.header(false)`",
            fields.join(", "),
            quoted(&rows[0].cells.join(&(rows[0].syntax.separator as char).to_string())),
        );
    };
    let line = |row: &Candidate| count_line_breaks(&head.bytes[..row.start]) + 1;
    let filled = |row: &Candidate| row.cells.iter().filter(|cell| !cell.trim().is_empty()).count();
    let mut above = rows
        .iter()
        .filter(|row| row.start < header.start && row.syntax.separator == header.syntax.separator)
        .peekable();
    if above.peek().is_some() {
        let lines = count_line_breaks(&head.bytes[start..header.start]);
        if let Some(row) = above.find(|row| filled(row) >= filled(header)) {
            bail!(
                "line {} is as wide as the header on line {}, so it may be data; remove it, or if it is a \
                 title add `.title_rows({lines})`",
                line(row),
                line(header),
            );
        }
        tracing::info!(
            "passed over {} above the header of {}",
            count(lines, "title line"),
            head.path.display()
        );
    }
    Ok(header)
}

/// With no names to go by: the separator that gives the type's number of cells, or else the first
/// that gives several.
fn by_width(rows: &[Candidate], shape: Shape) -> &Candidate {
    let width = match shape.leaf {
        _ if shape.list => None,
        Leaf::Map => None,
        Leaf::Struct(fields) => Some(fields.len()),
        Leaf::Tuple(len) => Some(len),
        _ => return &rows[0],
    };
    let exact = rows.iter().find(|row| Some(row.cells.len()) == width);
    exact.or_else(|| rows.iter().find(|row| row.cells.len() > 1)).unwrap_or(&rows[0])
}
