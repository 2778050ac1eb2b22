use std::path::Path;

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Payment {
    id: Text,
    cents: i64,
    currency: Text,
    at: Text,
    payer: Text,
    payee: Text,
    status: Text,
}

const COLUMNS: [&str; 7] = ["id", "cents", "currency", "at", "payer", "payee", "status"];

#[chunk]
fn sort_by_payer(input: &Path, output: &Path) -> Result<Counts> {
    Csv::read(input)
        .sorted_by_key(|payment: &Payment| payment.payer.clone())
        .write(Csv::create(output).columns(COLUMNS))
}

/// Sorts payments by payer. Those of one payer keep their order.
#[job]
pub fn sort(
    /// CSV with the columns id, cents, currency, at, payer, payee and status.
    input: Location,
    /// Where to write the same rows.
    output: Location,
) -> Result<()> {
    sort_by_payer(&input, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_by_bytes_and_keeps_ties_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let (input, output) = (folder.path().join("in.csv"), folder.path().join("out.csv"));
        let file = |rows: [(u8, &str); 4]| {
            let rows = rows.map(|(id, payer)| format!("{id},5,EUR,today,{payer},Globex,settled\n"));
            format!("{}\n{}", COLUMNS.join(","), rows.concat())
        };
        std::fs::write(&input, file([(4, "b"), (3, "a"), (2, "b"), (1, "Z")])).unwrap();
        sort_by_payer(&input, &output).unwrap();
        let sorted = std::fs::read_to_string(output).unwrap();
        assert_eq!(sorted, file([(1, "Z"), (3, "a"), (4, "b"), (2, "b")]));
    }
}
