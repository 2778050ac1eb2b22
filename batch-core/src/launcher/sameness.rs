//! Whether a worker has the same program and the same files as its coordinator.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use batch_store::Dispatch;

use crate::executable;

/// For a network file system to show a new file.
const LAG: Duration = Duration::from_secs(5);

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
