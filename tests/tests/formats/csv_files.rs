use std::collections::{BTreeMap, HashMap};

use batch_core::io::Row;
use batch_core::prelude::*;
use batch_tests::assert_mentions;
use serde::{Deserialize, Serialize};

use crate::{read, read_skipping, written};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Order {
    order_id: String,
    cents: i64,
    #[serde(default, skip_serializing_if = "Option::is_none", alias = "remark")]
    note: Option<String>,
}

fn orders() -> Vec<Order> {
    vec![
        Order { order_id: "007".into(), cents: 5, note: Some(" a, b ".into()) },
        Order { order_id: "#2".into(), cents: -7, note: None },
    ]
}

#[test]
fn the_header_shows_whether_spaces_belong_to_the_separator() {
    let spaced = "order_id, \"cents\", note\n007, 5,  \" a, b \"\n#2, -7, \n";
    assert_eq!(read(spaced, Csv::read::<Order>).unwrap(), orders());

    let note = |content: &str, spaced: Option<bool>| {
        let rows = read(content, |path| {
            spaced.into_iter().fold(Csv::read::<Order>(path), |r, s| r.spaced(s))
        });
        rows.unwrap().remove(0).note.unwrap()
    };
    assert_eq!(note("order_id, cents, note\n1, 2, \"x\ny\"\n", None), "x\ny");
    assert_eq!(note("order_id, cents, note\n1, 2, x\n", Some(false)), " x");
    assert_eq!(note("order_id,cents, note\n1, 2, x\n", None), " x");
    assert_eq!(note("order_id,\" cents\",\" note\"\n1, 2, x\n", None), " x");
    assert_eq!(note("order_id,cents,note\n1, 2, x\n", Some(true)), "x");
}

#[test]
fn a_file_that_ends_inside_its_header_is_not_an_empty_one() {
    assert_mentions(read("order_id,ce", Csv::read::<Order>).unwrap_err(), &["cut off"]);
}

#[test]
fn a_row_of_totals_does_not_pass_for_a_record() {
    for totals in ["Total,5,", "\"GRAND TOTAL:\",5,", "合計,5,1"] {
        let content = format!("order_id,cents,note\n1,5,\n{totals}\n");
        let error = read(&*content, Csv::read::<Order>).unwrap_err();
        assert_mentions(error, &["line 3", "row of totals", ".keep_totals()"]);
        assert_eq!(
            read(&*content, |path| Csv::read::<Order>(path).keep_totals()).unwrap().len(),
            2
        );
    }
    let unnamed = "a,5,\nTOTAL,5,\n";
    let by_order = read(unnamed, |path| Csv::read::<Order>(path).header(false));
    assert_mentions(by_order.unwrap_err(), &["line 2", "row of totals"]);
    let tuples = read(unnamed, Csv::read::<(String, i64, String)>);
    assert_mentions(tuples.unwrap_err(), &["line 2", "row of totals"]);
    let records = "order_id,cents,note\nTotal,5,fuel\nTotal SA,5,\n";
    assert_eq!(read(records, Csv::read::<Order>).unwrap().len(), 2);
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    for content in [
        "order_id,cents,note\n007,5,\" a, b \"\n#2,-7,\n",
        "\u{feff}\"order_id\",cents,note\r\n007,5,\" a, b \"\r\n#2,-7,",
        "order_id;cents;note\r007;5; a, b \r#2;-7;\r",
        "sep=|\nOrder ID|CENTS|Remark\n007| 5 | a, b \n#2|-7|\n",
        "Orders, \"May\n\n,,\nnote\t extra\tOrder-Id\tcents\t\t\n a, b \tx\t007\t5\t\t\n\t\t\t\t\t\n\n\tx\t#2\t-7\t\t\n \n",
        "Report,,\nCents,all,\norder_id,cents,note\n007,5,\" a, b \"\n#2,-7,\n",
    ] {
        assert_eq!(read(content, Csv::read::<Order>).unwrap(), orders(), "{content:?}");
    }
    assert_eq!(
        read("a,b,c\n007,5,' a, b '\n#2,-7,\n", |path| Csv::read::<Order>(path)
            .quote('\'')
            .title_rows(1)
            .header(false))
        .unwrap(),
        orders()
    );
    assert_eq!(read("order_id,cents\n", Csv::read::<Order>).unwrap(), []);
}

