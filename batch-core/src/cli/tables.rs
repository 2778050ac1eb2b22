//! Runs and jobs as text for people.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use batch_store::{Counts, Status};
use comfy_table::{CellAlignment, Table, presets};
use serde_json::Value as Json;

use crate::graph::blank_keys;
use crate::job::flag_name;
use crate::operator::words::{local_time, plain, spent, summary};
use crate::operator::{
    ExecutionReport, JobReport, ParameterReport, RequestReport, RunReport, StepReport,
};
use crate::text::{cut, list, thousands};

/// A loop with more steps than this is summed up; `--json` still has them all.
const MOST_KEYS: usize = 20;

/// A title that starts with `>` has its column aligned right.
fn table(titles: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(titles.iter().map(|title| title.trim_start_matches('>')))
        .add_rows(rows);
    for (column, title) in table.column_iter_mut().zip(titles) {
        column.set_padding((0, 2));
        if title.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

pub fn jobs(jobs: &[JobReport]) -> String {
    let usage = |parameter: &ParameterReport| {
        let name = match parameter.env {
            None => format!("--{}", flag_name(parameter.name)),
            Some(variable) => format!("${variable}"),
        };
        if parameter.required { name } else { format!("[{name}]") }
    };
    let row = |job: &JobReport| {
        let parameters: Vec<String> = job.parameters.iter().map(usage).collect();
        let schedule = job.schedule.map(|schedule| format!("; at {schedule}")).unwrap_or_default();
        vec![job.name.into(), summary(job.help) + &schedule, parameters.join(" ")]
    };
    table(&["JOB", "DOES", "PARAMETERS"], jobs.iter().map(row))
}

fn params(params: &BTreeMap<String, Json>) -> String {
    let given = params.iter().filter(|(_, value)| !value.is_null());
    let pairs: Vec<_> = given.map(|(name, value)| format!("{name}={}", plain(value))).collect();
    pairs.join(" ").replace('\n', " ")
}

pub fn requests(requests: &[RequestReport]) -> String {
    if requests.is_empty() {
        return "no requests yet".into();
    }
    let number = |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
    let row = |request: &RequestReport| {
        vec![
            request.number.to_string(),
            request.job.clone(),
            request.state.to_string(),
            number(request.run),
            number(request.exit_code.map(Into::into)),
            local_time(request.submitted),
            params(&request.params),
            cut(request.reason.as_deref().unwrap_or_default(), 200),
        ]
    };
    let titles = [">NUMBER", "JOB", "STATE", ">RUN", ">EXIT", "SUBMITTED", "PARAMETERS", "REASON"];
    table(&titles, requests.iter().map(row))
}

pub fn runs(runs: &[RunReport]) -> String {
    if runs.is_empty() {
        return "no runs yet".into();
    }
    let row = |run: &RunReport| {
        let counts: Counts = run.steps.iter().map(|step| &step.counts).sum();
        let mut row = vec![
            run.id.to_string(),
            run.job.clone(),
            status(run),
            local_time(run.started),
            spent(&run.executions),
        ];
        row.extend([counts.read, counts.written, counts.skipped].map(thousands));
        row.push(params(&run.params));
        row
    };
    table(
        &[
            ">ID",
            "JOB",
            "STATUS",
            "STARTED",
            ">TIME",
            ">READ",
            ">WRITTEN",
            ">SKIPPED",
            "PARAMETERS",
        ],
        runs.iter().map(row),
    )
}

pub fn run_summary(run: &RunReport) -> String {
    let last = &run.executions[run.executions.len().saturating_sub(1)..];
    format!("{}\nrun {} of {}: {} after {}", steps(run), run.id, run.job, status(run), spent(last))
        .trim_start()
        .into()
}

pub fn run_in_full(run: &RunReport) -> String {
    let mut text = format!("run {} of {}: {}\n", run.id, run.job, status(run));
    for (name, value) in run.params.iter().filter(|(_, value)| !value.is_null()) {
        text += &format!("  --{} {}\n", flag_name(name), plain(value));
    }
    if let Some(value) = run.value.as_ref().filter(|value| !value.is_null()) {
        text += &format!("  returned {}\n", cut(&value.to_string(), 200));
    }
    let execution = |execution: &ExecutionReport| {
        let ExecutionReport { number, status, started, error, .. } = execution;
        vec![
            number.to_string(),
            status.to_string(),
            local_time(*started),
            spent(std::slice::from_ref(execution)),
            error.clone().unwrap_or_default(),
        ]
    };
    text += &format!(
        "\n{}\n{}\n",
        table(
            &[">EXECUTION", "STATUS", "STARTED", ">TIME", "REASON"],
            run.executions.iter().map(execution)
        ),
        steps(run)
    );
    let details = run.steps.iter().filter_map(|step| match (&step.error, &step.value) {
        (Some(error), _) => Some(format!("{} failed: {error}\n", step.name)),
        (None, Some(value))
            if !value.is_null() && value.get("rollbacks").is_none() && !step.name.contains('[') =>
        {
            Some(format!("{} returned {}\n", step.name, cut(&value.to_string(), 200)))
        }
        _ => None,
    });
    text.extend(details.take(MOST_KEYS * 5));
    text.extend(
        run.interventions
            .iter()
            .map(|change| format!("{} by an operator: {}\n", local_time(change.at), change.action)),
    );
    text
}

fn steps(RunReport { steps, executions, .. }: &RunReport) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let mut alike = HashMap::<_, usize>::new();
    steps
        .iter()
        .for_each(|step| *alike.entry((blank_keys(&step.name), step.status)).or_default() += 1);
    let (mut groups, mut group_of) = (Vec::<Vec<&StepReport>>::new(), HashMap::new());
    for step in steps {
        let kind = (blank_keys(&step.name), step.status);
        let index = if alike[&kind] > MOST_KEYS {
            *group_of.entry(kind).or_insert(groups.len())
        } else {
            groups.len()
        };
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(step);
    }
    let titles = ["STEP", "STATUS", ">READ", ">WRITTEN", ">FILTERED", ">SKIPPED", ">TIME", ""];
    table(&titles, groups.iter().map(|group| step_row(group, executions)))
}

fn step_row(group: &[&StepReport], executions: &[ExecutionReport]) -> Vec<String> {
    let (first, counts) = (group[0], group.iter().map(|step| &step.counts).sum::<Counts>());
    let name = match group.len() {
        1 => first.name.clone(),
        many => format!("{} × {}", blank_keys(&first.name), thousands(many as u64)),
    };
    let mut notes: Vec<String> = counts
        .counters
        .iter()
        .map(|(name, count)| format!("{name} {}", thousands(*count)))
        .collect();
    notes.extend((counts.retries > 0).then(|| format!("retries {}", thousands(counts.retries))));
    let progress = first.progress.filter(|progress| {
        group.len() == 1 && first.status != Status::Completed && progress.total > 0
    });
    let phase = first.phase.as_ref().filter(|_| group.len() == 1);
    notes.extend(phase.map(|phase| format!("phase {phase}")));
    notes.extend(progress.map(|progress| {
        format!("{:.0}% done", (100.0 * progress.done as f64 / progress.total as f64).floor())
    }));
    let hosts = group.iter().filter_map(|step| step.executions.last()?.host.as_ref());
    let workers: BTreeSet<_> = hosts
        .filter(|&host| executions.iter().all(|own| own.host.as_ref() != Some(host)))
        .collect();
    notes.extend((!workers.is_empty()).then(|| format!("on {}", list(workers))));

    let mut row = vec![name, first.status.to_string()];
    let cell = |number| if counts.commits > 0 { thousands(number) } else { String::new() };
    row.extend([counts.read, counts.written, counts.filtered, counts.skipped].map(cell));
    row.extend([spent(group.iter().flat_map(|step| &step.executions)), notes.join(", ")]);
    row
}

fn status(run: &RunReport) -> String {
    match run.status.to_string() {
        status if status == run.exit_status => status,
        status => format!("{status} ({})", run.exit_status),
    }
}
