//! The records beyond the checkpoint whose items have gone to a service. Their ids depend on their
//! numbers and text, so if the input were edited there, a restart would send them under new ids.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use anyhow::{Result, bail};
use batch_store::{Fate, SentRecord, StepFile};
use parking_lot::Mutex;

use super::records::Records;
use super::tracker::{Origin, Tracker};
use crate::engine::{Additions, Refusal, SENT, StepRun};

/// The digest of a record whose id does not depend on its text.
const ANY_TEXT: u64 = 0;

type ByNumber = BTreeMap<u64, (u64, Fate)>;

pub(crate) struct Sent {
    step: Arc<StepRun>,
    /// By earlier attempts.
    earlier: ByNumber,
    earlier_texts: HashSet<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tried: ByNumber,
    /// The texts of earlier records that are no longer under their numbers.
    displaced: HashSet<u64>,
    /// The stored lists, oldest first, each with its last record's number.
    lists: VecDeque<(u32, u64)>,
    next_list: u32,
}

impl Sent {
    /// What earlier attempts have sent from record `first` on.
    pub fn recall(step: &Arc<StepRun>, first: u64) -> Self {
        let (mut earlier, next_list) = (ByNumber::new(), step.count_files(SENT));
        for file in step.files_of(SENT).into_iter().filter(|_| !step.settings().force) {
            let StepFile::Sent(records) = file else { continue };
            records
                .into_iter()
                .filter(|record| record.0 >= first)
                .for_each(|record| add(&mut earlier, record));
        }
        let last = earlier.keys().next_back().copied().unwrap_or(0);
        let lists = next_list.checked_sub(1).map(|list| (list, last)).into_iter().collect();
        Self {
            step: step.clone(),
            earlier_texts: earlier.values().map(|record| record.0).collect(),
            earlier,
            state: Mutex::new(State { lists, next_list, ..State::default() }),
        }
    }

    /// Whether an earlier attempt has given a service any item beyond its checkpoint.
    pub fn has_been_tried(&self) -> bool {
        !self.earlier.is_empty()
    }

    /// Whether an earlier attempt may have had an effect beyond its checkpoint.
    pub fn has_had_effect(&self) -> bool {
        self.earlier.values().any(|record| record.1 > Fate::Failed)
    }

    /// The number and digest of the record that an item comes from.
    pub fn name(tracker: &Tracker, records: &dyn Records, record: usize) -> (u64, u64) {
        let text = records.identity(record).is_none().then(|| records.text_digest(record));
        (tracker.first_record + record as u64, text.flatten().map_or(ANY_TEXT, |text| text as u64))
    }

    /// Fails if one of the block's records was sent under another id than it would get now.
    pub fn check(&self, tracker: &Tracker, records: &dyn Records) -> Result<()> {
        let Some((&last, _)) = self.earlier.last_key_value() else { return Ok(()) };
        let displaced = &mut self.state.lock().displaced;
        for record in 0..tracker.markers.last().map_or(0, |marker| marker.records.end) {
            let (number, text) = Self::name(tracker, records, record);
            let before = self.earlier.get(&number);
            if text == ANY_TEXT || before.is_some_and(|before| before.0 == text) {
                continue;
            }
            displaced.extend(before.map(|before| before.0));
            let has_moved =
                displaced.contains(&text) || (number <= last && self.earlier_texts.contains(&text));
            if has_moved || before.is_some_and(|before| before.1 == Fate::Taken) {
                let place = tracker.place(records, Origin { record, ..Origin::default() });
                let cause = match has_moved {
                    true => format!(
                        "{place} was on another line when it was sent, so a service would get it twice, under \
                         new ids; put back the lines as they were, and fix or skip a bad record where it stands"
                    ),
                    false => format!(
                        "{place} has changed since a service took it, and would be sent once more, under a new \
                         id; undo that change, or undo it at the service"
                    ),
                };
                bail!(Refusal { redoable: false, ..Refusal::forceable(cause) });
            }
        }
        Ok(())
    }

    /// Records durably that these are about to be sent.
    pub fn announce(&self, names: &[(u64, u64)]) -> Result<()> {
        let Some(last) = names.last().filter(|_| self.step.is_recorded()) else { return Ok(()) };
        let mut records: Vec<_> =
            names.iter().map(|&(number, text)| (number, text, Fate::Unknown)).collect();
        records.dedup();
        self.stage(&mut self.state.lock(), records, last.0);
        self.step.run.commit()
    }

    pub fn note(&self, (number, text): (u64, u64), fate: Fate) {
        if self.step.is_recorded() {
            add(&mut self.state.lock().tried, (number, text, fate));
        }
    }

    /// Once a checkpoint covers that many records.
    pub fn forget_before(&self, first: u64) {
        let state = &mut *self.state.lock();
        state.tried = state.tried.split_off(&first);
        while let Some((list, _)) = state.lists.pop_front_if(|(_, last)| *last < first) {
            self.step.remove_files((SENT, 0)..=(SENT, list));
        }
    }

    /// After a failure: has the next commit say what was really sent, in place of what was announced.
    pub fn settle(&self) {
        let (state, mut all) = (&mut *self.state.lock(), self.earlier.clone());
        state.tried.iter().for_each(|(&number, &(text, fate))| add(&mut all, (number, text, fate)));
        let superseded = state.next_list.checked_sub(1);
        if let Some(&last) = all.keys().next_back() {
            let records = all.into_iter().map(|(number, (text, fate))| (number, text, fate));
            self.stage(state, records.collect(), last);
        }
        superseded.inspect(|&list| self.step.remove_files((SENT, 0)..=(SENT, list)));
    }

    fn stage(&self, state: &mut State, records: Vec<SentRecord>, last: u64) {
        let files = vec![((SENT, state.next_list), StepFile::Sent(records))];
        self.step.stage_with(&Additions { files, ..Additions::default() }, |_| {});
        state.lists.push_back((state.next_list, last));
        state.next_list += 1;
    }
}

fn add(records: &mut ByNumber, (number, text, fate): SentRecord) {
    let known = records.entry(number).or_insert((text, fate));
    *known = (text, if known.0 == text { known.1.max(fate) } else { fate });
}