#[test]
fn what_is_wrong_with_the_file_is_named_and_never_skipped() {
    for (content, complaint) in [
        ("order_id,note\n1,a\n", "the header has no column `cents`; it has \"order_id\", \"note\""),
        ("order_id,cents,Cents\n1,2,3\n", "columns 2 and 3 of the header are both \"cents\""),
        ("order_id,cents,note,remark\n1,2,a,b\n", "two columns stand for the field `note`"),
        ("1,2,a\n", "no row names the columns"),
        ("1,2\norder_id,cents\n3,4\n", "line 1 is as wide as the header on line 2"),
        (
            "order_id,cents\n1,2\n\"3,4\n5,6\n",
            "line 3: a quote opens in this row and is never closed",
        ),
        (
            "order_id,cents\n\"1,2\n3,4\n\"5\",6\n",
            "line 2: a quote opens in this row and runs on for 2 more lines",
        ),
        ("order_id,cents\n\"1,2\n3,4\"\n5,6\n", "runs on for 1 more line"),
        ("order_id,cents\n1,2\n3", "may have been cut off"),
    ] {
        assert_mentions(read_skipping(content, Csv::read::<Order>).unwrap_err(), &[complaint]);
    }
}

#[test]
fn records_above_the_header_are_not_taken_for_titles() {
    let rows = |count, row: &str| -> String {
        (1..=count).map(|n| row.replace('#', &n.to_string()) + "\n").collect()
    };
    let (numbered, named) = ("order_id,cents,note\n7,5,a\n", "order_id,cents,note\nA7,5,a\n");
    for (above, rest, complaint) in [
        (rows(50, "#,500"), numbered, "line 1 looks like a record"),
        (rows(1, "#,500,"), numbered, "line 1 looks like a record"),
        (rows(2, "#,500"), "order_id,cents,note\n", "line 1 looks like a record"),
        (rows(2, "#"), "order_id,cents\n7,5\n", "line 1 looks like a record"),
        (rows(2, "A#,500") + "\n", named, "line 1 looks like a record"),
        (rows(2, "A#,500"), "day,order_id,cents\n2027-01-02,A7,5\n", "line 1 looks like a record"),
        (format!("Orders\n{}", rows(3, "#,500")), numbered, "line 2 looks like a record"),
        (format!("order_id,cents\n{}", rows(3, "#,500")), numbered, "line 2 looks like a record"),
        (rows(1, "A#"), "order_id,cents\nA7,5\n", "line 1 looks like a record"),
        (rows(2, "#;500"), numbered, "line 1 looks like a record"),
        (rows(2, "Ann,#"), "order_id,cents,note,day\nBo,-5,a,b\n", "line 1 looks like a record"),
        (rows(3, "Ann"), "order_id,cents\nBo,5\n", "line 1 looks like a record"),
        (rows(50, "A#"), numbered, "line 1 starts a table"),
    ] {
        let (content, lines) = (format!("{above}{rest}"), above.lines().count());
        let error = read_skipping(&content, Csv::read::<Order>).unwrap_err();
        assert_mentions(error, &[complaint, &format!("`.title_rows({lines})`")]);
        let declared = read(&content, |path| Csv::read::<Order>(path).title_rows(lines));
        assert_eq!(declared.unwrap().len(), rest.lines().count() - 1);
    }
}

