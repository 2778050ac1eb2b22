//! Signs and currency marks around a number.

const CURRENCY_SIGNS: [char; 10] = ['$', '€', '£', '¥', '￥', '円', '₹', '₩', '₽', '₺'];

/// Those that a reader has declared.
#[derive(Clone, Debug, Default)]
pub struct NumberMarks {
    pub currencies: Vec<String>,
    /// Each with whether it means a negative number.
    pub suffixes: Vec<(String, bool)>,
}

impl NumberMarks {
    pub(super) const NONE: Self = Self { currencies: Vec::new(), suffixes: Vec::new() };

    /// `text` without its marks and parentheses, if it has any, and with at most one sign.
    pub(super) fn strip(&self, text: &str) -> Option<String> {
        let mut rest = text.trim();
        let unsigned = rest.strip_prefix(['-', '+']).unwrap_or(rest);
        let is_digit = |c: char| c.is_ascii_digit();
        if unsigned.starts_with(is_digit) && unsigned.ends_with(is_digit) {
            return None;
        }
        let (mut negative, mut has_currency) = (None, false);
        loop {
            let currency =
                |mark: &String| rest.strip_prefix(mark).or_else(|| rest.strip_suffix(mark));
            if let Some(shorter) =
                self.currencies.iter().find_map(currency).filter(|_| !has_currency)
            {
                (rest, has_currency) = (shorter.trim(), true);
            } else if let Some((shorter, is_negative)) = self.sign_of(rest) {
                if negative.replace(is_negative).is_some() {
                    return None;
                }
                rest = shorter.trim();
            } else {
                let sign = if negative == Some(true) { "-" } else { "" };
                return (has_currency || negative.is_some()).then(|| [sign, rest].concat());
            }
        }
    }

    /// What is left of `text`, and whether it is negative.
    fn sign_of<'a>(&self, text: &'a str) -> Option<(&'a str, bool)> {
        let enclosed = text.strip_prefix('(').and_then(|inner| inner.strip_suffix(')'));
        let suffixed = |(suffix, is_negative): &(String, bool)| {
            Some((text.strip_suffix(suffix)?, *is_negative))
        };
        (enclosed.or(text.strip_prefix(['-', '−'])).map(|rest| (rest, true)))
            .or(text.strip_prefix('+').map(|rest| (rest, false)))
            .or_else(|| self.suffixes.iter().find_map(suffixed))
    }
}

/// The option that would read `text`, which is no number as it stands.
pub fn advice(text: &str) -> Option<String> {
    let is_figure = |c: char| c.is_ascii_digit() || ".,".contains(c);
    let (start, end) = (text.find(is_figure)?, text.rfind(is_figure)? + 1);
    let [before, after] =
        [&text[..start], &text[end..]].map(|part| part.trim_matches([' ', '\u{a0}', '(', ')']));
    let is_currency = |mark: &&str| {
        mark.len() <= 5
            && (mark.contains(CURRENCY_SIGNS)
                || (mark.len() == 3 && mark.bytes().all(|byte| byte.is_ascii_uppercase())))
    };
    if ["-", "+", "CR", "DR", "DB"].contains(&after) {
        return Some(format!(
            "for its sign, add `.negative_suffix({after:?})` or `.positive_suffix({after:?})`"
        ));
    }
    let currency = [before.trim_matches('-'), after].into_iter().find(is_currency)?;
    Some(format!("if all amounts are in this currency, add `.currency({currency:?})`"))
}
