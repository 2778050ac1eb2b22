use std::fs;
use std::path::{Path, PathBuf};

use batch_core::prelude::*;

use crate::convert::convert_payments;

#[step]
fn list_shards(input: &Path, output: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(input).with_context(|| format!("cannot list {}", input.display()))? {
        let name =
            entry?.file_name().into_string().map_err(|name| anyhow!("{name:?} is not UTF-8"))?;
        if name.to_lowercase().ends_with(".csv") && !name.starts_with('.') {
            names.push(name);
        }
    }
    ensure!(!names.is_empty(), "there is no *.csv file in {}", input.display());
    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;
    names.sort();
    Ok(names)
}

#[step]
fn sum(counts: &[Counts]) -> Result<Counts> {
    let total: Counts = counts.iter().sum();
    println!("Converted {} payments in {} files.", total.written, counts.len());
    Ok(total)
}

/// Converts every CSV file of a folder, in parallel.
#[job]
pub fn shards(
    /// A folder of files such as `convert` reads.
    input: PathBuf,
    /// The folder to write files of the same names to.
    output: PathBuf,
) -> Result<Counts> {
    let names = list_shards(&input, &output)?;
    let counts = partition!(for name in names {
        convert_payments(&input.join(&name), &output.join(&name))
    })?;
    sum(&counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_each_file() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(shards("data/shards".into(), folder.path().into()).unwrap().written, 9);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
    }
}