#[test]
fn titles_may_hold_names_and_values() {
    for content in [
        "Orders\n2027-01-02\norder_id,cents,note\n7,5,a\n",
        "Account,12345\nFrom,2027-01-01\nOwner,Ann\norder_id,cents,note\n7,5,a\n",
        "Orders\nConfidential\norder_id,cents,note\nAnn,5,a\n",
        "From,2027-01-01\nTo,2027-01-31\norder_id,cents,note,day\nAnn,5,a,2027-01-02\n",
        "Account:,12345\norder_id,cents,note\nA7,5,a\n",
        "Account,12345\n\nday,order_id,cents\n2027-01-02,A7,5\n",
        "Account,12345\norder_id,cents,note,day\nA7,5,a,2027-01-02\n",
    ] {
        assert_eq!(read(content, Csv::read::<Order>).unwrap().len(), 1, "{content:?}");
    }
}

#[test]
fn a_bad_row_is_named_and_can_be_skipped() {
    for (row, complaint) in [
        ("1,2,3", "expected 2 fields, found 3; quote any field"),
        ("1", "expected 2 fields, found 1"),
        ("\"1\"x,2", "field `Order ID`: text follows the closing quote"),
        ("Order ID,cents", "the header is repeated"),
        ("1,", "field `cents`: expected a whole number, found \"\""),
    ] {
        let content = format!("Title\r\nOrder ID,cents\r\n\"a\rb\",1\r\n\r\n{row}\r\n9,9\r\n");
        assert_mentions(read(&content, Csv::read::<Order>).unwrap_err(), &["line 6: ", complaint]);
        assert_eq!(
            read_skipping(&content, Csv::read::<Order>).unwrap(),
            (2, format!("Order ID,cents\r\n{row}\r\n").into())
        );
    }
}

#[test]
fn a_quote_inside_a_field_is_text_and_nothing_is_a_comment() {
    let cells =
        |content, quote| read(content, |path| Csv::read::<Vec<String>>(path).quote(quote)).unwrap();
    assert_eq!(cells("7,pipe,3\",4.50\n", Some('"')), [["7", "pipe", "3\"", "4.50"]]);
    assert_eq!(cells("\"a,b\n#1,\"\n", None), [["\"a", "b"], ["#1", "\""]]);
}

#[test]
fn untyped_rows_keep_their_order_and_the_separator_is_never_a_guess() {
    let rows = read("b;a, net\n1,5;2\n3;4\n", Csv::read::<Row>).unwrap();
    assert_eq!(
        (rows[0].get("b"), written(rows.clone(), Csv::create).unwrap()),
        (Some("1,5"), "b,\"a, net\"\n\"1,5\",2\n3,4\n".into())
    );
    assert_eq!(
        read("1,5;2,5\n", Csv::read::<(String, String)>).unwrap(),
        [("1,5".into(), "2,5".into())]
    );
    assert_mentions(
        read("1,5;2,5\n", Csv::read::<Vec<String>>).unwrap_err(),
        &["could be ',' or ';'", ".separator("],
    );
    let padded = "Report;\na;b\n1;2\n";
    assert_mentions(read(padded, Csv::read::<Row>).unwrap_err(), &[".title_rows(1)"]);
    assert_eq!(read(padded, |path| Csv::read::<Row>(path).title_rows(0)).unwrap().len(), 2);
    assert_eq!(read("a;\n1;\n", Csv::read::<Row>).unwrap().len(), 1);
    assert_mentions(read("Report\na;b\n1;2\n", Csv::read::<Row>).unwrap_err(), &[".title_rows(1)"]);
    assert_mentions(
        read("a,a\n1,2\n", Csv::read::<BTreeMap<String, u8>>).unwrap_err(),
        &["both \"a\""],
    );
}

#[test]
fn the_first_field_chooses_a_variant() {
    #[derive(Debug, PartialEq, Deserialize, Serialize)]
    enum Line {
        #[serde(rename = "D")]
        Detail {
            id: String,
            cents: u8,
        },
        Sum(u32),
        End,
    }
    let lines = read("D,a,5\nSum,5\nEnd\n", Csv::read::<Line>).unwrap();
    assert_eq!(lines, [Line::Detail { id: "a".into(), cents: 5 }, Line::Sum(5), Line::End]);
    assert_eq!(written(lines, Csv::create).unwrap(), b"D,a,5\nSum,5\nEnd\n");
    assert_mentions(
        read("X,1\n", Csv::read::<Line>).unwrap_err(),
        &["expected one of D, Sum, End, found \"X\""],
    );
}

