//! Whether a replay takes the path that the record has.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use batch_store::{Instance, Kind, Step};

use crate::engine::{Followers, Refusal, Settings};
use crate::graph::{StepInfo, blank_keys};

/// The records that this execution must come to and has not yet, by their places.
#[derive(Default)]
pub(crate) struct Expected(BTreeMap<Vec<u32>, String>);

impl Expected {
    /// Those on whose way nothing has changed: neither the build, nor the record by an operator's
    /// hand, nor the value of a step before them.
    pub fn of(
        instance: &Instance,
        steps: &[Step],
        graph: &HashMap<String, &StepInfo>,
        settings: &Settings,
    ) -> Self {
        let last_change = instance.interventions.last().map(|change| change.at);
        let undisturbed = instance.executions.iter().rev().take_while(|execution| {
            execution.build == Some(settings.executable)
                && !execution.forced
                && last_change.is_none_or(|change| change < execution.started)
        });
        let since =
            instance.executions.len() + 1 - if settings.force { 0 } else { undisturbed.count() };
        // A loop's record does not say when it was made.
        let ran_in = |step: &Step| step.executions.last().map_or(1, |last| last.execution);
        let will_run = |step: &Step| {
            !step.is_finished()
                || graph.get(&blank_keys(&step.path)).is_some_and(|info| info.options.always_run)
        };
        let mut expected = BTreeMap::new();
        for execution in
            steps.iter().map(ran_in).filter(|&ran| ran >= since).collect::<BTreeSet<_>>()
        {
            let is_newer = |step: &&Step| {
                step.kind == Kind::Step && (ran_in(step) > execution || will_run(step))
            };
            let free = Followers::of(steps.iter().filter(is_newer));
            let bound =
                steps.iter().filter(|step| ran_in(step) == execution && !free.contains(step));
            expected.extend(bound.map(|step| (step.place.clone(), step.path.clone())));
        }
        Self(expected)
    }

    pub fn meet(&mut self, record: &Step) {
        self.0.remove(&record.place);
    }

    /// A record that the body has passed by on its way to `place`.
    pub fn passed_by(&self, place: &[u32]) -> Option<&String> {
        let missed = (0..place.len()).step_by(2).find_map(|depth| {
            let at = |position: u32| [&place[..depth], &[position]].concat();
            // The other branches of a fan-out that it is in are none of its business.
            match depth + 1 == place.len() {
                true => self.0.range(at(0)..at(place[depth] + 1)).next(),
                false => self.0.range(at(0)..=at(place[depth])).next(),
            }
        });
        missed.map(|(_, path)| path)
    }

    pub fn at(&self, place: &[u32]) -> Option<&String> {
        self.0.get(place)
    }

    pub fn any(&self) -> Option<&String> {
        self.0.values().next()
    }
}

/// `instead` is what the body does now.
pub(crate) fn diverged(missed: &str, instead: &str) -> (Refusal, String) {
    let cause = format!(
        "the job's body {instead} where it first came to {missed}, so it depends on something other \
         than its identifying parameters and its steps' values. Put that back as it was"
    );
    (Refusal { redoable: false, ..Refusal::forceable(cause) }, missed.into())
}
