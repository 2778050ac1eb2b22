//! Where the expressions of a job's body take the results of its steps.

use std::mem;

use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{
    BinOp, Expr, ExprAssign, ExprBinary, ExprCall, ExprMethodCall, Pat, parse_quote_spanned,
};

use super::body::{Place, Walker};
use super::calls;
use super::decisions::Subject;
use super::results::Value;
use super::syntax::{is_closure, is_fallible_method, root_of, text};
use crate::tokens::at_end_of;

/// The starts of the names of methods whose value holds no error of their receiver.
const LOSE_THE_ERROR: [&str; 7] = ["is_", "ok", "unwrap_or", "len", "count", "any", "to_string"];

impl Walker<'_> {
    /// The value of what `visit` visits, which is kept out of the expression around it.
    pub fn value_of(&mut self, visit: impl FnOnce(&mut Self)) -> Value {
        let outer = mem::take(&mut self.results.value);
        visit(self);
        mem::replace(&mut self.results.value, outer)
    }

    pub fn evaluate(&mut self, expr: &mut Expr) -> Value {
        self.value_of(|walker| walker.visit_expr_mut(expr))
    }

    /// Visits what a job returns.
    pub fn conclude(&mut self, visit: impl FnOnce(&mut Self)) {
        let value = self.value_of(visit);
        self.results.look_at(&value);
        self.results.pass_on(&value, self.errors);
    }

    pub fn visit_call(&mut self, call: &mut ExprCall) {
        self.visit_expr_mut(&mut call.func);
        let evaluate = |argument: &mut Expr| {
            let mut value = Value::default();
            let is_callback = is_closure(argument)
                && matches!(&*call.func, Expr::Path(func) if !calls::may_read(func));
            let change = |place: &mut Place| place.in_callback |= is_callback;
            let nodes = self.nested(change, |walker| value = walker.evaluate(argument));
            self.nodes.extend(nodes);
            value
        };
        let each: Vec<_> = call.args.iter_mut().map(evaluate).collect();
        let mut arguments = Value::default();
        each.iter().for_each(|value| arguments.add(value.clone()));
        match &*call.func {
            Expr::Path(func) if func.path.is_ident("drop") => {}
            Expr::Path(func) if func.path.is_ident("Ok") => {
                self.results.value.add(arguments.wrapped());
            }
            Expr::Path(func) if func.qself.is_none() && self.call(&func.path) => {
                self.results.look_at(&arguments);
                for (argument, _) in
                    call.args.iter_mut().zip(each).filter(|(_, value)| value.may_differ)
                {
                    let compared = at_end_of(&*argument, "compared");
                    *argument = parse_quote_spanned!(argument.span()=> ::batch_core::__private::#compared(#argument));
                }
            }
            Expr::Path(func) if calls::may_read(func) && !self.place.in_callback => {
                arguments.may_differ = true;
                self.results.value.add(arguments);
            }
            _ => self.results.value.add(arguments),
        }
    }

    /// What is in the `result` of `expr`. A method that can fail may have read something.
    pub fn unwrap(&mut self, expr: &Expr, result: &Value) -> Value {
        let mut value = self.results.pass_on(result, self.errors);
        value.may_differ |=
            is_fallible_method(expr) && result.sources().is_empty() && !self.place.in_callback;
        value
    }

    pub fn visit_method_call(&mut self, call: &mut ExprMethodCall) {
        let (target, method) = (root_of(&call.receiver), call.method.to_string());
        let receiver = self.evaluate(&mut call.receiver);
        let arguments = self.evaluate_all(&mut call.args);
        calls::check_method(&call.method, self.errors);
        if !call.args.is_empty() {
            self.store(target, arguments.clone());
        }
        let mut value = receiver;
        if ["unwrap", "expect"].contains(&&*method) {
            value = self.unwrap(&call.receiver, &value.without_errors());
        } else if LOSE_THE_ERROR.iter().any(|start| method.starts_with(start)) {
            value = value.without_errors();
        }
        value.add(arguments);
        self.results.value.add(value);
    }

    pub fn visit_binary(&mut self, binary: &mut ExprBinary) {
        use BinOp::{Eq, Ge, Le, Ne};
        let target = root_of(&binary.left);
        let value = self.evaluate_all([&mut *binary.left, &mut *binary.right]).without_errors();
        if text(binary.op).ends_with('=') && !matches!(binary.op, Eq(_) | Ne(_) | Le(_) | Ge(_)) {
            self.store(target, value);
        } else {
            self.results.value.add(value);
        }
    }

    pub fn visit_assign(&mut self, ExprAssign { left, right, .. }: &mut ExprAssign) {
        let (Subject { mut value, handles }, name) = (self.visit_subject(right), text(&left));
        // The next turn of the loop would replace it unseen.
        if self.place.overwritten.contains(&name) {
            value = value.without_any_of(&self.results.unused);
        }
        value.add(Value::showing(&self.place.failed));
        self.latest.extend(handles.then(|| name.clone()));
        match self.results.find(&name) {
            Some(index) if index >= self.place.first_own_local => {
                self.results.locals[index].value = value;
            }
            Some(index) => {
                // The next turn may look at it.
                if self.place.in_loop && self.results.locals[index].was_read {
                    self.results.look_at(&value);
                }
                self.results.locals[index].value.add(value);
            }
            None if name == "_" => {}
            None => {
                self.store(root_of(left), value);
                self.evaluate(left);
            }
        }
    }

    pub fn visit_let(&mut self, pattern: &mut Pat, init: &mut Expr) -> Subject {
        // Taken one by one, so that a use of one name does not count for the others.
        if let (Pat::Tuple(names), Expr::Tuple(parts)) = (&mut *pattern, &mut *init)
            && names.elems.len() == parts.elems.len()
        {
            let values: Vec<_> = parts.elems.iter_mut().map(|part| self.evaluate(part)).collect();
            let mut subject = Subject::default();
            for (name, value) in names.elems.iter_mut().zip(values) {
                self.results.bind(name, value.clone());
                subject.value.add(value);
            }
            return subject;
        }
        let subject = self.visit_subject(init);
        self.results.bind(pattern, subject.value.clone());
        subject
    }

    /// Puts `value` somewhere inside `target`. What is no local variable cannot be followed.
    fn store(&mut self, target: Option<String>, mut value: Value) {
        match target.and_then(|name| self.results.local(&name)).filter(|local| local.is_mutable) {
            Some(local) => {
                value.add(Value::showing(&self.place.failed));
                local.value.add(value);
            }
            None => self.results.look_at(&value),
        }
    }

    pub fn evaluate_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Value {
        self.value_of(|walker| exprs.into_iter().for_each(|expr| walker.visit_expr_mut(expr)))
    }
}
