//! Follows each step's `Result` through a job's body, to find two mistakes that rustc lets pass.
//!
//! A result that nothing looks at lets the job complete after a failure. And a step that runs
//! because of a failure, but outside its handlers, is not repeated when the failed one is.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Ident, Pat, PatIdent, PatTupleStruct, Path};

use super::syntax::text;
use crate::errors::Errors;

/// Calls and fan-outs, by their numbers.
pub type Sources = BTreeSet<usize>;

/// What a value has of one source's result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Trace {
    source: usize,
    /// Whether it holds the error itself, and not only shows that there was one.
    has_error: bool,
    /// How many `Ok`s it is inside.
    depth: usize,
}

/// What an expression's value is made from.
#[derive(Clone, Default)]
pub struct Value {
    traces: BTreeSet<Trace>,
    /// Whether some of it comes from a call that is no step, and may differ after a restart.
    pub may_differ: bool,
}

impl Value {
    /// One that shows whether `sources` failed.
    pub fn showing(sources: &Sources) -> Self {
        let traces = sources.iter().map(|&source| Trace { source, has_error: false, depth: 0 });
        Self { traces: traces.collect(), may_differ: false }
    }

    pub fn add(&mut self, other: Self) {
        self.traces.extend(other.traces);
        self.may_differ |= other.may_differ;
    }

    pub fn sources(&self) -> Sources {
        self.traces.iter().filter(|trace| trace.depth == 0).map(|trace| trace.source).collect()
    }

    fn map(&self, change: impl Fn(Trace) -> Option<Trace>) -> Self {
        Self { traces: self.traces.iter().copied().filter_map(change).collect(), ..*self }
    }

    pub fn without_errors(&self) -> Self {
        self.map(|trace| Some(Trace { has_error: trace.has_error && trace.depth > 0, ..trace }))
    }

    pub fn without_errors_of(&self, sources: &Sources) -> Self {
        let keeps = |trace: Trace| trace.has_error && !sources.contains(&trace.source);
        self.map(|trace| Some(Trace { has_error: keeps(trace), ..trace }))
    }

    pub fn without_any_of(&self, sources: &Sources) -> Self {
        self.map(|trace| (!sources.contains(&trace.source)).then_some(trace))
    }

    pub fn wrapped(&self) -> Self {
        self.map(|trace| Some(Trace { depth: trace.depth + 1, ..trace }))
    }

    pub fn unwrapped(&self) -> Self {
        self.map(|trace| Some(Trace { depth: trace.depth.checked_sub(1)?, ..trace }))
    }
}

pub struct Local {
    name: Ident,
    pub value: Value,
    pub is_mutable: bool,
    pub was_read: bool,
}

/// What depends on the way by which the body has come to a point.
#[derive(Clone, Default)]
pub struct Way {
    /// The sources whose failure a handler would still find open.
    pub open: Sources,
    /// For a source, the first step that ran because of its failure, outside its handlers.
    strays: BTreeMap<usize, Path>,
}

impl Way {
    pub fn strayed(&self) -> Sources {
        self.strays.keys().copied().collect()
    }

    /// Goes on from the end of any of `arms`, which all began here.
    pub fn join<'a>(&mut self, arms: impl Iterator<Item = &'a Self>) {
        let before = self.open.clone();
        for arm in arms {
            self.open.retain(|source| arm.open.contains(source) || !before.contains(source));
            self.open.extend(arm.open.difference(&before));
            self.strays.extend(arm.strays.clone());
        }
    }
}

#[derive(Default)]
pub struct Results {
    names: Vec<String>,
    /// The sources that nothing has looked at.
    pub unused: Sources,
    reported: Sources,
    /// Those in scope, innermost last.
    pub locals: Vec<Local>,
    /// Of the expression being visited, so far.
    pub value: Value,
    pub way: Way,
}

impl Results {
    /// Adds a source, whose result is the value at hand, and returns its number.
    pub fn produce(&mut self, name: String) -> usize {
        let source = self.names.len();
        self.names.push(name);
        self.unused.insert(source);
        self.way.open.insert(source);
        self.value.traces.insert(Trace { source, has_error: true, depth: 0 });
        source
    }

    /// Notes that `step` runs only after the failure of `sources`, and is none of their handlers.
    pub fn stray(&mut self, step: &Path, sources: Sources) {
        for source in sources {
            self.way.strays.entry(source).or_insert_with(|| step.clone());
        }
    }

    pub fn look_at(&mut self, value: &Value) {
        value.traces.iter().for_each(|trace| _ = self.unused.remove(&trace.source));
    }

    /// Notes that an error in `value` is passed on, after which a restart runs its step again.
    /// Returns what is in the value if there is none.
    pub fn pass_on(&mut self, value: &Value, errors: &mut Errors) -> Value {
        for trace in value.traces.iter().filter(|trace| trace.depth == 0) {
            self.unused.remove(&trace.source);
            if let Some(path) = self.way.strays.get(&trace.source)
                && trace.has_error
                && self.reported.insert(trace.source)
            {
                let (step, failed) = (text(path), &self.names[trace.source]);
                errors.on(path, format!(
                    "`{step}` reacts to a failure of `{failed}` but is not its handler, so a restart would run `{failed}` again and not `{step}`; \
                     call it in an `if` or `match` right after, as in `let result = {failed}(..); if result.is_err() {{ {step}(..)?; }}`. \
                     Other steps may follow that, and then `result?`"
                ));
            }
        }
        value.unwrapped()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.locals.iter().rposition(|local| local.name == name)
    }

    pub fn local(&mut self, name: &str) -> Option<&mut Local> {
        self.find(name).map(|index| &mut self.locals[index])
    }

    pub fn read(&mut self, name: &str) -> Value {
        let Some(local) = self.local(name) else { return Value::default() };
        local.was_read = true;
        local.value.clone()
    }

    /// What format strings in `tokens` name and, unless they have been `visited`, what else they do.
    pub fn read_all(&mut self, tokens: TokenStream, visited: bool) -> Value {
        let mut value = Value::default();
        for token in tokens {
            match token {
                TokenTree::Ident(name) if !visited => value.add(self.read(&name.to_string())),
                TokenTree::Group(group) => value.add(self.read_all(group.stream(), visited)),
                TokenTree::Literal(literal) => {
                    for after_brace in literal.to_string().split('{').skip(1) {
                        let name = after_brace.split(['}', ':']).next().unwrap_or_default();
                        value.add(self.read(name).without_errors());
                    }
                }
                _ => {}
            }
        }
        value
    }

    /// Brings the names in `pattern` into scope.
    pub fn bind(&mut self, pattern: &mut Pat, value: Value) {
        Binder { locals: &mut self.locals, value }.visit_pat_mut(pattern);
    }
}

struct Binder<'a> {
    locals: &'a mut Vec<Local>,
    value: Value,
}

impl VisitMut for Binder<'_> {
    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        self.locals.push(Local {
            name: pattern.ident.clone(),
            value: self.value.clone(),
            is_mutable: pattern.mutability.is_some(),
            was_read: false,
        });
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    fn visit_pat_tuple_struct_mut(&mut self, pattern: &mut PatTupleStruct) {
        let inner =
            if pattern.path.is_ident("Ok") { self.value.unwrapped() } else { self.value.clone() };
        let outer = mem::replace(&mut self.value, inner);
        visit_mut::visit_pat_tuple_struct_mut(self, pattern);
        self.value = outer;
    }

    fn visit_expr_mut(&mut self, _: &mut Expr) {}
}
