//! Walks a job's body: finds its graph, reports misuse, and adds the engine's scopes.
//!
//! Calls of steps stay exactly as written, which keeps rustc's inference and errors intact.

use std::mem;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Item, ItemUse, Label, Lifetime, Local, Stmt, parse_quote};

use super::calls;
use super::model::{Call, IGNORED, Node, recorded};
use super::results::{Results, Sources, Value};
use super::syntax::{cfgs, diverges, is_err, normalise, text};
use crate::errors::Errors;

pub struct Body {
    pub nodes: Vec<Node>,
    pub imports: Vec<ItemUse>,
    /// The calls whose results nothing looks at.
    pub ignored: Sources,
}

pub struct Walker<'a> {
    job: &'a Ident,
    pub errors: &'a mut Errors,
    /// The sequence being built.
    pub nodes: Vec<Node>,
    imports: Vec<ItemUse>,
    pub place: Place,
    /// Whether the jump just visited was reported, and must not trouble rustc as well.
    escaped: bool,
    /// The local names of closures.
    pub closures: Vec<Ident>,
    /// The local names that come from the result of the latest step.
    pub latest: Vec<String>,
    pub results: Results,
    /// The sources that must have failed for the body to get past the statement being visited.
    pub failed_from_here: Sources,
    /// Each `split!` and `partition!`, as a source and as written.
    pub fan_outs: Vec<(usize, TokenStream)>,
}

/// What is allowed where the walker stands.
#[derive(Clone, Default)]
pub struct Place {
    /// Why no step can be here.
    pub no_steps: Option<(&'static str, &'static str)>,
    pub in_closure: bool,
    /// In a closure that is a step's argument, and so runs in that step.
    pub in_callback: bool,
    /// In a branch: its macro.
    pub branch: Option<&'static str>,
    /// What `break` and `continue` can reach without leaving the branch.
    pub labels: Vec<Ident>,
    pub in_loop: bool,
    pub cfgs: Vec<syn::Attribute>,
    /// The sources whose failure may be why the body is here.
    pub failed: Sources,
    /// Those that this place is a handler of.
    pub handled: Sources,
    /// The variables from this one on were declared with no decision or loop in between.
    pub first_own_local: usize,
    /// The variables that each turn of the loop assigns to, and never reads.
    pub overwritten: Vec<String>,
}

const USE_FOR: &str = "use `for` over keys, or loop inside the step";

impl<'a> Walker<'a> {
    pub fn walk(job: &'a Ident, block: &mut Block, errors: &'a mut Errors) -> Body {
        let mut walker = Self {
            job,
            errors,
            nodes: Vec::new(),
            imports: Vec::new(),
            place: Place::default(),
            escaped: false,
            closures: Vec::new(),
            latest: Vec::new(),
            results: Results::default(),
            failed_from_here: Sources::new(),
            fan_outs: Vec::new(),
        };
        walker.conclude(|walker| walker.visit_block_mut(block));
        let ignored = walker.results.unused;
        for (_, tokens) in walker.fan_outs.iter().filter(|(source, _)| ignored.contains(source)) {
            walker.errors.on(tokens, IGNORED);
        }
        Body { nodes: walker.nodes, imports: walker.imports, ignored }
    }

    /// The nodes that `visit` finds, in a place that `change` describes.
    pub fn nested(
        &mut self,
        change: impl FnOnce(&mut Place),
        visit: impl FnOnce(&mut Self),
    ) -> Vec<Node> {
        let (nodes, place) = (mem::take(&mut self.nodes), self.place.clone());
        change(&mut self.place);
        visit(self);
        self.place = place;
        mem::replace(&mut self.nodes, nodes)
    }

    /// Reports `what` if no step can be here.
    pub fn allows_steps(&mut self, tokens: impl ToTokens, what: &str, or_else: &str) -> bool {
        let Some((construct, fix)) = self.place.no_steps else { return true };
        self.errors.on(tokens, format!("{what} inside {construct}, where a restart could not tell its runs apart; {fix}{or_else}"));
        false
    }

