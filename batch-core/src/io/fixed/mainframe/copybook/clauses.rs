//! What one sentence of a copybook says.

use std::iter::Peekable;

use anyhow::{Context, Result, bail, ensure};

use super::Content;
use crate::connect::quoted;
use crate::io::fixed::mainframe::edited;
use crate::io::fixed::mainframe::number::{MOST_DIGITS, Number, Usage};
use crate::rows::Cell;

const LONGEST_PICTURE: usize = 1 << 24;
const KEYWORDS: [&str; 23] = [
    "PIC",
    "PICTURE",
    "USAGE",
    "REDEFINES",
    "OCCURS",
    "DEPENDING",
    "SIGN",
    "LEADING",
    "TRAILING",
    "VALUE",
    "VALUES",
    "JUST",
    "JUSTIFIED",
    "BLANK",
    "SYNC",
    "SYNCHRONIZED",
    "INDEXED",
    "ASCENDING",
    "DESCENDING",
    "BINARY",
    "PACKED-DECIMAL",
    "DISPLAY",
    "DISPLAY-1",
];

#[derive(Default)]
pub struct Clauses {
    pub name: Option<String>,
    pub redefines: Option<String>,
    pub occurs: Option<(usize, usize)>,
    /// The counter's name, and then those of the groups that it is said to be in.
    pub counter: Vec<String>,
    pub initial: Option<Cell<'static>>,
    /// Whether that fills the field, as `ZEROS` does.
    pub is_repeated: bool,
    pub picture: Option<String>,
    pub inherited: Inherited,
    is_right: bool,
    has_own_sign: bool,
}

/// What a group says for all of its parts.
#[derive(Clone, Default)]
pub struct Inherited {
    usage: Option<String>,
    /// Whether it is leading, and whether separate.
    sign: Option<(bool, bool)>,
}

struct Words<'a>(Peekable<std::slice::Iter<'a, String>>);

impl<'a> Words<'a> {
    /// Passes over the next word if it is one of these.
    fn has(&mut self, any: &[&str]) -> bool {
        self.0.next_if(|word| any.iter().any(|known| known.eq_ignore_ascii_case(word))).is_some()
    }

    /// The next word that is not `noise`.
    fn take(&mut self, noise: &[&str]) -> Result<&'a String> {
        while self.has(noise) {}
        self.0.next().context("it ends too early")
    }

    fn name(&mut self) -> Option<&'a String> {
        let is_keyword = |word: String| {
            KEYWORDS.contains(&word.as_str())
                || (word.starts_with("COMP")
                    && matches!(
                        usage_of(&word).as_bytes(),
                        b"COMP" | [b'C', b'O', b'M', b'P', b'-', _]
                    ))
        };
        self.0.next_if(|word| !is_keyword(word.to_ascii_uppercase()) && word.parse::<u8>().is_err())
    }

    fn number(&mut self) -> Result<usize> {
        self.take(&[])
            .and_then(|word| word.parse().with_context(|| format!("{} is no number", quoted(word))))
    }
}

fn usage_of(word: &str) -> String {
    word.replace("COMPUTATIONAL", "COMP")
}

impl Clauses {
    /// From the words after a level number.
    pub fn parse(words: &[String], inherited: Inherited) -> Result<Self> {
        let mut words = Words(words.iter().peekable());
        let name = words.name().filter(|name| !name.eq_ignore_ascii_case("FILLER")).cloned();
        let mut all = Self { name, inherited, ..Self::default() };
        while let Some(word) = words.0.next() {
            all.add(&usage_of(&word.to_ascii_uppercase()), &mut words)?;
        }
        Ok(all)
    }

