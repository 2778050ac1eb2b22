use std::path::{Path, PathBuf};

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
enum Record {
    Header,
    Transfer(Transfer),
    Trailer { count: u64, yen: u64 },
    End,
}

#[derive(Deserialize, Serialize)]
struct Transfer {
    bank_code: String,
    bank_name: String,
    branch_code: String,
    branch_name: String,
    account_type: String,
    account_number: String,
    name: String,
    yen: u64,
}

fn layout() -> Layout {
    let transfer = [
        Column::tag("2"),
        Column::number("bank_code", 4),
        Column::text("bank_name", 15),
        Column::number("branch_code", 3),
        Column::text("branch_name", 15),
        Column::filler(4),
        Column::number("account_type", 1),
        Column::number("account_number", 7),
        Column::text("name", 30),
        Column::number("yen", 10),
        Column::filler(30),
    ];
    Layout::variant("Header", [Column::tag("1"), Column::filler(119)])
        .or("Transfer", transfer)
        .or(
            "Trailer",
            [
                Column::tag("8"),
                Column::number("count", 6),
                Column::number("yen", 12),
                Column::filler(101),
            ],
        )
        .or("End", [Column::tag("9"), Column::filler(119)])
}

/// Where in the file we are.
#[derive(Clone, Copy, Deserialize, Serialize)]
enum Place {
    BetweenBatches,
    InBatch { count: u64, yen: u64 },
    Ended,
}

fn check(place: &mut Place, record: Record) -> Result<Option<Transfer>> {
    let (next, transfer) = match (*place, record) {
        (Place::BetweenBatches, Record::Header) => (Place::InBatch { count: 0, yen: 0 }, None),
        (Place::InBatch { count, yen }, Record::Transfer(transfer)) => {
            (Place::InBatch { count: count + 1, yen: yen + transfer.yen }, Some(transfer))
        }
        (
            Place::InBatch { count, yen },
            Record::Trailer { count: stated_count, yen: stated_yen },
        ) => {
            ensure!(
                (count, yen) == (stated_count, stated_yen),
                "the trailer says {stated_count} transfers of ¥{stated_yen}, but there are {count} of ¥{yen}"
            );
            (Place::BetweenBatches, None)
        }
        (Place::BetweenBatches, Record::End) => (Place::Ended, None),
        _ => bail!("this record is out of place; a batch is a header, transfers and a trailer"),
    };
    *place = next;
    Ok(transfer)
}

#[chunk]
fn read_transfers(input: &Path, output: &Path) -> Result<Counts> {
    FixedWidth::read(input, layout())
        .encoding("Shift_JIS")
        .scan(Place::BetweenBatches, check)
        .at_end(|place| match place {
            Place::Ended => Ok(None),
            _ => bail!("the file has no end record, so it may have been cut off"),
        })
        .write(JsonLines::create(output))
}

/// Checks a Zengin transfer file against its trailers, and extracts the transfers.
#[job]
pub fn zengin(
    /// Records of 120 bytes, in Shift_JIS.
    input: PathBuf,
    /// Where to write the transfers, as JSON Lines.
    output: PathBuf,
) -> Result<()> {
    read_transfers(&input, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn extracts_transfers_only_from_a_whole_file() {
        let folder = tempfile::tempdir().unwrap();
        let (input, output) = (folder.path().join("in.txt"), folder.path().join("out.jsonl"));
        let whole = fs::read("data/zengin.txt").unwrap();
        let without =
            |record: usize| [&whole[..record * 122], &whole[(record + 1) * 122..]].concat();
        for (damaged, complaint) in
            [(without(1), "the trailer says 2 transfers"), (without(4), "no end record")]
        {
            fs::write(&input, damaged).unwrap();
            assert!(
                format!("{:#}", zengin(input.clone(), output.clone()).unwrap_err())
                    .contains(complaint)
            );
        }
        assert!(!output.exists());

        zengin("data/zengin.txt".into(), output.clone()).unwrap();
        assert!(
            fs::read_to_string(output)
                .unwrap()
                .contains(r#""account_number":"0012345","name":"ｻﾝﾌﾟﾙ ｼﾖｳｼﾞ","yen":48000}"#)
        );
    }
}