    /// Returns whether `path` must be a step or a job.
    pub fn call(&mut self, path: &syn::Path) -> bool {
        if self.closures.iter().any(|closure| path.is_ident(closure))
            || !calls::is_free_function(path, self.errors)
        {
            return false;
        }
        let name = text(path);
        if path.is_ident(self.job) {
            self.errors.on(
                path,
                format!("the job `{name}` calls itself; to repeat steps, use `for` over keys"),
            );
        } else if self.allows_steps(
            path,
            &format!("`{name}` is called"),
            ". If it is only a helper without effects, wrap the call in `pure!(..)`",
        ) {
            self.latest.clear();
            self.advance();
            self.results.stray(path, &self.place.failed - &self.place.handled);
            self.nodes.push(Node::Call(Call {
                path: path.clone(),
                source: self.results.produce(name),
                cfgs: self.place.cfgs.clone(),
            }));
        }
        true
    }

    /// As in the engine: to go on outside a failure's handlers is to have dealt with it.
    pub fn advance(&mut self) {
        self.results.way.open.retain(|source| self.place.handled.contains(source));
    }

    /// Visits what a label is on; if there are steps in it, the label becomes part of their identity.
    fn labelled(
        &mut self,
        expr: &mut Expr,
        label: Option<Label>,
        visit: impl FnOnce(&mut Self, &mut Expr),
    ) {
        let Some(label) = label.map(|label| label.name.ident) else { return visit(self, expr) };
        let name = label.to_string();
        let nodes = self.nested(|place| place.labels.push(label), |walker| visit(walker, expr));
        if !recorded(&nodes).is_empty() {
            *expr = scoped(&quote!(label(#name)), expr);
            self.nodes.push(Node::Label(name, nodes));
        }
    }

    fn visit_without_steps(
        &mut self,
        expr: &mut Expr,
        construct: &'static str,
        label: Option<Label>,
    ) {
        let change = |place: &mut Place| {
            place.no_steps = Some((construct, USE_FOR));
            place.in_loop = true;
            place.labels.extend(label.map(|label| label.name.ident));
        };
        self.visit_opaque(expr, change);
    }

    /// Visits a closure or a loop without keys, which may do anything with what it names.
    fn visit_opaque(&mut self, expr: &mut Expr, change: impl FnOnce(&mut Place)) {
        let (scope, mut value) = (self.results.locals.len(), Value::default());
        if let Expr::Closure(closure) = expr {
            closure.inputs.iter_mut().for_each(|input| self.results.bind(input, Value::default()));
        }
        self.nested(change, |walker| {
            value = walker.value_of(|walker| visit_mut::visit_expr_mut(walker, expr));
        });
        self.results.locals.truncate(scope);
        self.results.look_at(&value);
        self.results.value.add(value);
    }

    fn check_jump(&mut self, keyword: impl ToTokens, label: Option<&Lifetime>) {
        let stays =
            label.map_or(self.place.in_loop, |label| self.place.labels.contains(&label.ident));
        if !stays {
            self.leave_branch(keyword);
        }
    }

    fn leave_branch(&mut self, keyword: impl ToTokens) {
        if let Some(branch) = self.place.branch.filter(|_| !self.place.in_closure) {
            let word = text(&keyword);
            self.errors.on(keyword, format!("`{word}` cannot leave a branch of `{branch}`, which has a thread of its own; end the branch with a value, and decide after it"));
            self.escaped = true;
        }
    }
}

impl VisitMut for Walker<'_> {
    fn visit_block_mut(&mut self, block: &mut Block) {
        let (mut left, mut failed, scope) = (false, Sources::new(), self.results.locals.len());
        let count = block.stmts.len();
        for (index, statement) in block.stmts.iter_mut().enumerate() {
            normalise(statement);
            let leaves = diverges(statement);
            let (conditions, mut value) = (cfgs(statement), Value::default());
            let is_conditional = !conditions.is_empty();
            let nodes = self.nested(
                |place| {
                    place.cfgs.extend(conditions);
                    place.failed.extend(&failed);
                    place.first_own_local = scope;
                },
                |walker| value = walker.value_of(|walker| walker.visit_stmt_mut(statement)),
            );
            // With `#[cfg]`, an earlier one may be the last.
            if (index + 1 == count || is_conditional) && matches!(statement, Stmt::Expr(_, None)) {
                self.results.value.add(value);
            }
            failed.append(&mut self.failed_from_here);
            match recorded(&nodes).first() {
                Some((name, Node::Call(call))) if left => {
                    self.errors.on(&call.path, format!("`{name}` can never run, because the code before it always leaves; remove it or make that conditional"));
                }
                _ => self.nodes.extend(nodes),
            }
            left |= leaves;
        }
        self.results.locals.truncate(scope);
    }

    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Use(import) = item {
            self.imports.push(import.clone());
        }
    }

    fn visit_local_mut(&mut self, local: &mut Local) {
        self.visit_declaration(local);
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Path(inner) => {
                let value = self.results.read(&text(&inner.path));
                self.results.value.add(value);
            }
            Expr::Call(inner) => self.visit_call(inner),
            Expr::MethodCall(inner) => self.visit_method_call(inner),
            Expr::Binary(inner) => self.visit_binary(inner),
            Expr::Assign(inner) => self.visit_assign(inner),
            Expr::Try(inner) => {
                let result = self.evaluate(&mut inner.expr);
                let value = self.unwrap(&inner.expr, &result);
                self.results.value.add(value);
            }
            Expr::Let(inner) => {
                let value = self.evaluate(&mut inner.expr);
                self.results.bind(&mut inner.pat, value.clone());
                self.results.value.add(value);
            }
            Expr::If(inner) => self.visit_if(inner),
            Expr::Match(inner) => self.visit_match(inner),
            Expr::Macro(inner) => self.visit_construct(&mut inner.mac),
            Expr::Block(syn::ExprBlock { label, .. }) => {
                let label = label.clone();
                self.labelled(expr, label, visit_mut::visit_expr_mut);
            }
            Expr::ForLoop(syn::ExprForLoop { label, .. }) => {
                let label = label.clone();
                self.labelled(expr, label, |walker, expr| {
                    if let Expr::ForLoop(inner) = expr {
                        walker.visit_for(inner);
                    }
                });
            }
            Expr::While(syn::ExprWhile { label, .. }) | Expr::Loop(syn::ExprLoop { label, .. }) => {
                let label = label.clone();
                let construct = if matches!(expr, Expr::While(_)) { "`while`" } else { "`loop`" };
                self.visit_without_steps(expr, construct, label);
            }
            Expr::Closure(_) | Expr::Async(_) => {
                let fix = "call steps from the body itself, with `for`, `partition!` or `match`";
                let change = |place: &mut Place| {
                    (place.no_steps, place.in_closure) = (Some(("a closure", fix)), true);
                };
                self.visit_opaque(expr, change);
            }
            Expr::Return(inner) => {
                self.conclude(|walker| visit_mut::visit_expr_return_mut(walker, inner));
                self.leave_branch(inner.return_token);
                self.nodes.push(if inner.expr.as_deref().is_some_and(is_err) {
                    Node::Fail
                } else {
                    Node::End
                });
            }
            Expr::Break(inner) => {
                let value = self.value_of(|walker| visit_mut::visit_expr_break_mut(walker, inner));
                self.results.look_at(&value);
                self.check_jump(inner.break_token, inner.label.as_ref());
            }
            Expr::Continue(inner) => self.check_jump(inner.continue_token, inner.label.as_ref()),
            _ => visit_mut::visit_expr_mut(self, expr),
        }
        if mem::take(&mut self.escaped) {
            *expr = parse_quote!(::core::unreachable!());
        }
    }
}

/// `body`, inside the engine's scope that `enter` opens.
pub fn scoped(enter: &TokenStream, body: &Expr) -> Expr {
    let guard = Ident::new("_scope", Span::mixed_site());
    parse_quote!({ let #guard = ::batch_core::__private::#enter; #body })
}
