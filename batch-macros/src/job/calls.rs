//! What a job's body may call. It runs again at every restart, and must take the same path.

use syn::{ExprPath, Ident, Path};

use crate::errors::Errors;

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
/// These only wrap their arguments, and a database's readers and writers check which one it is.
const HARMLESS_TYPES: [&str; 5] = ["Arc", "Box", "Rc", "Secret", "Database"];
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

/// Whether `function`, which is no step, could read anything. Enum variants and tuple structs run no code.
pub fn may_read(function: &ExprPath) -> bool {
    let mut from_last = function.path.segments.iter().rev().map(|segment| &segment.ident);
    let (name, owner) = (from_last.next(), from_last.next());
    let is_known =
        |owner: &Ident| HARMLESS_TYPES.iter().chain(&IMPURE_TYPES).any(|known| owner == known);
    name.is_some_and(|name| !is_type(name) && !is_impure(name))
        && (function.qself.is_some()
            || owner.is_some_and(|owner| is_type(owner) && !is_known(owner)))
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
