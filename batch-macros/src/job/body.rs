//! Walks a job's body: finds its graph, reports misuse, and adds the engine's scopes.
//!
//! Calls of steps stay exactly as written, which keeps rustc's inference and errors intact.

use std::mem;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, ExprCall, Ident, Item, ItemUse, Label, Lifetime, Local, Pat, Stmt, parse_quote,
};

use super::calls;
use super::model::{Call, IGNORED, Node, recorded};
use super::syntax::{cfgs, diverges, is_err, macro_name, normalise, text};
use crate::errors::Errors;
use crate::function::mentions;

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
    closures: Vec<Ident>,
    /// The local names that come from the result of the latest step.
    latest: Vec<String>,
}

/// What is allowed where the walker stands.
#[derive(Clone, Default)]
pub struct Place {
    /// Why no step can be here.
    pub no_steps: Option<(&'static str, &'static str)>,
    pub in_closure: bool,
    /// In a branch: its macro.
    pub branch: Option<&'static str>,
    /// What `break` and `continue` can reach without leaving the branch.
    pub labels: Vec<Ident>,
    pub in_loop: bool,
    pub cfgs: Vec<syn::Attribute>,
}

const USE_FOR: &str = "use `for` over keys, or loop inside the step";

impl<'a> Walker<'a> {
    pub fn walk(
        job: &'a Ident,
        block: &mut Block,
        errors: &'a mut Errors,
    ) -> (Vec<Node>, Vec<ItemUse>) {
        let (nodes, imports, closures, latest) = Default::default();
        let mut walker = Self {
            job,
            errors,
            nodes,
            imports,
            place: Place::default(),
            escaped: false,
            closures,
            latest,
        };
        walker.visit_block_mut(block);
        (walker.nodes, walker.imports)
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

    pub fn call(&mut self, path: &syn::Path) {
        if self.closures.iter().any(|closure| path.is_ident(closure))
            || !calls::is_free_function(path, self.errors)
        {
            return;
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
            self.nodes.push(Node::Call(Call {
                path: path.clone(),
                ignored: false,
                cfgs: self.place.cfgs.clone(),
            }));
        }
    }

    /// Visits an expression whose value is thrown away.
    fn discarded(&mut self, expr: &mut Expr) {
        let (original, errors) = (expr.clone(), self.errors.count());
        self.visit_expr_mut(expr);
        match (&original, self.nodes.pop()) {
            (Expr::Call(ExprCall { func, .. }), Some(Node::Call(mut call)))
                if text(func) == text(&call.path) =>
            {
                // Reported only if it is a step: a helper needs to hear that it is none.
                call.ignored = true;
                self.nodes.push(Node::Call(call));
                *expr = parse_quote!(::core::mem::drop(#expr));
            }
            (_, last) => self.nodes.extend(last),
        }
        let is_fan_out = matches!(&original, Expr::Macro(expr) if ["split", "partition"].contains(&&*macro_name(&expr.mac)));
        if is_fan_out && self.errors.count() == errors {
            self.errors.on(original, IGNORED);
        }
    }

    /// Visits an expression, and returns whether it has to do with the result of the latest step.
    fn visit_subject(&mut self, expr: &mut Expr, visit: fn(&mut Self, &mut Expr)) -> bool {
        let mentions_latest =
            mentions(expr.to_token_stream(), &|word| self.latest.iter().any(|name| name == word));
        let nodes = self.nested(|_| {}, |walker| visit(walker, expr));
        let has_steps = !recorded(&nodes).is_empty();
        self.nodes.extend(nodes);
        has_steps || mentions_latest
    }

    /// Visits one arm of a decision. If that looks at a step's result, the arm handles its failure.
    fn arm(&mut self, body: &mut Expr, handles: bool) -> Vec<Node> {
        let latest = self.latest.clone();
        let nodes = self.nested(|_| {}, |walker| walker.visit_expr_mut(body));
        self.latest = latest;
        if handles && !recorded(&nodes).is_empty() {
            *body = scoped(&quote!(handler()), body);
        }
        nodes
    }

    fn decide(&mut self, test: String, arms: Vec<(String, Vec<Node>)>) {
        if arms.iter().any(|(_, nodes)| !nodes.is_empty()) {
            self.nodes.push(Node::Decision(test, arms));
        }
    }

    fn visit_if(&mut self, expr: &mut syn::ExprIf) {
        let test = format!("if {}", text(&expr.cond));
        let handles = self.visit_subject(&mut expr.cond, Self::visit_expr_mut);
        let block = Block {
            brace_token: expr.then_branch.brace_token,
            stmts: mem::take(&mut expr.then_branch.stmts),
        };
        let mut then = Expr::Block(syn::ExprBlock { attrs: Vec::new(), label: None, block });
        let yes = self.arm(&mut then, handles);
        if let Expr::Block(then) = then {
            expr.then_branch = then.block;
        }
        let no = expr
            .else_branch
            .as_mut()
            .map(|(_, other)| self.arm(other, handles))
            .unwrap_or_default();
        self.decide(test, vec![("yes".into(), yes), ("no".into(), no)]);
    }

    fn visit_match(&mut self, expr: &mut syn::ExprMatch) {
        let test = format!("match {}", text(&expr.expr));
        let handles = self.visit_subject(&mut expr.expr, Self::visit_expr_mut);
        let arm = |arm: &mut syn::Arm| {
            let pattern = text(&arm.pat);
            self.visit_pat_mut(&mut arm.pat);
            (pattern, self.arm(&mut arm.body, handles))
        };
        let arms = expr.arms.iter_mut().map(arm).collect();
        self.decide(test, arms);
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
        self.nested(change, |walker| visit_mut::visit_expr_mut(walker, expr));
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
        let mut left = false;
        for statement in &mut block.stmts {
            normalise(statement);
            let leaves = diverges(statement);
            let conditions = cfgs(statement);
            let nodes = self.nested(
                |place| place.cfgs.extend(conditions),
                |walker| match statement {
                    Stmt::Expr(expr, Some(_)) => walker.discarded(expr),
                    other => walker.visit_stmt_mut(other),
                },
            );
            match recorded(&nodes).first() {
                Some((name, Node::Call(call))) if left => {
                    self.errors.on(&call.path, format!("`{name}` can never run, because the code before it always leaves; remove it or make that conditional"));
                }
                _ => self.nodes.extend(nodes),
            }
            left |= leaves;
        }
    }

    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Use(import) = item {
            self.imports.push(import.clone());
        }
    }

    fn visit_local_mut(&mut self, local: &mut Local) {
        let Some(init) = &mut local.init else { return };
        let (pattern, test) =
            (&local.pat, format!("let {} = {}", text(&local.pat), text(&init.expr)));
        let visit =
            if matches!(pattern, Pat::Wild(_)) { Self::discarded } else { Self::visit_expr_mut };
        let handles = self.visit_subject(&mut init.expr, visit);
        let name = match pattern {
            Pat::Type(typed) => &typed.pat,
            untyped => untyped,
        };
        match name {
            Pat::Ident(name) if matches!(*init.expr, Expr::Closure(_)) => {
                self.closures.push(name.ident.clone());
            }
            Pat::Ident(name) if handles => self.latest.push(name.ident.to_string()),
            _ => {}
        }
        if let Some((_, otherwise)) = &mut init.diverge {
            let no = self.arm(otherwise, handles);
            self.decide(test, vec![("yes".into(), Vec::new()), ("no".into(), no)]);
        }
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Call(call) => {
                visit_mut::visit_expr_call_mut(self, call);
                if let Expr::Path(func) = &*call.func
                    && func.qself.is_none()
                {
                    self.call(&func.path);
                }
            }
            Expr::MethodCall(call) => {
                visit_mut::visit_expr_method_call_mut(self, call);
                calls::check_method(&call.method, self.errors);
            }
            Expr::Assign(assign) if matches!(*assign.left, Expr::Infer(_)) => {
                self.discarded(&mut assign.right);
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
                self.nested(change, |walker| visit_mut::visit_expr_mut(walker, expr));
            }
            Expr::Return(inner) => {
                visit_mut::visit_expr_return_mut(self, inner);
                self.leave_branch(inner.return_token);
                self.nodes.push(if inner.expr.as_deref().is_some_and(is_err) {
                    Node::Fail
                } else {
                    Node::End
                });
            }
            Expr::Break(inner) => {
                visit_mut::visit_expr_break_mut(self, inner);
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
fn scoped(enter: &TokenStream, body: &Expr) -> Expr {
    let guard = Ident::new("_scope", Span::mixed_site());
    parse_quote!({ let #guard = ::batch_core::__private::#enter; #body })
}
