//! A service that de-duplicates by id gets each item once, whatever happens between two executions.

use std::collections::BTreeMap;

use batch_core::Status;
use batch_core::operator::{Redo, RunOptions};
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};
use parking_lot::Mutex;

type Code<'a> = &'a (dyn Fn() -> Result<Counts> + Sync);

#[chunk(skip(limit = 5))]
fn send(code: Code) -> Result<Counts> {
    code()
}

#[job]
fn job(#[param(from = &|| bail!("none"))] code: Code<'_>) -> Result<Counts> {
    send(code)
}

/// What it has taken, by id. It is down for an item called `bad`.
#[derive(Default)]
struct Service(Mutex<BTreeMap<String, String>>);

impl Service {
    fn take(&self, item: &str, id: &str) -> Result<()> {
        if item == "bad" {
            return Err(anyhow!("down")).transient();
        }
        self.0.lock().entry(id.into()).or_insert_with(|| item.into());
        Ok(())
    }

    fn items(&self) -> String {
        let mut items: Vec<_> = self.0.lock().values().cloned().collect();
        items.sort();
        items.join(" ")
    }
}

impl Writer for &Service {
    type Item = String;

    fn write(&mut self, chunk: &Chunk<String>) -> Result<()> {
        chunk.with_ids().try_for_each(|(id, item)| self.take(item, &id))
    }
}

/// What the service has once `before` has failed and the edited input has been run, or the refusal.
fn after_editing(before: &str, edited: &str, by_call: bool) -> Result<String, String> {
    let (folder, service, mut harness) =
        (Folder::default(), Service::default(), Harness::new::<job>());
    let code = || match Lines::read(folder.path("in")) {
        lines if by_call => {
            lines.call(|item, id| service.take(item, id)).write(Csv::create(folder.path("out")))
        }
        lines => lines.write(&service),
    };
    folder.write("in", before.replace(' ', "\n") + "\n");
    assert_eq!(harness.run(|| job(&code)).unwrap().status, Status::Failed);
    let sent = service.items();
    folder.write("in", edited.replace(' ', "\n") + "\n");
    let run = harness.run(|| job(&code)).unwrap().report;
    if run.exit_code == Some(6) {
        assert_eq!(service.items(), sent);
    }
    run.error.map_or(Ok(service.items()), Err)
}

#[test]
fn a_line_that_shifts_what_was_sent_beyond_the_checkpoint_is_refused() {
    for by_call in [true, false] {
        for edited in ["b c d", "z a b c d"] {
            let refusal = after_editing("a b bad d", edited, by_call).unwrap_err();
            assert_mentions(refusal, &["in, line", "new id", "--force"]);
        }
        assert_eq!(after_editing("a b bad a", "a b c a", by_call).unwrap(), "a a b c");
    }
}

#[test]
fn the_line_of_a_failed_call_may_go_but_one_that_was_taken_may_not_change() {
    assert_eq!(after_editing("a b bad d", "a b d", true).unwrap(), "a b d");
    assert_mentions(after_editing("a b bad", "a B c", true).unwrap_err(), &["in, line 2"]);
}

#[test]
fn what_was_sent_is_known_after_a_crash_too() {
    let (folder, service, mut harness) =
        (Folder::default(), Service::default(), Harness::new::<job>());
    let code = || {
        Lines::read(folder.path("in"))
            .call(|item, id| service.take(item, id))
            .write(&mut Vec::new())
    };
    folder.write("in", "a\nb\nc\n");
    harness.crash_at(Point::Chunk("send", 1)).run(|| job(&code)).unwrap();
    folder.write("in", "b\nc\n");
    assert_eq!(
        (harness.run(|| job(&code)).unwrap().exit_code, &*service.items()),
        (Some(6), "a b c")
    );
}

