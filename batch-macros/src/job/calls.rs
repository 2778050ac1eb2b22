//! What a job's body may call. It runs again at every restart, and must take the same path.

use quote::ToTokens;
use syn::{Expr, Ident, Path};

use crate::errors::Errors;
use crate::tokens::mentions;

const IMPURE_FUNCTIONS: [&str; 13] = [
    "now",
    "now_utc",
    "now_local",
    "today",
    "elapsed",
    "new_v4",
    "now_v7",
    "exists",
    "try_exists",
    "is_file",
    "is_dir",
    "read_dir",
    "canonicalize",
];
const IMPURE_TYPES: [&str; 9] = [
    "File",
    "OpenOptions",
    "Command",
    "TcpStream",
    "Csv",
    "Json",
    "JsonLines",
    "FixedWidth",
    "WorkManager",
];
const PRIMITIVES: [&str; 17] = [
    "bool", "char", "str", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16",
    "u32", "u64", "u128", "usize",
];

/// Whether `path` names a free function, which must be a step or a job. Constructors and
/// associated functions are let through, apart from the well-known impure ones.
pub fn is_free_function(path: &Path, errors: &mut Errors) -> bool {
    let mut from_last = path.segments.iter().rev().map(|segment| &segment.ident);
    match (from_last.next(), from_last.next()) {
        (Some(name), _) if name.to_string().starts_with(char::is_uppercase) => false,
        (Some(name), Some(owner)) if is_type(owner) => {
            if IMPURE_TYPES.iter().any(|impure| owner == impure) || is_impure(name) {
                errors.on(path, impure(&format!("{owner}::{name}")));
            }
            false
        }
        _ => !path.is_ident("drop"),
    }
}

fn is_type(ident: &Ident) -> bool {
    ident.to_string().starts_with(char::is_uppercase) || PRIMITIVES.iter().any(|name| ident == name)
}

/// Whether `expr` is the value of a fallible constructor that reads something, such as a file of
/// settings, to judge by its name or those of its arguments.
pub fn may_be_loaded(expr: &Expr) -> bool {
    let mut fallible = match expr {
        Expr::Try(inner) => &*inner.expr,
        Expr::MethodCall(call) if call.method == "unwrap" || call.method == "expect" => {
            &call.receiver
        }
        _ => return false,
    };
    while let Expr::MethodCall(call) = fallible
        && ["context", "with_context", "map_err"].iter().any(|name| call.method == name)
    {
        fallible = &call.receiver;
    }
    let Expr::Call(call) = fallible else { return false };
    let Expr::Path(function) = &*call.func else { return false };
    let mut from_last = function.path.segments.iter().rev().map(|segment| &segment.ident);
    let Some((name, owner)) = from_last.next().zip(from_last.next()) else { return false };
    let loads = ["load", "read", "open", "fetch", "from_file", "from_path", "from_env"];
    let is_path =
        |word: &str| ["path", "file"].iter().any(|part| word.to_lowercase().contains(part));
    is_type(owner)
        && !IMPURE_TYPES.iter().any(|reported| owner == reported)
        && !is_type(name)
        && (loads.iter().any(|verb| name.to_string().starts_with(verb))
            || mentions(call.args.to_token_stream(), &is_path))
}

pub fn check_method(name: &Ident, errors: &mut Errors) {
    if is_impure(name) {
        errors.on(name, impure(&name.to_string()));
    } else if ["downcast", "downcast_ref", "downcast_mut", "is"].iter().any(|method| name == method)
    {
        errors.on(
            name,
            "a job's body sees a step's error in its stored form, which has messages but no types; \
             let the step return an enum, and `match` on that",
        );
    }
}

fn is_impure(name: &Ident) -> bool {
    IMPURE_FUNCTIONS.iter().any(|impure| name == impure)
}

fn impure(name: &str) -> String {
    format!(
        "`{name}` depends on the world outside, and a job's body runs again at every restart; \
         move it into a step, whose result is stored"
    )
}
