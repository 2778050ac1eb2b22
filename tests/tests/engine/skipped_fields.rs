//! A resume outside a test, of a state that serde saves only in part.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use batch_core::operator::{RunOptions, RunReport};
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::{JobDefinition, Operator, Params, jobs};
use batch_tests::assert_mentions;
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
struct Distinct {
    count: usize,
    #[serde(skip)]
    seen: BTreeSet<u32>,
}

impl Distinct {
    fn add(&mut self, n: u32) -> usize {
        self.count += usize::from(self.seen.insert(n % 10));
        self.count
    }
}

/// Twenty numbers, of which the eleventh fails in the step's first attempt.
fn numbers() -> Result<impl Pipeline<Item = u32>> {
    let step = StepContext::current();
    let is_first = step.saved::<()>()?.is_none();
    step.save(&())?;
    Ok(Vec::from_iter(0..20).try_map(move |n| {
        ensure!(n != 10 || !is_first, "not yet");
        Ok(n)
    }))
}

struct Sink;

impl Writer for Sink {
    type Item = usize;

    fn write(&mut self, _: &Chunk<usize>) -> Result<()> {
        Ok(())
    }
}

/// Fails the job once, and returns what runs it again, with or without `--force`.
fn failed(jobs: &'static [JobDefinition]) -> impl Fn(bool) -> RunReport {
    let operator = Operator::with_store(Arc::new(MemoryStore::default()), jobs).unwrap();
    let run = move |force| {
        let options = if force { RunOptions::new().force() } else { RunOptions::new() };
        operator.start("job", &Params::new(), &options).unwrap().wait().unwrap()
    };
    assert_mentions(run(false).error.unwrap(), &["not yet"]);
    run
}

#[test]
fn a_pipeline_starts_over_rather_than_go_on_with_part_of_its_state() {
    #[chunk(size = 1)]
    fn count() -> Result<usize> {
        let add = |all: &mut BTreeMap<u8, Option<Distinct>>, n| {
            all.entry(0).or_default().get_or_insert_default().add(n);
        };
        Ok(numbers()?.fold(BTreeMap::new(), add)?.into_values().flatten().map(|d| d.count).sum())
    }
    #[job]
    fn job() -> Result<usize> {
        count()
    }
    assert_eq!(failed(jobs![job])(false).value, Some(10.into()));
}

#[test]
fn it_is_refused_if_it_has_had_an_effect() {
    #[chunk(size = 1)]
    fn count() -> Result<u64> {
        let counts = numbers()?.scan(Distinct::default(), |state, n| Ok([state.add(n)]));
        Ok(counts.write(Sink)?.written)
    }
    #[job]
    fn job() -> Result<u64> {
        count()
    }
    let run = failed(jobs![job]);
    let refused = run(false);
    assert_eq!(refused.exit_code, Some(6));
    assert_mentions(refused.error.unwrap(), &["first 10 records", "`#[serde(skip)]`", "--force"]);
    assert_eq!(run(true).value, Some(20.into()));
}

#[test]
fn so_is_a_step_that_has_saved_part_of_its_state() {
    #[step]
    fn count() -> Result<usize> {
        let step = StepContext::current();
        let Some(mut state) = step.saved::<Distinct>()? else {
            step.save(&Distinct { count: 1, seen: [7].into() })?;
            bail!("not yet");
        };
        Ok(state.add(7))
    }
    #[job]
    fn job() -> Result<usize> {
        count()
    }
    let run = failed(jobs![job]);
    assert_eq!([run(false).exit_code, run(true).exit_code], [Some(6), Some(0)]);
}

#[test]
fn an_alias_hides_no_skipped_field_and_one_that_is_never_written_counts() {
    #[derive(Default, Deserialize, Serialize)]
    struct Renamed {
        #[serde(alias = "total")]
        count: usize,
        #[serde(skip)]
        seen: BTreeSet<u32>,
    }
    #[derive(Default, Deserialize, Serialize)]
    struct Unwritten {
        #[serde(default, skip_serializing)]
        seen: BTreeSet<u32>,
        count: usize,
    }
    macro_rules! distinct {
        ($state:ident) => {{
            #[chunk(size = 1)]
            fn count() -> Result<usize> {
                let add = |it: &mut $state, n| it.count += usize::from(it.seen.insert(n % 10));
                Ok(numbers()?.fold($state::default(), add)?.count)
            }
            #[job]
            fn job() -> Result<usize> {
                count()
            }
            failed(jobs![job])(false).value
        }};
    }
    assert_eq!([distinct!(Renamed), distinct!(Unwritten)], [Some(10.into()), Some(10.into())]);
}

#[test]
fn padding_and_other_room_do_not_pass_for_a_skipped_field() {
    #[derive(Default, Deserialize, Serialize)]
    #[repr(C, align(64))]
    struct Padded(u8, u64, u8, #[serde(skip)] PhantomData<u64>);
    #[derive(Deserialize, Serialize)]
    enum Uneven {
        Small { n: u8 },
        Large(String),
    }
    #[derive(Default, Deserialize, Serialize)]
    struct Whole {
        #[serde(alias = "spaced")]
        padded: Box<Padded>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        absent: Vec<u8>,
        others: Option<(Uneven, Duration, RangeInclusive<u64>)>,
    }
    #[chunk(size = 1)]
    fn count() -> Result<u64> {
        let others = Some((Uneven::Small { n: 1 }, Duration::ZERO, 0..=1));
        let state = Whole { others, ..Whole::default() };
        Ok(numbers()?.scan(state, |_, _| Ok([0])).write(Sink)?.written)
    }
    #[job]
    fn job() -> Result<u64> {
        count()
    }
    assert_eq!(failed(jobs![job])(false).value, Some(20.into()));
}
