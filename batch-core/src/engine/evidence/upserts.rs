//! Not resuming an upsert over what a later run has written. While a run waits to be resumed, the later
//! runs of its job record the keys that they upsert; at other times nothing is recorded.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use batch_store::{Edit, Hazard, Upserted};

use crate::engine::StepRun;
use crate::engine::journal::Journal;
use crate::value::fingerprint;

/// How many keys of a table are recorded for one waiting run. Beyond that, any key may have been written.
const MOST_KEYS: usize = 1_000_000;

/// Those into one table, as an execution finds them.
pub(crate) struct OtherUpserts {
    table: u64,
    /// The keys that later runs have written, each with one of those runs.
    later: HashMap<u64, u64>,
    /// A later run that has written more.
    unlisted: Option<u64>,
    /// How many keys have been upserted since the newest earlier run that is waiting, if one is.
    recorded: Option<AtomicUsize>,
}

impl OtherUpserts {
    fn find(journal: &Journal, table: u64) -> Result<Self> {
        let (id, open) = (journal.owner.id(), journal.repository.open_runs(&journal.instance.job)?);
        let oldest = open.first().map_or(id, |oldest| oldest.0);
        journal.owner.stage([Edit::RemoveUpserted(table, oldest)]);
        let waiting = open.iter().rfind(|&&(run, is_at_rest)| run < id && is_at_rest);
        let (mut later, mut unlisted, mut recorded) = (HashMap::new(), None, 0);
        let since = waiting.map_or(id, |waiting| waiting.0);
        for Upserted { run, keys, .. } in journal.repository.upserted_after(table, since)? {
            recorded += keys.as_ref().map_or(MOST_KEYS, Vec::len);
            match keys {
                _ if run <= id => {}
                Some(keys) => later.extend(keys.into_iter().map(|key| (key, run))),
                None => unlisted = Some(run),
            }
        }
        Ok(Self { table, later, unlisted, recorded: waiting.map(|_| recorded.into()) })
    }
}

/// One pipeline's, if they matter to another run or another's matter to it.
pub(crate) struct Upserts {
    step: Arc<StepRun>,
    others: Arc<OtherUpserts>,
    is_forced: bool,
    /// Since the last commit; `None` once there are too many.
    written: Option<Vec<u64>>,
}

impl Upserts {
    /// `table` names its database too.
    pub fn begin(step: &Arc<StepRun>, table: &str) -> Result<Option<Self>> {
        let Some(journal) = &step.run.journal else { return Ok(None) };
        let table = fingerprint(&(&journal.instance.job, table));
        let others = match journal.upserts.lock().entry(table) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(OtherUpserts::find(journal, table)?.into()).clone(),
        };
        let matter =
            others.recorded.is_some() || others.unlisted.is_some() || !others.later.is_empty();
        let written = Some(Vec::new());
        Ok(matter.then(|| Self { step: step.clone(), others, is_forced: false, written }))
    }

    /// Takes the digests of keys that the open transaction has written. Fails if a later run has too.
    pub fn note(&mut self, keys: Vec<u64>) -> Result<()> {
        let Self { step, others, is_forced, written } = self;
        let listed = keys.iter().find_map(|key| others.later.get(key).copied());
        if let Some(run) = listed.or(others.unlisted).filter(|_| !*is_forced && !keys.is_empty()) {
            let id = step.instance().map_or(0, |instance| instance.id);
            let cause = format!(
                "the later run {run} has since upserted {}, and the step {} would put older values \
                 over those; if that run supersedes this one, {} gives this one up",
                if listed.is_some() { "the same keys" } else { "too many keys to compare" },
                step.path,
                step.settings().command(format_args!("abandon {id}"))
            );
            step.object(Hazard::LostRows, cause)?;
            *is_forced = true;
        }
        if let Some((all, ours)) = others.recorded.as_ref().zip(written.as_mut()) {
            match all.fetch_add(keys.len(), Relaxed) < MOST_KEYS {
                true => ours.extend(keys),
                false => *written = None,
            }
        }
        Ok(())
    }

    /// Records those keys durably, ahead of the transaction's commit.
    pub fn save(&mut self) -> Result<()> {
        let keys = self.written.as_mut().map(mem::take);
        if keys.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        let run = self.step.instance().map_or(0, |instance| instance.id);
        self.step.run.stage([Edit::Upserted(&Upserted { table: self.others.table, run, keys })]);
        self.step.run.commit()
    }
}
