//! Rejects a counter in a `#[chunk]` function, which a resume would start anew in the middle of the input.
//!
//! The stages' `Fn + Sync` rules out a plain variable, but rustc then suggests an atomic or a lock.

use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Item, Lit, Local};

use crate::errors::Errors;

const MESSAGE: &str = "no checkpoint has this, so after a resume it would know only the rest of the items; keep it \
    in the state of `fold` or `scan`, or count with `StepContext::count`. If that does no harm, make it a `static`";

pub fn reject(block: &mut Block, errors: &mut Errors) {
    Tallies(errors).visit_block_mut(block);
}

struct Tallies<'a>(&'a mut Errors);

impl VisitMut for Tallies<'_> {
    fn visit_item_mut(&mut self, _: &mut Item) {}

    fn visit_expr_closure_mut(&mut self, _: &mut syn::ExprClosure) {}

    fn visit_local_mut(&mut self, local: &mut Local) {
        match &local.init {
            Some(init) if is_tally(&init.expr) => self.0.on(&init.expr, MESSAGE),
            _ => visit_mut::visit_local_mut(self, local),
        }
    }
}

/// A lock around anything else, such as a map, may well be a cache or a client.
fn is_tally(expr: &Expr) -> bool {
    match constructor(expr) {
        Some((owner, Some(inner))) if owner == "Arc" => is_tally(inner),
        Some((owner, Some(inner))) if owner == "Mutex" || owner == "RwLock" => is_blank(inner),
        Some((owner, _)) => owner.starts_with("AtomicU") || owner.starts_with("AtomicI"),
        None => false,
    }
}

fn is_blank(expr: &Expr) -> bool {
    match expr {
        Expr::Lit(number) => matches!(number.lit, Lit::Int(_) | Lit::Float(_)),
        Expr::Macro(list) => list.mac.path.is_ident("vec") && list.mac.tokens.is_empty(),
        Expr::Path(constant) => constant.path.segments.last().is_some_and(|it| it.ident == "ZERO"),
        _ => constructor(expr)
            .is_some_and(|(owner, _)| ["Vec", "HashSet", "BTreeSet"].contains(&&*owner)),
    }
}

/// The type and the argument of `Type::new(..)` or `Type::default()`.
fn constructor(expr: &Expr) -> Option<(String, Option<&Expr>)> {
    let Expr::Call(call) = expr else { return None };
    let Expr::Path(function) = &*call.func else { return None };
    let mut from_last = function.path.segments.iter().rev().map(|segment| &segment.ident);
    from_last.next().filter(|name| *name == "new" || *name == "default")?;
    Some((from_last.next()?.to_string(), call.args.first()))
}
