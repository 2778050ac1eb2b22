//! The table of batch-core's modules in ARCHITECTURE.md is the rule for its imports.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each module's row in the table, counted from the top.
fn rows() -> BTreeMap<&'static str, usize> {
    let table = include_str!("../../ARCHITECTURE.md")
        .lines()
        .skip_while(|line| !line.starts_with("| Module |"))
        .skip(2)
        .map_while(|line| line.split('|').nth(1));
    table
        .enumerate()
        .flat_map(|(row, names)| names.split('`').skip(1).step_by(2).map(move |name| (name, row)))
        .collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return entries(path).flat_map(|path| rust_files(&path)).collect();
    }
    Vec::from_iter(path.extension().is_some_and(|end| end == "rs").then(|| path.to_owned()))
}

/// Each top-level module's files.
fn modules() -> BTreeMap<String, Vec<PathBuf>> {
    entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../batch-core/src"))
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), rust_files(&path)))
        .filter(|(name, files)| name != "lib" && !files.is_empty())
        .collect()
}

/// The name that follows each `crate::` in code. What a macro names is its caller's import.
fn imports(source: &str) -> impl Iterator<Item = &str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    code.flat_map(|line| {
        let paths = line.match_indices("crate::").filter(|(at, _)| !line[..*at].ends_with('$'));
        paths.filter_map(|(at, root)| line[at + root.len()..].split([':', ';', ' ']).next())
    })
}

#[test]
fn the_table_lists_every_module() {
    let modules = modules();
    assert_eq!(
        BTreeSet::from_iter(rows().into_keys()),
        modules.keys().map(String::as_str).collect()
    );
}

#[test]
fn imports_go_down_the_table() {
    let rows = rows();
    let mut upward = Vec::new();
    for (module, files) in modules() {
        for file in files {
            for import in imports(&fs::read_to_string(&file).unwrap()) {
                // A name from the crate's root is in no row, and could hide a circle.
                if import != module && rows.get(import) <= rows.get(module.as_str()) {
                    upward.push(format!("{}: crate::{import}", file.display()));
                }
            }
        }
    }
    assert!(upward.is_empty(), "imports that do not go down:\n{}", upward.join("\n"));
}
