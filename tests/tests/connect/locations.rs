//! Files that are named by URL.

use std::io::Read;

use batch_core::prelude::*;
use batch_core::testing::{Point, conformance};
use batch_core::{Destination, Status};
use batch_tests::assert_mentions;

use crate::bucket::Bucket;
use crate::{Row, Work, harness, nightly, rows};

struct Uploaded {
    bucket: Bucket,
    name: &'static str,
    rows_per_file: Option<u64>,
}

impl conformance::Target for Uploaded {
    type Item = Row;

    fn destination(&self) -> Result<impl Destination<Row>> {
        let writer = JsonLines::create(self.bucket.url(self.name));
        Ok(self.rows_per_file.into_iter().fold(writer, |writer, rows| writer.roll_every(rows)))
    }

    fn contents(&self) -> Result<Vec<Row>> {
        let mut text = Vec::new();
        for name in self.bucket.names() {
            let bytes = self.bucket.get(&name);
            match name.rsplit('.').next() {
                Some("gz") => {
                    _ = flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut text)?;
                }
                Some("zst") => text.extend(zstd::decode_all(&bytes[..])?),
                _ => text.extend(bytes),
            }
        }
        Ok(serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<_, _>>()?)
    }
}

#[test]
fn uploads_conform() {
    let kinds =
        [("a.jsonl", None), ("a.jsonl", Some(4)), ("a.jsonl.gz", None), ("a.jsonl.zst", None)];
    for (name, rows_per_file) in kinds {
        let target = || Ok(Uploaded { bucket: Bucket::new(), name, rows_per_file });
        conformance::sink(&rows(10), target).context(name).unwrap();
    }
}

#[test]
fn a_glob_of_urls_conforms() {
    let prepare = || {
        let bucket = Bucket::new();
        bucket.put("in/b.csv", "id,name\n3,payee 3\n4,payee 4\n5,payee 5\n");
        bucket.put("in/a.CSV", "id,name\n1,payee 1\n2,payee 2\n");
        for other in ["in/.c.csv", "in/old/d.csv", "in/e.txt"] {
            bucket.put(other, "id,name\n9,not this\n");
        }
        Ok(move || Ok(Csv::read::<Row>(bucket.url("in/*.csv")).glob()))
    };
    conformance::source(&rows(5), prepare).unwrap();
}

fn copy(bucket: &Bucket, rows_per_file: u64) -> Work {
    let (input, output) = (bucket.url("in.csv"), bucket.url("out.csv"));
    rows(20).write(Csv::create(&input)).unwrap();
    Work::new(move || {
        Csv::read::<Row>(&input).write(Csv::create(&output).roll_every(rows_per_file))
    })
}

#[test]
fn a_download_goes_on_where_its_connection_was_lost() {
    let bucket = Bucket::new();
    let work = copy(&bucket, 100);
    bucket.state().cuts_after = Some(7);
    assert_eq!(harness().run(|| nightly(&work)).unwrap().status, Status::Completed);
    assert_eq!(bucket.get("out-0001.csv"), bucket.get("in.csv"));
}

#[test]
fn abandoning_leaves_no_upload_even_beyond_the_checkpoint() {
    let (bucket, mut harness) = (Bucket::new(), harness());
    let work = copy(&bucket, 1);
    let crashed = harness.crash_at(Point::Chunk("transfer", 3)).run(|| nightly(&work)).unwrap();
    assert_eq!((bucket.names().len(), bucket.state().uploads.len()), (1, 4));
    harness.operator().unwrap().abandon(crashed.id).unwrap();
    assert_eq!((bucket.names().len(), bucket.state().uploads.len()), (1, 0));
}

#[test]
fn a_resume_leaves_no_upload_either() {
    let (bucket, mut harness) = (Bucket::new(), harness());
    let work = copy(&bucket, 1);
    harness.crash_at(Point::Chunk("transfer", 3)).run(|| nightly(&work)).unwrap();
    assert_eq!(harness.run(|| nightly(&work)).unwrap().status, Status::Completed);
    assert_eq!((bucket.names().len(), bucket.state().uploads.len()), (21, 0));
}

