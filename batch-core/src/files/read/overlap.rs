//! Whether a reader's files have records that another run has loaded.

use std::path::PathBuf;

use anyhow::Result;
use batch_store::Extent;

use super::FileReader;
use super::open::Current;
use crate::engine::StepRun;
use crate::files::format::ReadFormat;

impl<T, F: ReadFormat<T>> FileReader<T, F> {
    /// For each extent, whether one of the files begins with its very bytes or, having been corrected
    /// or saved anew, with most of its first records. `None` if one is a pipe.
    pub(super) fn starts_with<'a>(
        &self,
        step: &StepRun,
        paths: impl Iterator<Item = &'a PathBuf>,
        extents: &[&Extent],
    ) -> Result<Option<Vec<bool>>> {
        let (mut found, mut shortest_first) =
            (vec![false; extents.len()], Vec::from_iter(0..extents.len()));
        shortest_first.sort_by_key(|&index| extents[index].len);
        for path in paths.filter(|_| !extents.is_empty()) {
            if step.settings().disk.stamp(path).is_err() {
                return Ok(None);
            }
            let Current { mut input, file, mut offset, .. } =
                self.open_file(step, path, None, None)?;
            for &index in &shortest_first {
                let extent = extents[index];
                found[index] |= match extent.is_found_in(&file.findings.samples) {
                    Some(is_found) => is_found,
                    None => {
                        input.skip_to(&mut offset, extent.len)?;
                        (offset.bytes, offset.checksum) == (extent.len, extent.checksum)
                    }
                };
            }
        }
        Ok(Some(found))
    }
}
