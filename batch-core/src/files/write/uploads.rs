//! Drafts as uploads to a storage.

use std::sync::Arc;

use anyhow::{Context, Result};
use batch_store::{FileStamp, FileWritten, StepFile, Value};

use super::drafts::{Drafts, lost};
use super::names::Names;
use crate::engine::{Additions, StepRun, discard};
use crate::location::{Storage, Upload};

pub(super) struct Uploads {
    pub storage: Arc<dyn Storage>,
    pub step: Arc<StepRun>,
    pub names: Names,
    pub part: u32,
    pub open: Option<Box<dyn Upload>>,
}

impl Uploads {
    fn take_up(&self, file: &FileWritten) -> Result<Option<Box<dyn Upload>>> {
        let (url, draft) = (file.path.to_string_lossy(), file.temporary.to_string_lossy());
        let resume = |state: &Value| self.storage.resume(&url, &draft, &state.0);
        Ok(file.upload.as_ref().map(resume).transpose()?.flatten())
    }

    fn finish(&mut self, file: &mut FileWritten) -> Result<()> {
        if let Some(mut upload) = self.open.take() {
            file.upload = Some(Value(upload.finish()?));
        }
        Ok(())
    }
}

impl Drafts for Uploads {
    fn resume(&mut self, files: &mut [FileWritten], is_sealed: bool) -> Result<()> {
        if is_sealed {
            return Ok(());
        }
        let index = files.len().saturating_sub(1) as u32;
        files.last_mut().into_iter().for_each(|last| last.temporary = self.names.temporary(index));
        for file in &*files {
            self.open = Some(self.take_up(file)?.ok_or_else(|| lost(file))?);
        }
        for beyond in self.step.files_of(self.part).into_iter().skip(files.len()) {
            if let StepFile::Written(file) = beyond {
                discard(&*self.step.settings().disk, &file)?;
            }
        }
        self.step.remove_files((self.part, files.len() as u32)..=(self.part, u32::MAX));
        Ok(())
    }

    fn begin(&mut self, files: &mut [FileWritten]) -> Result<()> {
        let Some((last, before)) = files.split_last_mut() else { return Ok(()) };
        before.last_mut().into_iter().try_for_each(|file| self.finish(file))?;
        let (url, draft) = (last.path.to_string_lossy(), last.temporary.to_string_lossy());
        self.open = Some(self.storage.begin(&url, &draft)?);
        self.checkpoint(last)?;
        // At once, since only its state can abort it.
        let files = vec![((self.part, before.len() as u32), StepFile::Written(last.clone()))];
        self.step.save_with(&Additions { files, ..Additions::default() }, |_| {})
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.open.as_mut().context("the file is sealed")?.append(bytes)
    }

    fn is_ready(&self) -> bool {
        self.open.as_ref().is_none_or(|upload| upload.is_ready())
    }

    fn checkpoint(&mut self, last: &mut FileWritten) -> Result<()> {
        if let Some(upload) = &mut self.open {
            last.upload = Some(Value(upload.checkpoint()?));
        }
        Ok(())
    }

    /// Their real stamps come with publishing.
    fn seal(&mut self, files: &mut [FileWritten]) -> Result<()> {
        files.last_mut().into_iter().try_for_each(|last| self.finish(last))?;
        files.iter_mut().for_each(|file| file.sealed = Some(FileStamp::default()));
        Ok(())
    }

    fn is_pending(&mut self, file: &FileWritten) -> Result<bool> {
        Ok(self.take_up(file)?.is_some())
    }

    fn publish(&mut self, file: &mut FileWritten) -> Result<()> {
        self.take_up(file)?.ok_or_else(|| lost(file))?.publish()
    }
}
