//! A job's graph as nested blocks, coloured by a run.

use std::collections::{BTreeMap, HashMap};

use batch_store::{Counts, Status};
use maud::{Html, html};

use super::parts::{badge, counts, progress, step_url, tone};
use crate::graph::{Graph, Node, Scope, blank_keys};
use crate::operator::{RunReport, StepReport};
use crate::text::thousands;

/// Of one step in a loop. Beyond this, only the unfinished ones get a square.
const MOST_SQUARES: usize = 2000;

struct Painter<'a> {
    run: Option<u64>,
    /// By their paths without keys.
    steps: HashMap<String, Vec<&'a StepReport>>,
}

pub fn draw(graph: &Graph, run: Option<&RunReport>) -> Html {
    let mut painter = Painter { run: run.map(|run| run.id), steps: HashMap::new() };
    for step in run.iter().flat_map(|run| &run.steps) {
        painter.steps.entry(blank_keys(&step.name)).or_default().push(step);
    }
    html! { .graph { (painter.sequence(graph.body, &Scope::default())) } }
}

impl Painter<'_> {
    fn sequence(&self, nodes: &[Node], scope: &Scope) -> Html {
        html! { ol.sequence { @for node in nodes { li { (self.node(node, scope)) } } } }
    }

    fn node(&self, node: &Node, scope: &Scope) -> Html {
        let group = |word: &str, detail: &str, inside: Html| {
            html! {
                .group { .title { strong { (word) } " " code { (detail) } } (inside) }
            }
        };
        let side_by_side = |lanes: &mut dyn Iterator<Item = (&str, &[Node])>| {
            html! {
                .lanes { @for (title, body) in lanes { .lane { code.quiet { (title) } (self.sequence(body, scope)) } } }
            }
        };
        match *node {
            Node::Step(step) => self.step(step.name, &scope.path_of(step.name)),
            Node::Job(job) => {
                group("job", job.name, self.sequence(job.body, &scope.inside(job.name)))
            }
            Node::Label(label, body) => {
                group("", &format!("'{label}"), self.sequence(body, &scope.inside(label)))
            }
            Node::Decision(test, [("yes", body), ("no", [])]) => {
                group("", test, self.sequence(body, scope))
            }
            Node::Decision(test, arms) => group("", test, side_by_side(&mut arms.iter().copied())),
            Node::Split(branches) => {
                group("split", "", side_by_side(&mut branches.iter().map(|body| ("", *body))))
            }
            Node::Partition(over, body) => {
                group("partition", over, self.sequence(body, &scope.with_key("")))
            }
            Node::Loop(over, body) => group("for", over, self.sequence(body, &scope.with_key(""))),
            Node::Stop(reason) => html! { .end { "stop: " (reason) } },
            Node::End => html! { .end { "end" } },
            Node::Fail => html! { .end { "fail" } },
        }
    }

    fn step(&self, name: &str, path: &str) -> Html {
        let steps = self.steps.get(path).map_or(&[][..], Vec::as_slice);
        let total: Counts = steps.iter().map(|step| &step.counts).sum();
        match (self.run, steps) {
            (Some(id), [step]) if !path.contains('[') => html! {
                a.step.(tone(step.status)) href=(step_url(id, path)) {
                    span.head { strong { (name) } (badge(step.status)) }
                    (progress(step))
                    small { (counts(&total)) }
                }
            },
            (Some(id), []) if !path.contains('[') => html! {
                a.step.unreached href=(step_url(id, path)) { span.head { (name) small { "not reached" } } }
            },
            (Some(id), [_, ..]) => many(id, name, steps, &total),
            (run, _) => html! { .step.unreached[run.is_some()] { span.head { (name) } } },
        }
    }
}

/// The squares are for the mouse. The table of steps has the same links for the keyboard.
fn many(id: u64, name: &str, steps: &[&StepReport], total: &Counts) -> Html {
    let mut by_status = BTreeMap::<String, u64>::new();
    steps.iter().for_each(|step| *by_status.entry(step.status.to_string()).or_default() += 1);
    let worst = ["bad", "busy", "held"]
        .into_iter()
        .find(|worst| by_status.keys().any(|status| tone(status) == *worst));
    let shown =
        steps.iter().filter(|step| steps.len() <= MOST_SQUARES || step.status != Status::Completed);
    html! {
        .step.(worst.unwrap_or("good")) {
            span.head {
                strong { (name) }
                span { @for (status, count) in &by_status { span.badge.(tone(status)) { (thousands(*count)) " " (status) } " " } }
            }
            .squares aria-hidden="true" {
                @for step in shown.take(MOST_SQUARES) {
                    a.(tone(step.status)) href=(step_url(id, &step.name)) title={ (step.name) ": " (step.status) } tabindex="-1" {}
                }
            }
            small { (counts(total)) }
        }
    }
}
