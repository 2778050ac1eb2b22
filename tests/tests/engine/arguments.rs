//! Which arguments are data and which are services. These tests are built with serde's feature `rc`.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};

#[test]
fn what_is_shared_so_that_it_can_change_stays_a_service() {
    type Log = Option<Arc<Mutex<Vec<u8>>>>;
    #[step]
    fn note(calls: &Arc<AtomicU32>, log: Log) -> Result<u32> {
        log.iter().for_each(|log| log.lock().unwrap().push(1));
        Ok(calls.fetch_add(1, Ordering::Relaxed))
    }
    #[job]
    fn job(
        #[param(from = &Arc::default())] calls: &Arc<AtomicU32>,
        #[param(from = None)] log: Log,
    ) -> Result<u32> {
        note(calls, log)
    }
    let (calls, log, mut harness) = (Arc::default(), Some(Arc::default()), Harness::new::<job>());
    harness.crash_at(Point::After("note")).run(|| job(&calls, log.clone())).unwrap();
    let resumed = harness.run(|| job(&calls, log.clone())).unwrap();
    assert_eq!((resumed.error.as_ref(), resumed.returned), (None, Some(0)));
}

#[test]
fn shared_data_is_compared_from_the_first_build_that_can_see_it() {
    struct Opaque;
    #[step(name = "convert")]
    fn blind(_rate: Arc<Opaque>, cents: u32) -> Result<u32> {
        Ok(cents)
    }
    #[job(name = "job")]
    fn without_rc() -> Result<u32> {
        blind(Arc::new(Opaque), 5)
    }
    #[step]
    fn convert(_rate: Arc<u32>, cents: u32) -> Result<u32> {
        bail!("no bank takes {cents} today")
    }
    #[job]
    fn job(#[param(from = 0)] rate: u32) -> Result<u32> {
        convert(Arc::new(rate), 5)
    }
    let mut harness = Harness::new::<without_rc>();
    harness.crash_at(Point::Unrecorded("convert")).run(without_rc).unwrap();
    let mut harness = harness.rebuilt::<job>();
    let codes = [1, 1, 2].map(|rate| harness.run(|| job(rate)).unwrap().exit_code);
    assert_eq!(codes, [Some(1), Some(1), Some(6)]);
}

#[test]
fn the_body_may_make_data_and_wrap_services() {
    struct Rates(u32);
    impl Rates {
        fn flat(rate: u32) -> Self {
            Self(rate)
        }
    }
    #[step]
    fn add(rates: &Rates, more: &[u32], later: &dyn Fn() -> Rates) -> Result<u32> {
        Ok(rates.0 + more.iter().sum::<u32>() + later().0)
    }
    #[job]
    fn job(#[param(from = None)] given: Option<Rates>) -> Result<u32> {
        let (given, made) = (Box::new(given.context("no rates")?), Rates::flat(2));
        let sum = add(&given, &Vec::from([made.0]), &|| Rates::flat(4))?;
        'again: { add(&pure!(Rates::flat(8)), &[sum], &|| Rates(16)) }
    }
    assert_eq!(job(Some(Rates(1))).unwrap(), 31);
}
