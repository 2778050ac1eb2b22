//! Taking up the rows that other systems insert into the store's table of requests.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use batch_store::{Flags, InboxRow, Request, Submitter};
use serde_json::value::RawValue;

use super::Daemon;
use super::attempt::{refuse, report_end};
use crate::job::Params;
use crate::operator::{OperatorError, RunOptions};
use crate::secret::{describe, mask};

const AT_ONCE: usize = 50;

/// Returns whether more may be waiting.
pub fn take_up(daemon: &Daemon) -> Result<bool> {
    let (operator, repository) = (&daemon.operator, &daemon.operator.repository);
    let inbox = repository.inbox(AT_ONCE)?;
    for row in &inbox {
        if operator.is_queue_full()? {
            return Ok(true);
        }
        let options =
            RunOptions { flags: Flags { again: row.again, ..Flags::default() }, request: None };
        let params = params(row).map_err(|error| OperatorError::Invalid(describe(&error)));
        let draft = params.and_then(|params| operator.draft(&row.job, &params, &options));
        let draft = draft.unwrap_or_else(|error| {
            let ended = Some(operator.clock.now().into());
            let mut refused = Request { job: mask(&row.job).into(), ended, ..Request::default() };
            refuse(&mut refused, &error);
            refused
        });
        let mut request = Request { row: Some(row.id), submitted: row.submitted, ..draft };
        if repository.submit(&mut request, Submitter::Caller)? && !request.state.is_open() {
            report_end(daemon, &request);
        }
    }
    Ok(inbox.len() == AT_ONCE)
}

fn params(InboxRow { params, .. }: &InboxRow) -> Result<Params> {
    const ADVICE: &str = r#"`params` must be a JSON object, such as {"day": "2027-01-31"}"#;
    ensure!(
        params.len() <= InboxRow::LONGEST_PARAMS,
        "`params` is longer than {} bytes",
        InboxRow::LONGEST_PARAMS
    );
    if params.trim().is_empty() {
        return Ok(Params::new());
    }
    let json: BTreeMap<String, &RawValue> = serde_json::from_str(params).context(ADVICE)?;
    Ok(json.into_iter().collect())
}
