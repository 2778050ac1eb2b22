//! The pages of jobs, runs and requests, and the launch form.

use batch_store::{RequestState, Status};
use maud::{Html, html};

use super::parts::{
    Section, badge, error_box, next_link, page, params, run_link, table, time, url,
};
use super::{field, graph};
use crate::daemon::Daemon;
use crate::daemon::web::Answer;
use crate::daemon::web::actions::{Listing, Overview, overview, overviews};
use crate::operator::words::{plain, spent, summary};
use crate::operator::{Missed, ParameterReport, RequestReport, RunReport};
use crate::text::{count, cut};

const STATUSES: [Status; 7] = [
    Status::Started,
    Status::Stopping,
    Status::Failed,
    Status::Crashed,
    Status::Stopped,
    Status::Completed,
    Status::Abandoned,
];

pub fn jobs(daemon: &Daemon) -> Answer<Html> {
    let jobs = overviews(daemon)?;
    let rows = html! {
        @for overview @ Overview { job, last_run, .. } in &jobs {
            tr {
                td { a.name href={ "/jobs/" (job.name) } { (job.name) } br; span.quiet { (summary(job.help)) } }
                td.tight {
                    @if let Some(run) = last_run {
                        (badge(run.status)) " " (run_link(Some(run.id))) br; span.quiet { (time(run.started)) }
                    } @else { span.quiet { "never run" } }
                }
                td { (schedule(overview)) }
            }
        }
    };
    let body = html! { h1 { "Jobs" } (table(&["Job", "Last run", "Next tick"], jobs.is_empty(), "No jobs.", rows)) };
    Ok(page(Section::Jobs, "Jobs", true, body))
}

fn schedule(Overview { job, ticks, .. }: &Overview) -> Html {
    html! {
        @if let Some((schedule, ticks)) = job.schedule.zip(ticks.as_ref()) {
            (time(ticks.next))
            @if ticks.next.is_some_and(|next| jiff::Timestamp::now().duration_since(next).as_secs() > 1) {
                " " span.badge.held { "waits for the last tick" }
            }
            @if let Some(number) = ticks.last_request { " · " a href={ "/requests/" (number) } { "last tick" } }
            br;
            span.quiet {
                code { (schedule) } "; "
                (match schedule.missed {
                    Missed::Latest => "of missed ticks, the latest runs",
                    Missed::All => "missed ticks all run",
                    Missed::Skip => "missed ticks are left out",
                })
            }
            @if ticks.missed > 0 {
                br; span.warning { (count(ticks.missed, "tick")) " left out, the last at " (time(ticks.last_missed)) }
            }
        }
    }
}

/// With the fields and the complaint of a launch that was refused.
pub fn job(
    daemon: &Daemon,
    name: &str,
    fields: &[(String, String)],
    complaint: Option<&str>,
) -> Answer<Html> {
    let definition = daemon.operator.job(name)?;
    let (overview, recent) = (
        overview(daemon, definition)?,
        Listing { job: name.into(), limit: Some(5), ..Listing::default() },
    );
    let body = html! {
        h1 { (name) }
        @if !overview.job.help.is_empty() { p.help { (overview.job.help) } }
        @if overview.job.schedule.is_some() { p { "Next tick: " (schedule(&overview)) } }
        .columns {
            form.card method="post" {
                h2 { "Start it" }
                @if let Some(complaint) = complaint { (error_box(complaint)) }
                @for parameter in &overview.job.parameters { (input(parameter, fields)) }
                label.check {
                    input type="checkbox" name="again" checked[field(fields, "again").is_some()];
                    span { "Start a new run, even if these parameters have had one" }
                }
                details { summary { "Options" } (tuning(fields)) }
                button.primary { "Submit" }
            }
            section.card { h2 { "Graph" } (graph::draw(definition.graph, None)) }
        }
        h2 { "Recent runs" }
        (run_table(&recent.runs(daemon)?.items))
        p { a href=(url("/runs", &[("job", name)])) { "All runs of " (name) } }
    };
    Ok(page(Section::Jobs, name, false, body))
}

fn input(parameter: &ParameterReport, fields: &[(String, String)]) -> Html {
    let ParameterReport { name, help, kind, list, required, .. } = *parameter;
    let (key, default) = (format!(":{name}"), parameter.default.as_ref().map(plain));
    let value = field(fields, &key);
    let choices = if kind == "bool" { &["true", "false"] } else { parameter.choices };
    let hint = match kind {
        _ if list => "one on each line",
        "path" => "a path on the daemon's machine",
        "json" => "JSON",
        _ => "",
    };
    html! {
        @if let Some(variable) = parameter.env {
            p.quiet { strong { (name) } " comes from the daemon's " code { (variable) } "." }
        } @else {
            label {
                span { (name) @if !required { span.quiet { " (optional)" } } }
                @if list {
                    textarea name=(key) rows="3" placeholder=[&default] { (value.unwrap_or_default()) }
                } @else if choices.is_empty() {
                    input name=(key) value=[value] placeholder=[&default] required[required]
                        inputmode=[(kind == "number").then_some("decimal")] spellcheck="false";
                } @else {
                    select name=(key) required[required] {
                        option value="" { @if let Some(default) = &default { "default: " (default) } }
                        @for choice in choices { option selected[value == Some(choice)] { (choice) } }
                    }
                }
                small.quiet { (help) @if !hint.is_empty() { " (" (hint) ")" } }
            }
        }
    }
}

