//! The parts of a job's body that matter to its graph.

use syn::{Attribute, LitStr, Path};

use super::syntax::text;

pub const IGNORED: &str = "this `Result` is ignored, so the job would go on after a failure; \
    add `?`, or handle the error with `if let Err(..)`";

/// Of a step, a job or, by mistake, something else; only rustc can tell.
pub struct Call {
    pub path: Path,
    /// Its number among the calls and fan-outs.
    pub source: usize,
    /// The conditions under which it is compiled.
    pub cfgs: Vec<Attribute>,
}

pub enum Node {
    Call(Call),
    Label(String, Vec<Node>),
    Decision(String, Vec<(String, Vec<Node>)>),
    Split(Vec<Vec<Node>>),
    Partition(String, Vec<Node>),
    Loop(String, Vec<Node>),
    Stop(LitStr),
    End,
    Fail,
}

impl Node {
    pub fn children(&self) -> Vec<&[Node]> {
        match self {
            Self::Label(_, body) | Self::Partition(_, body) | Self::Loop(_, body) => vec![body],
            Self::Decision(_, arms) => arms.iter().map(|(_, body)| &body[..]).collect(),
            Self::Split(branches) => branches.iter().map(Vec::as_slice).collect(),
            Self::Call(_) | Self::Stop(_) | Self::End | Self::Fail => Vec::new(),
        }
    }
}

/// The calls and stops in `nodes`, each with its name after the labels around it.
pub fn recorded(nodes: &[Node]) -> Vec<(String, &Node)> {
    let mut found = Vec::new();
    for node in nodes {
        let prefix = match node {
            Node::Call(Call { path, .. }) => {
                found.push((text(path), node));
                continue;
            }
            Node::Stop(reason) => {
                found.push((format!("stop!({})", reason.value()), node));
                continue;
            }
            Node::Label(label, _) => format!("{label}/"),
            _ => String::new(),
        };
        let inner = node.children().into_iter().flat_map(recorded);
        found.extend(inner.map(|(name, node)| (format!("{prefix}{name}"), node)));
    }
    found
}
