//! Finding the header and the separator. The row type's field names decide, so it is no guess.

use anyhow::{Context, Result, bail, ensure};

use super::dialect::Dialect;
use super::split::{Syntax, check_cell_count};
use super::{Csv, is_tsv};
use crate::connect::format::{HEAD_BYTES, Head, Sniffed, count_line_breaks, not_in};
use crate::connect::quoted;
use crate::rows::{Kind, Shape, Top, count_named, is_wider_header};
use crate::text::count;

const SEPARATORS: [&str; 4] = [",", ";", "\t", "|"];
/// How far down a header may be, and how many rows say what the separator is if no names do.
const ROWS_LOOKED_AT: usize = 100;

/// A row near the top of the file, read with one of the possible separators.
#[derive(Clone)]
struct Candidate {
    start: usize,
    end: usize,
    syntax: Syntax,
    cells: Vec<String>,
    undecodable: bool,
}

struct Sniffer<'a> {
    head: &'a Head<'a>,
    syntaxes: Vec<Syntax>,
    /// Whether a header may show that spaces follow the separator.
    finds_spacing: bool,
    comment: Option<&'a str>,
}

pub fn sniff(csv: &Csv, head: &Head, shape: Shape) -> Result<Sniffed<Dialect>> {
    // Excel's way to name the separator.
    let (named, top) = match head.bytes[..head.next_line(0)] {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, b'\r' | b'\n', ..] => {
            (Some(String::from(separator as char)), head.next_line(0))
        }
        _ => (None, 0),
    };
    let declared = csv.separator.as_deref().or(named.as_deref());
    let mut separators = declared.map_or(SEPARATORS.to_vec(), |separator| vec![separator]);
    separators.sort_by_key(|&separator| separator != "\t" || !is_tsv(head.path));
    let syntax = |separator: &&str| {
        let mut syntax = Syntax::with(separator, csv.quote, csv.escape.flatten(), head.encoding)?;
        syntax.doubts_escapes = csv.escape.is_none();
        Ok(syntax.spaced(csv.spaced == Some(true)))
    };
    let syntaxes = separators.iter().map(syntax).collect::<Result<_>>()?;
    let comment = csv.comment.as_deref();
    ensure!(
        comment.is_none_or(|start| !start.is_empty() && start.is_ascii()),
        "a comment must start with some ASCII text"
    );
    let start = head.after_titles(top);

    let fields = if let Shape { kind: Kind::Struct(fields), list: false, .. } = shape {
        Some(fields)
    } else {
        None
    };
    let has_header = csv.has_header(shape);
    let sniffer =
        Sniffer { head, syntaxes, finds_spacing: has_header && csv.spaced.is_none(), comment };
    let first_line = sniffer.lines(start).next();
    let row = match (first_line, fields) {
        (None, _) => None,
        (Some(_), Some(fields)) if has_header => Some(sniffer.find_header(start, fields)?),
        (Some(line), _) => sniffer.by_width(line, shape)?.map(|row| sniffer.with_spacing(row)),
    };
    let syntax = row.as_ref().map_or(sniffer.syntaxes[0], |row| row.syntax);
    let header = row.filter(|_| has_header);
    check_cell_count(header.as_ref().map_or(0, |header| header.cells.len()))
        .context("in the header")?;
    ensure!(
        header.is_some() || !has_header || (first_line.is_none() && head.whole),
        "the first row is no header: it has a stray quote, or is longer than {HEAD_BYTES} bytes"
    );
    ensure!(
        fields.is_some() || !header.as_ref().is_some_and(|row| sniffer.is_padded_title(row)),
        "the first row names only its first columns, so it may be a title; if it is, add `.title_rows(1)`, and otherwise `.title_rows(0)`"
    );
    ensure!(
        header.as_ref().is_none_or(|header| !header.undecodable),
        "in the header, {}",
        not_in(head.encoding)
    );
    if let Some(long) = header
        .as_ref()
        .filter(|_| declared.is_none())
        .and_then(|row| long_separator(&row.cells, syntax))
        && (fields.is_none() || long.bytes().any(|byte| byte != syntax.separator))
    {
        bail!(
            "the header seems to be separated by {long:?}; if so, add `.separator({long:?})`, and otherwise `.separator('|')`"
        );
    }
    if let Some(([only], separator)) = header.as_ref().map(|row| &row.cells[..]).zip(declared) {
        ensure!(
            !only.contains(|c| c == '\t' || (separator.len() > 1 && ",;|".contains(c))),
            "the header has no {separator:?}, so that may not be its separator: {}",
            quoted(only)
        );
    }
    let mut len = header.as_ref().map_or(start, |header| header.end);
    for _ in 0..header.as_ref().map_or(0, |_| csv.rows_under_header) {
        let under = syntax.frame(&head.bytes[len..], head.whole)?.filter(|row| row.len > 0);
        len += under.context("the file ends in the rows under its header")?.len;
    }
    let mut wrapping =
        head.wrapping(&head.bytes[header.as_ref().map_or(len, |header| header.start)..len]);
    wrapping.before.splice(..0, head.bytes[..top].iter().copied());
    let quotes_all = header.as_ref().is_some_and(|header| {
        let text = head.encoding.decode_without_bom_handling(&head.bytes[header.start..header.end]);
        syntax.has_needless_quotes(text.0.trim_end_matches(['\r', '\n']))
    });
    let ends_with_separator = header.as_ref().is_some_and(|row| {
        head.bytes[row.start..row.end].trim_ascii_end().ends_with(syntax.whole_separator())
            || syntax.separator == b'\t'
    });
    let (mut header, rows) =
        (header.map(|header| header.cells), Vec::from_iter(sniffer.rows_from(len, syntax)));
    let has_trailing = has_trailing_separator(
        header.as_mut(),
        shape.kind == Kind::Map && ends_with_separator,
        shape,
        &rows,
    );
    let is_wordy = |row: &&Candidate| {
        header.is_some() && row.cells.iter().all(|cell| cell.contains(char::is_alphabetic))
    };
    let wordy_row =
        rows.first().filter(is_wordy).map(|row| crc32fast::hash(row.cells.concat().as_bytes()));
    let comment = csv.comment.clone();
    Ok(Sniffed {
        dialect: Dialect { syntax, header, quotes_all, has_trailing, comment, wordy_row },
        len,
        wrapping,
    })
}

