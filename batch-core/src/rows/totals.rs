//! Telling a spreadsheet's row of totals from a record.

const LABELS: [&str; 11] = [
    "total",
    "totals",
    "totaal",
    "sum",
    "summe",
    "gesamt",
    "subtotal",
    "grand total",
    "合計",
    "小計",
    "総計",
];

/// Whether a row that starts with these bytes may be [one of totals](is_totals), as few may.
#[inline(always)]
pub fn may_be_totals(start: &[u8]) -> bool {
    let starts = |label: &&str| {
        start.get(..label.len()).is_some_and(|start| start.eq_ignore_ascii_case(label.as_bytes()))
    };
    matches!(start.first(), Some(b't' | b'T' | b's' | b'S' | b'g' | b'G' | 0xe5 | 0xe7))
        && LABELS.iter().any(starts)
}

/// Whether a row is a label such as `Total`, and then nothing but numbers and blanks.
#[cold]
pub fn is_totals(cells: &[String]) -> bool {
    let [label, rest @ ..] = cells else { return false };
    let has = |class: fn(char) -> bool| rest.iter().any(|cell| cell.contains(class));
    LABELS.iter().any(|known| known.eq_ignore_ascii_case(label.trim_end_matches([' ', ':'])))
        && has(char::is_numeric)
        && !has(char::is_alphabetic)
}
