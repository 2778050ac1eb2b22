//! `if`, `match` and `let .. else` in a job's body, and which of their arms handle a failure.

use std::mem;

use quote::{ToTokens, quote};
use syn::visit_mut::VisitMut;
use syn::{BinOp, Block, Expr, ExprIf, ExprMatch, Local, Pat, UnOp};

use super::body::{Place, Walker, scoped};
use super::model::{Node, recorded};
use super::results::{Value, Way};
use super::syntax::{leaves, text};
use crate::tokens::mentions;

/// What a decision looks at.
#[derive(Default)]
pub struct Subject {
    pub value: Value,
    /// Whether it has to do with the result of the latest step.
    pub handles: bool,
}

/// What taking an arm says of the results that were looked at, as far as the spelling shows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Unknown,
    Success,
    Failure,
}

struct Arm {
    label: String,
    sign: Sign,
    nodes: Vec<Node>,
    value: Value,
    way: Way,
    /// Whether it never comes to its end.
    leaves: bool,
    /// Whether it always ends the job, too.
    returns: bool,
}

impl Walker<'_> {
    pub fn visit_subject(&mut self, expr: &mut Expr) -> Subject {
        let mentions_latest =
            mentions(expr.to_token_stream(), &|word| self.latest.iter().any(|name| name == word));
        let mut value = Value::default();
        let nodes = self.nested(|_| {}, |walker| value = walker.evaluate(expr));
        let has_steps = !recorded(&nodes).is_empty();
        self.nodes.extend(nodes);
        Subject { value, handles: has_steps || mentions_latest }
    }

    /// Visits one arm of a decision. If that looks at a step's result, the arm handles its failure.
    fn arm(&mut self, label: &str, body: Option<&mut Expr>, subject: &Subject, sign: Sign) -> Arm {
        self.results.look_at(&subject.value);
        let (latest, before) = (self.latest.clone(), self.results.way.clone());
        let failed = (sign != Sign::Success).then(|| subject.value.sources());
        let failed = failed.unwrap_or_default();
        let leaves = body.as_deref().is_some_and(leaves);
        let jumps = mentions(body.to_token_stream(), &|word| ["break", "continue"].contains(&word));
        let (mut nodes, mut value) = (Vec::new(), Value::showing(&failed));
        if let Some(body) = body {
            let change = |place: &mut Place| {
                place.failed.extend(failed);
                place.handled.extend(before.open.iter().filter(|_| subject.handles));
                (place.first_own_local, place.overwritten) = (usize::MAX, Vec::new());
            };
            nodes = self.nested(change, |walker| value.add(walker.evaluate(body)));
            if subject.handles && !recorded(&nodes).is_empty() {
                *body = scoped(&quote!(handler()), body);
            }
        }
        self.latest = latest;
        self.failed_from_here.clear();
        let way = mem::replace(&mut self.results.way, before);
        Arm { label: label.into(), sign, nodes, value, way, leaves, returns: leaves && !jumps }
    }

    fn decide(&mut self, test: String, subject: &Subject, arms: Vec<Arm>) {
        self.results.way.join(arms.iter().filter(|arm| !arm.returns).map(|arm| &arm.way));
        for arm in arms.iter().filter(|arm| !arm.leaves) {
            // An error that comes out of this arm has not passed the steps of the others.
            let elsewhere = &self.results.way.strayed() - &arm.way.strayed();
            self.results.value.add(arm.value.without_errors_of(&elsewhere));
        }
        if arms.iter().all(|arm| arm.leaves || arm.sign == Sign::Failure) {
            self.failed_from_here.extend(subject.value.sources());
        }
        if arms.iter().any(|arm| !arm.nodes.is_empty()) {
            let arms = arms.into_iter().map(|arm| (arm.label, arm.nodes));
            self.nodes.push(Node::Decision(test, arms.collect()));
        }
    }

    pub fn visit_if(&mut self, expr: &mut ExprIf) {
        let test = format!("if {}", text(&expr.cond));
        let (signs, scope) = (signs_of_test(&expr.cond), self.results.locals.len());
        let subject = self.visit_subject(&mut expr.cond);
        let block = Block {
            brace_token: expr.then_branch.brace_token,
            stmts: mem::take(&mut expr.then_branch.stmts),
        };
        let mut then = Expr::Block(syn::ExprBlock { attrs: Vec::new(), label: None, block });
        let yes = self.arm("yes", Some(&mut then), &subject, signs.0);
        if let Expr::Block(then) = then {
            expr.then_branch = then.block;
        }
        self.results.locals.truncate(scope);
        let other = expr.else_branch.as_mut().map(|(_, other)| &mut **other);
        let no = self.arm("no", other, &subject, signs.1);
        self.decide(test, &subject, vec![yes, no]);
    }

    pub fn visit_match(&mut self, expr: &mut ExprMatch) {
        let test = format!("match {}", text(&expr.expr));
        let mut subject = self.visit_subject(&mut expr.expr);
        let (matched, mut remaining) = (subject.value.clone(), Sign::Unknown);
        let arm = |arm: &mut syn::Arm| {
            let (pattern, scope) = (text(&arm.pat), self.results.locals.len());
            let (fits, misses) = signs_of_pattern(&arm.pat);
            let sign = fits.max(remaining);
            remaining = remaining.max(misses);
            self.results.bind(&mut arm.pat, matched.clone());
            let guard = self.value_of(|walker| walker.visit_pat_mut(&mut arm.pat));
            subject.value.add(guard);
            let arm = self.arm(&pattern, Some(&mut arm.body), &subject, sign);
            self.results.locals.truncate(scope);
            arm
        };
        let arms = expr.arms.iter_mut().map(arm).collect();
        self.decide(test, &subject, arms);
    }

    pub fn visit_declaration(&mut self, local: &mut Local) {
        let Some(init) = &mut local.init else {
            return self.results.bind(&mut local.pat, Value::default());
        };
        let test = format!("let {} = {}", text(&local.pat), text(&init.expr));
        let scope = self.results.locals.len();
        let subject = self.visit_let(&mut local.pat, &mut init.expr);
        let name = match &local.pat {
            Pat::Type(typed) => &typed.pat,
            untyped => untyped,
        };
        match name {
            Pat::Ident(name) if matches!(*init.expr, Expr::Closure(_)) => {
                self.closures.push(name.ident.clone());
            }
            Pat::Ident(name) if subject.handles => self.latest.push(name.ident.to_string()),
            _ => {}
        }
        if let Some((_, otherwise)) = &mut init.diverge {
            let (fits, misses) = signs_of_pattern(&local.pat);
            let bound = self.results.locals.split_off(scope);
            let yes = self.arm("yes", None, &subject, fits);
            let no = self.arm("no", Some(otherwise), &subject, misses);
            self.results.locals.extend(bound);
            self.decide(test, &subject, vec![yes, Arm { leaves: true, ..no }]);
        }
    }
}