    fn add(&mut self, word: &str, words: &mut Words) -> Result<()> {
        match word {
            "USAGE" | "SIGN" | "IS" | "TIMES" | "EXTERNAL" | "GLOBAL" | "CHARACTER" => {}
            "PIC" | "PICTURE" => self.picture = Some(words.take(&["IS"])?.to_ascii_uppercase()),
            "REDEFINES" => self.redefines = Some(words.take(&[])?.clone()),
            "JUST" | "JUSTIFIED" | "RIGHT" => self.is_right = true,
            "BLANK" => drop(words.take(&["WHEN"])?),
            "LEADING" | "TRAILING" => {
                (self.inherited.sign, self.has_own_sign) =
                    (Some((word == "LEADING", words.has(&["SEPARATE"]))), true);
            }
            "OCCURS" => {
                let first = words.number()?;
                self.occurs =
                    Some(if words.has(&["TO"]) { (first, words.number()?) } else { (0, first) });
            }
            "DEPENDING" => {
                self.counter.push(words.take(&["ON"])?.clone());
                while words.has(&["OF", "IN"]) {
                    self.counter.push(words.take(&[])?.clone());
                }
            }
            "INDEXED" | "ASCENDING" | "DESCENDING" => while words.name().is_some() {},
            "VALUE" | "VALUES" => {
                words.has(&["IS", "ARE"]);
                let (is_all, value) = (words.has(&["ALL"]), words.take(&[])?);
                self.is_repeated =
                    is_all || value.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
                self.initial = literal(value);
            }
            "DISPLAY" | "DISPLAY-1" | "BINARY" | "PACKED-DECIMAL" | "COMP" | "COMP-0"
            | "COMP-1" | "COMP-2" | "COMP-3" | "COMP-4" | "COMP-5" => {
                self.inherited.usage = Some(word.into());
            }
            "SYNC" | "SYNCHRONIZED" => {
                bail!("SYNC adds bytes that depend on the compiler; put FILLER in their place")
            }
            _ if word.parse::<u8>().is_ok() => {
                bail!("a period is missing before the level number {word}")
            }
            _ => bail!("{} is not supported", quoted(word)),
        }
        Ok(())
    }

