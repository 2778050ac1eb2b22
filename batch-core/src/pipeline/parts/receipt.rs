//! Noticing that a system has lost what an earlier step of the run has committed to it.

use anyhow::{Result, ensure};

use super::claim::Claim;
use super::transaction::{Address, Transaction};
use crate::engine::{Frame, Refusal, StepRun, persevere};
use crate::value::fingerprint;
use crate::work::Ambient;

/// Fails if `system` has been restored to before a commit of an earlier step of this thread's run.
///
/// A connector calls it before it reads. [`Transactional`](super::Transactional) and
/// [`once`](super::once) do so themselves. Each step asks the system at most once.
pub fn check_not_restored(system: &mut (impl Transaction + ?Sized)) -> Result<()> {
    let ambient = Ambient::current();
    let Some(step) = Frame::of(&ambient).and_then(Frame::host) else { return Ok(()) };
    let Some((instance, (database, is_file))) = step.instance().zip(locate(system)) else {
        return Ok(());
    };
    let Some(receipt) = step.receipt_due(database, is_file) else { return Ok(()) };
    let theirs = Claim { step: receipt.entry, ..Claim::new(step, instance) };
    ensure!(
        persevere(|| system.read(&theirs))?.is_some_and(|found| found.sequence >= receipt.sequence),
        Refusal::forceable(format!(
            "the database has lost what the step {} committed, so it was restored or replaced. Bring \
             back the right one; or remove the rows that it still has from this run, and add `--again` \
             to `run`",
            receipt.step
        ))
        .without_redo()
    );
    step.note_receipt_found(database);
    Ok(())
}

/// Has the step's record say that `claim` is committed.
pub(super) fn note(step: &StepRun, system: &(impl Transaction + ?Sized), claim: &Claim) {
    if let Some((database, _)) = locate(system) {
        step.edit(|record| record.receipts.insert(database, (claim.step.clone(), claim.sequence)));
    }
}

/// A digest of its address, and whether that is a file.
fn locate(system: &(impl Transaction + ?Sized)) -> Option<(u64, bool)> {
    Some(match system.address()? {
        Address::Server(place) => (fingerprint(&place), false),
        Address::File(place) => (fingerprint(&place), true),
    })
}
