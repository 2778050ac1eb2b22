use std::collections::HashSet;
use std::path::Path;

use batch_core::io::{Row, Totals};
use batch_core::prelude::*;
use batch_xml::{Xml, XmlWriter};
use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

const NAMESPACE: &str = "urn:iso:std:iso:20022:tech:xsd:pain.001.001.09";
const MOST_CENTS: i64 = 99_999_999_999;

#[derive(Deserialize)]
struct Transfer {
    id: String,
    cents: i64,
    name: String,
    iban: String,
    purpose: Option<String>,
}

#[derive(Serialize)]
struct Instruction {
    #[serde(skip)]
    cents: i64,
    #[serde(rename = "PmtId/EndToEndId")]
    id: String,
    #[serde(rename = "Amt/InstdAmt")]
    amount: String,
    #[serde(rename = "Amt/InstdAmt/@Ccy")]
    currency: &'static str,
    #[serde(rename = "Cdtr/Nm")]
    name: String,
    #[serde(rename = "CdtrAcct/Id/IBAN")]
    iban: String,
    #[serde(rename = "RmtInf/Ustrd")]
    purpose: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Order {
    id: String,
    created: Timestamp,
    due: Date,
    debtor: String,
    iban: String,
}

/// Each value under its path from the root.
fn header(order: &Order, totals: &Totals) -> Row {
    let (count, sum) = (totals.items.to_string(), euros(totals.sums[0]));
    let fields = [
        ("GrpHdr/MsgId", order.id.as_str()),
        ("GrpHdr/CreDtTm", &format!("{:.0}", order.created)),
        ("GrpHdr/NbOfTxs", &count),
        ("GrpHdr/CtrlSum", &sum),
        ("GrpHdr/InitgPty/Nm", &order.debtor),
        ("PmtInf/PmtInfId", &order.id),
        ("PmtInf/PmtMtd", "TRF"),
        ("PmtInf/NbOfTxs", &count),
        ("PmtInf/CtrlSum", &sum),
        ("PmtInf/PmtTpInf/SvcLvl/Cd", "SEPA"),
        ("PmtInf/ReqdExctnDt/Dt", &order.due.to_string()),
        ("PmtInf/Dbtr/Nm", &order.debtor),
        ("PmtInf/DbtrAcct/Id/IBAN", &order.iban),
        ("PmtInf/DbtrAgt/FinInstnId/Othr/Id", "NOTPROVIDED"),
        ("PmtInf/ChrgBr", "SLEV"),
    ];
    Row(fields.map(|(path, text)| (format!("CstmrCdtTrfInitn/{path}"), text.into())).into())
}

fn euros(cents: i128) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

fn checked_text(field: &str, text: String, most: usize) -> Result<String> {
    ensure!(
        text.chars().count() <= most && !text.trim().is_empty() && !text.contains(char::is_control),
        "the {field} must have from 1 to {most} characters, on one line"
    );
    Ok(text)
}

fn checked_iban(text: &str) -> Result<String> {
    let iban = text.replace(' ', "").to_ascii_uppercase();
    let has_shape = matches!(iban.as_bytes(), [b'A'..=b'Z', b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9', rest @ ..] if (11..=30).contains(&rest.len()));
    let add = |rest: u32, c: char| {
        c.to_digit(36).map(|value| (rest * if value < 10 { 10 } else { 100 } + value) % 97)
    };
    ensure!(
        has_shape && iban.chars().skip(4).chain(iban.chars().take(4)).try_fold(0, add) == Some(1),
        "{text:?} is no valid IBAN"
    );
    Ok(iban)
}

fn instruction(Transfer { id, cents, name, iban, purpose }: Transfer) -> Result<Instruction> {
    ensure!((1..=MOST_CENTS).contains(&cents), "the amount must be from 1 to {MOST_CENTS} cents");
    Ok(Instruction {
        cents,
        id: checked_text("id", id, 35)?,
        amount: euros(cents.into()),
        currency: "EUR",
        name: checked_text("name", name, 70)?,
        iban: checked_iban(&iban)?,
        purpose: purpose
            .filter(|text| !text.is_empty())
            .map(|text| checked_text("purpose", text, 140))
            .transpose()?,
    })
}

/// A step, so that a resumed run keeps its time.
#[step]
fn prepare(input: &Path, id: &str, due: Date, debtor: &str, iban: &str) -> Result<Order> {
    let mut ids = HashSet::new();
    for transfer in Csv::read::<Transfer>(input) {
        let id = transfer?.id;
        ensure!(ids.insert(id.clone()), "{} has the id {id:?} twice", input.display());
    }
    ensure!(!ids.is_empty(), "{} has no transfer, and an order needs one", input.display());
    let (id, debtor) =
        (checked_text("id", id.into(), 35)?, checked_text("debtor", debtor.into(), 70)?);
    Ok(Order { id, created: Timestamp::now(), due, debtor, iban: checked_iban(iban)? })
}

#[chunk]
fn write_order(input: &Path, output: &Path, order: Order) -> Result<Counts> {
    let file = Xml::create(output, "Document/CstmrCdtTrfInitn/PmtInf/CdtTrfTxInf")
        .namespace("", NAMESPACE)
        .sum(|instruction: &Instruction| instruction.cents)
        .header(move |totals| header(&order, totals));
    Csv::read(input).try_map(instruction).write(file)
}

/// Writes a SEPA credit transfer order.
#[job]
pub fn sepa(
    /// CSV with the columns id, cents, name, iban and purpose.
    input: Location,
    /// Where to write the pain.001.001.09.
    output: Location,
    /// What the bank is to know the order by.
    id: String,
    /// The day to pay on.
    due: Date,
    /// Who pays.
    debtor: String,
    /// From which account.
    iban: String,
) -> Result<()> {
    let order = prepare(&input, &id, due, &debtor, &iban)?;
    write_order(&input, &output, order)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_has_the_count_and_sum_of_what_follows() {
        let folder = tempfile::tempdir().unwrap();
        let (input, output) = (Path::new("data/transfers.csv"), folder.path().join("order.xml"));
        let order = prepare(
            input,
            "RUN-1",
            jiff::civil::date(2027, 1, 29),
            "Fabrikam",
            "DE89 3704 0044 0532 0130 00",
        );
        write_order(input, &output, order.unwrap()).unwrap();
        let xml = std::fs::read_to_string(output).unwrap();
        assert_eq!(xml.matches("<NbOfTxs>2</NbOfTxs><CtrlSum>1291.10</CtrlSum>").count(), 2);
        assert!(xml.contains(r#"<InstdAmt Ccy="EUR">41.10</InstdAmt>"#));
    }

    #[test]
    fn a_mistyped_iban_is_refused() {
        assert!(checked_iban("DE89370400440532013001").is_err());
    }
}
