//! One run: what went wrong and what to do about it first, and then the details.

use batch_store::Status;
use maud::{Html, html};

use super::lists::tuning;
use super::parts::{
    Section, badge, counts, next_link, page, params, progress, step_url, table, time, tone,
};
use super::step::{execution_table, reject_table};
use super::{graph, timeline};
use crate::daemon::Daemon;
use crate::daemon::web::Answer;
use crate::daemon::web::actions::Listing;
use crate::operator::RunReport;
use crate::operator::words::spent;
use crate::text::{count, cut};

const STEPS_IN_A_PAGE: usize = 25;

pub fn show(daemon: &Daemon, id: u64, listing: &Listing) -> Answer<Html> {
    let run = daemon.operator.run(id)?;
    let job = daemon.operator.job(&run.job).ok();
    let skipped: u64 = run.steps.iter().map(|step| step.counts.skipped).sum();
    let body = html! {
        h1 { "Run " (id) " of " a href={ "/jobs/" (run.job) } { (run.job) } " " (badge(run.status)) }
        p.quiet {
            "Started " (time(run.started))
            @if let Some(took) = Some(spent(&run.executions)).filter(|took| !took.is_empty()) { " · ran for " (took) }
            @if let Some(code) = run.exit_code { " · exit code " (code) }
            @if run.exit_status != run.status.to_string() { " (" (run.exit_status) ")" }
        }
        p { (params(&run.params, 1000)) }
        @match (&run.error, run.status) {
            (_, Status::Crashed) => p.notice.bad { "Its process died. It goes on from its last checkpoint when it is resumed." },
            (Some(error), status) => p #reason .notice.(tone(status)) {
                @if status == Status::Stopped { "Stopped: " }
                (cut(error, 5000))
            },
            _ => {}
        }
        (buttons(&run, job.is_some_and(|job| job.restartable)))
        .columns {
            @if let Some(job) = job { section.card { h2 { "Graph" } (graph::draw(job.graph, Some(&run))) } }
            section.card { h2 { "Timeline" } (timeline::draw(&run)) }
        }
        h2 #steps { "Steps" }
        (steps(&run, listing.cursor.unwrap_or(0) as usize))
        @if skipped > 0 {
            h2 { "Rejects" }
            (reject_table(&Listing { limit: Some(5), ..Listing::default() }.rejects(daemon, id)?.items))
            p { a href={ "/runs/" (id) "/rejects" } { (count(skipped, "record")) " skipped in all" } }
        }
        h2 { "Executions" }
        (execution_table(&run.executions))
        @for change in &run.interventions { p { (time(change.at)) " by an operator: " (change.action) } }
        @if let Some(value) = run.value.as_ref().filter(|value| !value.is_null()) {
            h2 { "Returned" }
            pre.card { (cut(&value.to_string(), 5000)) }
        }
    };
    Ok(page(
        Section::Runs,
        &format!("{} · run {id} of {}", run.status, run.job),
        !run.status.is_final(),
        body,
    ))
}

fn buttons(run: &RunReport, restartable: bool) -> Html {
    let action = |verb| format!("/runs/{}/{verb}", run.id);
    html! {
        .actions {
            @if run.status == Status::Started {
                form method="post" action=(action("stop")) { button.danger { "Stop" } }
            } @else if run.status == Status::Stopping {
                span.quiet { "It stops at its next step or chunk." }
            } @else if !run.status.is_final() {
                @if restartable {
                    form.actions method="post" action=(action("resume")) {
                        button.primary { "Resume" }
                        details.menu {
                            summary.button { "Options" }
                            .card {
                                (tuning(&[]))
                                label.check {
                                    input type="checkbox" name="force";
                                    span { "Go on past a refusal that names --force" }
                                }
                            }
                        }
                    }
                }
                form method="post" action=(action("abandon")) { button.danger { "Abandon…" } }
                span.quiet { "To redo or skip a step, open it." }
            }
        }
    }
}

/// If they do not fit in a page, those that need attention come first.
fn steps(run: &RunReport, from: usize) -> Html {
    let mut steps: Vec<_> = run.steps.iter().collect();
    let total = steps.len();
    if total > STEPS_IN_A_PAGE {
        steps.sort_by_key(|step| (step.status == Status::Completed, step.status.is_running()));
    }
    let rows = html! {
        @for step in steps.into_iter().skip(from).take(STEPS_IN_A_PAGE) {
            tr {
                td { a href=(step_url(run.id, &step.name)) { (step.name) } }
                td { (badge(step.status)) }
                td.tight { (spent(&step.executions)) }
                td { (step.executions.last().and_then(|last| last.host.as_deref()).unwrap_or_default()) }
                td.wide {
                    (progress(step)) " " (counts(&step.counts))
                    @if let Some(error) = &step.error { .reason { (cut(error, 400)) } }
                }
            }
        }
    };
    let next = from.checked_add(STEPS_IN_A_PAGE).filter(|next| *next < total);
    html! {
        @if total > STEPS_IN_A_PAGE { p.quiet { (count(total, "step")) ", the unfinished ones first." } }
        (table(&["Step", "Status", "Took", "Host", "Counts"], total == 0, "No step has started.", rows))
        (next_link(format_args!("/runs/{}", run.id), &[], next.map(|next| next as u64), "More steps"))
    }
}
