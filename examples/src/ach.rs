use std::path::{Path, PathBuf};

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
enum Record {
    FileHeader,
    BatchHeader,
    Entry(Entry),
    Addenda,
    BatchControl(Totals),
    FileControl(Totals),
    Padding,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    transaction_code: u8,
    routing: String,
    account: String,
    cents: u64,
    id: String,
    name: String,
    trace: String,
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
struct Totals {
    /// Entries and addenda.
    records: u64,
    /// The last ten digits of the sum of the routing numbers, without their check digits.
    hash: u64,
    debit_cents: u64,
    credit_cents: u64,
}

fn layout() -> Layout {
    let ignored = |tag| [Column::tag(tag), Column::filler(93)];
    let control = |tag, before, records, after| {
        let totals =
            [("records", records), ("hash", 10), ("debit_cents", 12), ("credit_cents", 12)];
        let totals = totals.map(|(name, width)| Column::number(name, width));
        [Column::tag(tag), Column::filler(before)]
            .into_iter()
            .chain(totals)
            .chain([Column::filler(after)])
    };
    let entry = [
        Column::tag("6"),
        Column::number("transaction_code", 2),
        Column::number("routing", 9),
        Column::text("account", 17),
        Column::number("cents", 10),
        Column::text("id", 15),
        Column::text("name", 22),
        Column::filler(3),
        Column::number("trace", 15),
    ];
    Layout::variant("FileHeader", ignored("1"))
        .or("BatchHeader", ignored("5"))
        .or("Entry", entry)
        .or("Addenda", ignored("7"))
        .or("BatchControl", control("8", 3, 6, 50))
        .or("Padding", [Column::tag("9".repeat(94))])
        .or("FileControl", control("9", 12, 8, 39))
}

#[derive(Default, Deserialize, Serialize)]
struct Tally {
    batch: Totals,
    file: Totals,
    ended: bool,
}

fn check(tally: &mut Tally, record: Record) -> Result<Option<Entry>> {
    let agree = |stated: &Totals, found: &Totals| {
        ensure!(
            stated == found,
            "the control record says {stated:?}, but the entries make {found:?}"
        );
        Ok(())
    };
    ensure!(
        !tally.ended || matches!(record, Record::Padding),
        "this record follows the file control"
    );
    let both = [&mut tally.batch, &mut tally.file];
    match record {
        Record::Entry(entry) => {
            let routing: u64 = entry.routing.parse().context("the routing number is no number")?;
            for totals in both {
                totals.records += 1;
                totals.hash = (totals.hash + routing / 10) % 10_000_000_000;
                *if entry.transaction_code % 10 < 5 {
                    &mut totals.credit_cents
                } else {
                    &mut totals.debit_cents
                } += entry.cents;
            }
            return Ok(Some(entry));
        }
        Record::Addenda => both.into_iter().for_each(|totals| totals.records += 1),
        Record::BatchControl(stated) => agree(&stated, &std::mem::take(&mut tally.batch))?,
        Record::FileControl(stated) => {
            ensure!(tally.batch.records == 0, "the last batch has no control record");
            agree(&stated, &tally.file)?;
            tally.ended = true;
        }
        Record::FileHeader | Record::BatchHeader | Record::Padding => {}
    }
    Ok(None)
}

#[chunk]
fn read_entries(input: &Path, output: &Path) -> Result<Counts> {
    FixedWidth::read(input, layout())
        // The control totals would show a field that had shifted.
        .ragged()
        .scan(Tally::default(), check)
        .at_end(|tally| {
            if tally.ended {
                Ok(None)
            } else {
                bail!("the file has no file control, so it may have been cut off")
            }
        })
        .write(JsonLines::create(output))
}

/// Checks a NACHA ACH file against its control totals, and extracts the entries.
#[job]
pub fn ach(
    /// Records of 94 bytes.
    input: PathBuf,
    /// Where to write the entries, as JSON Lines.
    output: PathBuf,
) -> Result<()> {
    read_entries(&input, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn extracts_entries_only_if_the_totals_agree() {
        let folder = tempfile::tempdir().unwrap();
        let (input, output) = (folder.path().join("in.ach"), folder.path().join("out.jsonl"));
        fs::write(
            &input,
            fs::read_to_string("data/payroll.ach").unwrap().replacen("0000250000", "0000950000", 1),
        )
        .unwrap();
        assert!(
            format!("{:#}", ach(input, output.clone()).unwrap_err())
                .contains("line 5: the control record says")
        );

        assert_eq!(read_entries(Path::new("data/payroll.ach"), &output).unwrap().written, 2);
    }
}
