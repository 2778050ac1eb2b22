//! Sheets, one after another.

use std::ops::Range;
use std::time::{Duration, Instant};

use batch_core::connect::{Delivery, OutputFile, OutputState, Published, Sink, Syncer, quoted};
use batch_core::{Counts, Result, ensure};
use serde::{Deserialize, Serialize};

use super::archive::{Archive, Piece};
use super::cells::{Style, put_text};
use super::encoder::{Batch, Outline, Run, widen};
use super::parts::{SHEET_END, all_others, sheet_path, sheet_start};

const MOST_ROWS: usize = 1_048_576;
const MOST_SHEETS: usize = 1000;
/// The widths come before the rows, so the first rows wait to be measured.
const MEASURED_BYTES: usize = 4 << 20;
const MEASURED_TIME: Duration = Duration::from_secs(10);

pub type Saved = (OutputState, State);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    archive: Archive,
    sheets: Vec<String>,
    /// Of the last sheet.
    header: Vec<String>,
    rows: usize,
}

pub struct ExcelSink {
    file: OutputFile,
    state: State,
    /// For a workbook without items.
    usual_sheet: String,
    columns: Option<Vec<String>>,
    waiting: Option<Waiting>,
}

/// The start of the last sheet.
struct Waiting {
    since: Instant,
    rows: Vec<u8>,
    widths: Vec<u16>,
}

impl ExcelSink {
    pub(super) fn new(
        file: OutputFile,
        state: State,
        usual_sheet: String,
        columns: Option<Vec<String>>,
    ) -> Self {
        Self { file, state, usual_sheet, columns, waiting: None }
    }

    fn begin_sheet(&mut self, name: &str, fields: &[String]) -> Result<()> {
        let State { sheets, header, rows, .. } = &mut self.state;
        ensure!(
            sheets.iter().all(|known| known.to_lowercase() != name.to_lowercase()),
            "the sheet {} has ended, and here is another row for it; put `sorted_by_key` before the writer",
            quoted(name)
        );
        ensure!(sheets.len() < MOST_SHEETS, "a workbook can have at most 1,000 sheets");
        sheets.push(name.into());
        *header = self.columns.as_deref().unwrap_or(fields).into();
        *rows = usize::from(!header.is_empty());
        let mut waiting = Waiting { since: Instant::now(), rows: Vec::new(), widths: Vec::new() };
        if !header.is_empty() {
            waiting.rows.extend(b"<row>");
            for name in header {
                waiting.widths.push(
                    put_text(name, Some(Style::Header), &mut waiting.rows)?.min(100) as u16 + 1,
                );
            }
            waiting.rows.extend(b"</row>");
        }
        self.waiting = Some(waiting);
        Ok(())
    }

    fn stop_waiting(&mut self) -> Result<()> {
        let Some(Waiting { rows, widths, .. }) = self.waiting.take() else { return Ok(()) };
        let State { archive, sheets, header, .. } = &mut self.state;
        archive.begin(&sheet_path(sheets.len()), &mut self.file)?;
        archive.append(
            &Piece::of(&[sheet_start(&widths, !header.is_empty()).as_bytes(), &rows].concat())?,
            &mut self.file,
        )
    }

    fn end_sheet(&mut self) -> Result<()> {
        self.stop_waiting()?;
        if self.state.sheets.is_empty() {
            Ok(())
        } else {
            self.state.archive.end(SHEET_END, &mut self.file)
        }
    }

    fn write_run(
        &mut self,
        batch: &Batch,
        Run { sheet, outline: Outline { names, widths }, .. }: &Run,
        items: Range<usize>,
    ) -> Result<()> {
        if self.state.sheets.last() != Some(sheet) {
            self.end_sheet().and_then(|()| self.begin_sheet(sheet, names))?;
        }
        let State { archive, header, rows, .. } = &mut self.state;
        ensure!(
            names == header || (names.is_empty() && widths.len() <= header.len()),
            "the columns of {} are {}, and this row has {}; all rows of a sheet need the same fields in the same order",
            quoted(sheet),
            header.join(", "),
            if names.is_empty() { format!("{} fields", widths.len()) } else { names.join(", ") }
        );
        *rows += items.len();
        ensure!(
            *rows <= MOST_ROWS,
            "{} would have more than the 1,048,576 rows of a sheet; divide them with `.sheet_per(..)`",
            quoted(sheet)
        );
        match (&mut self.waiting, &batch.piece) {
            (Some(waiting), _) => {
                waiting.rows.extend_from_slice(batch.rows(items));
                widen(&mut waiting.widths, widths);
                if waiting.rows.len() >= MEASURED_BYTES { self.stop_waiting() } else { Ok(()) }
            }
            (None, Some((count, piece))) if items == (0..*count) => {
                archive.append(piece, &mut self.file)
            }
            (None, _) => archive.append(&Piece::of(batch.rows(items))?, &mut self.file),
        }
    }
}

impl Sink for ExcelSink {
    type Batch = Batch;
    type State = Saved;

    fn write(&mut self, batch: &mut Batch, delivery: &mut Delivery) -> Result<()> {
        let all = delivery.items();
        for (index, run) in batch.runs.iter().enumerate() {
            let items = run.first.max(all.start)
                ..batch.runs.get(index + 1).map_or(all.end, |next| next.first.min(all.end));
            if !items.is_empty() {
                self.write_run(batch, run, items)?;
            }
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.file.is_ready()
            && self.waiting.as_ref().is_none_or(|waiting| waiting.since.elapsed() >= MEASURED_TIME)
    }

    fn checkpoint(&mut self) -> Result<Saved> {
        self.stop_waiting()?;
        Ok((self.file.checkpoint()?, self.state.clone()))
    }

    fn syncer(&self) -> Syncer {
        self.file.syncer()
    }

    fn finish(&mut self, _: &Counts) -> Result<()> {
        if self.state.sheets.is_empty() {
            self.begin_sheet(&self.usual_sheet.clone(), &[])?;
        }
        self.end_sheet()?;
        let State { archive, sheets, .. } = &mut self.state;
        for (path, xml) in all_others(sheets) {
            archive.begin(path, &mut self.file).and_then(|()| archive.end(&xml, &mut self.file))?;
        }
        archive.finish(&mut self.file).and_then(|()| self.file.finish())
    }

    fn publish(&mut self) -> Result<Published> {
        self.file.publish()
    }
}
