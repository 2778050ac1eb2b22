//! Noticing an `ORDER BY` that reading by a key would override.

use crate::rows::find_name;

/// Whether `sql` ends by asking for another order than that of `key`, which indexes `columns`.
/// An order that picks the rows, as with `LIMIT`, has done its work anyway.
pub fn is_overridden(sql: &str, columns: &[String], key: &[usize]) -> bool {
    let words = outer_words(sql);
    let is = |word: &str, any: &[&str]| any.iter().any(|other| word.eq_ignore_ascii_case(other));
    let pair = |first, second| {
        words.array_windows().position(|[a, b]| is(a, &[first]) && is(b, &[second]))
    };
    let Some(start) = pair("ORDER", "BY") else { return false };
    let (before, terms) = (&words[..start], &words[start + 2..]);
    if pair("DISTINCT", "ON").is_some()
        || terms.iter().any(|word| is(word, &["LIMIT", "OFFSET", "FETCH"]))
    {
        return false;
    }
    let terms = terms.split(|word| is(word, &["FOR"])).next().unwrap_or_default();
    let agrees = |(term, &column): (&[&str], &usize)| {
        let is_default = |word: &&&str| is(word, &["ASC", "NULLS", "FIRST", "LAST"]);
        let term = &term
            [..term.len() - term[1.min(term.len())..].iter().rev().take_while(is_default).count()];
        let is_column =
            |word: &str| find_name(word.trim_matches(['"', '`']), &[&columns[column]]).is_some();
        let is_aliased = || {
            let after = (0..before.len()).filter_map(|at| before[at..].strip_prefix(term));
            let mut aliases = after.filter_map(|rest| rest.iter().find(|word| !is(word, &["AS"])));
            aliases.any(|alias| is_column(alias))
        };
        match term {
            [word] if word.parse() == Ok(column + 1) => true,
            [word] | [_, ".", word] | [_, ".", _, ".", word] if is_column(word) => true,
            _ => is_aliased(),
        }
    };
    // Terms beyond the key break no ties.
    !terms.split(|word| *word == ",").zip(key).all(agrees)
}

/// Names, signs, quoted texts and whole parentheses, without the comments.
fn outer_words(sql: &str) -> Vec<&str> {
    let (mut words, mut at, mut depth, mut opened) = (Vec::new(), 0, 0usize, 0);
    while let Some(first) = sql[at..].chars().next() {
        let rest = &sql[at..];
        let through = |skip: usize, end: &str| {
            rest[skip..].find(end).map_or(rest.len(), |found| skip + found + end.len())
        };
        let is_name = |c: char| c.is_alphanumeric() || c == '_';
        let tag = rest.strip_prefix('$').map(|tag| tag.trim_start_matches(is_name));
        let (len, is_word) = match first {
            '-' if rest.starts_with("--") => (through(2, "\n"), false),
            '/' if rest.starts_with("/*") => (through(2, "*/"), false),
            '\'' | '"' | '`' => (through(1, &rest[..1]), true),
            '$' if let Some(body) = tag.and_then(|after| after.strip_prefix('$')) => {
                let len = rest.len() - body.len();
                (through(len, &rest[..len]), true)
            }
            _ if is_name(first) => (rest.len() - rest.trim_start_matches(is_name).len(), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        opened = if depth == 0 { at } else { opened };
        depth = depth.saturating_add_signed(isize::from(first == '(') - isize::from(first == ')'));
        at += len;
        if is_word && depth == 0 {
            words.push(&sql[opened..at]);
        }
    }
    words
}
