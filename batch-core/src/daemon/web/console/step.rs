//! One step, with its `redo` and `skip`; and the rejects.

use batch_store::Status;
use maud::{Html, html};

use super::parts::{
    Section, badge, counts, error_box, next_link, page, params, progress, run_link, table, time,
    url,
};
use crate::daemon::Daemon;
use crate::daemon::web::Answer;
use crate::daemon::web::actions::Listing;
use crate::graph::blank_keys;
use crate::operator::words::spent;
use crate::operator::{ExecutionReport, OperatorError, RejectReport};
use crate::secret::quoted;
use crate::text::{count, cut};

pub fn show(daemon: &Daemon, id: u64, path: &str) -> Answer<Html> {
    let run = daemon.operator.run(id)?;
    let known = daemon.operator.job(&run.job).map(|job| job.graph.steps()).unwrap_or_default();
    let (step, info) = (run.step(path), known.iter().find(|(known, _)| *known == blank_keys(path)));
    if step.is_none() && info.is_none() {
        return Err(
            OperatorError::UnknownRun(format!("run {id} has no step {}", quoted(path))).into()
        );
    }
    let action = |verb| format!("/runs/{id}/{verb}");
    let can_change = !run.status.is_running() && run.status != Status::Abandoned;
    let body = html! {
        h1 { (path) " " @match step { Some(step) => (badge(step.status)), None => (badge("not reached")) } }
        p.quiet { "A step of " (run_link(Some(id))) " of " (run.job) }
        @if let Some((_, info)) = info { p.help { (info.doc) } }
        @if let Some(step) = step {
            @if let Some(error) = &step.error { (error_box(error)) }
            p { (progress(step)) " " (counts(&step.counts)) }
            @if step.counts.skipped > 0 {
                p { a href=(url(action("rejects"), &[("step", path)])) { "See its " (count(step.counts.skipped, "reject")) } }
            }
            (execution_table(&step.executions))
            @if let Some(value) = step.value.as_ref().filter(|value| !value.is_null()) {
                h2 { "Returned" }
                pre.card { (cut(&value.to_string(), 5000)) }
            }
        }
        .columns {
            @if can_change && step.is_some() {
                form.card method="post" action=(action("redo")) {
                    h2 { "Redo" }
                    p.quiet { "Forgets this step and those after it, so that they run afresh. What they wrote to a database stays." }
                    input type="hidden" name="step" value=(path);
                    label.check { input type="checkbox" name="only"; span { "Keep the steps after it" } }
                    button { "Redo…" }
                }
            }
            @if can_change && !run.status.is_final() && step.is_none_or(|step| step.status != Status::Completed) {
                form.card method="post" action=(action("skip")) {
                    h2 { "Skip" }
                    p.quiet { "Marks this step as completed without running it." }
                    input type="hidden" name="step" value=(path);
                    label { span { "What it returns, as JSON" span.quiet { " (if anything)" } } input name="value" spellcheck="false"; }
                    button { "Skip…" }
                }
            }
        }
    };
    Ok(page(Section::Runs, path, run.status.is_running(), body))
}

pub fn execution_table(executions: &[ExecutionReport]) -> Html {
    let rows = html! {
        @for execution in executions {
            tr {
                td { (execution.number) }
                td { (badge(execution.status)) }
                td.tight { (time(execution.started)) }
                td.tight { (spent([execution])) }
                td { (execution.host.as_deref().unwrap_or_default()) }
                td.wide { (params(&execution.params, 40)) (cut(execution.error.as_deref().unwrap_or_default(), 400)) }
            }
        }
    };
    let titles = ["Execution", "Status", "Started", "Took", "Host", "Reason"];
    table(&titles, executions.is_empty(), "It has never run.", rows)
}

pub fn rejects(daemon: &Daemon, id: u64, listing: &Listing) -> Answer<Html> {
    let (found, filter) = (listing.rejects(daemon, id)?, [("step", &*listing.step)]);
    let body = html! {
        h1 { "Rejects of " (run_link(Some(id))) " " (listing.step) }
        @if found.items.iter().any(|reject| reject.raw.is_some()) {
            p { a.button href=(url(format_args!("/runs/{id}/export"), &filter)) { "Download them as a file like the input" } }
        }
        (reject_table(&found.items))
        (next_link(format_args!("/runs/{id}/rejects"), &filter, found.next, "More rejects"))
    };
    Ok(page(Section::Runs, &format!("Rejects of run {id}"), false, body))
}

pub fn reject_table(rejects: &[RejectReport]) -> Html {
    let rows = html! {
        @for reject in rejects {
            tr {
                td { (reject.step) }
                td.place { (reject.position) }
                td.wide { (cut(&reject.error, 1000)) @if let Some(raw) = &reject.raw { pre { (cut(raw, 1000)) } } }
            }
        }
    };
    table(&["Step", "Where", "Why"], rejects.is_empty(), "Nothing was skipped.", rows)
}
