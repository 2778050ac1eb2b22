//! The jobs that sort, as processes: under kills, and under limits.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::time::Instant;
use std::{fs, thread};

use batch_tests::effort;
use batch_tests::program::*;
use rustix::process::Signal;

use crate::limits::under;

const STATEMENTS: &str = "run statements --transactions t.csv --holders h.csv --output out";

/// Writes both inputs, and returns each branch's file as it must be.
fn month(demo: &Program, transactions: u32, branches: u32) -> BTreeMap<String, String> {
    let (mut rng, accounts) = (fastrand::Rng::with_seed(transactions.into()), transactions / 3);
    let (mut text, mut holders) =
        ("account,customer,branch\n".to_owned(), BTreeMap::<_, Vec<_>>::new());
    for number in 0..accounts {
        let (account, customer, branch) =
            (rng.u32(..accounts), format!("c{}", rng.u32(..accounts)), number % branches);
        writeln!(text, "a{account},{customer},b{branch}").unwrap();
        holders.entry(account).or_default().push((format!("b{branch}.csv"), customer));
    }
    demo.write("h.csv", text);
    let (mut text, mut seen, mut totals) =
        ("id,account,cents\n".to_owned(), HashSet::new(), BTreeMap::<_, (u64, i64)>::new());
    for number in 0..transactions {
        let (id, account, cents) =
            (rng.u32(..transactions * 4), rng.u32(..accounts), rng.i64(-999..9999));
        if number % (transactions / 50) == 7 {
            writeln!(text, "t{id},a{account},n/a").unwrap();
            continue;
        }
        writeln!(text, "t{id},a{account},{cents}").unwrap();
        let is_first = seen.insert(id);
        for holder in holders.get(&account).into_iter().flatten().filter(|_| is_first) {
            let total = totals.entry(holder).or_default();
            *total = (total.0 + 1, total.1 + cents);
        }
    }
    demo.write("t.csv", text);
    let mut files = BTreeMap::new();
    for ((file, customer), (count, cents)) in totals {
        let file = files.entry(file.clone()).or_insert_with(|| "customer,count,cents\n".to_owned());
        writeln!(file, "{customer},{count},{cents}").unwrap();
    }
    files
}

fn take_output(demo: &Program) -> BTreeMap<String, String> {
    let file = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap())
    };
    let files = fs::read_dir(demo.path("out")).unwrap().map(file).collect();
    fs::remove_dir_all(demo.path("out")).unwrap();
    assert!(demo.names().iter().all(|name| !name.starts_with('.')), "{:?}", demo.names());
    files
}

#[test]
fn statements_that_are_killed_at_random_are_those_of_an_undisturbed_run() {
    let demo = Program::demo();
    let (rows, memory) = if cfg!(debug_assertions) { (60_000, "2MB") } else { (3_000_000, "32MB") };
    let (mut expected, command) =
        (month(&demo, rows, 300), format!("{STATEMENTS} --memory {memory}"));
    let began = Instant::now();
    demo.expect(0, &command);
    let (undisturbed, found) = (began.elapsed(), take_output(&demo));
    assert_eq!(found["rejects.csv"].lines().count(), 51);
    expected.insert("rejects.csv".into(), found["rejects.csv"].clone());
    assert!(found == expected);

    let (mut rng, mut kills, mut runs, mut phases) =
        (fastrand::Rng::with_seed(2027), 0, 1, HashSet::new());
    while kills < effort("BATCH_KILLS", 30) / 2 {
        let mut has_started = false;
        loop {
            let again = if has_started { "" } else { "--again" };
            let running = demo.start(&format!("{command} --threads {} {again}", rng.u8(1..4)));
            thread::sleep(undisturbed.mul_f64(rng.f64() * 0.7));
            // A stop spills at once, so a short run gets on between its kills.
            running.signal(if rng.bool() { Signal::TERM } else { Signal::KILL });
            let ended = running.end();
            assert!(matches!(ended.code, None | Some(0 | 3)), "{}", ended.stderr);
            let newest = demo.json("status")[0].take();
            has_started = newest["id"] != runs;
            if has_started && newest["status"] == "COMPLETED" {
                break;
            }
            kills += 1;
            phases.extend(newest["steps"][0]["phase"].as_str().map(String::from));
        }
        runs += 1;
        assert!(take_output(&demo) == expected, "run {runs} differs");
    }
    assert!(phases.len() > 1, "{phases:?}");
    println!("{kills} kills in {} runs, in the phases {phases:?}", runs - 1);
}

#[test]
fn thousands_of_keys_need_few_open_files() {
    let demo = Program::demo();
    let expected = month(&demo, 60_000, 10_000);
    expect(0, &mut under("-n 256", &demo, STATEMENTS));
    let mut found = take_output(&demo);
    found.remove("rejects.csv");
    assert!(found.len() > 9000 && found == expected);
}

#[test]
fn no_room_for_a_spill() {
    let demo = Program::demo();
    demo.write("in.csv", payments(150_000, u64::MAX));
    demo.expect(0, "run sort --input in.csv --output expected.csv");
    let sort =
        "run sort --input in.csv --output out.csv --memory 30MB --threads 1 --spill-folder spills";
    demo.expect(2, sort).says(&["the spill folder spills does not exist"]);
    fs::create_dir(demo.path("spills")).unwrap();
    expect(1, &mut under("-f 4000", &demo, sort)).says(&[
        "cannot spill to",
        "spills",
        "File too large",
    ]);
    demo.expect(0, "show 2").says(&["phase 1 of 2: sorting"]);
    demo.expect(0, sort);
    assert!(demo.read("out.csv") == demo.read("expected.csv"));
    assert_eq!(fs::read_dir(demo.path("spills")).unwrap().count(), 0);
    demo.expect(2, "run sort --input a --output b --memory 256").says(&["with its unit"]);
}
