use std::fs;

use batch_tests::program::*;

#[track_caller]
fn assert_nowhere(fixture: &Program, ended: &Ended, words: &[&str]) {
    let store =
        String::from_utf8_lossy(&fs::read(fixture.path("store.redb")).unwrap()).into_owned();
    for (place, text) in
        [("the store", &store), ("stdout", &ended.stdout), ("stderr", &ended.stderr)]
    {
        assert!(words.iter().all(|word| !text.contains(word)), "leaked into {place}");
    }
}

#[test]
fn a_secret_reaches_neither_the_store_nor_the_log() {
    let fixture = Program::fixture();
    fixture.expect(2, "run leaky --how error").says(&["set the environment variable FIXTURE_URL"]);
    for (how, message) in [
        ("error", "cannot connect: refused by \"[secret]\""),
        ("password", "the password [secret] is wrong"),
        ("panic", "panicked: cannot reach [secret]"),
        ("value", "it contains a secret"),
    ] {
        let mut command = fixture.command(&format!("run leaky --how {how}"));
        let ended = expect(1, command.env("FIXTURE_URL", "postgres://app:p%40ss-w0rd@db/ledger"))
            .says(&[message]);
        assert_nowhere(&fixture, &ended, &["ss-w0rd"]);
    }
    expect(1, fixture.command("run leaky --how encoded").env("FIXTURE_URL", "ss-w0rd+key"))
        .says(&["GET /?key=[secret]"]);
    let ended = fixture
        .expect(2, "run leaky --how https://me:ss-w0rd@host")
        .says(&["--how contains a password"]);
    assert_nowhere(&fixture, &ended, &["ss-w0rd"]);
}

#[test]
fn a_connection_string_does_not_become_a_file_name() {
    let demo = Program::demo().with("BATCH_STORE", "host=db password=hunter2");
    let ended = demo.expect(2, "run hello").says(&["as a URL"]);
    assert!(!ended.stderr.contains("hunter2") && demo.names().is_empty());
}

#[test]
fn an_export_says_where_masking_has_changed_a_record() {
    let demo = Program::demo();
    demo.write("in.csv", payments(30, 10).replace("n/a", "[secret]"));
    demo.expect(0, "run convert --input in.csv --output out.csv --skip-limit 3");
    demo.expect(0, "rejects 1 --export").says(&["line 16: a secret's text was masked"]);
}

#[test]
fn a_step_can_keep_its_rejects_text_out_of_the_store() {
    let fixture = Program::fixture();
    fixture.write("in.csv", "Alice,5\nBartholomew,diabetes\nCarol,7,confidential\n");
    let ended = fixture.expect(0, "run private --input in.csv");
    assert_nowhere(&fixture, &ended, &["Bartholomew", "diabetes", "confidential"]);
    fixture.expect(0, "rejects 1").says(&[
        "line 2: field `2`: expected a whole number",
        "line 3: expected 2 fields, found 3",
    ]);
    fixture.expect(2, "rejects 1 --export").says(&["kept no text"]);
}
