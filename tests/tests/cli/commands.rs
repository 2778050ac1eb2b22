//! What scripts and people rely on: names, fields, messages and exit codes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use batch_tests::program::*;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/data");

#[test]
fn a_completed_run_is_not_repeated_unless_asked() {
    let demo = Program::demo();
    fs::copy(format!("{DATA}/payments.csv"), demo.path("in.csv")).unwrap();
    let run = demo.json(CONVERT);
    assert_eq!(
        [&run["id"], &run["job"], &run["status"]],
        [&json!(1), &json!("convert"), &json!("COMPLETED")]
    );
    let step = ["name", "status", "read", "written", "filtered", "skipped"]
        .map(|field| &run["steps"][0][field]);
    assert_eq!(json!(step), json!(["convert_payments", "COMPLETED", 9, 9, 0, 0]));
    assert_eq!((demo.json("show 1"), demo.json("status convert")), (run.clone(), json!([run])));

    fs::create_dir(demo.path("elsewhere")).unwrap();
    expect(
        5,
        demo.command("run convert --output ../out.csv --input .././in.csv")
            .current_dir(demo.path("elsewhere")),
    )
    .says(&["--again"]);
    assert_eq!(demo.json(&format!("{CONVERT} --ok-if-completed"))["id"], 1);
    assert_eq!(demo.json("run --again convert --input in.csv --output out.csv")["id"], 2);
    assert_eq!([demo.json("run hello")["id"].take(), demo.json("run hello")["id"].take()], [3, 4]);
}

#[test]
fn bad_usage_is_exit_code_2() {
    let demo = Program::demo();
    demo.expect(2, "run convert --input x").says(&["--output"]);
    demo.expect(2, "run conert").says(&["convert"]);
    demo.expect(2, "run daily --day friday").says(&["invalid value \"friday\" for --day"]);
    demo.expect(2, "run hello --chunk-size 0");
    demo.expect(2, "show 9").says(&["has no run 9"]);
    demo.expect(2, "purge");
    assert_eq!(demo.json("status"), json!([]));
}

#[test]
fn a_bad_row_is_named_and_once_fixed_the_run_goes_on() {
    let demo = Program::demo();
    let rows: String =
        (1..=250).map(|id| format!("{id},{id}00,EUR,now,\"two\r\nlines\",b,ok\r\n\r\n")).collect();
    demo.write("in.csv", format!("{HEADER}\r\n{rows}").replace("230,23000", "230,2x3"));
    demo.write("out.csv", "yesterday");
    demo.expect(1, CONVERT).says(&[
        "in.csv, line 689: field `cents`: expected a whole number, found \"2x3\"",
        "repeat the command",
    ]);
    assert_eq!(
        (demo.read("out.csv"), demo.json("show 1")["steps"][0]["written"].take()),
        ("yesterday".into(), json!(200))
    );

    demo.edit("in.csv", "7,700,", "7,701,");
    demo.expect(6, CONVERT)
        .says(&["has changed before line", "`demo-under-test redo 1 convert_payments`"]);
    demo.edit("in.csv", "7,701,", "7,700,");
    demo.edit("in.csv", "2x3", "23000");
    assert_eq!(demo.json(CONVERT)["steps"][0]["written"], 250);
    assert_eq!(demo.read("out.csv").matches("EUR").count(), 250);
}

#[test]
fn a_column_that_is_one_letter_off_is_pointed_out() {
    let demo = Program::demo();
    demo.write("in.csv", payments(3, 10).replacen("status", "Stauts", 1));
    demo.expect(1, CONVERT).says(&["the field `status`, and the column \"Stauts\" is not read"]);
    demo.write("in.csv", payments(3, 10).replacen("currency", "Curr_ensy", 1));
    demo.expect(1, &format!("{CONVERT} --again")).says(&["\"Curr_ensy\" is not read"]);
}

#[test]
fn rejects_can_be_fixed_and_fed_again() {
    let demo = Program::demo();
    demo.write("in.csv", payments(30, 10).trim_end());
    demo.expect(1, &format!("{CONVERT} --skip-limit 2")).says(&["cannot skip more than 2"]);
    demo.expect(0, "resume 1 --skip-limit 3").says(&["3 records skipped", "rejects 1`"]);
    assert_eq!(demo.json("rejects 1").as_array().unwrap().len(), 3);
    demo.expect(0, "rejects 1").says(&["convert_payments: ", "field `cents`"]);

    demo.write("fixed.csv", demo.expect(0, "rejects 1 --export").stdout.replace("n/a", "5"));
    demo.expect(0, "run convert --input fixed.csv --output rest.csv");
    let ids = |name| {
        csv::Reader::from_path(demo.path(name))
            .unwrap()
            .into_records()
            .map(|row| row.unwrap()[0].to_owned())
    };
    assert_eq!(
        (ids("out.csv").count(), ids("rest.csv").collect::<Vec<_>>()),
        (27, vec!["10".into(), "20".into(), "30".into()])
    );
}

