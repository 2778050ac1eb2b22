//! Which files a reader reads.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use batch_store::{FileName, Listing, Publication, StepFile};

use super::input::cannot_read;
use crate::engine::{Refusal, is_intact};
use crate::location::absolute;
use crate::pipeline::parts::Opening;

/// The number of a listing among its source's files, which none of those has.
const LISTING: u32 = u32::MAX;

/// `None` stands for a file that is gone, from number `next` on, and that the run is forced to
/// go on without.
pub fn list(
    path: &Path,
    is_glob: bool,
    (part, next): (u32, u32),
    opening: &mut Opening,
) -> Result<Vec<Option<PathBuf>>> {
    let paths = match is_glob.then(|| recorded(part, opening)) {
        None => vec![Some(path.into())],
        Some(paths) if !paths.is_empty() => {
            let check = |(number, path)| {
                if number < next { Ok(Some(path)) } else { unless_gone(path, opening) }
            };
            (0..).zip(paths).map(check).collect::<Result<_>>()?
        }
        Some(_) => {
            let listing = find(path, opening)?;
            let paths = listing.files.iter().map(|file| Some(file.0.clone())).collect();
            opening.step().note_aside(StepFile::Listing(listing.clone()));
            opening.files.lock().push(((part, LISTING), StepFile::Listing(listing)));
            return Ok(paths);
        }
    };
    let disk = opening.step().settings().disk.clone();
    opening.inputs.extend(paths.iter().flatten().filter_map(|path| disk.resolve(path).ok()));
    Ok(paths)
}

fn unless_gone(path: PathBuf, opening: &Opening) -> Result<Option<PathBuf>> {
    let settings = opening.step().settings();
    if !matches!(settings.disk.stamp(&path), Ok(None)) {
        return Ok(Some(path));
    }
    let cause = format!("{} is on this run's list of files, and is gone", path.display());
    ensure!(settings.force, Refusal::forceable(format!("{cause}; put it back")));
    tracing::warn!("going on by force, although {cause}");
    Ok(None)
}

/// The list that an earlier execution made, if any. Format 1 has it file by file.
fn recorded(part: u32, opening: &Opening) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for file in opening.step().files_of(part) {
        match file {
            StepFile::Listing(listing) => {
                return listing.files.into_iter().map(|file| file.0).collect();
            }
            StepFile::Listed(path) => paths.push(path),
            StepFile::Read(read) => paths.push(read.path),
            _ => {}
        }
    }
    paths
}

/// Also adds the files to the pipeline's inputs.
fn find(pattern: &Path, opening: &mut Opening) -> Result<Listing> {
    let (step, shown) = (opening.step().clone(), pattern.display());
    let mut listing = Listing { pattern: FileName(absolute(pattern)?), files: Vec::new() };
    let disk = &step.settings().disk;
    let found = disk.glob(pattern).with_context(|| format!("cannot list {shown}"))?;
    let mut resolved = Vec::new();
    for path in &found {
        resolved.push(disk.resolve(path).with_context(|| cannot_read(path))?);
    }
    let (publications, mut inputs) = (step.publications(&resolved)?, HashMap::new());
    for ((found, resolved), publication) in found.into_iter().zip(resolved).zip(publications) {
        if publication.is_some_and(|it| is_own_output(&it, &resolved, &listing.pattern, opening)) {
            tracing::info!("{} matches {shown}, but is this step's own output", found.display());
        } else {
            let name = absolute(found)?;
            listing.files.push(FileName(name.clone()));
            inputs.insert(name, resolved);
        }
    }
    step.keep_to_earlier_list(&mut listing)?;
    let resolve = |name: &FileName| inputs.remove(&name.0).or_else(|| disk.resolve(&name.0).ok());
    opening.inputs.extend(listing.files.iter().filter_map(resolve));
    ensure!(!listing.files.is_empty(), "no file matches {shown}");
    Ok(listing)
}

/// What a step once made from other input is no such thing: it may well be meant to be read now.
fn is_own_output(
    publication: &Publication,
    path: &Path,
    pattern: &FileName,
    opening: &Opening,
) -> bool {
    let (step, output) =
        (opening.step(), opening.outputs.iter().find(|output| (output.includes)(path)));
    output.is_none_or(|output| !output.in_place)
        && step.is_from_this_step(publication)
        && (output.is_some() || publication.patterns.contains(pattern))
        && is_intact(&*step.settings().disk, publication)
}
