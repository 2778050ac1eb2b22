//! The conformance test finds connectors that are almost right.

use std::collections::VecDeque;
use std::sync::Arc;

use batch_core::connect::*;
use batch_core::prelude::*;
use batch_core::testing::conformance;
use batch_tests::assert_mentions;
use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// Each sync covers only what the one before it should have.
    SyncsLate,
    KeepsTheTail,
    FlushesOnlyWhenDropped,
}

/// A log on a disk, of which only the first `durable` items survive a power cut.
#[derive(Default)]
struct Disk {
    items: Vec<u32>,
    durable: usize,
    due: usize,
}

#[derive(Clone)]
struct Log {
    disk: Arc<Mutex<Disk>>,
    buffer: Vec<u32>,
    flaw: Flaw,
}

impl Log {
    fn flush(&mut self) {
        self.disk.lock().items.append(&mut self.buffer);
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Destination<u32> for Log {
    type Encoder = AsIs;
    type Sink = Self;

    fn open(self, _: &mut Opening, saved: Option<usize>) -> Result<(AsIs, Self)> {
        if self.flaw != Flaw::KeepsTheTail {
            self.disk.lock().items.truncate(saved.unwrap_or(0));
        }
        Ok((AsIs, self))
    }
}

impl Sink for Log {
    type Batch = VecDeque<u32>;
    type State = usize;

    fn write(&mut self, batch: &mut VecDeque<u32>, delivery: &mut Delivery) -> Result<()> {
        self.buffer.extend(batch.range(delivery.items()));
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<usize> {
        if self.flaw != Flaw::FlushesOnlyWhenDropped {
            self.flush();
        }
        Ok(self.disk.lock().items.len() + self.buffer.len())
    }

    fn syncer(&self) -> Syncer {
        let (disk, flaw) = (self.disk.clone(), self.flaw);
        Box::new(move || {
            let disk = &mut *disk.lock();
            let earlier = std::mem::replace(&mut disk.due, disk.items.len());
            disk.durable = if flaw == Flaw::SyncsLate { earlier } else { disk.due };
            Ok(())
        })
    }
}

impl conformance::Target for Log {
    type Item = u32;

    fn destination(&self) -> Result<impl Destination<u32>> {
        Ok(self.clone())
    }

    fn contents(&self) -> Result<Vec<u32>> {
        Ok(self.disk.lock().items.clone())
    }

    fn lose_power(&self) {
        let disk = &mut *self.disk.lock();
        disk.items.truncate(disk.durable);
    }
}

fn check(flaw: Flaw) -> Result<()> {
    conformance::sink(&[1, 2, 3, 4, 5, 6, 7], || {
        Ok(Log { disk: Arc::default(), buffer: Vec::new(), flaw })
    })
}

#[test]
fn a_sink_that_syncs_too_late_or_goes_back_wrongly() {
    check(Flaw::None).unwrap();
    assert_mentions(
        check(Flaw::SyncsLate).unwrap_err(),
        &["after a power cut", "Some(4) instead of Some(1)"],
    );
    assert_mentions(
        check(Flaw::KeepsTheTail).unwrap_err(),
        &["after a kill", "Some(1) instead of Some(4)"],
    );
    assert_mentions(
        check(Flaw::FlushesOnlyWhenDropped).unwrap_err(),
        &["after a kill", "4 items have arrived of 7"],
    );
}

/// Counts to 7, and resumes so many records off.
struct Counter(i32, i32);

impl Reader for Counter {
    type Item = i32;
    type Position = i32;

    fn read(&mut self) -> Result<Option<i32>> {
        self.0 += 1;
        Ok((self.0 <= 7).then_some(self.0))
    }

    fn position(&self) -> i32 {
        self.0
    }

    fn seek(&mut self, position: i32) -> Result<()> {
        self.0 = position + self.1;
        Ok(())
    }
}

#[test]
fn a_source_that_resumes_one_record_off() {
    let check =
        |off| conformance::source(&[1, 2, 3, 4, 5, 6, 7], || Ok(move || Ok(Counter(0, off))));
    check(0).unwrap();
    assert_mentions(check(1).unwrap_err(), &["after the first 3 comes Some(5) instead of Some(4)"]);
    assert_mentions(
        check(-1).unwrap_err(),
        &["after the first 3 comes Some(3) instead of Some(4)"],
    );
}
