//! A graph as text.

use super::{Graph, Node, StepInfo};

/// How to draw a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// An indented tree for a terminal.
    Tree,
    /// A Mermaid flowchart.
    Mermaid,
    /// A Graphviz digraph.
    Dot,
}

impl Graph {
    /// Draws the graph.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Tree => {
                let mut text = format!("{}\n", self.name);
                draw_tree(&outline(self.body), "", &mut text);
                text
            }
            Format::Mermaid => Chart::of(self).mermaid(),
            Format::Dot => Chart::of(self).dot(self.name),
        }
    }
}

struct Twig(String, Vec<Twig>);

fn outline(nodes: &[Node]) -> Vec<Twig> {
    let twig = |node: &Node| match *node {
        Node::Step(step) => Twig(format!("{}{}", step.name, remarks(step)), Vec::new()),
        Node::Job(job) => Twig(format!("job {}", job.name), outline(job.body)),
        Node::Label(label, body) => Twig(format!("'{label}"), outline(body)),
        Node::Decision(test, [("yes", body), ("no", [])]) => Twig(test.into(), outline(body)),
        Node::Decision(test, arms) => {
            Twig(test.into(), arms.iter().map(|arm| Twig(arm.0.into(), outline(arm.1))).collect())
        }
        Node::Split(branches) => {
            let branch = |body: &&[Node]| match outline(body) {
                mut one if one.len() == 1 => one.remove(0),
                many => Twig("in order".into(), many),
            };
            Twig("split".into(), branches.iter().map(branch).collect())
        }
        Node::Partition(over, body) => Twig(format!("partition {over}"), outline(body)),
        Node::Loop(over, body) => Twig(format!("for {over}"), outline(body)),
        Node::Stop(reason) => Twig(format!("stop: {reason}"), Vec::new()),
        Node::End => Twig("end".into(), Vec::new()),
        Node::Fail => Twig("fail".into(), Vec::new()),
    };
    nodes.iter().map(twig).collect()
}

fn remarks(step: &StepInfo) -> String {
    let options = &step.options;
    let remarks = [
        options.chunk.map(|_| "chunk".into()),
        options.chunk.and_then(|chunk| chunk.skip).map(|skip| format!("skip {}", skip.limit)),
        options.retry.map(|retry| format!("retry {}", retry.limit)),
        options.timeout.map(|timeout| format!("timeout {timeout:?}")),
        options.start_limit.map(|limit| format!("start limit {limit}")),
        options.always_run.then(|| "always run".into()),
    ];
    let remarks: Vec<String> = remarks.into_iter().flatten().collect();
    if remarks.is_empty() { String::new() } else { format!("  ({})", remarks.join(", ")) }
}

fn draw_tree(twigs: &[Twig], indent: &str, text: &mut String) {
    for (index, Twig(label, children)) in twigs.iter().enumerate() {
        let (joint, below) =
            if index + 1 == twigs.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        *text += &format!("{indent}{joint}{}\n", label.replace('\n', " "));
        draw_tree(children, &format!("{indent}{below}"), text);
    }
}

#[derive(Clone, Copy)]
enum Figure {
    Terminal,
    Step,
    Decision,
    Fan,
}

