use std::path::{Path, PathBuf};

use batch_core::prelude::*;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
enum Kind {
    #[serde(rename = "0")]
    Withdrawal,
    #[serde(rename = "1")]
    Deposit,
}

#[derive(Deserialize)]
struct Movement {
    branch: String,
    _customer: String,
    kind: Kind,
    yen: u32,
    day: Date,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Summary {
    deposits: u64,
    withdrawals: u64,
    deposited: u64,
    withdrawn: u64,
}

fn add(summary: &mut Summary, movement: &Movement) {
    let (count, sum) = match movement.kind {
        Kind::Deposit => (&mut summary.deposits, &mut summary.deposited),
        Kind::Withdrawal => (&mut summary.withdrawals, &mut summary.withdrawn),
    };
    *count += 1;
    *sum += u64::from(movement.yen);
}

#[chunk]
fn summarise(input: &Path, output: &Path) -> Result<Counts> {
    let report = Csv::create(output).encoding("Shift_JIS").line_end("\r\n").date_format("yyyyMMdd");
    Csv::read(input)
        .encoding("Shift_JIS")
        .header(false)
        .date_format("yyyyMMdd")
        .group_by(
            |movement: &Movement| (movement.day, movement.branch.clone()),
            Summary::default(),
            add,
        )
        // The branches come in the bank's order, not in Unicode's.
        .unsorted()
        .map(|Group { key: (day, branch), total, .. }| (day, branch, total))
        .write(report)
}

/// Counts and sums deposits and withdrawals by day and branch.
#[job]
pub fn deposits(
    /// Rows of branch, customer, kind, amount and yyyyMMdd, in Shift_JIS, grouped by day and branch.
    input: PathBuf,
    /// Where to write one row per day and branch.
    output: PathBuf,
) -> Result<()> {
    summarise(&input, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn breaks_on_day_and_branch() {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("summary.csv");
        deposits("data/deposits.csv".into(), output.clone()).unwrap();
        let lines: Vec<_> =
            Lines::read(output).encoding("Shift_JIS").into_iter().collect::<Result<_>>().unwrap();
        assert_eq!(
            lines,
            ["20270104,福岡,2,1,8000,1200", "20270104,大阪,0,1,0,700", "20270105,福岡,1,0,90,0"]
        );
    }
}
