//! Telling a spreadsheet's row of totals from a record.

use super::split::Syntax;

const LABELS: [&str; 7] = ["total", "totals", "subtotal", "grand total", "合計", "小計", "総計"];

/// Whether `row` has the first byte of a label, as few rows do.
#[inline(always)]
pub fn may_be_totals(row: &str, syntax: Syntax) -> bool {
    let first = unquoted(row, syntax).first();
    matches!(first, Some(b't' | b'T' | b's' | b'S' | b'g' | b'G' | 0xe5 | 0xe7))
}

/// Whether `row` is one of the labels, and then nothing but numbers and blanks.
pub fn is_totals(row: &str, syntax: Syntax) -> bool {
    may_be_totals(row, syntax)
        && has_label(unquoted(row, syntax))
        && has_only_sums(&syntax.split(row).0)
}

#[inline(always)]
fn unquoted(row: &str, syntax: Syntax) -> &[u8] {
    row.as_bytes().strip_prefix(&[syntax.quote]).unwrap_or(row.as_bytes())
}

fn has_label(start: &[u8]) -> bool {
    let starts = |label: &&str| {
        start.get(..label.len()).is_some_and(|start| start.eq_ignore_ascii_case(label.as_bytes()))
    };
    LABELS.iter().any(starts)
}

#[cold]
fn has_only_sums(cells: &[String]) -> bool {
    let [label, rest @ ..] = cells else { return false };
    let has = |class: fn(char) -> bool| rest.iter().any(|cell| cell.contains(class));
    LABELS.iter().any(|known| known.eq_ignore_ascii_case(label.trim_end_matches([' ', ':'])))
        && has(char::is_numeric)
        && !has(char::is_alphabetic)
}
