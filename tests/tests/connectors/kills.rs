//! Real kills, while one format is read and another written.

use batch_tests::program::*;
use rustix::process::Signal;

#[test]
fn each_format_resumes_at_either_end() {
    let demo = Program::demo();
    demo.write("in.csv", payments(70_000, u64::MAX));
    let (names, mut midway) = (["in.csv", "a.xml", "a.xlsx", "a.avro", "a.parquet", "out.csv"], 0);
    for (run, [input, output]) in (1..).zip(names.array_windows()) {
        let (command, mut done) =
            (format!("run reformat --input {input} --output {output} --ok-if-completed"), 0);
        let read = |newest: &serde_json::Value| newest["steps"][0]["read"].as_u64().unwrap_or(0);
        for _ in 0..2 {
            let running = demo.start(&command);
            demo.wait_for(|newest| {
                newest["id"] == run && (read(newest) > done || newest["status"] == "COMPLETED")
            });
            running.signal(Signal::KILL);
            running.end();
            done = read(&demo.json("status")[0]);
            midway += u32::from(done < 70_000);
        }
        demo.expect(0, &command);
    }
    assert!(midway > 0 && demo.read("out.csv") == demo.read("in.csv"));
    assert!(demo.names().iter().all(|name| !name.starts_with('.')), "{:?}", demo.names());
}
