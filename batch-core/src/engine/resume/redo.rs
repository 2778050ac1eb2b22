//! What doing a step once more would do twice, and so which `redo` a message can recommend.

use batch_store::{Kind, Step, StepFile};

use crate::engine::{Followers, Refusal, Settings, has_sent};
use crate::text::{count, shell_word};

/// What a step has done that forgetting it would not undo, in words.
pub(crate) fn lasting_effect(step: &Step) -> Option<String> {
    let path = &step.path;
    let is_input = |path| {
        step.files.values().any(|file| matches!(file, StepFile::Read(read) | StepFile::Lookup(read) if read.path == path))
    };
    let rewritten = step.files.values().find_map(|file| match file {
        StepFile::Written(file) if file.sealed.is_some() && file.replaces.is_some() => {
            is_input(&*file.path).then_some(&file.path)
        }
        _ => None,
    });
    if step.has_transactions {
        let rows = Some(step.counts.written).filter(|&rows| rows > 0);
        let rows = rows.map(|rows| format!(" ({})", count(rows, "item"))).unwrap_or_default();
        Some(format!("what {path} wrote to a database{rows} would be written a second time"))
    } else if step.sends_items && (step.counts.commits > 0 || has_sent(step.files.values())) {
        Some(format!("what {path} sent to a service would be sent again under new ids"))
    } else {
        rewritten.map(|file| format!("{path} would work on its own output in {}", file.display()))
    }
}

impl Settings {
    /// `refusal`, with the commands that get past it. `steps` are those of run `id`.
    pub(crate) fn explain(&self, refusal: &Refusal, id: u64, step: &str, steps: &[Step]) -> String {
        let redo = |flags| self.command(format_args!("redo {id} {}{flags}", shell_word(step)));
        let redo = refusal.redoable.then(|| {
            let own = steps.iter().find(|record| record.path == step);
            let later = Followers::of(own);
            let mut later = steps.iter().filter(|record| later.contains(record));
            if own.and_then(lasting_effect).is_some() {
                format!(
                    "Once you have undone what {step} has done, {} makes it start afresh",
                    redo(" --force")
                )
            } else if own.is_some_and(|own| own.kind == Kind::Plan) {
                format!("{} makes the loop go by the keys that it is given now", redo(" --only"))
            } else if later.any(|record| lasting_effect(record).is_some()) {
                format!(
                    "{} makes {step} run again, and keeps what later steps have written",
                    redo(" --only")
                )
            } else {
                format!("{} makes {step} and the steps after it start afresh", redo(""))
            }
        });
        let force = self.command(format_args!("resume {id} --force"));
        let ways = [redo, refusal.forceable.then(|| format!("{force} goes on regardless"))];
        let ways = ways.into_iter().flatten().collect::<Vec<_>>().join("; ");
        if ways.is_empty() { refusal.to_string() } else { format!("{refusal}. {ways}") }
    }
}