/// The options that `run` and `resume` share.
pub fn tuning(fields: &[(String, String)]) -> Html {
    let numbers = [
        ("skip_limit", "Bad records that a step may skip", 0),
        ("chunk_size", "Records in a chunk", 1),
        ("threads", "Threads", 1),
    ];
    html! {
        @for (name, title, least) in numbers {
            label { span { (title) } input type="number" min=(least) name=(name) value=[field(fields, name)]; }
        }
        label { span { "Memory for sorts, such as 256MB" } input name="memory" value=[field(fields, "memory")]; }
        label { span { "Stop after the step" } input name="until" value=[field(fields, "until")]; }
    }
}

pub fn runs(daemon: &Daemon, listing: &Listing) -> Answer<Html> {
    let (found, status) = (
        listing.runs(daemon)?,
        listing.status.map(|status| status.to_string()).unwrap_or_default(),
    );
    let body = html! {
        h1 { "Runs" }
        form.filters action="/runs" {
            label { span { "Job" } select name="job" {
                option value="" { "any" }
                @for job in daemon.operator.jobs() { option selected[job.graph.name == listing.job] { (job.graph.name) } }
            } }
            label { span { "Status" } select name="status" {
                option value="" { "any" }
                @for status in STATUSES { option selected[Some(status) == listing.status] { (status) } }
            } }
            button { "Filter" }
        }
        (run_table(&found.items))
        (next_link("/runs", &[("job", &listing.job), ("status", &status)], found.next, "Older runs"))
    };
    Ok(page(Section::Runs, "Runs", true, body))
}

fn run_table(runs: &[RunReport]) -> Html {
    let rows = html! {
        @for run in runs {
            tr {
                td.tight { (run_link(Some(run.id))) }
                td { (run.job) }
                td.tight { (badge(run.status)) @if run.exit_status != run.status.to_string() { " " (run.exit_status) } }
                td.tight { (time(run.started)) }
                td.tight { (spent(&run.executions)) }
                td.wide { (params(&run.params, 40)) (why(run.error.as_deref())) }
            }
        }
    };
    table(
        &["Run", "Job", "Status", "Started", "Took", "Details"],
        runs.is_empty(),
        "No runs.",
        rows,
    )
}

fn why(reason: Option<&str>) -> Html {
    html! { @if let Some(reason) = reason { .reason { (cut(reason, 240)) } } }
}

pub fn requests(daemon: &Daemon, listing: &Listing) -> Answer<Html> {
    let found = listing.requests(daemon)?;
    let rows = html! {
        @for request in &found.items {
            tr {
                td.tight { a href={ "/requests/" (request.number) } { "request " (request.number) } }
                td { (cut(&request.job, 60)) span.quiet { (kind(request)) } }
                td { (badge(request.state)) }
                td.tight { (run_link(request.run)) }
                td.tight { (time(request.submitted)) }
                td.wide { (params(&request.params, 40)) (why(request.reason.as_deref())) }
            }
        }
    };
    let body = html! {
        h1 { "Requests" }
        (table(&["Request", "Job", "State", "Run", "Submitted", "Details"], found.items.is_empty(), "No requests.", rows))
        (next_link("/requests", &[], found.next, "Older requests"))
    };
    Ok(page(Section::Requests, "Requests", true, body))
}

fn kind(request: &RequestReport) -> &'static str {
    match () {
        () if request.resumes => " (resume)",
        () if request.tick.is_some() => " (scheduled)",
        () if request.again => " (again)",
        () => "",
    }
}

pub fn request(daemon: &Daemon, number: u64) -> Answer<Html> {
    let request = daemon.operator.request(number)?;
    let times = [
        ("Tick", request.tick),
        ("Submitted", Some(request.submitted)),
        ("Started", request.started),
        ("Ended", request.ended),
    ];
    let body = html! {
        h1 { "Request " (number) " of " (cut(&request.job, 60)) (kind(&request)) " " (badge(request.state)) }
        @if let Some(reason) = &request.reason { (error_box(reason)) }
        @if request.state == RequestState::Queued {
            p { "It waits for a free place, or for an earlier run with the same parameters." }
            form method="post" action={ "/requests/" (number) "/cancel" } { button.danger { "Cancel the request" } }
        }
        dl.card {
            @if request.run.is_some() { dt { "Run" } dd { (run_link(request.run)) } }
            @if !request.params.is_empty() { dt { "Parameters" } dd { (params(&request.params, 1000)) } }
            @for (name, moment) in times { @if moment.is_some() { dt { (name) } dd { (time(moment)) } } }
            @if let Some(code) = request.exit_code { dt { "Exit code" } dd { (code) } }
        }
    };
    Ok(page(Section::Requests, &format!("Request {number}"), request.state.is_open(), body))
}
