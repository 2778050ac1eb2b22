//! When each step and partition ran, for the latest executions.

use jiff::Timestamp;
use maud::{Html, html};

use super::parts::tone;
use crate::graph::blank_keys;
use crate::operator::words::duration;
use crate::operator::{ExecutionReport, RunReport};
use crate::text::thousands;

const EXECUTIONS: usize = 3;
/// A loop with more steps than this shares one row.
const MOST_ROWS: usize = 12;
const MOST_BARS: usize = 1000;

type Bar<'a> = (&'a str, &'a ExecutionReport);

pub fn draw(run: &RunReport) -> Html {
    html! {
        @for execution in &run.executions[run.executions.len().saturating_sub(EXECUTIONS)..] {
            @if run.executions.len() > 1 { h3 { "Execution " (execution.number) } }
            (chart(run, execution))
        }
    }
}

fn chart(run: &RunReport, execution: &ExecutionReport) -> Html {
    let mut groups = Vec::<(String, Vec<Bar>)>::new();
    for step in &run.steps {
        for attempt in step.executions.iter().filter(|attempt| attempt.number == execution.number) {
            let (kind, bar) = (blank_keys(&step.name), (&*step.name, attempt));
            match groups.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, bars)) => bars.push(bar),
                None => groups.push((kind, vec![bar])),
            }
        }
    }
    // What has crashed has no end, and is drawn up to the last thing known.
    let known = groups
        .iter()
        .flat_map(|(_, bars)| bars)
        .map(|(_, attempt)| attempt.ended.unwrap_or(attempt.started));
    let end = execution.ended.or_else(|| execution.status.is_running().then(Timestamp::now));
    let end = end.into_iter().chain(known).max().unwrap_or(execution.started);
    let whole = end.duration_since(execution.started).unsigned_abs();
    let at = |time: Timestamp| {
        (time.duration_since(execution.started).as_secs_f64() / whole.as_secs_f64().max(1e-6)
            * 100.0)
            .clamp(0.0, 100.0)
    };
    let row = |label: &str, bars: &[Bar]| {
        let every = bars.len().div_ceil(MOST_BARS);
        let thickness = if bars.len() == 1 { 100.0 } else { (100.0 / bars.len() as f64).max(2.0) };
        html! {
            span.label title=(label) { (label) }
            svg.dense[bars.len() > 1] viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label={ "When " (label) " ran" } {
                // What went wrong is drawn last, on top.
                @for is_fine in [true, false] {
                    @for (index, (name, attempt)) in bars.iter().enumerate() {
                        @if (tone(attempt.status) == "good") == is_fine && index % every == 0 {
                            @let (from, until) = (at(attempt.started).min(99.4), at(attempt.ended.unwrap_or(end)));
                            @let top = index as f64 / bars.len() as f64 * (100.0 - thickness);
                            rect.(tone(attempt.status)) x=(format!("{from:.1}")) y=(format!("{top:.1}"))
                                width=(format!("{:.1}", (until - from).max(0.6))) height=(thickness) {
                                title { (name) ": " (attempt.status) }
                            }
                        }
                    }
                }
            }
        }
    };
    html! {
        @if groups.is_empty() { p.quiet { "No step ran." } } @else {
            .timeline {
                @for (kind, bars) in &groups {
                    @if bars.len() > MOST_ROWS {
                        (row(&format!("{kind} × {}", thousands(bars.len() as u64)), bars))
                    } @else {
                        @for bar in bars { (row(bar.0, &[*bar])) }
                    }
                }
                span {}
                small.axis.quiet { span { "0" } span { (duration(whole)) } }
            }
        }
    }
}
