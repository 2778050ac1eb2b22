//! A system that has transactions but no SQL, as a document store does.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use batch_core::connect::*;
use batch_core::prelude::*;
use batch_core::testing::conformance;
use batch_tests::assert_mentions;
use parking_lot::Mutex;

use crate::{Work, harness, nightly};

#[derive(Default)]
struct Server {
    documents: Vec<i32>,
    claims: HashMap<String, Claim>,
    /// The commit after so many more is applied, but its answer is lost.
    loses_answer_in: Option<usize>,
}

#[derive(Clone, Default)]
struct Collection(Arc<Mutex<Server>>);

struct Session {
    server: Collection,
    pending: Vec<i32>,
    /// `None` if it has no savepoints.
    marks: Option<Vec<usize>>,
}

impl Session {
    fn follows(&self, claim: &Claim) -> bool {
        self.server.0.lock().claims.get(&claim.step).map_or(0, |stored| stored.sequence) + 1
            == claim.sequence
    }
}

impl Transaction for Session {
    fn read(&mut self, claim: &Claim) -> Result<Option<Claim>> {
        Ok(self.server.0.lock().claims.get(&claim.step).cloned())
    }

    fn swap(&mut self, claim: &Claim) -> Result<bool> {
        let follows = self.follows(claim);
        self.server.0.lock().claims.extend(follows.then(|| (claim.step.clone(), claim.clone())));
        Ok(follows)
    }

    fn begin(&mut self, claim: Option<&Claim>) -> Result<bool> {
        Ok(claim.is_none_or(|claim| self.follows(claim)))
    }

    fn commit(&mut self, claim: Option<&Claim>) -> Result<()> {
        ensure!(claim.map_or(Ok(true), |claim| self.swap(claim))?, "write conflict");
        let server = &mut *self.server.0.lock();
        server.documents.append(&mut self.pending);
        let is_lost = server.loses_answer_in == Some(0);
        server.loses_answer_in = server.loses_answer_in.and_then(|commits| commits.checked_sub(1));
        if is_lost { Err(ConnectionFault::error("no answer")) } else { Ok(()) }
    }

    fn abort(&mut self) {
        self.pending.clear();
    }

    fn savepoint(&mut self) -> Result<bool> {
        Ok(self.marks.as_mut().map(|marks| marks.push(self.pending.len())).is_some())
    }

    fn release(&mut self, _: bool) -> Result<()> {
        self.marks.as_mut().and_then(Vec::pop).context("no savepoint").map(drop)
    }

    fn roll_back(&mut self) -> Result<()> {
        self.pending.truncate(self.marks.as_mut().and_then(Vec::pop).context("no savepoint")?);
        Ok(())
    }
}

/// Refuses negative numbers, without saying which, and at 0 loses its right to write.
struct Insert;

impl TransactionalSink<i32, Session> for Insert {
    type Encoder = AsIs;

    fn open(&mut self) -> Result<AsIs> {
        Ok(AsIs)
    }

    fn write(
        &mut self,
        session: &mut Session,
        batch: &VecDeque<i32>,
        items: Range<usize>,
    ) -> Result<usize, Failure> {
        for &number in batch.range(items) {
            if number == 0 {
                return Err(anyhow!("permission denied").into());
            } else if number < 0 {
                return Err(anyhow!(BadRecord::new(None, "fails validation", None)).into());
            }
            session.pending.push(number);
        }
        Ok(0)
    }
}

impl Collection {
    fn insert(&self, has_savepoints: bool) -> Transactional<Session, Insert> {
        let marks = has_savepoints.then(Vec::new);
        Transactional::new(Session { server: self.clone(), pending: Vec::new(), marks }, Insert)
    }

    fn load(&self, numbers: &'static [i32], has_savepoints: bool) -> Work {
        let collection = self.clone();
        Work::new(move || numbers.to_vec().write(collection.insert(has_savepoints)))
    }
}

impl conformance::Target for Collection {
    type Item = i32;

    fn destination(&self) -> Result<impl Destination<i32>> {
        Ok(self.insert(false))
    }

    fn contents(&self) -> Result<Vec<i32>> {
        Ok(self.0.lock().documents.clone())
    }
}

#[test]
fn it_conforms() {
    conformance::sink(&[1, 2, 3, 4, 5, 6, 7], || Ok(Collection::default())).unwrap();

    let session = |server: &Collection| {
        Ok(Session { server: server.clone(), pending: Vec::new(), marks: None })
    };
    let server = Collection::default();
    conformance::transaction(|| session(&server)).unwrap();
    let unshared = conformance::transaction(|| session(&Collection::default()));
    assert_mentions(unshared.unwrap_err(), &["`swap` replaces a claim"]);
}

#[test]
fn a_commit_whose_answer_is_lost_doubles_nothing() {
    ConnectionFault::expect();
    for commits in 0..5 {
        let collection = Collection::default();
        collection.0.lock().loses_answer_in = Some(commits);
        let work = collection.load(&[1, 2, 3, 4, 5], false);
        let counts = harness().run(|| nightly(&work)).unwrap().returned.unwrap();
        assert_eq!((counts.written, counts.retries), (5, 1));
        assert_eq!(collection.0.lock().documents, [1, 2, 3, 4, 5]);
    }
}

#[test]
fn a_refused_item_is_skipped_only_with_savepoints() {
    let collection = Collection::default();
    let work = collection.load(&[1, 2, 3, -4, 5], true);
    assert_eq!(harness().run(|| nightly(&work)).unwrap().returned.unwrap().skipped, 1);
    assert_eq!(collection.0.lock().documents, [1, 2, 3, 5]);

    let collection = Collection::default();
    let work = collection.load(&[1, 2, 3, -4, 5], false);
    assert_mentions(
        harness().run(|| nightly(&work)).unwrap().error.as_ref().unwrap(),
        &["fails validation"],
    );
    assert_eq!(collection.0.lock().documents, [1, 2]);
}

#[test]
fn an_error_that_blames_no_item_skips_none() {
    let work = Collection::default().load(&[1, 0], true);
    let failed = harness().run(|| nightly(&work)).unwrap();
    assert_mentions(
        failed.error.as_ref().unwrap(),
        &["cannot write the chunk", "permission denied"],
    );
}

struct Forgetful(Transactional<Session, Insert>);

impl Destination<i32> for Forgetful {
    type Encoder = AsIs;
    type Sink = <Transactional<Session, Insert> as Destination<i32>>::Sink;

    fn open(
        self,
        opening: &mut Opening,
        saved: Option<StateOf<Self::Sink>>,
    ) -> Result<(AsIs, Self::Sink)> {
        self.0.open(opening, saved)
    }
}

#[test]
fn a_wrapper_that_would_never_commit_fails() {
    let written = vec![1].write(Forgetful(Collection::default().insert(false)));
    assert_mentions(written.unwrap_err(), &["must pass `Destination::declare` on"]);
}
