//! Which run a command means, whatever the defaults of its parameters were in an earlier build.
//!
//! A value that equals its default is no part of an identity. So once a default has changed, the same
//! values have another identity, and the same identity stands for other values.

use batch_store::Result;

use super::Operator;
use crate::job::{JobDefinition, Params, Resolved, identity_of};

/// Each further default that is allowed for doubles the identities to look up.
const MOST_DEFAULTS: usize = 6;

impl Operator {
    /// `params`, with the identity of the newest run that had the same values, but for those that are
    /// left out. If that run `may_resume`, those are as it had them.
    pub(super) fn as_run_before(
        &self,
        job: &JobDefinition,
        params: Resolved,
        is_given: impl Fn(&str) -> bool,
        may_resume: bool,
    ) -> Result<Resolved> {
        if params.defaulted.is_empty() {
            return Ok(params);
        }
        let (mut newest, mut is_taken) = (None, false);
        for flipped in 0..1_u32 << params.defaulted.len().min(MOST_DEFAULTS) {
            let mut parts = params.parts.clone();
            for (bit, (name, value)) in params.defaulted.iter().take(MOST_DEFAULTS).enumerate() {
                if flipped & (1 << bit) != 0 && parts.remove(name).is_none() {
                    parts.insert(name, *value);
                }
            }
            let identity = identity_of(job, &parts);
            let latest = self.repository.latest(&identity)?;
            let Some(run) = self.standing(&identity, latest.as_ref())? else { continue };
            is_taken |= flipped == 0;
            let is_implied =
                |name: &str| params.defaulted.contains_key(name) && !parts.contains_key(name);
            let mut values = params.values.clone();
            values.retain(|name, _| !is_implied(name));
            values.extend(run.params.into_iter().filter(|(name, _)| is_implied(name)));
            let Ok(theirs) = Resolved::new(job, &Params::new(), &values) else { continue };
            let agrees = |(name, value): (&&str, &u64)| {
                theirs.defaulted.get(name) == Some(value)
                    || !(is_given(name) || params.parts.contains_key(name))
            };
            if params.defaulted.iter().all(agrees)
                && newest.as_ref().is_none_or(|(id, _, _)| *id < run.id)
            {
                let resumed = (may_resume && !run.status.is_final()).then_some(theirs);
                newest = Some((run.id, identity, resumed));
            }
        }
        Ok(match newest {
            Some((_, identity, resumed)) => Resolved { identity, ..resumed.unwrap_or(params) },
            None if is_taken => {
                let mut parts = params.parts.clone();
                parts.extend(params.defaulted.iter().filter(|(name, _)| is_given(name)));
                Resolved { identity: identity_of(job, &parts), ..params }
            }
            None => params,
        })
    }
}
