//! What the run's completed steps have committed to each database. A restore or a failover loses the
//! newest commits first, so the last one stands for all.

use std::collections::HashMap;

use batch_store::{Status, Step, Time};
use parking_lot::Mutex;

use crate::engine::StepRun;

#[derive(Clone)]
pub(crate) struct Receipt {
    pub step: String,
    /// The name of its entry among the database's checkpoints.
    pub entry: String,
    pub sequence: u64,
    /// The execution in which the step ended, and when.
    ended: (usize, Time),
}

/// By the digest of the database's address.
#[derive(Default)]
pub(crate) struct Receipts(Mutex<HashMap<u64, Receipt>>);

impl Receipts {
    pub fn note(&self, step: &Step) {
        let Some(last) = step.executions.last().filter(|_| step.status == Status::Completed) else {
            return;
        };
        let (mut newest, ended) = (self.0.lock(), (last.execution, last.updated));
        for (database, (entry, sequence)) in step.receipts.clone() {
            if newest.get(&database).is_none_or(|other| other.ended <= ended) {
                newest
                    .insert(database, Receipt { step: step.path.clone(), entry, sequence, ended });
            }
        }
    }
}

impl StepRun {
    /// The commit that this step counts on in a database, unless this attempt has found it there.
    /// A file may be replaced by the run itself, so there only an earlier execution's counts.
    pub fn receipt_due(&self, database: u64, is_file: bool) -> Option<Receipt> {
        let journal = self.run.journal.as_ref()?;
        let receipt = journal.receipts.0.lock().get(&database).cloned()?;
        // Its own is of an `always_run` step, which does all its work anew.
        let is_due = receipt.step != self.path
            && (!is_file || receipt.ended.0 < journal.execution)
            && !self.seen.lock().databases.contains(&database);
        is_due.then_some(receipt)
    }

    pub fn note_receipt_found(&self, database: u64) {
        self.seen.lock().databases.insert(database);
    }
}
