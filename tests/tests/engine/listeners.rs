use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use batch_core::prelude::*;
use batch_core::testing::Harness;
use batch_core::{Error, Phase, Reject, Status};
use batch_tests::Folder;
use parking_lot::Mutex;

use crate::scenario::*;

/// Writes down what it hears, and fails at the event that it is told to.
#[derive(Clone, Default)]
pub struct Ear {
    heard: Arc<Mutex<Vec<String>>>,
    pub fails_at: &'static str,
}

impl Ear {
    fn hear(&self, event: String) -> Result<()> {
        ensure!(event != self.fails_at, "deaf");
        self.heard.lock().push(event);
        Ok(())
    }

    pub fn take(&self) -> String {
        std::mem::take(&mut *self.heard.lock()).join(", ")
    }
}

impl Listener for Ear {
    fn before_job(&self, job: &str) -> Result<()> {
        self.hear(format!("{job} begins"))
    }
    fn after_job(&self, job: &str, outcome: &Outcome) -> Result<()> {
        self.hear(format!("{job} {}", outcome.status))
    }
    fn before_step(&self, step: &str) -> Result<()> {
        self.hear(format!("{step} begins"))
    }
    fn after_step(&self, step: &str, outcome: &Outcome) -> Result<()> {
        let read =
            Some(outcome.counts.read).filter(|&read| read > 0).map(|read| format!(" with {read}"));
        self.hear(format!("{step} {}{}", outcome.status, read.unwrap_or_default()))
    }
    fn before_partition(&self, key: &str) -> Result<()> {
        self.hear(format!("part {key} begins"))
    }
    fn after_partition(&self, key: &str, outcome: &Outcome) -> Result<()> {
        self.hear(format!("part {key} {}", outcome.status))
    }
    fn before_chunk(&self, _: &str, counts: &Counts) -> Result<()> {
        self.hear(format!("from {}", counts.written))
    }
    fn after_chunk(&self, _: &str, counts: &Counts) -> Result<()> {
        self.hear(format!("to {}", counts.written))
    }
    fn on_chunk_error(&self, _: &str, phase: Phase, error: &Error) {
        self.hear(format!("{phase} error {}", error.root_cause())).unwrap();
    }
    fn on_skip(&self, _: &str, reject: &Reject, _: &Error) -> Result<()> {
        self.hear(format!("{} skip {}", reject.phase, reject.position))
    }
    fn on_retry(&self, _: &str, phase: Option<Phase>, attempt: u32, _: &Error) -> Result<()> {
        self.hear(format!(
            "{} retry {attempt}",
            phase.map_or("step".into(), |phase| phase.to_string())
        ))
    }
}

#[job(listener = ear.clone())]
fn two_steps(
    #[param(from = &World::default())] w: &World,
    #[param(from = &Ear::default())] ear: &Ear,
) -> Result<()> {
    a(w)?;
    b(w)?;
    Ok(())
}

#[test]
fn s25_hooks_nest_and_replays_are_silent() {
    let (mut harness, world, ear) =
        (Harness::new::<two_steps>(), World::new("b: !"), Ear::default());
    harness.run(|| two_steps(&world, &ear)).unwrap();
    assert_eq!(
        ear.take(),
        "two_steps begins, a begins, a COMPLETED, b begins, b FAILED, two_steps FAILED"
    );
    harness.run(|| two_steps(&world, &ear)).unwrap();
    assert_eq!(ear.take(), "two_steps begins, b begins, b COMPLETED, two_steps COMPLETED");

    two_steps(&world, &ear).unwrap();
    assert_eq!(
        ear.take(),
        "two_steps begins, a begins, a COMPLETED, b begins, b COMPLETED, two_steps COMPLETED"
    );
}

#[test]
fn a_listeners_error_fails_the_job_but_repeats_no_step() {
    for fails_at in ["two_steps begins", "a begins", "a COMPLETED", "two_steps COMPLETED"] {
        let (mut harness, world) = (Harness::new::<two_steps>(), World::default());
        let trial = harness.run(|| two_steps(&world, &Ear { fails_at, ..Ear::default() })).unwrap();
        assert_eq!(
            (trial.status, trial.error.as_deref()),
            (Status::Failed, Some("a listener failed: deaf"))
        );
        assert_eq!(
            harness.run(|| two_steps(&world, &Ear::default())).unwrap().status,
            Status::Completed
        );
        assert_eq!(*world.ran.lock(), ["a", "b"]);
    }
}

