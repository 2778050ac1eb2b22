use std::path::Path;

use batch_core::prelude::*;
use batch_xml::Xml;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "../Acct/Id/IBAN", alias = "../Acct/Id/Othr/Id")]
    account: String,
    #[serde(rename = "Amt")]
    amount: String,
    #[serde(rename = "Amt/@Ccy")]
    currency: String,
    #[serde(rename = "CdtDbtInd")]
    direction: Direction,
}

#[derive(Deserialize, PartialEq)]
enum Direction {
    #[serde(rename = "CRDT")]
    Credit,
    #[serde(rename = "DBIT")]
    Debit,
}

#[derive(Serialize)]
struct Movement {
    account: String,
    amount: String,
    currency: String,
    credit: bool,
}

fn movement(Entry { account, amount, currency, direction }: Entry) -> Result<Movement> {
    let amount = amount.trim().to_owned();
    let is_number = amount.parse::<f64>().is_ok() && !amount.contains(char::is_alphabetic);
    ensure!(is_number, "the amount {amount:?} is no number");
    Ok(Movement { account, amount, currency, credit: direction == Direction::Credit })
}

#[chunk]
fn list_entries(input: &Path, output: &Path) -> Result<Counts> {
    Xml::read(input, "Stmt/Ntry").try_map(movement).write(JsonLines::create(output))
}

/// Lists the entries of a bank statement, each with its account.
#[job]
pub fn camt(
    /// An ISO 20022 camt.053 file of any version.
    input: Location,
    /// Where to write them as JSON Lines.
    output: Location,
) -> Result<()> {
    list_entries(&input, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_entry_gets_the_account_of_its_own_statement() {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("entries.jsonl");
        list_entries(Path::new("data/statement.xml"), &output).unwrap();
        assert_eq!(
            Vec::from_iter(std::fs::read_to_string(output).unwrap().lines()),
            [
                r#"{"account":"DE89370400440532013000","amount":"1250.00","currency":"EUR","credit":true}"#,
                r#"{"account":"DE89370400440532013000","amount":"41.10","currency":"EUR","credit":false}"#,
                r#"{"account":"004711","amount":"7.25","currency":"USD","credit":false}"#,
            ]
        );
    }
}