#[test]
fn the_default_store_is_private_and_the_same_from_anywhere() {
    let demo = Program::demo();
    let at_home = |arguments| {
        let mut command = demo.command(arguments);
        command.env_remove("BATCH_STORE").env("HOME", demo.path(""));
        command
    };
    let store = demo.path(".local/state/batch/demo-under-test.redb");
    expect(0, &mut at_home("run hello"))
        .says(&[&format!("starting hello in the store {}", store.display())]);
    expect(0, at_home("status").current_dir("/")).says(&["hello"]);
    assert_eq!(fs::metadata(store).unwrap().permissions().mode() & 0o777, 0o600);
    expect(2, &mut at_home("show 1 --store other.redb"))
        .says(&["`demo-under-test --store other.redb status`"]);
}

#[test]
fn an_operator_steers_the_daily_job() {
    let (demo, daily) = (Program::demo(), "run daily --trades trades.csv --output out");
    demo.write(
        "trades.csv",
        fs::read_to_string(format!("{DATA}/trades.csv")).unwrap() + "2027-01-08,Acme,?\n",
    );
    demo.expect(3, &format!("{daily} --until fetch_rate"))
        .says(&["step{run=1 step=fetch_rate}: attempt 1 failed"]);
    demo.expect(3, daily).says(&["1 trades were rejected", "resume 1`"]);
    demo.expect(6, daily);
    demo.expect(0, "redo 1 fetch_rate --dry-run")
        .says(&["would forget fetch_rate, convert_trades"]);
    demo.expect(2, "skip 1 archive").says(&["--value"]);
    demo.expect(0, "skip 1 archive --value 0").says(&["mark archive as completed"]);
    demo.expect(0, "resume 1").says(&["To Globex: we owe you €2990.00"]);
    assert!(!demo.path("out/2027-01-08-trades.csv").exists());
    demo.expect(0, "show 1").says(&[
        "fetch_rate returned 92",
        "by an operator: mark archive",
        "notify_suppliers/notify[Acme]",
    ]);

    demo.expect(0, "abandon 1");
    assert_eq!(demo.json("purge --older-than 30d")["removed"], 0);
    assert_eq!(demo.json("purge --keep 0")["removed"], 1);
}

#[test]
fn shards_resume_file_by_file() {
    let (demo, shards) = (Program::demo(), "run shards --input in --output out");
    fs::create_dir(demo.path("in")).unwrap();
    for shard in 0..30 {
        demo.write(&format!("in/{shard}.csv"), payments(10, if shard == 7 { 10 } else { 99 }));
    }
    demo.expect(1, shards).says(&[
        "convert_payments[] × 29",
        "step=convert_payments[7.csv]",
        "the partition 7.csv failed",
    ]);
    demo.edit("in/7.csv", "n/a", "1");
    demo.write("in/late.csv", payments(10, 99));
    demo.expect(0, shards).says(&["Converted 300 payments in 30 files"]);
}

#[test]
fn jobs_explain_themselves() {
    let demo = Program::demo();
    demo.expect(0, "jobs").says(&["Adds each payment's amount in euros", "--input --output"]);
    demo.expect(0, "run daily --help")
        .says(&["--day <DAY>", "The day to settle [default: 2027-01-08]"]);
    demo.expect(0, "graph daily").says(&["├─ split", "partition supplier in totals.keys()"]);
    demo.expect(0, "graph daily --format mermaid").says(&[
        "flowchart TD",
        "{\"if counts.skipped #62; 0\"}",
        "-->|\"yes\"|",
    ]);
    demo.expect(0, "graph daily --format dot")
        .says(&["digraph \"daily\"", "label=\"weekly/notify\""]);
    demo.expect(0, "completions bash").says(&["--trades"]);
    assert!(demo.names().is_empty(), "none of these needs a store");
}

#[test]
fn every_flag_of_run_is_reserved_at_compile_time() {
    let help = Program::demo().expect(0, "run hello --help").stdout;
    let reserved = include_str!("../../ui/built_in_flags.stderr");
    // These two give way to a parameter of their name, and can stand before the job's name.
    let is_reserved =
        |word: &&str| word.starts_with("--") && !["--force", "--memory"].contains(word);
    let flags: Vec<_> = help.split_whitespace().filter(is_reserved).collect();
    assert!(
        flags.len() > 5 && flags.iter().all(|flag| reserved.contains(&format!("`{flag}`"))),
        "{flags:?}"
    );
}
