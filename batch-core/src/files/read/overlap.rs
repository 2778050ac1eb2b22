//! Whether a reader's files have records that another run has loaded.

use std::path::PathBuf;

use anyhow::Result;
use batch_store::Extent;

use super::FileReader;
use super::open::Current;
use crate::engine::StepRun;
use crate::files::format::ReadFormat;

/// Fewer records may be the same by chance, as a bank file's leading ones are.
const FEWEST_SAMPLES: usize = 4;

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
            let Current { mut input, file, mut offset, .. } = self.open_file(step, path, None)?;
            for &index in &shortest_first {
                let Extent { len, checksum, samples } = extents[index];
                input.skip_to(&mut offset, *len)?;
                let shared = samples.iter().filter(|sample| file.findings.samples.contains(sample));
                found[index] |= (offset.bytes, offset.checksum) == (*len, *checksum)
                    || (samples.len() >= FEWEST_SAMPLES && shared.count() * 2 > samples.len());
            }
        }
        Ok(Some(found))
    }
}