/// Whether most of the first `rows` have an empty cell too many, and none is whole without it. The same cell of the
/// `header` is taken off, if it `may_shorten` that.
fn has_trailing_separator(
    mut header: Option<&mut Vec<String>>,
    may_shorten: bool,
    shape: Shape,
    rows: &[Candidate],
) -> bool {
    if let Some(header) = header.as_mut().filter(|header| may_shorten && header.len() > 1) {
        let last = header.len() - 1;
        header.pop_if(|name| {
            name.is_empty()
                && rows.iter().all(|row| row.cells.get(last).is_none_or(String::is_empty))
        });
    }
    let width = header.map(|header| header.len()).or(match shape.kind {
        Kind::Struct(fields) if !shape.list => Some(fields.len()),
        Kind::Tuple(len) if !shape.list => Some(len),
        _ => None,
    });
    let has_it = |row: &&Candidate| {
        width.is_some_and(|width| row.cells.get(width..) == Some(&[String::new()]))
    };
    let lacks_it = |row: &Candidate| {
        Some(row.cells.len()) == width && row.cells.last().is_some_and(|last| !last.is_empty())
    };
    rows.iter().filter(has_it).count() * 2 > rows.len() && !rows.iter().any(lacks_it)
}

/// The separator such as `||` or `~|~` that would explain a `header` which has been split at each bar.
pub fn long_separator(header: &[String], syntax: Syntax) -> Option<String> {
    let ([first, .., last], b"|") = (header, syntax.whole_separator()) else { return None };
    if header.len() > 2
        && header.iter().enumerate().all(|(at, name)| name.is_empty() == (at % 2 == 1))
        && !last.is_empty()
    {
        return Some("||".into());
    }
    let inner = &header[1..header.len() - 1];
    let marks = ["~", "^"];
    let before = marks.into_iter().find(|mark| {
        !last.ends_with(mark) && inner.iter().chain([first]).all(|name| name.ends_with(mark))
    });
    let after = marks.into_iter().find(|mark| {
        !first.starts_with(mark) && inner.iter().chain([last]).all(|name| name.starts_with(mark))
    });
    before.or(after).map(|_| [before.unwrap_or_default(), "|", after.unwrap_or_default()].concat())
}

