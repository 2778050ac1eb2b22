//! EBCDIC code pages.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

const PAGES: [u16; 7] = [37, 273, 500, 930, 939, 1047, 1140];
const DOUBLE_BYTES: u16 = 300;
/// Around a run of double bytes.
const SHIFT_OUT: u8 = 0x0e;
const SHIFT_IN: u8 = 0x0f;

/// An index into [`PAGES`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CodePage(u8);

struct Table {
    characters: Vec<Option<char>>,
    /// The codes of the first 256 characters, and of the others.
    low: [Option<u16>; 256],
    high: HashMap<char, u16>,
    /// For the first 256 codes. One that is no ASCII character has a byte that UTF-8 never has.
    ascii: [u8; 256],
}

impl Table {
    fn load(number: u16) -> Self {
        let mut table = Self {
            characters: Vec::new(),
            low: [None; 256],
            high: HashMap::new(),
            ascii: [0xff; 256],
        };
        let start = format!("{number} ");
        for line in
            include_str!("code_pages.txt").lines().filter_map(|line| line.strip_prefix(&start))
        {
            let mut numbers = line.split(' ').map(|word| u32::from_str_radix(word, 16).ok());
            table.characters.resize(numbers.next().flatten().unwrap_or(0) as usize, None);
            table.characters.extend(numbers.map(|number| char::from_u32(number?)));
        }
        for (ascii, character) in table.ascii.iter_mut().zip(&table.characters) {
            *ascii = character.filter(char::is_ascii).map_or(0xff, |character| character as u8);
        }
        // Of two codes for one character, the first is written.
        for (code, character) in table.characters.iter().enumerate().rev() {
            match character {
                Some(low @ ..='ÿ') => table.low[*low as usize] = Some(code as u16),
                Some(high) => drop(table.high.insert(*high, code as u16)),
                None => {}
            }
        }
        table
    }

    #[inline]
    fn character(&self, code: usize) -> Option<char> {
        *self.characters.get(code)?
    }

    #[inline]
    fn code(&self, character: char) -> Option<u16> {
        self.low
            .get(character as usize)
            .map_or_else(|| self.high.get(&character).copied(), |code| *code)
    }
}

impl CodePage {
    /// From `IBM037`, `cp1047`, `IBM-930` and the like.
    pub fn by_label(label: &str) -> Option<Self> {
        let label = label.trim().to_ascii_lowercase();
        let number = ["ibm", "cp", "ccsid"].iter().find_map(|start| label.strip_prefix(start))?;
        let number: u16 = number.trim_start_matches(['-', '_', ' ']).parse().ok()?;
        PAGES.iter().position(|page| *page == number).map(|index| Self(index as u8))
    }

    pub fn name(self) -> String {
        format!("IBM{:03}", self.number())
    }

    pub fn has_double_bytes(self) -> bool {
        matches!(self.number(), 930 | 939)
    }

    fn number(self) -> u16 {
        PAGES[usize::from(self.0) % PAGES.len()]
    }

    #[inline]
    fn singles(self) -> &'static Table {
        static TABLES: [OnceLock<Table>; PAGES.len()] = [const { OnceLock::new() }; PAGES.len()];
        TABLES[usize::from(self.0) % PAGES.len()].get_or_init(|| Table::load(self.number()))
    }

    fn doubles(self) -> Option<&'static Table> {
        static TABLE: OnceLock<Table> = OnceLock::new();
        self.has_double_bytes().then(|| TABLE.get_or_init(|| Table::load(DOUBLE_BYTES)))
    }

    /// Its byte for an ASCII character.
    #[inline]
    pub fn byte(self, ascii: u8) -> Option<u8> {
        self.singles().code(ascii.into()).map(|code| code as u8)
    }

    /// A field's text. If it `is_double`, it has double bytes only, and no shifts.
    #[inline]
    pub fn decode(self, mut bytes: &[u8], is_double: bool) -> Option<Cow<'static, str>> {
        let ascii = &self.singles().ascii;
        match String::from_utf8(bytes.iter().map(|&byte| ascii[usize::from(byte)]).collect()) {
            Ok(text) if !is_double => return Some(text.into()),
            _ => {}
        }
        let (singles, mut text, mut is_shifted) =
            (self.singles(), String::with_capacity(bytes.len()), is_double);
        while let Some(&byte) = bytes.split_off_first() {
            match (is_shifted, singles.character(byte.into())) {
                (false, Some(character)) => text.push(character),
                (false, None) if byte == SHIFT_OUT => is_shifted = true,
                (false, None) => return None,
                (true, _) if byte == SHIFT_IN && !is_double => is_shifted = false,
                (true, _) => {
                    let code = u16::from_be_bytes([byte, *bytes.split_off_first()?]);
                    text.push(if code == 0 {
                        '\0'
                    } else {
                        self.doubles()?.character(code.into())?
                    });
                }
            }
        }
        (is_shifted == is_double).then_some(text.into())
    }

    /// Appends a field's `text`, or returns a character that it lacks.
    pub fn encode(self, text: &str, is_double: bool, out: &mut Vec<u8>) -> Result<(), char> {
        let (singles, mut is_shifted) = (self.singles(), is_double);
        for character in text.chars() {
            let single = singles.code(character).filter(|_| !is_double);
            if is_shifted != single.is_none() {
                is_shifted = !is_shifted;
                out.push(if is_shifted { SHIFT_OUT } else { SHIFT_IN });
            }
            match single {
                Some(code) => out.push(code as u8),
                None => out.extend(
                    self.doubles()
                        .and_then(|table| table.code(character))
                        .ok_or(character)?
                        .to_be_bytes(),
                ),
            }
        }
        out.extend((is_shifted && !is_double).then_some(SHIFT_IN));
        Ok(())
    }
}