#[test]
fn s38_only_partitions_with_work_are_announced() {
    scenario!(fn job(w) -> String {
        partition!(limit = 1, for _key in 0..2 { a(w) })?;
        b(w)
    });
    let (world, ear) = (World::new("a[0]: !"), Ear::default());
    let mut harness = Harness::new::<job>().listener(ear.clone());
    harness.run(|| job(&world)).unwrap();
    assert_eq!(
        ear.take(),
        "job begins, part 0 begins, a[0] begins, a[0] FAILED, part 0 FAILED, \
         part 1 begins, a[1] begins, a[1] COMPLETED, part 1 COMPLETED, job FAILED"
    );
    harness.run(|| job(&world)).unwrap();
    assert_eq!(
        ear.take(),
        "job begins, part 0 begins, a[0] begins, a[0] COMPLETED, part 0 COMPLETED, b begins, b COMPLETED, job COMPLETED"
    );
}

#[test]
fn a_steps_listener_hears_of_its_retries() {
    #[step(retry(limit = 2), listener = ear.clone())]
    fn shaky(w: &World, ear: &Ear) -> Result<String> {
        w.act()
    }
    let ear = Ear::default();
    shaky(&World::new("shaky: ! !"), &ear).unwrap();
    assert_eq!(ear.take(), "shaky begins, step retry 1, step retry 2, shaky COMPLETED");
}

struct Deaf;

impl Listener for Deaf {}

/// Passes the first chunk on to a listener that lacks the hook, and the others to one that has it.
struct Relay(Ear);

impl Listener for Relay {
    fn after_chunk(&self, step: &str, counts: &Counts) -> Result<()> {
        let inner: &dyn Listener = if counts.commits == 1 { &Deaf } else { &self.0 };
        inner.after_chunk(step, counts)
    }
}

#[test]
fn only_a_listener_with_a_chunk_hook_has_chunks_written_singly() {
    #[chunk(size = 1)]
    fn pack(output: &Path) -> Result<Counts> {
        vec!["the same line, again and again"; 5000].write(Lines::create(output))
    }
    #[job]
    fn job(#[param(from = Path::new(""))] output: &Path) -> Result<Counts> {
        pack(output)
    }
    // Each write is compressed on its own, so the size tells how many there were.
    let size_with = |harness: Harness| {
        let mut harness = harness.checkpoint_interval(Duration::from_secs(60));
        let folder = Folder::default();
        let output = folder.path("out.txt.gz");
        assert_eq!(harness.run(|| job(&output)).unwrap().returned.unwrap().commits, 5000);
        output.metadata().unwrap().len()
    };
    let ear = Ear::default();
    let singly = size_with(Harness::new::<job>().listener(Relay(ear.clone())));
    assert_eq!(ear.take().matches("to ").count(), 4999);
    let together = size_with(Harness::new::<job>().listener(Deaf));
    assert!(together < singly / 2, "{together} and {singly}");
}

#[test]
fn a_listener_and_a_step_know_the_run() {
    struct Herald;
    static HEARD: std::sync::Mutex<Vec<String>> = std::sync::Mutex::new(Vec::new());
    fn note() -> Result<()> {
        let context = StepContext::current();
        let params = serde_json::to_string(&context.params())?;
        HEARD.lock().unwrap().push(format!("{:?} {params}", context.run_id()));
        Ok(())
    }
    impl Listener for Herald {
        fn before_job(&self, _: &str) -> Result<()> {
            note()
        }
        fn after_step(&self, _: &str, _: &Outcome) -> Result<()> {
            note()
        }
        fn after_job(&self, _: &str, _: &Outcome) -> Result<()> {
            note()
        }
    }
    #[step]
    fn inner() -> Result<()> {
        note()
    }
    #[step]
    fn outer() -> Result<()> {
        inner()
    }
    #[job(listener = Herald)]
    fn heralded(_day: u8) -> Result<()> {
        outer()
    }

    let store = Arc::new(batch_core::store::MemoryStore::default());
    let operator = batch_core::Operator::with_store(store, batch_core::jobs![heralded]).unwrap();
    let params = batch_core::Params::new().with("day", "7");
    operator.start("heralded", &params, &Default::default()).unwrap().wait().unwrap();
    let mut heard = std::mem::take(&mut *HEARD.lock().unwrap());
    assert!(heard.len() >= 4);
    heard.dedup();
    assert_eq!(heard, [r#"Some(1) {"day":7}"#]);
    note().unwrap();
    assert_eq!(*HEARD.lock().unwrap(), ["None {}"]);
}
