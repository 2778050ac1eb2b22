//! What later runs have done to the rows of one that is to be resumed.

use batch_store::{Edit, Instance, Owner, Status, Step};

use super::{Operator, OperatorError, Result};
use crate::engine::lost_load;

impl Operator {
    /// Fails if the rows that `instance` has committed may be gone, or there twice.
    pub(super) fn check_not_overtaken(
        &self,
        owner: &Owner,
        instance: &Instance,
        steps: &[Step],
        force: bool,
    ) -> Result<()> {
        let (id, loads) = (instance.id, self.repository.loads_of(instance.id)?);
        let later = self.repository.latest(&instance.identity)?.filter(|latest| latest.id != id);
        let later_has_begun = match &later {
            Some(later)
                if later.instance.as_ref().is_some_and(|later| !later.status.is_running()) =>
            {
                let has_begun =
                    |step: &Step| step.status == Status::Completed || step.counts.commits > 0;
                self.repository
                    .steps(later.id)?
                    .iter()
                    .any(|step| !step.executions.is_empty() && has_begun(step))
            }
            later => later.is_some(),
        };
        let cause = match (lost_load(&loads, steps), &later) {
            _ if force => None,
            (_, Some(later))
                if later_has_begun && steps.iter().any(|step| step.has_transactions) =>
            {
                Some(format!(
                    "a later run, {}, has started anew with the same parameters, and may have removed or repeated \
                 its rows. {} gives this run up",
                    later.id,
                    self.settings.command(format_args!("abandon {id}"))
                ))
            }
            (Some((load, other)), _) => Some(format!(
                "run {other} has since found the table of the step {} empty, or has loaded the same input. If \
                 the rows are gone, `run` with `--again` does the whole job anew",
                load.step
            )),
            _ => None,
        };
        if let Some(cause) = cause {
            let force = self.settings.command(format_args!("resume {id} --force"));
            let message = format!("cannot resume run {id}: {cause}; {force} goes on regardless");
            return Err(OperatorError::Refused { id, message });
        }
        owner.stage(
            loads.iter().filter(|load| force && load.dismissed_by.is_some()).map(Edit::RemoveLoad),
        );
        // A later run that was refused at once must not stand in the way once this one completes.
        if let Some(later) = later.filter(|_| !later_has_begun) {
            self.repository.hand_over(&instance.identity, Some(later.id), id)?;
        }
        Ok(())
    }
}
