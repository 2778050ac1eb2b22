//! Whether a worker has the same program and the same files as its coordinator.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use batch_store::{Dispatch, Share};

use crate::executable;

/// For a network file system to show a new file.
const LAG: Duration = Duration::from_secs(5);
/// Of one worker's outputs. The coordinator reads every worker's report ten times a second.
const MOST_SAMPLES: usize = 16;

/// Those of `paths` that exist, and an empty hidden file in the folder of each that can have one.
///
/// A folder such as `/tmp` exists everywhere, and output that a worker left in its own would be lost.
pub fn put_up_landmarks(name: &str, paths: &[PathBuf]) -> Vec<PathBuf> {
    let folders = paths.iter().filter_map(|path| path.ancestors().find(|folder| folder.is_dir()));
    let markers = folders
        .map(|folder| folder.join(marker(name)))
        .filter(|marker| File::create_new(marker).is_ok());
    paths.iter().filter(|path| path.exists()).cloned().chain(markers).collect()
}

pub fn take_down_landmarks(dispatch: &Dispatch) {
    for path in dispatch.landmarks.iter().filter(|path| is_marker(path, dispatch)) {
        let _ = fs::remove_file(path);
    }
}

fn marker(name: &str) -> String {
    format!(".{name}")
}

fn is_marker(path: &Path, dispatch: &Dispatch) -> bool {
    path.ends_with(marker(&dispatch.name))
}

pub fn check(dispatch: &Dispatch) -> Result<()> {
    ensure!(
        executable::digest() == dispatch.build,
        "it is another build than the coordinator; give both the very same executable"
    );
    let began = Instant::now();
    // A path that has a marker beside it may have been moved by a step since.
    let has_marker =
        |path: &Path| dispatch.landmarks.contains(&path.with_file_name(marker(&dispatch.name)));
    for path in
        dispatch.landmarks.iter().filter(|path| is_marker(path, dispatch) || !has_marker(path))
    {
        while !path.exists() && began.elapsed() < LAG {
            thread::sleep(LAG / 25);
        }
        let meant = path.parent().filter(|_| is_marker(path, dispatch)).unwrap_or(path);
        ensure!(
            path.exists(),
            "it does not see the coordinator's {}; put the files on storage that both have under one path",
            meant.display()
        );
    }
    Ok(())
}

/// One file of each folder, among those of a worker's `outputs` that are still there. Landmarks
/// cover only the paths that are parameters.
pub fn sample(outputs: &BTreeSet<PathBuf>) -> Vec<(String, u64)> {
    let mut folders = HashSet::new();
    let samples = outputs.iter().filter_map(|path| {
        let len = path.metadata().ok().filter(fs::Metadata::is_file)?.len();
        let text = path.to_str()?.into();
        folders.insert(path.parent()).then_some((text, len))
    });
    samples.take(MOST_SAMPLES).collect()
}

pub fn check_outputs(shares: &[Share]) -> Result<()> {
    let began = Instant::now();
    for Share { worker, host, outputs, .. } in shares {
        for (path, len) in outputs {
            // Opening them makes NFS drop what it has cached of the folder and the file.
            let is_here = || {
                drop(Path::new(path).parent().map(fs::read_dir));
                let found = File::open(path).and_then(|file| file.metadata());
                found.or_else(|_| fs::metadata(path)).is_ok_and(|found| found.len() == *len)
            };
            while !is_here() {
                ensure!(
                    began.elapsed() < LAG,
                    "worker {worker} on {host} wrote {path}, and the coordinator does not see that \
                     file. Copy the workers' files here, or put the folder on storage that all have \
                     under one path and redo their steps; for scratch files, go on with --force"
                );
                thread::sleep(LAG / 25);
            }
        }
    }
    Ok(())
}