impl Sniffer<'_> {
    /// The starts of the lines from `start` on that hold anything.
    fn lines(&self, start: usize) -> impl Iterator<Item = usize> {
        let is_filler = |byte: &u8| {
            byte.is_ascii_whitespace()
                || self.syntaxes.iter().any(|syntax| syntax.separator == *byte)
        };
        let all = std::iter::successors(Some(start), |&line| Some(self.head.next_line(line)))
            .take_while(|&line| line < self.head.bytes.len());
        all.filter(move |&line| {
            let line = &self.head.bytes[line..self.head.next_line(line)];
            !line.iter().all(is_filler)
                && self.comment.is_none_or(|start| !line.starts_with(start.as_bytes()))
        })
    }

    fn row(&self, start: usize, syntax: Syntax) -> Option<Candidate> {
        let frame = syntax.frame(&self.head.bytes[start..], self.head.whole).ok()??;
        let (text, undecodable) = self
            .head
            .encoding
            .decode_without_bom_handling(&self.head.bytes[start..start + frame.content]);
        let (cells, well_formed) = syntax.split(&text);
        well_formed.then_some(Candidate {
            start,
            end: start + frame.len,
            syntax,
            cells,
            undecodable,
        })
    }

    /// Names do not start with a space, so if all but the first seem to, it is the separator's.
    fn with_spacing(&self, row: Candidate) -> Candidate {
        let all_spaced =
            |row: &Candidate| row.cells.iter().skip(1).all(|cell| cell.starts_with(' '));
        (self.finds_spacing && all_spaced(&row))
            .then(|| self.row(row.start, row.syntax.spaced(true)))
            .flatten()
            .filter(|spaced| !all_spaced(spaced))
            .unwrap_or(row)
    }

    fn line_number(&self, at: usize) -> u64 {
        count_line_breaks(&self.head.bytes[..at]) + 1
    }

    /// The first of the rows that name the most fields.
    fn find_header(&self, start: usize, fields: &[&'static str]) -> Result<Candidate> {
        let lines =
            self.lines(start).take(if self.head.title_rows.is_some() { 1 } else { ROWS_LOOKED_AT });
        let (mut seen, mut best) = (Vec::new(), (0, 0));
        for row in lines
            .flat_map(|line| self.syntaxes.iter().filter_map(move |&syntax| self.row(line, syntax)))
            .map(|row| self.with_spacing(row))
        {
            let named = count_named(&row.cells, fields);
            if named > best.0 {
                best = (named, seen.len());
            }
            seen.push(row);
            if best.0 == fields.len() {
                break;
            }
        }
        let Some(header) = seen.get(best.1).filter(|_| best.0 > 0) else {
            ensure!(seen.iter().all(|row| !row.undecodable), "{}", not_in(self.head.encoding));
            let first = self
                .lines(start)
                .next()
                .map_or(&[][..], |line| &self.head.bytes[line..self.head.next_line(line)]);
            bail!(
                "no row names the columns {}; the first row is {}. If the file has no header, add `.header(false)`; \
                 if it has an unusual separator, `.separator(..)`",
                fields.join(", "),
                quoted(self.head.encoding.decode_without_bom_handling(first).0.trim_end()),
            );
        };
        ensure!(
            best.0 == fields.len() || matches!(self.head.bytes[..header.end], [.., b'\n' | b'\r']),
            "the file ends in its header, without a line end and before it names all of {}; it may have been cut off",
            fields.join(", ")
        );
        self.check_titles(start, &seen, header).map(|()| header.clone())
    }

    fn check_titles(&self, start: usize, seen: &[Candidate], header: &Candidate) -> Result<()> {
        let above: Vec<_> = seen
            .iter()
            .filter(|row| {
                row.start < header.start && row.syntax.separator == header.syntax.separator
            })
            .collect();
        let Some(last) = above.last() else { return Ok(()) };
        let below: Vec<_> = self.rows_after(header).collect();
        let top = Top {
            above: above.iter().map(|row| &row.cells[..]).collect(),
            set_apart: last.end < header.start,
            header: &header.cells,
            below: below.iter().map(|row| &row.cells[..]).collect(),
        };
        let titles = count_line_breaks(&self.head.bytes[start..header.start]);
        if let Some((index, why)) = top.doubt() {
            bail!(
                "line {} {why} the header on line {}, so it may be data; move it below the header or to a file of its own, \
                 or if it is a title add `.title_rows({titles})`",
                self.line_number(above[index].start),
                self.line_number(header.start),
            );
        }
        tracing::info!(
            "passed over {} above the header of {}",
            count(titles, "title line"),
            self.head.path.display()
        );
        Ok(())
    }

    /// With no names to go by: the first row, with the one separator that gives it the type's
    /// number of cells, or else that makes a table of the top of the file.
    fn by_width(&self, start: usize, shape: Shape) -> Result<Option<Candidate>> {
        let mut firsts: Vec<_> =
            self.syntaxes.iter().filter_map(|&syntax| self.row(start, syntax)).collect();
        let width = match shape.kind {
            Kind::Struct(fields) if !shape.list => Some(fields.len()),
            Kind::Tuple(len) if !shape.list => Some(len),
            Kind::Map | Kind::Choice(_) => None,
            _ => (!shape.list).then_some(1),
        };
        if firsts.len() <= 1 || width == Some(1) {
            return Ok(firsts.into_iter().next());
        }
        let fallback = firsts.iter().find(|row| row.cells.len() > 1).unwrap_or(&firsts[0]).clone();
        if fallback.cells.len() == 1 && shape.kind == Kind::Map {
            let is_title = firsts.iter().any(|first| {
                self.widths_after(first)
                    .first()
                    .is_some_and(|&width| width > 1 && self.is_table(first, width))
            });
            ensure!(
                !is_title,
                "the first row has one field and the others have several; if it is a title add `.title_rows(1)`, and otherwise `.separator(',')`"
            );
        }
        firsts.retain(|row| {
            row.cells.len() > 1 && width.is_none_or(|width| row.cells.len() == width)
        });
        if firsts.len() > 1 {
            firsts.retain(|first| self.is_table(first, first.cells.len()));
        }
        match &firsts[..] {
            [a, b, ..] if !is_tsv(self.head.path) => {
                bail!(
                    "the separator could be {:?} or {:?}; say which with `.separator(..)`",
                    a.syntax.separator as char,
                    b.syntax.separator as char
                )
            }
            fitting => Ok(Some(fitting.first().cloned().unwrap_or(fallback))),
        }
    }

    /// A spreadsheet saves a title with as many separators as any other row.
    fn is_padded_title(&self, row: &Candidate) -> bool {
        let has_one_cell =
            |row: &Candidate| row.cells[1..].iter().all(|cell| cell.trim().is_empty());
        let is_header =
            |next: Candidate| next.start > row.end && is_wider_header(&row.cells, &next.cells);
        self.head.title_rows.is_none()
            && row.cells.len() > 1
            && ((has_one_cell(row) && !self.rows_after(row).all(|row| has_one_cell(&row)))
                || self.rows_after(row).next().is_some_and(is_header))
    }

    fn is_table(&self, first: &Candidate, width: usize) -> bool {
        self.widths_after(first).iter().all(|&other| other == width)
    }

    fn widths_after(&self, first: &Candidate) -> Vec<usize> {
        self.rows_after(first).map(|row| row.cells.len()).collect()
    }

    fn rows_after(&self, first: &Candidate) -> impl Iterator<Item = Candidate> {
        self.rows_from(first.end, first.syntax)
    }

    fn rows_from(&self, start: usize, syntax: Syntax) -> impl Iterator<Item = Candidate> {
        let next = move |start| self.row(self.lines(start).next()?, syntax);
        std::iter::successors(next(start), move |row| next(row.end)).take(ROWS_LOOKED_AT)
    }
}
