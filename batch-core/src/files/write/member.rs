//! A compressed file as one gzip member or zstd frame, since some tools stop after the first.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::output::OutputFile;
use crate::disk::Disk;
use crate::files::compression::{Compression, Digest};

/// What a checkpoint knows of a member that is under way.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    /// Where its header is. Older checkpoints leave whole members before it.
    start: u64,
    /// Of its content.
    len: u64,
    /// The state of its digest, if that tells nothing of the content.
    #[serde(default)]
    digest: Option<u32>,
}

pub struct Member {
    compression: Compression,
    extent: Extent,
    digest: Box<dyn Digest>,
}

impl Extent {
    /// Takes the length out of the header, if the member was ended after the checkpoint.
    pub fn reset(self, compression: Compression, disk: &dyn Disk, path: &Path) -> io::Result<()> {
        let (open, ended) = ((compression.header)(None), (compression.header)(Some(0)));
        if open == ended {
            return Ok(());
        }
        let (mut file, mut found) = (disk.open(path)?, Vec::new());
        file.seek(self.start)?;
        (&mut file).take(open.len() as u64).read_to_end(&mut found)?;
        let is_ours = found.len() == open.len()
            && (0..open.len()).all(|at| found[at] == open[at] || open[at] != ended[at]);
        if is_ours && found != open { disk.overwrite(path, self.start, &open) } else { Ok(()) }
    }
}

impl Member {
    pub fn begin(compression: Compression, output: &mut OutputFile) -> Result<Self> {
        let extent = Extent { start: output.offset(), len: 0, digest: None };
        output.append(&(compression.header)(None))?;
        Ok(Self { compression, extent, digest: (compression.digest)(0) })
    }

    pub fn extent(&self) -> Extent {
        Extent { digest: self.digest.state(), ..self.extent }
    }

    /// Without the digest's state, the content is decoded again.
    pub fn resume(
        compression: Compression,
        extent: Extent,
        disk: &dyn Disk,
        path: &Path,
    ) -> Result<Self> {
        let mut digest = (compression.digest)(extent.digest.unwrap_or(0));
        if extent.digest.is_some() {
            return Ok(Self { compression, extent, digest });
        }
        let mut read = || {
            let file = disk.open(path)?;
            file.seek(extent.start)?;
            let content = (compression.decompress)(Box::new(file))?.take(extent.len);
            let mut content = BufReader::with_capacity(1 << 17, content);
            while let bytes @ [_, ..] = content.fill_buf()? {
                let len = bytes.len();
                digest.add(bytes);
                content.consume(len);
            }
            io::Result::Ok(())
        };
        read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { compression, extent, digest })
    }

    /// `packed` is `bytes` compressed, if a worker has done that.
    pub fn append(
        &mut self,
        bytes: &[u8],
        packed: Option<&[u8]>,
        to: &mut OutputFile,
    ) -> Result<()> {
        match packed {
            _ if bytes.is_empty() => {}
            Some(packed) => to.append(packed)?,
            None => to.append(&(self.compression.compress)(bytes)?)?,
        }
        self.digest.add(bytes);
        self.extent.len += bytes.len() as u64;
        Ok(())
    }

    pub fn end(self, output: &mut OutputFile) -> Result<()> {
        let Extent { start, len, .. } = self.extent;
        output.append(&self.digest.trailer(len))?;
        let [open, ended] = [None, Some(len)].map(self.compression.header);
        if open == ended { Ok(()) } else { output.overwrite(start, &open, &ended) }
    }
}
