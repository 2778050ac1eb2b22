use batch_core::io::FileReader;
use batch_core::prelude::*;
use batch_core::rows::Value;
use batch_core::testing::conformance;
use batch_tests::{Folder, assert_mentions};
use batch_xml::{Xml, XmlReader, XmlWriter};
use rust_decimal::Decimal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{all, with_skips};

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct Entry {
    #[serde(rename = "../../@bank")]
    bank: String,
    #[serde(rename = "../Acct/Id")]
    account: Option<u32>,
    amount: Decimal,
    #[serde(rename = "Amount/@Ccy")]
    currency: String,
    #[serde(rename = "Details/Note")]
    notes: Vec<String>,
}

const STATEMENTS: &str = r#"<?xml version="1.0"?>
<!DOCTYPE Doc SYSTEM "never-fetched.dtd">
<c:Doc xmlns:c="urn:c" bank="A&amp;B"><!-- <Ntry> -->
  <c:Stmt><c:Acct><c:Id>1</c:Id></c:Acct><c:Ntries>2</c:Ntries>
    <c:Ntry><c:Amount Ccy="EUR"> 1.50 </c:Amount></c:Ntry>
    <c:Ntry><c:Amount Ccy='a>b'>2</c:Amount>
      <c:Details><c:Note>x &lt; &#233;</c:Note></c:Details><c:Details><c:Note><![CDATA[</c:Ntry>]]></c:Note></c:Details>
    </c:Ntry>
  </c:Stmt>
  <c:Stmt/>
  <c:Stmt><c:Ntry><c:Amount Ccy="USD">3</c:Amount></c:Ntry><c:Ntry><c:Amount Ccy="USD">4</c:Amount></c:Ntry></c:Stmt>
  <c:Stmt><c:Acct><c:Id>5</c:Id></c:Acct><c:Ntry><c:Amount Ccy="USD">5</c:Amount></c:Ntry></c:Stmt>
</c:Doc>"#;

fn read<T: DeserializeOwned>(content: impl AsRef<[u8]>, records: &str) -> Result<Vec<T>> {
    read_with(content, records, |reader| reader)
}

fn read_with<T: DeserializeOwned>(
    content: impl AsRef<[u8]>,
    records: &str,
    options: fn(FileReader<T, Xml>) -> FileReader<T, Xml>,
) -> Result<Vec<T>> {
    let folder = Folder::default();
    all(options(Xml::read(folder.write("in.xml", content), records)))
}

#[test]
fn records_get_their_own_ancestors_values_after_any_crash() {
    let entry = |account, amount: &str, currency: &str, notes: &[&str]| {
        let notes = notes.iter().map(|note| note.to_string()).collect();
        Entry {
            bank: "A&B".into(),
            account,
            amount: amount.parse().unwrap(),
            currency: currency.into(),
            notes,
        }
    };
    let expected = [
        entry(Some(1), "1.50", "EUR", &[]),
        entry(Some(1), "2", "a>b", &["x < é", "</c:Ntry>"]),
        entry(None, "3", "USD", &[]),
        entry(None, "4", "USD", &[]),
        entry(Some(5), "5", "USD", &[]),
    ];
    let folder = Folder::default();
    let path = folder.write("in.xml", STATEMENTS);
    let prepare = || {
        Ok({
            let path = path.clone();
            move || Ok(Xml::read::<Entry>(&path, "Stmt/Ntry"))
        })
    };
    conformance::source(&expected, prepare).unwrap();
}

#[test]
fn a_file_that_is_cut_anywhere_fails() {
    for len in 0..STATEMENTS.len() {
        read::<Entry>(&STATEMENTS[..len], "Stmt/Ntry").unwrap_err();
    }
}

#[test]
fn records_straddle_any_buffer() {
    let statement = |n: usize| {
        format!(
            "<S><Acct><Id>{n}</Id></Acct><Other>{}</Other>\r\n<N n='{n}'/> <N n='{n}'></N></S>",
            "<x/>".repeat(n % 40)
        )
    };
    #[derive(Deserialize)]
    struct Pair {
        #[serde(rename = "../Acct/Id")]
        id: usize,
        n: usize,
    }
    let found: Vec<Pair> =
        read(format!("<D>{}</D>", String::from_iter((0..9000).map(statement))), "S/N").unwrap();
    assert_eq!(found.len(), 18_000);
    assert!(found.iter().enumerate().all(|(index, pair)| [pair.id, pair.n] == [index / 2; 2]));
}

