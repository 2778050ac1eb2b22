//! What a restart makes of spills.

use std::fs;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::*;

/// Sorts `in.csv` by cents, and counts how many records it has looked at.
fn sorting<'a>(folder: &'a Folder, seen: &'a AtomicU32) -> impl Fn() -> Result<Counts> + Sync + 'a {
    || {
        Csv::read(folder.path("in.csv"))
            .filter(|_: &Sale| seen.fetch_add(1, Relaxed) < u32::MAX)
            .sorted_by_key(|sale| sale.cents)
            .write(Csv::create(folder.path("out.csv")))
    }
}

/// With the file that a sort must make of it.
fn input() -> (Folder, String) {
    let (folder, mut sorted) = (Folder::default(), sales(100, 9));
    folder.write("in.csv", csv(&sorted));
    sorted.sort_by_key(|sale| sale.cents);
    (folder, csv(&sorted))
}

#[test]
fn each_phase_goes_on_where_it_was_and_is_named() {
    let ((folder, sorted), seen, mut site) = (input(), AtomicU32::new(0), Site::new());
    site.harness.options(RunOptions::new().threads(1));
    let body = sorting(&folder, &seen);
    for (chunk, phase, counts) in
        [(5, "1 of 2: sorting", [40, 0]), (14, "2 of 2: writing", [100, 30])]
    {
        site.harness.crash_at(Point::Chunk("work", chunk));
        let step = &site.run(&body).steps[0];
        assert_eq!(
            (step.phase.as_deref(), [step.counts.read, step.counts.written]),
            (Some(phase), counts)
        );
    }
    seen.store(0, Relaxed);
    fs::remove_file(folder.path("in.csv")).unwrap();
    site.complete(&body);
    assert_eq!((folder.read("out.csv"), seen.load(Relaxed)), (sorted, 0));
}

#[test]
fn a_stop_spills_what_has_been_read() {
    let ((folder, sorted), seen, mut site) =
        (input(), AtomicU32::new(0), Site::with_memory(1 << 30));
    site.harness.stop_at(Point::Chunk("work", 7));
    assert_eq!(site.run(&sorting(&folder, &seen)).status, Status::Stopped);
    seen.store(0, Relaxed);
    site.complete(&sorting(&folder, &seen));
    assert_eq!((folder.read("out.csv"), seen.into_inner()), (sorted, 30));
}

#[test]
fn slow_work_is_spilled_after_a_while() {
    let (folder, Site { harness, spills }) = (Folder::default(), Site::new());
    let spill_folder = spills.path("");
    let mut site = Site { harness: harness.checkpoint_interval(Duration::from_millis(1)), spills };
    struct UntilSpilled(std::path::PathBuf, u32);
    impl Reader for UntilSpilled {
        type Item = u32;
        type Position = u32;

        fn read(&mut self) -> Result<Option<u32>> {
            std::thread::sleep(Duration::from_millis(1));
            self.1 += 1;
            ensure!(self.1 < 60_000, "nothing has been spilled");
            Ok(fs::read_dir(&self.0)?.next().is_none().then_some(self.1))
        }

        fn position(&self) -> u32 {
            self.1
        }

        fn seek(&mut self, _: u32) -> Result<()> {
            bail!("it is not resumed")
        }
    }
    let body = || {
        UntilSpilled(spill_folder.clone(), 0)
            .sorted_by_key(|n| *n)
            .write(Csv::create(folder.path("out")))
    };
    assert!(site.complete(&body).written > 0);
}

fn crashed_in_the_merge(body: Body) -> Site {
    let mut site = Site::new();
    site.harness.crash_at(Point::Chunk("work", 14));
    assert_eq!(site.run(body).status, Status::Crashed);
    site
}

#[test]
fn abandon_removes_the_spills() {
    let ((folder, _), seen) = (input(), AtomicU32::new(0));
    let site = crashed_in_the_merge(&sorting(&folder, &seen));
    assert!(!site.spills.names().is_empty());
    site.harness.operator().unwrap().abandon(1).unwrap();
    assert_eq!((site.spills.names(), folder.names()), (vec![], vec!["in.csv".into()]));
}

#[job]
fn forgiving(#[param(from = &|| bail!("no body"))] body: Body<'_>) -> Result<bool> {
    if let Err(_error) = work(body) {
        return Ok(false);
    }
    Ok(true)
}

#[test]
fn a_run_that_completes_past_a_failed_sort_leaves_no_spills() {
    let ((folder, _), seen, spills) = (input(), AtomicU32::new(0), Folder::default());
    let mut harness = Harness::new::<forgiving>().spill_folder(spills.path(""));
    let trial =
        harness.fail_at(Point::Chunk("work", 14)).run(|| forgiving(&sorting(&folder, &seen)));
    assert_eq!((trial.unwrap().returned, spills.names()), (Some(false), vec![]));
}

#[test]
fn a_changed_spill_is_refused_and_a_lost_one_is_made_again() {
    let ((folder, sorted), seen) = (input(), AtomicU32::new(0));
    let body = sorting(&folder, &seen);
    let mut site = crashed_in_the_merge(&body);
    for name in site.spills.names() {
        let mut bytes = fs::read(site.spills.path(&name)).unwrap();
        bytes[20] ^= 1;
        site.spills.write(&name, bytes);
    }
    site.fail(&body, &["is missing or has changed", "redo 1 work"]);
    site.spills.names().iter().for_each(|name| fs::remove_file(site.spills.path(name)).unwrap());
    site.complete(&body);
    assert_eq!(folder.read("out.csv"), sorted);
}