#[test]
fn an_input_that_has_changed_behind_the_checkpoint_is_refused() {
    let (bucket, mut harness) = (Bucket::new(), harness());
    let work = copy(&bucket, 100);
    harness.fail_at(Point::Chunk("transfer", 8)).run(|| nightly(&work)).unwrap();
    let text = String::from_utf8(bucket.get("in.csv")).unwrap();
    bucket.put("in.csv", text.replacen("payee 1", "other 1", 1));
    let refused = harness.run(|| nightly(&work)).unwrap();
    assert_mentions(refused.error.as_ref().unwrap(), &["bank/in.csv has changed before line"]);
    assert_eq!(bucket.names(), ["in.csv"]);
}

#[test]
fn a_rolled_set_replaces_its_own_files_and_no_others() {
    let bucket = Bucket::new();
    let write = |count| rows(count).write(Csv::create(bucket.url("out.csv")).roll_every(2));
    write(6).unwrap();
    write(3).unwrap();
    assert_eq!(bucket.names(), ["out-0001.csv", "out-0002.csv"]);

    bucket.put("out-0002.csv", "somebody's");
    assert_mentions(write(3).unwrap_err(), &["out-0002.csv", "would be lost"]);
    assert_eq!(
        (bucket.get("out-0002.csv"), bucket.state().uploads.len()),
        (b"somebody's".into(), 0)
    );
}

#[test]
fn a_url_that_cannot_be_used_says_why() {
    let read = |url: &str| Csv::read::<Row>(url).fold((), |(), _| {}).unwrap_err();
    assert_mentions(read("s3://bank/in.csv"), &["nothing serves s3://", "main!(storage = .."]);
    assert_mentions(read(&Bucket::new().url("in.csv").to_string()), &["bank/in.csv", "not found"]);
    assert_mentions(
        rows(1).write(Csv::create("ftp://bank/a.csv")).unwrap_err(),
        &["nothing serves ftp://"],
    );
}

#[job]
fn gather(folder: Location) -> Result<Location> {
    Ok(folder)
}

#[test]
fn a_url_is_a_parameter_with_one_spelling_and_no_password() {
    let store = std::sync::Arc::new(batch_core::store::MemoryStore::default());
    let operator = batch_core::Operator::with_store(store, batch_core::jobs![gather]).unwrap();
    let start = |url: &str| {
        let params = batch_core::Params::new().with("folder", url);
        operator.start("gather", &params, &Default::default()).and_then(|run| run.wait())
    };
    assert_eq!(start("s3://bank/in/").unwrap().value.unwrap(), "s3://bank/in");
    assert_mentions(start("s3://bank/in").unwrap_err(), &["already"]);
    let refusal = start("sftp://bank:hunter22@host/in").unwrap_err().to_string();
    assert!(refusal.contains("contains a password") && !refusal.contains("hunter22"), "{refusal}");
}

#[test]
fn a_file_for_each_key_and_the_rejects_are_uploaded_wherever_the_run_crashes() {
    for write in 1..24 {
        let (bucket, mut harness) = (Bucket::new(), harness());
        bucket.put("in.csv", "id,name\n3,b\nx,b\n2,a\n1,b\n");
        let [input, output, rejects] =
            ["in.csv", "to-{}.csv", "bad.csv"].map(|name| bucket.url(name));
        let work = Work::new(move || {
            let rows = Csv::read::<Row>(&input).rejects_to(Csv::create(&rejects));
            rows.sorted_by_key(|row| row.id)
                .write(Csv::create(&output).file_per(|row: &Row| row.name.clone()))
        });
        harness.options(batch_core::operator::RunOptions::new().skip_limit(1));
        let crashed = harness.crash_at(Point::AfterWrite(write)).run(|| nightly(&work));
        if !crashed.is_ok_and(|run| run.status == Status::Completed) {
            assert_eq!(harness.run(|| nightly(&work)).unwrap().error, None);
        }
        assert_eq!(bucket.names(), ["bad.csv", "in.csv", "to-a.csv", "to-b.csv"]);
        assert_eq!(bucket.get("to-b.csv"), b"id,name\n1,b\n3,b\n");
        assert!(bucket.get("bad.csv").ends_with(b",\"x,b\"\n"));
    }
}