#[test]
fn a_trailer_must_be_there_and_is_no_record() {
    let reader = |path| {
        let check = |lines: &[String], records| {
            if lines[0] == format!("count,{records}") {
                Ok(())
            } else {
                bail!("{records} are there")
            }
        };
        Csv::read::<(String, u8)>(path).trailer(["count", "end"]).check_trailer(check)
    };
    assert_eq!(read("count,1\nb,2\ncount,2\r\n\nend\n\n", reader).unwrap().len(), 2);
    assert_mentions(
        read_skipping("a,1\ncount,2\nend", reader).unwrap_err(),
        &["the trailer does not fit the file: 1 are there"],
    );
    for cut_off in ["a,1\nb,2\n", "a,1\ncount,1\n", ""] {
        assert_mentions(
            read_skipping(cut_off, reader).unwrap_err(),
            &["does not end with its trailer"],
        );
    }
}

#[test]
fn a_record_over_the_limit_is_refused() {
    let content = format!("a\n\"{}", "x\n".repeat(100_000));
    assert_mentions(
        read_skipping(content, |path| Csv::read::<String>(path).max_record_bytes(1000))
            .unwrap_err(),
        &["line 2", "longer than 1000 bytes"],
    );
    assert_eq!(
        read("12345\r\n", |path| Csv::read::<u32>(path).max_record_bytes(5)).unwrap(),
        [12345]
    );
}

#[test]
fn output_has_its_header_and_keeps_its_columns() {
    assert_eq!(
        written(orders(), Csv::create).unwrap(),
        b"order_id,cents,note\n007,5,\" a, b \"\n#2,-7,\n"
    );
    assert_eq!(
        written(Vec::<Order>::new(), |path| Csv::create(path)
            .columns(["order_id", "cents", "note"]))
        .unwrap(),
        b"order_id,cents,note\n"
    );
    let typed = written(Vec::<Order>::new(), |path| Csv::create(path).columns_from_type());
    assert_eq!(typed.unwrap(), b"order_id,cents,note\n");
    assert_eq!(
        written(vec![("", ""), ("a'", "b")], |path| Csv::create(path).separator(';').quote('\''))
            .unwrap(),
        b"'';\n'a''';b\n"
    );
    assert_mentions(
        written(orders(), |path| Csv::create(path).columns(["cents", "order_id", "note"]))
            .unwrap_err(),
        &["`order_id` as field 1"],
    );
    assert_mentions(
        written(vec![HashMap::from([("a", 1)]), HashMap::from([("b", 1)])], Csv::create)
            .unwrap_err(),
        &["same fields"],
    );
    assert_mentions(
        written(vec![BTreeMap::from([("a", [1, 2])])], Csv::create).unwrap_err(),
        &["`a` holds more than one value"],
    );
}

#[test]
fn a_footer_sums_decimals_exactly() {
    let amounts = |texts: [&str; 3]| -> Vec<rust_decimal::Decimal> {
        texts.map(|text| text.parse().unwrap()).into()
    };
    let writer = |path| {
        let summed = Csv::create(path).sum_decimal(2, |amount| *amount);
        summed.footer(|totals| format!("cents,{}", totals.sums[0]))
    };
    assert!(written(amounts(["12.5", "-0.050", "3"]), writer).unwrap().ends_with(b"cents,1545\n"));
    let error = written(amounts(["1", "0.001", "3"]), writer).unwrap_err();
    assert_mentions(error, &["item 2", "at most 2 decimals"]);
}