#[test]
fn what_a_writer_had_of_any_chunk_is_known_after_a_crash() {
    let mut refusals = 0;
    for write in 2.. {
        let (folder, service, mut harness) =
            (Folder::default(), Service::default(), Harness::new::<job>());
        let code = || Lines::read(folder.path("in")).write(&service);
        harness.options(RunOptions::new().chunk_size(2));
        folder.write("in", "a\nb\nc\nd\ne\n");
        harness.crash_at(Point::BeforeWrite(write)).run(|| job(&code)).unwrap();
        if service.items().contains('e') {
            break;
        }
        folder.write("in", "a\nb\nd\ne\n");
        refusals += usize::from(harness.run(|| job(&code)).unwrap().exit_code == Some(6));
        assert!(service.items().matches('d').count() <= 1, "{write}");
    }
    assert!(refusals > 0);
}

#[test]
fn a_redo_of_a_step_that_has_sent_items_takes_force() {
    let (service, mut harness) = (Service::default(), Harness::new::<job>());
    let code = || vec!["a", "bad"].call(|item, id| service.take(item, id)).write(&mut Vec::new());
    harness.run(|| job(&code)).unwrap();
    let redo = || harness.operator().unwrap().redo(1, "send", Redo::Onwards).unwrap();
    assert_mentions(redo().apply().unwrap_err(), &["again under new ids", "--force"]);
    redo().force().apply().unwrap();
}

#[test]
fn an_items_id_does_not_depend_on_whether_its_sibling_was_skipped() {
    let (service, declined, mut harness) =
        (Service::default(), Mutex::new(true), Harness::new::<job>());
    let code = || {
        let approve = |item: &String, _: &str| {
            ensure!(item != "a" || !std::mem::take(&mut *declined.lock()), "declined");
            Ok(item.clone())
        };
        let items =
            vec!["a b bad"].flat_map(|line| line.split(' ').map(String::from)).call(approve);
        items.write(&service)
    };
    for expected in ["b", "a b"] {
        harness.run(|| job(&code)).unwrap();
        assert_eq!(service.items(), expected);
    }
}

#[test]
fn a_joined_record_that_is_fixed_gets_another_id() {
    let (folder, ids, mut harness) =
        (Folder::default(), Mutex::new(Vec::new()), Harness::new::<job>());
    let code = || {
        let joined = Lines::read(folder.path("in")).merge_join(
            Vec::<String>::new(),
            Clone::clone,
            Clone::clone,
        );
        let fail = |_: &_, id: &str| {
            ids.lock().push(id.to_owned());
            Err::<(), _>(anyhow!("down")).transient()
        };
        joined.call(fail).write(&mut Vec::new())
    };
    for text in ["wrong\n", "wrong\n", "right\n"] {
        folder.write("in", text);
        harness.run(|| job(&code)).unwrap();
    }
    let ids = ids.into_inner();
    assert!(ids[0] == ids[1] && ids[1] != ids[2], "{ids:?}");
}

#[test]
fn pipelines_in_a_plain_step_keep_their_ids_whichever_of_them_an_attempt_repeats() {
    #[step]
    fn plain(code: Code) -> Result<Counts> {
        code()
    }
    #[job]
    fn plainly(#[param(from = &|| bail!("none"))] code: Code<'_>) -> Result<Counts> {
        plain(code)
    }
    let (folder, service, mut harness) =
        (Folder::default(), Service::default(), Harness::new::<plainly>());
    let code = || {
        if folder.read("in").contains("bad") {
            vec!["x".to_owned()].write(&service)?;
        }
        for _ in 0..2 {
            vec!["y"].call(|item, id| service.take(item, id)).write(&mut Vec::new())?;
        }
        let lines = folder.read("in").replace("bad", "old").replace('b', "new");
        Vec::from_iter(lines.lines().map(str::to_uppercase)).write(&service)?;
        Lines::read(folder.path("in")).write(&service)
    };
    for (text, status) in [("a\nbad\n", Status::Failed), ("a\nb\n", Status::Completed)] {
        folder.write("in", text);
        assert_eq!(harness.run(|| plainly(&code)).unwrap().status, status);
    }
    assert_eq!(service.items(), "A NEW OLD a b x y y");
}
