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
    let (mut sentences, mut open) = (Vec::new(), None::<Sentence>);
    for (line, code) in lines(text)? {
        let mut rest = code.trim_start();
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

/// The code of each line that has any, with its number and with those that continue it.
fn lines(text: &str) -> Result<Vec<(usize, String)>> {
    let (is_fixed, mut lines) = (text.lines().all(may_be_fixed), Vec::<(usize, String)>::new());
    for (number, line) in (1..).zip(text.lines()) {
        let (code, indicator) =
            (code(line, is_fixed), line.chars().nth(INDICATOR).filter(|_| is_fixed));
        let mut words = line.split_whitespace();
        let is_tagged = line.find('*').is_some_and(|star| star < INDICATOR)
            && words.nth(1).is_some_and(|level| level.parse::<u8>().is_ok());
        ensure!(
            !(is_tagged && indicator == Some(' ') && words.any(|word| word.starts_with("PIC"))),
            "line {number} of the copybook may be a comment or a field; move its `*` to column 7, or remove it"
        );
        match lines.last_mut().filter(|_| indicator == Some('-')) {
            // A literal goes on to the margin, and again after a quote.
            Some((_, last)) if let Some(more) = code.trim_start().strip_prefix(['"', '\'']) => {
                *last = format!("{last:0$}{more}", LAST_COLUMN - INDICATOR - 1);
            }
            Some((_, last)) => *last = [last.trim_end(), code.trim_start()].concat(),
            None if code.trim().is_empty() => {}
            None => lines.push((number, code.into())),
        }
    }
    Ok(lines)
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
        // What runs across the margin, or ends with a period beyond it, is no card's number.
        false if line[start..].starts_with([' ', '-']) => {
            let is_numbered = line[end..].trim_end().len() <= 8 && !line.trim_end().ends_with('.');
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