#[test]
fn only_the_spreadsheet_dialect_touches_formulas() {
    let rows = || vec![("=1+1", -5, rust_decimal::Decimal::new(-25, 1)), (" @x;=y", 0, 0.into())];
    assert_eq!(written(rows(), Csv::create).unwrap(), b"=1+1,-5,-2.5\n @x;=y,0,0\n");
    let sheet =
        written(rows(), |path| Csv::create(path).columns(["+a", "b", "c"]).spreadsheet()).unwrap();
    assert_eq!(
        String::from_utf8(sheet).unwrap(),
        "\u{feff}'+a,b,c\r\n'=1+1,-5,-2.5\r\n\"' @x;=y\",0,0\r\n"
    );
}

#[test]
fn an_option_needs_its_column_unless_that_is_declared_optional() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Price {
        note: Option<String>,
        id: u8,
        #[serde(alias = "rebate")]
        discount: Option<i64>,
    }
    let reader = |path| Csv::read::<Price>(path).optional(["note"]);
    for content in ["id,discount_pct\nx,5\n1,5\n", "id,note\n1,a\n"] {
        assert_mentions(
            read_skipping(content, reader).unwrap_err(),
            &["no column `discount`", ".optional([\"discount\"])"],
        );
    }
    let price = |discount| [Price { note: None, id: 1, discount }];
    assert_eq!(read("Rebate,extra,id\n5,x,1\n", reader).unwrap(), price(Some(5)));
    assert_eq!(read("id\n1\n", |path| reader(path).optional(["discount"])).unwrap(), price(None));
}

#[test]
fn a_row_of_only_empty_text_and_none_is_exact_or_bad() {
    type Sparse = (Option<String>, Option<String>, Option<u8>);
    let texts = [None, Some(String::new()), Some(" ".into())];
    let pairs = texts.iter().flat_map(|a| texts.iter().map(|b| (a.clone(), b.clone())));
    let rows: Vec<Sparse> = pairs.clone().map(|(a, b)| (a, b, None)).collect();
    let bytes = written(rows.clone(), Csv::create).unwrap();
    assert_eq!(read(bytes, Csv::read::<Sparse>).unwrap(), rows);
    for pair in pairs {
        match written(vec![pair.clone()], Csv::create) {
            Ok(bytes) => assert_eq!(read(bytes, Csv::read).ok(), Some(vec![pair])),
            Err(error) => {
                assert_eq!(pair, (Some(String::new()), None));
                assert_mentions(error, &["read back as all `None`"]);
            }
        }
    }
}

#[test]
fn empty_text_and_none_stay_apart_unless_every_field_is_quoted() {
    type Note = (String, Option<String>, Option<u8>);
    let note = |id: &str, text: Option<&str>| -> Note { (id.into(), text.map(Into::into), None) };
    let notes = vec![note("1", Some("")), note("2", None), note("a,b", Some("")), note("", None)];
    let bytes = written(notes.clone(), Csv::create).unwrap();
    assert_eq!(bytes, b"1,\"\",\n2,,\n\"a,b\",\"\",\n\"\",,\n");
    assert_eq!(read(bytes, Csv::read::<Note>).unwrap(), notes);
    assert_eq!(read("1,\"\",\"\"\n", Csv::read::<Note>).unwrap(), [note("1", Some(""))]);
    assert_eq!(read("\"1\",\"\",\"\"\n", Csv::read::<Note>).unwrap(), [note("1", None)]);

    let nothing = vec![(None::<String>, None::<String>)];
    let bytes = written(nothing.clone(), Csv::create).unwrap();
    assert_eq!(read(bytes, Csv::read::<(Option<String>, Option<String>)>).unwrap(), nothing);

    for (content, note) in [
        ("order_id, cents, note\n1, 2, \"\"\n", Some("")),
        ("order_id,cents,note\n1,2,\"\"\"\"\n", Some("\"")),
        ("\"order_id\",\"cents\",\"note\"\r\n\"1\",2,\"\"\r\n", None),
    ] {
        assert_eq!(read(content, Csv::read::<Order>).unwrap()[0].note.as_deref(), note);
    }
}
