use std::path::Path;

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Payment {
    payer: Text,
    cents: i64,
}

#[derive(Serialize)]
struct Total {
    payer: Text,
    count: u64,
    cents: i128,
}

#[chunk]
fn total_by_payer(input: &Path, output: &Path) -> Result<Counts> {
    Csv::read(input)
        .aggregate(
            |payment: &Payment| payment.payer.clone(),
            (0, 0),
            |(count, cents), payment| {
                (*count, *cents) = (*count + 1, *cents + i128::from(payment.cents));
            },
        )
        .map(|Group { key: payer, total: (count, cents), .. }| Total { payer, count, cents })
        .write(Csv::create(output).columns(["payer", "count", "cents"]))
}

/// Counts and sums the payments of each payer.
#[job]
pub fn totals(
    /// CSV with the columns payer and cents, in any order of rows.
    input: Location,
    /// Where to write payer, count and cents, sorted by payer.
    output: Location,
) -> Result<()> {
    total_by_payer(&input, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_unsorted_payments() {
        let folder = tempfile::tempdir().unwrap();
        let (input, output) = (folder.path().join("in.csv"), folder.path().join("out.csv"));
        std::fs::write(&input, "id,payer,cents\n1,b,5\n2,a,-1\n3,b,7\n").unwrap();
        total_by_payer(&input, &output).unwrap();
        assert_eq!(std::fs::read_to_string(output).unwrap(), "payer,count,cents\na,1,-1\nb,2,12\n");
    }
}