    /// What it holds if it has no parts, and how many bytes.
    pub fn content(&self) -> Result<(Content, usize)> {
        let (usage, sign) =
            (self.inherited.usage.as_deref().unwrap_or("DISPLAY"), self.inherited.sign);
        let number = |usage, digits, is_signed, scale| {
            let number = Number { usage, digits, is_signed };
            ensure!(
                (1..=MOST_DIGITS).contains(&digits),
                "a number must have from 1 to {MOST_DIGITS} digits"
            );
            Ok((Content::Number(number.clone(), scale), number.width()))
        };
        if let "COMP-1" | "COMP-2" = usage {
            return number(Usage::Float(if usage == "COMP-1" { 4 } else { 8 }), 1, true, 0);
        }
        let picture = expand(self.picture.as_deref().context("it has neither a PIC nor parts")?)?;
        let count =
            |symbols: &str| picture.chars().filter(|symbol| symbols.contains(*symbol)).count();
        if count("9SVP") == picture.len() {
            // P stands for a zero that is not stored.
            let (digits, stored) = (count("9"), picture.trim_start_matches(['S', 'V']));
            let scale = match picture.split_once('V') {
                _ if stored.starts_with('P') => (count("P") + digits) as i32,
                _ if count("P") > 0 => -(count("P") as i32),
                fraction => fraction.map_or(0, |(_, fraction)| fraction.len() as i32),
            };
            ensure!(scale.abs() <= 2 * MOST_DIGITS as i32, "the picture has too many P");
            let is_signed = count("S") > 0;
            let (is_leading, is_separate) =
                sign.filter(|_| is_signed || self.has_own_sign).unwrap_or_default();
            let usage = match usage {
                "DISPLAY" => Usage::Zoned { is_leading, is_separate },
                "COMP-3" | "PACKED-DECIMAL" => Usage::Packed,
                "COMP-5" => Usage::NativeBinary,
                _ => Usage::Binary,
            };
            return number(usage, digits, is_signed || is_separate, scale);
        }
        let is_double = count("G") > 0 || (count("N") > 0 && usage == "DISPLAY-1");
        ensure!(usage == "DISPLAY" || is_double, "{usage} needs a picture of 9, S, V and P");
        if let Some((whole, fraction)) = picture.strip_prefix('S').and_then(|p| p.split_once('.'))
            && count("9") == whole.len() + fraction.len()
            && !fraction.is_empty()
            && sign.is_none()
        {
            return number(
                Usage::ZonedWithPoint(whole.len()),
                count("9"),
                true,
                fraction.len() as i32,
            );
        }
        let symbols = picture.replace("CR", "").replace("DB", "");
        if symbols.chars().all(|symbol| "9Z*+-$,.VB".contains(symbol))
            && count("9B") < picture.len()
        {
            let stored = picture
                .replace("DB", "db")
                .replace('B', " ")
                .replace("db", "DB")
                .replace('V', "")
                .into_bytes();
            let (whole, fraction) = symbols.split_once(['.', 'V']).unwrap_or((&symbols, ""));
            let last_group =
                whole.rsplit_once(',').map(|(_, last)| last.trim_end_matches(['B', '+', '-']));
            ensure!(
                !fraction.contains([',', '.']) && last_group.is_none_or(|group| group.len() >= 3),
                "the picture seems to need DECIMAL-POINT IS COMMA, which is not supported; make it a PIC X"
            );
            let decimals = picture.split_once(['.', 'V']).map_or(0, |(whole, _)| {
                edited::digits(&stored).saturating_sub(edited::digits(whole.as_bytes()))
            });
            let (digits, is_signed) = (edited::digits(&stored), count("+-CD") > 0);
            return number(Usage::Edited(stored), digits, is_signed, decimals as i32);
        }
        ensure!(
            is_double || count("XA9B0/Z") == picture.len(),
            "the picture {} is not supported",
            quoted(&picture)
        );
        Ok((
            Content::Text { is_right: self.is_right, is_double },
            picture.len() << usize::from(is_double),
        ))
    }
}

/// What a VALUE stands for, unless that is spaces.
fn literal(word: &str) -> Option<Cell<'static>> {
    let upper = word.to_ascii_uppercase();
    let text = match upper.trim_end_matches('S') {
        "ZERO" | "ZEROE" => "0".into(),
        "QUOTE" => "\"".into(),
        "LOW-VALUE" => return Some(Cell::Bytes(vec![0].into())),
        "HIGH-VALUE" => return Some(Cell::Bytes(vec![0xff].into())),
        _ if let Some(digits) = upper.strip_prefix("X'").or(upper.strip_prefix("X\"")) => {
            let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
            return digits.as_bytes().chunks(2).map(byte).collect::<Option<_>>().map(Cell::Bytes);
        }
        number if number.parse::<f64>().is_ok() => number.into(),
        _ => ["'", "\""]
            .into_iter()
            .find_map(|quote| Some(word.strip_prefix(quote)?.replace(&quote.repeat(2), quote)))?,
    };
    Some(Cell::Text(text.into()))
}

/// `X(3)9` as `XXX9`.
fn expand(picture: &str) -> Result<String> {
    let mut parts = picture.split('(');
    let mut symbols = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let repeat = part
            .split_once(')')
            .and_then(|(count, rest)| Some((count.parse::<usize>().ok()?, symbols.pop()?, rest)));
        let fits = |(count, ..): &(usize, char, &str)| {
            (1..=LONGEST_PICTURE.saturating_sub(symbols.len())).contains(count)
        };
        let (count, symbol, rest) = repeat
            .filter(fits)
            .with_context(|| format!("the picture {} is not valid", quoted(picture)))?;
        symbols.extend(std::iter::repeat_n(symbol, count).chain(rest.chars()));
    }
    Ok(symbols)
}