/// If the test holds, and if it does not. A list or an `Option` is taken to be one of errors.
fn signs_of_test(test: &Expr) -> (Sign, Sign) {
    match test {
        Expr::Let(test) => signs_of_pattern(&test.pat),
        Expr::Paren(inner) => signs_of_test(&inner.expr),
        Expr::Unary(not) if matches!(not.op, UnOp::Not(_)) => {
            let (holds, fails) = signs_of_test(&not.expr);
            (fails, holds)
        }
        Expr::Binary(both) => {
            let (left, right) = (signs_of_test(&both.left), signs_of_test(&both.right));
            match both.op {
                BinOp::And(_) => (left.0.max(right.0), Sign::Unknown),
                BinOp::Or(_) => (Sign::Unknown, left.1.max(right.1)),
                _ => (Sign::Unknown, Sign::Unknown),
            }
        }
        Expr::MethodCall(call) => match &*call.method.to_string() {
            "is_ok" | "is_empty" | "is_none" => (Sign::Success, Sign::Failure),
            "is_err" | "is_some" => (Sign::Failure, Sign::Success),
            "is_ok_and" => (Sign::Success, Sign::Unknown),
            _ => (Sign::Unknown, Sign::Unknown),
        },
        _ => (Sign::Unknown, Sign::Unknown),
    }
}

/// If the pattern fits, and if it does not.
fn signs_of_pattern(pattern: &Pat) -> (Sign, Sign) {
    let variant = match pattern {
        Pat::Guard(guarded) => return (signs_of_pattern(&guarded.pat).0, Sign::Unknown),
        Pat::TupleStruct(variant) => variant,
        Pat::Ident(name) if name.ident == "None" => return (Sign::Success, Sign::Failure),
        _ => return (Sign::Unknown, Sign::Unknown),
    };
    let (fits, misses) = match &*text(&variant.path) {
        "Ok" => (Sign::Success, Sign::Failure),
        "Err" | "Some" => (Sign::Failure, Sign::Success),
        _ => (Sign::Unknown, Sign::Unknown),
    };
    (fits, if variant.elems.iter().all(takes_anything) { misses } else { Sign::Unknown })
}

fn takes_anything(pattern: &Pat) -> bool {
    match pattern {
        Pat::Ident(name) => !name.ident.to_string().starts_with(char::is_uppercase),
        Pat::Tuple(tuple) => tuple.elems.iter().all(takes_anything),
        other => matches!(other, Pat::Wild(_) | Pat::Rest(_)),
    }
}
