//! A copybook's text as sentences of words.

use anyhow::{Result, ensure};

/// The words up to a period, and the line that they start on. A literal keeps its opening quote.
pub struct Sentence {
    pub line: usize,
    pub words: Vec<String>,
}

const INDICATOR: usize = 6;
const LAST_COLUMN: usize = 72;

pub fn sentences(text: &str) -> Result<Vec<Sentence>> {
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\x1a', '\r', '\n', ' ']);
    let is_fixed = text.lines().all(may_be_fixed);
    let (mut sentences, mut open) = (Vec::new(), None::<Sentence>);
    for (line, text) in (1..).zip(text.lines()) {
        let mut rest = code(text, is_fixed).trim_start();
        ensure!(
            !is_fixed || text.chars().nth(INDICATOR) != Some('-'),
            "line {line} of the copybook continues the one before it; join the two, or drop their VALUE"
        );
        while !rest.is_empty() && !rest.starts_with("*>") {
            let (word, len) = word(rest);
            let is_last = rest[..len].ends_with('.');
            if !word.is_empty() && !["EJECT", "SKIP1", "SKIP2", "SKIP3"].contains(&word) {
                open.get_or_insert(Sentence { line, words: Vec::new() }).words.push(word.into());
            }
            sentences.extend(open.take_if(|_| is_last));
            rest = rest[len..].trim_start();
        }
    }
    sentences.extend(open);
    Ok(sentences)
}

/// Whether a line can be one of a punched card, whose first six columns are no code.
fn may_be_fixed(line: &str) -> bool {
    let margin: String = line.chars().take(INDICATOR).collect();
    let is_code = margin
        .split_whitespace()
        .next()
        .is_some_and(|first| first.len() <= 2 && first.parse::<u8>().is_ok());
    line.trim().is_empty()
        || line.trim_start().starts_with('*')
        || margin.contains('\t')
        || (!is_code
            && line.chars().nth(INDICATOR).is_none_or(|indicator| " *-/Dd".contains(indicator)))
}

fn code(line: &str, is_fixed: bool) -> &str {
    let column = |number| line.char_indices().nth(number).map_or(line.len(), |(at, _)| at);
    let (start, end) = (column(INDICATOR), column(LAST_COLUMN));
    match line.trim_start().starts_with('*') {
        true => "",
        false if !is_fixed || line[..start].contains('\t') => line,
        // What runs across the margin, or has a period beyond it, is no card's number.
        false if line[start..].starts_with([' ', '-']) => {
            let is_numbered = line[end..].trim_end().len() <= 8 && !line[end..].contains('.');
            &line[start + 1..if is_numbered { end } else { line.len() }]
        }
        false => "",
    }
}

/// The first word of `text`, and its length with any punctuation after it.
fn word(text: &str) -> (&str, usize) {
    let is_quote = |c| matches!(c, '"' | '\'');
    let mut quote = None;
    let is_end = |c: char| {
        quote = if quote == Some(c) { None } else { quote.or(Some(c).filter(|&c| is_quote(c))) };
        quote.is_none() && c.is_whitespace()
    };
    let len = text.find(is_end).unwrap_or(text.len());
    let word = text[..len].strip_suffix(['.', ',', ';']).unwrap_or(&text[..len]);
    (word.strip_suffix(is_quote).unwrap_or(word), len)
}
