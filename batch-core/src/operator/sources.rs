//! Whether the files that a run's parameters name are still those that it read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use batch_store::{Listing, StepFile, Value};

use super::Operator;
use crate::engine::{has_changed, is_intact, names, texts_of};
use crate::text::list;

/// Of `files`, the inputs and listings that one of `params` names, with any
/// outputs that such a listing could come to include.
pub(super) fn named_by<'a>(
    params: impl Iterator<Item = &'a Value>,
    files: Vec<StepFile>,
) -> Vec<StepFile> {
    let texts: Vec<String> = params.flat_map(texts_of).collect();
    let is_named = |path: &Path| texts.iter().any(|text| names(text, path));
    let listings = || {
        files.iter().filter_map(|file| match file {
            StepFile::Listing(listing) if is_named(&listing.pattern.0) => Some(listing),
            _ => None,
        })
    };
    let listed: HashSet<_> =
        listings().flat_map(|listing| &listing.files).map(|file| &*file.0).collect();
    let written = outputs(&files);
    let counts = |file: &&StepFile| match file {
        StepFile::Read(read) => {
            !written.contains(&*read.path)
                && (is_named(read.name()) || listed.contains(read.name()))
        }
        StepFile::Listing(listing) => is_named(&listing.pattern.0),
        StepFile::Written(_) => !listed.is_empty(),
        _ => false,
    };
    files.iter().filter(counts).cloned().collect()
}

pub(super) fn outputs(files: &[StepFile]) -> HashSet<&Path> {
    let paths = files.iter().filter_map(|file| match file {
        StepFile::Written(file) => Some(&*file.path),
        _ => None,
    });
    paths.collect()
}

pub(super) fn in_words(files: &[PathBuf]) -> Option<String> {
    (!files.is_empty()).then(|| list(files.iter().map(|path| path.display())))
}

impl Operator {
    /// In words, how a run's `sources` have changed, if they have. Being gone is no change.
    pub(super) fn change_in(&self, sources: &[StepFile]) -> Option<String> {
        let changed = sources.iter().find_map(|file| match file {
            StepFile::Read(read) if has_changed(&*self.settings.disk, read) => Some(read.name()),
            _ => None,
        });
        match changed {
            Some(path) => Some(format!("{} now has other content", path.display())),
            None => in_words(&self.arrivals(sources))
                .map(|files| format!("it has not read {files}, which came later")),
        }
    }

    /// The files that a run's patterns match now, and that are on none of its lists.
    pub(super) fn arrivals(&self, files: &[StepFile]) -> Vec<PathBuf> {
        let listings: Vec<&Listing> = (files.iter())
            .filter_map(
                |file| if let StepFile::Listing(listing) = file { Some(listing) } else { None },
            )
            .collect();
        let mut known: HashSet<PathBuf> =
            listings.iter().flat_map(|listing| &listing.files).map(|file| file.0.clone()).collect();
        let (disk, written, mut arrived) = (&*self.settings.disk, outputs(files), Vec::new());
        let patterns: HashSet<_> = listings.iter().map(|listing| &*listing.pattern.0).collect();
        for pattern in patterns {
            let is_output = |path: &Path| {
                written.contains(path)
                    || self.repository.publication(path).ok().flatten().is_some_and(|publication| {
                        publication.patterns.iter().any(|read| read.0 == pattern)
                            && is_intact(disk, &publication)
                    })
            };
            for found in disk.glob(pattern).unwrap_or_default() {
                if known.insert(found.clone())
                    && disk.resolve(&found).is_ok_and(|path| !is_output(&path))
                {
                    arrived.push(found);
                }
            }
        }
        arrived.sort();
        arrived
    }
}