/// An arrow that has a start and a label, and no end yet.
type Loose = (usize, &'static str);

/// Boxes and arrows.
#[derive(Default)]
struct Chart {
    boxes: Vec<(Figure, String)>,
    arrows: Vec<(Loose, usize)>,
    /// The early ends of the job being drawn.
    returns: Vec<Loose>,
}

impl Chart {
    fn of(graph: &Graph) -> Self {
        let mut chart = Self::default();
        let start = chart.add(Figure::Terminal, graph.name.into(), Vec::new());
        let ends = chart.job(graph, "", vec![start]);
        chart.add(Figure::Terminal, "end".into(), ends);
        chart
    }

    fn add(&mut self, figure: Figure, label: String, from: Vec<Loose>) -> Loose {
        let id = self.boxes.len();
        self.boxes.push((figure, label.replace('\n', " ")));
        self.arrows.extend(from.into_iter().map(|loose| (loose, id)));
        (id, "")
    }

    fn job(&mut self, job: &Graph, prefix: &str, from: Vec<Loose>) -> Vec<Loose> {
        let outer = std::mem::take(&mut self.returns);
        let mut ends = self.sequence(job.body, prefix, from);
        ends.extend(std::mem::replace(&mut self.returns, outer));
        ends
    }

    fn sequence(&mut self, nodes: &[Node], prefix: &str, from: Vec<Loose>) -> Vec<Loose> {
        nodes.iter().fold(from, |from, node| self.node(*node, prefix, from))
    }

    fn node(&mut self, node: Node, prefix: &str, from: Vec<Loose>) -> Vec<Loose> {
        match node {
            Node::Step(step) => {
                vec![self.add(Figure::Step, format!("{prefix}{}", step.name), from)]
            }
            Node::Job(job) => self.job(job, &format!("{prefix}{}/", job.name), from),
            Node::Label(label, body) => self.sequence(body, &format!("{prefix}{label}/"), from),
            Node::Decision(test, arms) => {
                let (id, _) = self.add(Figure::Decision, test.into(), from);
                arms.iter()
                    .flat_map(|arm| self.sequence(arm.1, prefix, vec![(id, arm.0)]))
                    .collect()
            }
            Node::Split(branches) => self.fan("split".into(), branches, prefix, from),
            Node::Partition(over, body) => {
                self.fan(format!("partition {over}"), &[body], prefix, from)
            }
            Node::Loop(over, body) => {
                let (id, _) = self.add(Figure::Decision, format!("for {over}"), from);
                let ends = self.sequence(body, prefix, vec![(id, "each")]);
                self.arrows.extend(ends.into_iter().map(|end| (end, id)));
                vec![(id, "done")]
            }
            Node::Stop(reason) => {
                vec![(self.add(Figure::Terminal, format!("stop: {reason}"), from).0, "resume")]
            }
            Node::End => {
                self.returns.extend(from);
                Vec::new()
            }
            Node::Fail => {
                self.add(Figure::Terminal, "fail".into(), from);
                Vec::new()
            }
        }
    }

    fn fan(
        &mut self,
        label: String,
        branches: &[&[Node]],
        prefix: &str,
        from: Vec<Loose>,
    ) -> Vec<Loose> {
        let fork = self.add(Figure::Fan, label, from);
        let ends =
            branches.iter().flat_map(|body| self.sequence(body, prefix, vec![fork])).collect();
        vec![self.add(Figure::Fan, "join".into(), ends)]
    }

    fn mermaid(&self) -> String {
        let escape = |text: &str| -> String {
            let plain = |c: char| !matches!(c, '"' | '#' | '<' | '>' | '&' | '`' | '|' | '%');
            text.chars()
                .map(|c| if plain(c) { c.into() } else { format!("#{};", c as u32) })
                .collect()
        };
        let mut text = String::from("flowchart TD\n");
        for (id, (figure, label)) in self.boxes.iter().enumerate() {
            let (open, close) = match figure {
                Figure::Terminal => ("([", "])"),
                Figure::Step => ("[", "]"),
                Figure::Decision => ("{", "}"),
                Figure::Fan => ("{{", "}}"),
            };
            text += &format!("    n{id}{open}\"{}\"{close}\n", escape(label));
        }
        for ((from, label), to) in &self.arrows {
            let label =
                if label.is_empty() { String::new() } else { format!("|\"{}\"|", escape(label)) };
            text += &format!("    n{from} -->{label} n{to}\n");
        }
        text
    }

    fn dot(&self, name: &str) -> String {
        let escape =
            |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let mut text = format!("digraph \"{}\" {{\n", escape(name));
        for (id, (figure, label)) in self.boxes.iter().enumerate() {
            let shape = match figure {
                Figure::Terminal => "oval",
                Figure::Step => "box",
                Figure::Decision => "diamond",
                Figure::Fan => "hexagon",
            };
            text += &format!("    n{id} [shape={shape}, label=\"{}\"];\n", escape(label));
        }
        for ((from, label), to) in &self.arrows {
            text += &format!("    n{from} -> n{to} [label=\"{}\"];\n", escape(label));
        }
        text + "}\n"
    }
}
