//! The columns that a step has read into fields whose names serde hides. Only by them can a later run
//! tell that one is missing.

use anyhow::Result;
use batch_store::Edit;

use crate::engine::Frame;
use crate::work::Ambient;

/// Adds `read` to the current step's columns, and returns the others.
pub(crate) fn other_columns(read: &[&str]) -> Result<Vec<String>> {
    let ambient = Ambient::current();
    let step = Frame::of(&ambient).and_then(Frame::host);
    let Some((step, store)) = step.and_then(|step| Some((step, step.store()?))) else {
        return Ok(Vec::new());
    };
    let mut known = store.columns(step.job, step.info.name)?;
    let new = Vec::from_iter(read.iter().filter(|name| !known.iter().any(|known| known == *name)));
    if !new.is_empty() {
        step.run.stage(new.iter().map(|name| Edit::Column(step.job, step.info.name, name)));
        step.run.commit()?;
    }
    known.retain(|name| !read.contains(&name.as_str()));
    Ok(known)
}
