//! The cells of any kind of workbook.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{self, BufReader, Read};

use batch_core::connect::InputFile;
use batch_core::{Context, Result, ensure};
use calamine::XlsxFormulaMetadata as Formula;
use calamine::{
    Data, DataRef, ExcelDateTime, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsb, Xlsx,
};
use zip::ZipArchive;

use super::styles;

/// What one part of a workbook may expand to. A sheet of xlsx is streamed, and may have more.
const MOST_PART_BYTES: u64 = 1 << 30;
const MOST_SHEET_RATIO: u64 = 200;
/// In the header of a part.
const NAME_OFFSET: u64 = 30;
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";

pub struct Book {
    sheets: Sheets<BufReader<InputFile>>,
    /// Whether its writer has left the formulas to be computed, and may have saved 0 for each.
    is_uncomputed: bool,
}

/// What a cell holds, with its text as a `T`.
#[derive(Clone, Copy, Debug)]
pub enum Value<T> {
    Text(T),
    Number(f64, Origin),
    Bool(bool),
    Moment(ExcelDateTime),
    /// Why it has no value.
    Error(T),
}

/// Where a number comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Typed,
    /// A formula that adds up several rows.
    Sum,
    OtherFormula,
}

impl Value<Cow<'_, str>> {
    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Text(text) if text.trim().is_empty())
    }
}

fn is_compound(file: &InputFile) -> Result<bool> {
    let mut start = Vec::new();
    file.at(0).take(COMPOUND_FILE.len() as u64).read_to_end(&mut start)?;
    Ok(start == COMPOUND_FILE)
}

fn archive(file: &InputFile) -> Result<ZipArchive<BufReader<InputFile>>> {
    ZipArchive::new(BufReader::with_capacity(1 << 16, file.at(0))).context(
        "it is no whole workbook; it may have been cut off, or be CSV or HTML under another name",
    )
}

/// Checks the size and checksum of either the sheets or the other parts, which the library reads only partly.
pub fn check_parts(file: &InputFile, sheets: bool) -> Result<()> {
    if is_compound(file)? {
        return Ok(());
    }
    let mut archive = archive(file)?;
    for index in 0..archive.len() {
        let part = archive.by_index(index)?;
        let (name, len) = (part.name()?.into_owned(), part.size());
        let (raw_name, header) = (part.name_raw().to_vec(), part.header_start());
        let is_sheet = name.contains("worksheets/") && name.ends_with(".xml");
        let limit = MOST_PART_BYTES.max(if is_sheet {
            part.compressed_size().saturating_mul(MOST_SHEET_RATIO)
        } else {
            0
        });
        ensure!(len <= limit, "its part {name} expands to {len} bytes, which is more than {limit}");
        if is_sheet == sheets {
            let found = io::copy(
                &mut BufReader::with_capacity(1 << 16, part.take(len + 1)),
                &mut io::sink(),
            );
            // No checksum covers the directory, and the library does without some parts that it misses there.
            let mut own_name = vec![0; raw_name.len()];
            file.at(header + NAME_OFFSET).read_exact(&mut own_name)?;
            ensure!(
                found.is_ok_and(|found| found == len) && own_name == raw_name,
                "its part {name} is damaged"
            );
        }
    }
    Ok(())
}

impl Book {
    pub fn open(file: &InputFile) -> Result<Self> {
        let reader = BufReader::with_capacity(1 << 16, file.at(0));
        if is_compound(file)? {
            let book = Xls::new(reader)
                .context("it has a password, has been cut off, or is no workbook")?;
            return Ok(Self { sheets: Sheets::Xls(book), is_uncomputed: false });
        }
        let (mut archive, mut settings) = (archive(file)?, Vec::new());
        let sheets = match ["content.xml", "xl/workbook.bin"]
            .map(|name| archive.index_for_name(name).is_some())
        {
            [true, _] => Sheets::Ods(Ods::new(reader)?),
            [_, true] => Sheets::Xlsb(Xlsb::new(reader)?),
            _ => Sheets::Xlsx(Xlsx::new(reader)?),
        };
        if let Ok(part) = archive.by_name("xl/styles.xml") {
            styles::check(BufReader::new(part))?;
        }
        archive
            .by_name("xl/workbook.xml")
            .ok()
            .map(|mut part| part.read_to_end(&mut settings))
            .transpose()?;
        let is_set = |truth| {
            String::from_utf8_lossy(&settings).contains(&format!("fullCalcOnLoad=\"{truth}\""))
        };
        Ok(Self { sheets, is_uncomputed: is_set("1") || is_set("true") })
    }