#[test]
fn what_would_give_a_wrong_result_is_refused() {
    let entry = "<Ntry><Amount Ccy='E'>1</Amount></Ntry>";
    for (inside, words) in [
        (format!("<Stmt>{entry}<Acct><Id>1</Id></Acct></Stmt>"), "comes after records"),
        (format!("<Rpt>{entry}</Rpt>"), "no `Stmt`"),
        (format!("<Stmt>{entry}</Rpt>"), "expected the end of"),
        (format!("<Stmt><Ntry><Amount>{entry}</Ntry></Ntry></Stmt>"), "not well-formed"),
        (format!("<Stmt>{entry}<Batch>{entry}</Batch></Stmt>"), "deeper than the records"),
        (
            format!("<Stmt>{}</Stmt>", entry.replace("</N", &format!("{entry}</N"))),
            "has another in it",
        ),
        (format!("<Stmt>{}</Stmt>", entry.replace(">1<", " xsi:nil='true'><")), "not nil"),
        (
            format!("<Stmt>{}</Stmt>", entry.replace("</N", "<Amount>2</Amount></N")),
            "one element, not 2",
        ),
        (format!("<Stmt>{}</Stmt>", entry.replace('1', "&pound;")), "entity"),
        ("<Stmt><Ntry/></Stmt>".into(), "the record lacks it"),
        ("</Doc><Doc>".into(), "second document"),
    ] {
        assert_mentions(
            read::<Entry>(format!("<Doc bank=''>{inside}</Doc>"), "Stmt/Ntry").unwrap_err(),
            &[words],
        );
    }
    let bomb = r#"<!DOCTYPE a [<!ENTITY x SYSTEM "secret.txt">]><a><b>&x;</b></a>"#;
    assert_mentions(read::<String>(bomb, "a/b").unwrap_err(), &["DOCTYPE"]);
    assert_mentions(read::<String>("<a><c/></a>", "b").unwrap_err(), &["no `b`"]);
    assert!(read::<String>("<a><c/></a>", "a/b").unwrap().is_empty());
    let deep = format!("<a><b>{}{}</b></a>", "<c>".repeat(100_000), "</c>".repeat(100_000));
    assert_mentions(read::<Value>(deep, "a/b").unwrap_err(), &["128 levels"]);
}

#[test]
fn namespaces_go_by_their_uri() {
    #[derive(Debug, Deserialize)]
    struct Own {
        #[serde(rename = "m:id")]
        id: u8,
    }
    let file = r#"<all xmlns="urn:mine" xmlns:o="urn:other"><r><o:id>1</o:id><id>2</id></r><o:r/><r xmlns="urn:x"/></all>"#;
    let found: Vec<Own> =
        read_with(file, "all/m:r", |reader| reader.namespace("m", "urn:mine")).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|own| own.id)), [2]);
    assert_mentions(read::<Own>(file, "all/m:r").unwrap_err(), &[".namespace("]);
}

#[test]
fn the_declaration_names_the_encoding() {
    assert_eq!(
        read::<String>(b"<?xml version='1.0' encoding='ISO-8859-1'?><a><b>\xe9</b></a>", "a/b")
            .unwrap(),
        ["é"]
    );
    let wide = Vec::from_iter(
        "\u{feff}<?xml version='1.0' encoding='UTF-16'?><a><b>é</b></a>"
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    assert_eq!(read::<String>(wide, "a/b").unwrap(), ["é"]);
}

#[test]
fn any_element_is_a_value() {
    let found = read::<Value>(
        r#"<a><b n="1"><c>x</c><d u="m">2</d><c>y</c><e xsi:nil="true"/></b></a>"#,
        "a/b",
    )
    .unwrap();
    assert_eq!(
        serde_json::to_value(found).unwrap(),
        json!([{"@n": "1", "c": ["x", "y"], "d": {"@u": "m", "$text": "2"}, "e": null}])
    );
}

#[test]
fn rejects_have_their_lines_and_make_a_document() {
    let folder = Folder::default();
    let path =
        folder.write("in.xml", "<a xmlns='urn:a'>\n<b>1</b>\n<b>x</b>\n\n<b>3</b><b>y</b></a>");
    let (written, places, export) =
        with_skips(&|| Xml::read::<u8>(&path, "a/b").write(&mut Vec::new())).unwrap();
    assert_eq!((written, places), (2, vec!["in.xml, line 3".into(), "in.xml, line 5".into()]));
    assert_eq!(read::<String>(export, "a/b").unwrap(), ["x", "y"]);
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Order {
    #[serde(rename = "Amt/Net/@Ccy")]
    currency: String,
    #[serde(rename = "Amt/Net")]
    net: Decimal,
    note: Option<String>,
    line: Vec<Line>,
    to: Account,
    #[serde(rename = "@id")]
    id: u8,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Line {
    #[serde(rename = "$text")]
    sku: String,
    #[serde(rename = "@n")]
    count: u64,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
enum Account {
    Iban(String),
    Other { id: u8 },
}

#[test]
fn what_is_written_reads_back() {
    let line = vec![Line { sku: "<a>&\r\n".into(), count: u64::MAX }; 2];
    let first = Order {
        currency: "\"\t".into(),
        net: Decimal::new(150, 2),
        note: Some(String::new()),
        line,
        to: Account::Iban("X".into()),
        id: 1,
    };
    let orders = vec![
        first.clone(),
        Order { note: None, line: Vec::new(), to: Account::Other { id: 7 }, ..first.clone() },
    ];
    let folder = Folder::default();
    let writer = || Xml::create(folder.path("out.xml"), "doc/orders/order").namespace("", "urn:o");
    orders
        .clone()
        .write(
            writer()
                .header(|totals| json!({"head": {"count": totals.items}, "orders/@kind": "new"})),
        )
        .unwrap();
    assert_eq!(all(Xml::read::<Order>(folder.path("out.xml"), "orders/order")).unwrap(), orders);
    assert_mentions(
        folder.read("out.xml"),
        &[
            r#"<doc xmlns="urn:o"><head><count>2</count></head><orders kind="new">"#,
            r#"<order id="1"><Amt><Net Ccy="&quot;&#9;">1.50</Net></Amt><to><Other><id>7</id></Other></to></order>"#,
        ],
    );
    assert_mentions(
        vec![Order { note: Some("\0".into()), ..first }].write(writer()).unwrap_err(),
        &["`note`", "U+0000"],
    );
    assert_mentions(
        vec![json!({"a><b": 1})].write(Xml::create(folder.path("keys.xml"), "a/b")).unwrap_err(),
        &["no name in XML"],
    );
}
