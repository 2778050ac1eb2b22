//! Where bytes live: a path, or a URL that a [`Storage`] serves.

mod storage;

use std::ops::Deref;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use anyhow::{Context, Result, ensure};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

pub use self::storage::{Stat, Storage, Upload};

static STORAGES: RwLock<Vec<Arc<dyn Storage>>> = RwLock::new(Vec::new());

/// A file or folder: a local path, or a URL such as `s3://bucket/in/orders.csv`.
///
/// Every reader and writer of files takes one, and it dereferences to the `Path` that they name. As
/// a job's parameter, a local one has the identity of the same `PathBuf`.
///
/// ```
/// use batch_core::prelude::*;
///
/// let orders = Location::from("s3://bank/in").join("orders.csv");
/// assert_eq!((orders.scheme(), orders.to_string()), (Some("s3"), "s3://bank/in/orders.csv".into()));
/// assert_eq!(Location::from("in/orders.csv").scheme(), None);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Location(PathBuf);

impl Location {
    /// Has `storage` serve the URLs of its scheme in this process, in place of any other.
    ///
    /// `main!(storage = .., jobs)` does this before it reads the command line.
    pub fn register(storage: impl Storage) {
        let mut all = STORAGES.write();
        all.retain(|other| other.scheme() != storage.scheme());
        all.push(Arc::new(storage));
    }

    /// What comes before `://`, unless it is local.
    pub fn scheme(&self) -> Option<&str> {
        scheme(&self.0)
    }

    /// A file or folder inside this one.
    #[must_use]
    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }
}

impl<P: Into<PathBuf>> From<P> for Location {
    fn from(path: P) -> Self {
        Self(path.into())
    }
}

impl Deref for Location {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for Location {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

fn scheme(path: &Path) -> Option<&str> {
    let (scheme, _) = path.to_str()?.split_once("://")?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "+-".contains(c);
    (scheme.starts_with(char::is_alphabetic) && scheme.chars().all(is_allowed)).then_some(scheme)
}

pub(crate) fn has_storages() -> bool {
    !STORAGES.read().is_empty()
}

pub(crate) fn is_url(path: &Path) -> bool {
    scheme(path).is_some()
}

/// The name of a file from any working directory.
pub(crate) fn absolute(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    let path = path.as_ref();
    if is_url(path) { Ok(path.into()) } else { path::absolute(path) }
}

/// Names are stored and shown, so none may hold a password.
fn check_url(url: &str) -> Result<()> {
    let authority = url.split('/').nth(2).unwrap_or_default();
    ensure!(
        !authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')),
        "a file's URL cannot hold a password; give that to its storage"
    );
    Ok(())
}

/// The storage of a URL, with its text; `None` for a local path.
pub(crate) fn storage_of(path: &Path) -> Result<Option<(Arc<dyn Storage>, &str)>> {
    let Some((scheme, url)) = scheme(path).zip(path.to_str()) else { return Ok(None) };
    check_url(url)?;
    let storage = STORAGES.read().iter().find(|storage| storage.scheme() == scheme).cloned();
    let storage = storage.with_context(|| {
        format!("nothing serves {scheme}://; add its connector with `main!(storage = .., jobs)`")
    })?;
    Ok(Some((storage, url)))
}
