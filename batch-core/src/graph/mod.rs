//! A job's structure, which `#[job]` emits as a constant.
//!
//! ```
//! use batch_core::{graph::Format, prelude::*};
//!
//! #[step]
//! fn fetch() -> Result<()> { Ok(()) }
//!
//! #[job]
//! fn nightly() -> Result<()> { fetch() }
//!
//! let graph = <nightly as Job>::GRAPH;
//! assert_eq!(graph.render(Format::Tree), "nightly\n└─ fetch\n");
//! ```

mod identity;
#[allow(missing_docs, reason = "public only for the macros")]
mod options;
mod render;

#[doc(hidden)]
pub use self::identity::is_repeated;
pub(crate) use self::identity::{Scope, blank_keys, key_text, keys_of, matches_step, same_name};
#[doc(hidden)]
pub use self::options::{ChunkOptions, ErrorFilter, Retry, Skip, StepOptions};
pub use self::render::Format;
use crate::secret::quoted;
use crate::text::list;

/// A job: its name, its documentation and what it runs.
#[derive(Debug)]
pub struct Graph {
    /// The job's name.
    pub name: &'static str,
    /// Its doc comment.
    pub doc: &'static str,
    /// Its body.
    pub body: &'static [Node],
}

/// A step, as its attribute declares it.
#[derive(Debug)]
pub struct StepInfo {
    /// The step's name.
    pub name: &'static str,
    /// Its doc comment.
    pub doc: &'static str,
    #[doc(hidden)]
    pub options: StepOptions,
}

/// One element of a job's body.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Node {
    /// A call of a step.
    Step(&'static StepInfo),
    /// A call of another job.
    Job(&'static Graph),
    /// A labelled block: the label and the body.
    Label(&'static str, &'static [Node]),
    /// An `if` or `match`: what it tests, and each arm's pattern and body.
    Decision(&'static str, &'static [(&'static str, &'static [Node])]),
    /// A `split!` with its branches.
    Split(&'static [&'static [Node]]),
    /// A `partition!`: its `key in keys`, and the body.
    Partition(&'static str, &'static [Node]),
    /// A `for` loop: its `key in keys`, and the body.
    Loop(&'static str, &'static [Node]),
    /// A `stop!` with its reason.
    Stop(&'static str),
    /// An early `return` of success.
    End,
    /// An early `return` of an error.
    Fail,
}

impl Graph {
    /// Every step, in the order of the body, with its path. Loop keys are blank: `load[]`.
    pub fn steps(&self) -> Vec<(String, &'static StepInfo)> {
        let mut steps = Vec::new();
        collect_steps(self.body, &Scope::default(), &mut steps);
        steps
    }

    /// Checks that `name` means some step, as an operator or a test may spell it.
    pub(crate) fn check_step(&self, name: &str) -> Result<(), String> {
        let paths: Vec<String> = self.steps().into_iter().map(|(path, _)| path).collect();
        if paths.iter().any(|path| matches_step(&blank_keys(name), path)) {
            return Ok(());
        }
        Err(format!("{} has no step {}; it has {}", self.name, quoted(name), list(paths)))
    }
}

fn collect_steps(nodes: &[Node], scope: &Scope, steps: &mut Vec<(String, &'static StepInfo)>) {
    for node in nodes {
        match *node {
            Node::Step(step) => steps.push((scope.path_of(step.name), step)),
            Node::Job(&Graph { name, body, .. }) | Node::Label(name, body) => {
                collect_steps(body, &scope.inside(name), steps);
            }
            Node::Decision(_, arms) => {
                arms.iter().for_each(|arm| collect_steps(arm.1, scope, steps));
            }
            Node::Split(branches) => {
                branches.iter().for_each(|body| collect_steps(body, scope, steps));
            }
            Node::Partition(_, body) | Node::Loop(_, body) => {
                collect_steps(body, &scope.with_key(""), steps);
            }
            Node::Stop(_) | Node::End | Node::Fail => {}
        }
    }
}
