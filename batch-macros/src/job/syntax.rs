//! Questions about expressions that need no context.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Block, Expr, Macro, Stmt};

use crate::tokens::mentions;

/// Source text for a graph's labels.
pub fn text(tokens: impl ToTokens) -> String {
    let spaced =
        tokens.to_token_stream().to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    let tight = [
        (" :: ", "::"),
        (" ?", "?"),
        ("? .", "?."),
        ("(& ", "(&"),
        (" & ", " &"),
        ("! ", "!"),
        (" .. ", ".."),
        (" ..= ", "..="),
    ];
    tight.iter().fold(spaced, |text, (loose, tight)| text.replace(loose, tight))
}

pub fn macro_name(mac: &Macro) -> String {
    mac.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

pub fn is_err(expr: &Expr) -> bool {
    matches!(expr, Expr::Call(call) if matches!(&*call.func, Expr::Path(func) if func.path.is_ident("Err")))
}

pub fn is_closure(expr: &Expr) -> bool {
    match expr {
        Expr::Reference(borrowed) => is_closure(&borrowed.expr),
        other => matches!(other, Expr::Closure(_)),
    }
}

/// Whether `result` comes from a method, apart from those that only give a value its error.
pub fn is_fallible_method(result: &Expr) -> bool {
    let Expr::MethodCall(call) = result else { return false };
    let adapters = ["as_ref", "context", "with_context", "map_err", "ok_or", "ok_or_else"];
    !adapters.iter().any(|name| call.method == name) || is_fallible_method(&call.receiver)
}

/// The variable that `expr` is, or is a part of.
pub fn root_of(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Path(name) => name.path.get_ident().map(ToString::to_string),
        Expr::Field(part) => root_of(&part.base),
        Expr::Index(part) => root_of(&part.expr),
        _ => None,
    }
}

/// The variables that a loop's body always assigns to, and mentions nowhere else.
pub fn overwritten(body: &Block) -> Vec<String> {
    let target = |(index, statement): (usize, &Stmt)| {
        let Stmt::Expr(Expr::Assign(assign), _) = statement else { return None };
        let (name, mut rest) = (text(&assign.left), assign.right.to_token_stream());
        let others = body.stmts.iter().enumerate().filter(|(other, _)| *other != index);
        others.for_each(|(_, other)| other.to_tokens(&mut rest));
        (!mentions(rest, &|word| word == name || word == "break")).then_some(name)
    };
    body.stmts.iter().enumerate().filter_map(target).collect()
}

/// The `#[cfg]` attributes on a statement.
pub fn cfgs(statement: &Stmt) -> Vec<Attribute> {
    let leading =
        |input: ParseStream| Ok((Attribute::parse_outer(input)?, input.parse::<TokenStream>()?).0);
    let attributes = leading.parse2(statement.to_token_stream()).unwrap_or_default();
    attributes.into_iter().filter(|attribute| attribute.path().is_ident("cfg")).collect()
}

/// Whether nothing after `statement` can run, in any configuration.
pub fn diverges(statement: &Stmt) -> bool {
    match statement {
        _ if !cfgs(statement).is_empty() => false,
        Stmt::Expr(expr, _) => leaves(expr),
        Stmt::Macro(found) => never_returns(&found.mac),
        _ => false,
    }
}

fn never_returns(call: &Macro) -> bool {
    ["bail", "panic", "unreachable"].contains(&&*macro_name(call))
}

pub fn leaves(expr: &Expr) -> bool {
    let block_leaves = |block: &Block| block.stmts.iter().any(diverges);
    match expr {
        Expr::Return(_) | Expr::Break(_) | Expr::Continue(_) => true,
        Expr::Macro(expr) => never_returns(&expr.mac),
        Expr::Try(expr) => is_err(&expr.expr),
        Expr::Block(expr) => expr.label.is_none() && block_leaves(&expr.block),
        Expr::If(expr) => {
            block_leaves(&expr.then_branch)
                && expr.else_branch.as_ref().is_some_and(|(_, other)| leaves(other))
        }
        Expr::Match(expr) => !expr.arms.is_empty() && expr.arms.iter().all(|arm| leaves(&arm.body)),
        _ => false,
    }
}

/// Turns macros in statement position into expressions, so that one visitor sees them all.
pub fn normalise(statement: &mut Stmt) {
    if let Stmt::Macro(found) = statement {
        let expr =
            syn::ExprMacro { attrs: std::mem::take(&mut found.attrs), mac: found.mac.clone() };
        *statement = Stmt::Expr(Expr::Macro(expr), found.semi_token);
    }
}
