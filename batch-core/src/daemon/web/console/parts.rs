//! The frame of every page, and the small things that pages share.

use std::collections::BTreeMap;
use std::fmt::Display;

use batch_store::{Counts, Progress, Status};
use jiff::Timestamp;
use maud::{DOCTYPE, Html, html};
use serde_json::Value as Json;

use crate::operator::StepReport;
use crate::operator::words::{local_time, plain};
use crate::text::{cut, thousands};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Jobs,
    Runs,
    Requests,
    SignIn,
    None,
}

/// A `live` page fetches itself again and again.
pub fn page(section: Section, title: &str, live: bool, body: Html) -> Html {
    let links = [
        (Section::Jobs, "/", "Jobs"),
        (Section::Runs, "/runs", "Runs"),
        (Section::Requests, "/requests", "Requests"),
    ];
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · batch" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" defer {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    strong { "batch" }
                    @if section != Section::SignIn {
                        nav {
                            @for (target, href, name) in links {
                                a href=(href) aria-current=[(target == section).then_some("page")] { (name) }
                            }
                        }
                        span #stale role="alert" hidden { "No answer from the daemon; this page may be out of date." }
                        span.quiet.zone { "Times are in " (jiff::ZonedDateTime::now().strftime("%Z")) }
                    }
                }
                main #main data-live[live] { (body) }
            }
        }
    }
}

/// The class that colours a run's status or a request's state.
pub fn tone(status: impl Display) -> &'static str {
    match &*status.to_string() {
        "COMPLETED" => "good",
        "STARTED" | "RUNNING" | "STOPPING" => "busy",
        "FAILED" | "CRASHED" | "REFUSED" => "bad",
        "STOPPED" => "held",
        _ => "idle",
    }
}

pub fn badge(status: impl Display) -> Html {
    html! { span.badge.(tone(&status)) { (status) } }
}

pub fn error_box(message: &str) -> Html {
    html! { p.notice.bad role="alert" { (cut(message, 5000)) } }
}

pub fn time(time: impl Into<Option<Timestamp>>) -> Html {
    html! { @if let Some(moment) = time.into() { time datetime=(moment) { (local_time(moment)) } } }
}

pub fn run_link(id: Option<u64>) -> Html {
    html! { @if let Some(id) = id { a href={ "/runs/" (id) } { "run " (id) } } }
}

/// `path` with the pairs whose values are not empty.
pub fn url(path: impl Display, pairs: &[(&str, &str)]) -> String {
    let given: Vec<_> = pairs.iter().filter(|(_, value)| !value.is_empty()).collect();
    format!("{path}?{}", serde_urlencoded::to_string(given).unwrap_or_default())
}

pub fn step_url(id: u64, step: &str) -> String {
    url(format_args!("/runs/{id}/step"), &[("step", step)])
}

pub fn next_link(
    path: impl Display,
    pairs: &[(&str, &str)],
    next: Option<u64>,
    label: &str,
) -> Html {
    html! {
        @if let Some(next) = next {
            p { a.button rel="next" href=(url(path, &[pairs, &[("cursor", &next.to_string())]].concat())) { (label) } }
        }
    }
}

/// Each value is cut to `most` characters. A path keeps its end, which is what tells it apart.
pub fn params(params: &BTreeMap<String, Json>, most: usize) -> Html {
    let shorten =
        |text: String| match text.char_indices().nth_back(most).filter(|_| text.starts_with('/')) {
            Some((start, _)) => format!("…{}", &text[start..]),
            None => cut(&text, most),
        };
    html! {
        @for (name, value) in params.iter().filter(|(_, value)| !value.is_null()) {
            span.param { span.quiet { (name) } " " (shorten(plain(value))) } " "
        }
    }
}

/// The counts that are not zero, in words.
pub fn counts(counts: &Counts) -> String {
    let Counts { read, written, filtered, skipped, retries, counters, .. } = counts;
    let usual = [
        ("read", read),
        ("written", written),
        ("filtered", filtered),
        ("skipped", skipped),
        ("retried", retries),
    ];
    let all = usual.into_iter().chain(counters.iter().map(|(name, count)| (&**name, count)));
    let words = all
        .filter(|(_, count)| **count > 0)
        .map(|(name, count)| format!("{}\u{a0}{name}", thousands(*count)));
    words.collect::<Vec<_>>().join(", ")
}

pub fn progress(step: &StepReport) -> Html {
    let progress = step.progress.filter(|_| step.status != Status::Completed);
    html! {
        @if let Some(phase) = &step.phase { span.quiet { "phase " (phase) } " " }
        @if let Some(Progress { done, total }) = progress.filter(|progress| progress.total > 0) {
            span.meter {
                progress max=(total) value=(done) aria-label="Progress" {}
                (u128::from(done) * 100 / u128::from(total)) "\u{a0}%"
            }
        }
    }
}

pub fn table(titles: &[&str], is_empty: bool, empty: &str, rows: Html) -> Html {
    html! {
        @if is_empty {
            p.card.quiet { (empty) }
        } @else {
            .scroll { table {
                thead { tr { @for title in titles { th scope="col" { (title) } } } }
                tbody { (rows) }
            } }
        }
    }
}