    /// Each name, and whether the sheet is visible.
    pub fn sheets(&self) -> Vec<(String, bool)> {
        let sheets =
            self.sheets.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        sheets.map(|sheet| (sheet.name.clone(), sheet.visible == SheetVisible::Visible)).collect()
    }

    /// Gives `take` the row, column and value of each cell that has one, for as long as it wants them.
    pub fn cells(
        &mut self,
        sheet: &str,
        mut take: impl FnMut(u32, u32, Value<Cow<str>>) -> Result<bool>,
    ) -> Result<()> {
        let Sheets::Xlsx(book) = &mut self.sheets else {
            let range = self.sheets.worksheet_range(sheet)?;
            let (top, left) = range.start().unwrap_or_default();
            for (row, column, data) in range.used_cells() {
                if let Some(value) = value(borrowed(data))
                    && !take(top + row as u32, left + column as u32, value)?
                {
                    break;
                }
            }
            return Ok(());
        };
        let (mut reader, mut shared_sums) = (book.worksheet_cells_reader(sheet)?, HashSet::new());
        while let Some(cell) = reader.next_cell_with_formula_metadata()? {
            let uncomputed = || {
                Value::Error(
                    "a formula that has not been computed (open the workbook and save it)".into(),
                )
            };
            let value = match (value(cell.value), &cell.formula) {
                (None, Some(_)) => Some(uncomputed()),
                (Some(Value::Number(0.0, _)), Some(_)) if self.is_uncomputed => Some(uncomputed()),
                (Some(Value::Number(number, _)), Some(formula)) => {
                    Some(Value::Number(number, origin(formula, &mut shared_sums)))
                }
                (value, _) => value,
            };
            if let Some(value) = value
                && !take(cell.pos.0, cell.pos.1, value)?
            {
                break;
            }
        }
        Ok(())
    }
}

/// `shared_sums` are the numbers of the shared formulas so far that are sums.
fn origin(formula: &Formula, shared_sums: &mut HashSet<usize>) -> Origin {
    let is_sum = match formula {
        Formula::Normal { formula } | Formula::Shared { formula, .. } => adds_rows(formula),
        _ => formula.shared_index().is_some_and(|index| shared_sums.contains(&index)),
    };
    shared_sums.extend(formula.shared_index().filter(|_| is_sum));
    if is_sum { Origin::Sum } else { Origin::OtherFormula }
}

/// As `SUM(B2:B9)` and a table's `SUBTOTAL(109,[cents])` do.
fn adds_rows(formula: &str) -> bool {
    let row = |reference: &str| {
        reference
            .trim_end_matches(')')
            .rsplit(|c: char| !c.is_ascii_digit())
            .next()
            .map(String::from)
    };
    formula.starts_with("SUBTOTAL(")
        || (formula.starts_with("SUM(")
            && formula.split_once(':').is_some_and(|(from, to)| row(from) != row(to)))
}

fn borrowed(data: &Data) -> DataRef<'_> {
    match data {
        Data::String(text) | Data::DateTimeIso(text) => DataRef::SharedString(text),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Int(whole) => DataRef::Int(*whole),
        Data::Float(number) => DataRef::Float(*number),
        Data::Bool(truth) => DataRef::Bool(*truth),
        Data::DateTime(moment) => DataRef::DateTime(*moment),
        Data::Error(error) => DataRef::Error(error.clone()),
        Data::Empty => DataRef::Empty,
    }
}

#[inline]
fn value(data: DataRef<'_>) -> Option<Value<Cow<'_, str>>> {
    Some(match data {
        DataRef::SharedString(text) => Value::Text(text.into()),
        DataRef::String(text) | DataRef::DateTimeIso(text) => Value::Text(text.into()),
        // OpenDocument has only this for a time of day.
        DataRef::DurationIso(text) => Value::Text(time_of_day(&text).unwrap_or(text).into()),
        DataRef::Int(whole) => Value::Number(whole as f64, Origin::Typed),
        DataRef::Float(number) => Value::Number(number, Origin::Typed),
        DataRef::Bool(truth) => Value::Bool(truth),
        DataRef::DateTime(moment) => Value::Moment(moment),
        DataRef::Error(error) => Value::Error(format!("the error {error}").into()),
        DataRef::Empty => return None,
    })
}

fn time_of_day(duration: &str) -> Option<String> {
    Some(
        jiff::civil::Time::midnight()
            .checked_add(duration.parse::<jiff::SignedDuration>().ok()?)
            .ok()?
            .to_string(),
    )
}
