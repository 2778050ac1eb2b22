//! Number formats that the library would take for those of dates.

use std::io::BufRead;

use batch_core::connect::quoted;
use batch_core::{Result, ensure};
use quick_xml::events::Event;
use quick_xml::{Reader, XmlVersion};

/// Fails on a format such as `0.00 USD`, which only scripts write.
pub fn check(styles: impl BufRead) -> Result<()> {
    let (mut reader, mut buffer) = (Reader::from_reader(styles), Vec::new());
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer)? {
            Event::Start(tag) | Event::Empty(tag) => {
                let Some(code) = tag.try_get_attribute("formatCode")? else { continue };
                let code = code.normalized_value(XmlVersion::Implicit1_0)?;
                ensure!(
                    !is_number_and_date(&symbols(&code)),
                    "its number format {} has letters that stand for parts of a date; put quotes around them",
                    quoted(&code)
                );
            }
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

/// The first section of a format, without what is quoted, escaped or in brackets.
fn symbols(code: &str) -> Vec<char> {
    let (mut rest, mut symbols) = (code.chars(), Vec::new());
    while let Some(symbol) = rest.next() {
        match symbol {
            ';' => break,
            '"' => _ = rest.find(|&end| end == '"'),
            '[' => _ = rest.find(|&end| end == ']'),
            '\\' | '_' | '*' => _ = rest.next(),
            _ => symbols.push(symbol.to_ascii_lowercase()),
        }
    }
    symbols
}

fn is_number_and_date(symbols: &[char]) -> bool {
    // A time may have zeros too, as in `ss.000`.
    let is_digit = |(at, &symbol): (usize, &char)| {
        symbol == '#' || (symbol == '0' && (at == 0 || !".,:0".contains(symbols[at - 1])))
    };
    symbols.iter().enumerate().any(is_digit)
        && symbols.iter().any(|&symbol| "bdhmsy".contains(symbol))
}