struct Service<'a>(&'a Mutex<Vec<(String, u32)>>);

impl Writer for Service<'_> {
    type Item = Sale;

    fn write(&mut self, chunk: &Chunk<Sale>) -> Result<()> {
        self.0.lock().extend(chunk.with_ids().map(|(id, sale)| (id, sale.id)));
        Ok(())
    }
}

#[test]
fn a_service_gets_each_item_under_one_id_wherever_the_run_crashes() {
    for write in 1..25 {
        let (sent, mut site) = (Mutex::new(Vec::new()), Site::with_memory(1 << 30));
        let body = || sales(50, 9).sorted_by_key(|sale| sale.cents).write(Service(&sent));
        site.survive(Point::AfterWrite(write), &body);
        let mut sent = sent.into_inner();
        sent.sort();
        sent.dedup();
        assert_eq!((sent.len(), site.spills.names().len()), (50, 0), "at write {write}");
    }
}

#[test]
fn a_lost_spill_is_refused_once_items_have_been_sent() {
    let sent = Mutex::new(Vec::new());
    let body = || sales(100, 9).sorted_by_key(|sale| sale.cents).write(Service(&sent));
    let mut site = crashed_in_the_merge(&body);
    fs::remove_file(site.spills.path(&site.spills.names()[0])).unwrap();
    site.fail(&body, &["which holds the work so far, is gone"]);
}

#[test]
fn a_row_that_fails_after_the_sort_can_be_mended_where_it_stands() {
    let (folder, mut site) = (Folder::default(), Site::new());
    folder.write("in.csv", "id,shop,cents\n1,b,5\n2,a,-7\n");
    let checked =
        |(): &mut (), sale: Sale| if sale.cents < 0 { bail!("negative") } else { Ok([sale]) };
    let body = || {
        let sorted =
            Csv::read(folder.path("in.csv")).sorted_by_key(|sale: &Sale| sale.shop.clone());
        sorted.scan((), checked).write(Csv::create(folder.path("out.csv")))
    };
    site.fail(&body, &["in.csv, line 3: negative"]);
    folder.edit("in.csv", "-7", "7");
    site.complete(&body);
    assert_eq!(folder.read("out.csv"), "id,shop,cents\n2,a,7\n1,b,5\n");
}

#[test]
fn an_input_that_changes_after_a_crash_is_refused() {
    let ((folder, _), seen) = (input(), AtomicU32::new(0));
    let body = sorting(&folder, &seen);
    let mut site = crashed_in_the_merge(&body);
    folder.write("in.csv", csv(&sales(5, 9)));
    batch_tests::assert_mentions(
        site.harness.run(|| nightly(&body)).unwrap_err(),
        &["in.csv has changed"],
    );
}

#[test]
fn the_other_side_of_a_join_is_opened_first_and_never_replaced() {
    let ((folder, _), seen) = (input(), AtomicU32::new(0));
    let join = |other: &str| {
        sales(5, 9)
            .filter(|_| seen.fetch_add(1, Relaxed) < u32::MAX)
            .join_by(Csv::read::<Sale>(folder.path(other)), |sale| sale.id, |sale| sale.id)
            .write(JsonLines::create(folder.path("in.csv")))
    };
    Site::new().fail(&|| join("none.csv"), &["cannot read", "none.csv"]);
    Site::new().fail(&|| join("in.csv"), &["its output would replace it"]);
    assert_eq!(seen.into_inner(), 0);
}

#[test]
fn a_total_keeps_its_id_although_it_is_made_again() {
    let (ids, mut site) = (Mutex::new(std::collections::BTreeSet::new()), Site::new());
    let body = || {
        let add = |ids: &mut std::collections::HashSet<u32>, sale: &Sale| _ = ids.insert(sale.id);
        let groups = sales(200, 5).aggregate(|sale| sale.shop.clone(), Default::default(), add);
        let sent = groups.call(|_, id| Ok(ids.lock().insert(id.to_owned())));
        sent.fold_with_counts((), |(), _| {}).map(|folded| folded.1)
    };
    site.survive(Point::Chunk("work", 21), &body);
    assert_eq!(ids.into_inner().len(), 5);
}

#[step]
fn plain(body: Body) -> Result<Counts> {
    body()
}

#[job]
fn plainly(#[param(from = &|| bail!("no body"))] body: Body<'_>) -> Result<Counts> {
    plain(body)
}

#[test]
fn a_sort_in_a_plain_step_sends_the_same_ids_in_each_attempt() {
    let (sent, mut harness) = (Mutex::new(Vec::new()), Harness::new::<plainly>());
    let body = || sales(5, 9).sorted_by_key(|sale| sale.cents).write(Service(&sent));
    harness.crash_at(Point::Unrecorded("plain")).run(|| plainly(&body)).unwrap();
    harness.run(|| plainly(&body)).unwrap();
    let sent = sent.into_inner();
    assert_eq!(sent[..5], sent[5..]);
}
