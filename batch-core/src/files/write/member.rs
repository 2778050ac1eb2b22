//! A compressed file as one gzip member or zstd frame, since some tools stop after the first.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::staged::Staged;
use crate::disk::Disk;
use crate::files::compression::{Compression, Digest};

/// What a checkpoint knows of a member that is under way.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    /// Where its header is. Older checkpoints leave whole members before it.
    start: u64,
    /// Of its content.
    len: u64,
}

pub struct Member {
    compression: Compression,
    pub extent: Extent,
    digest: Box<dyn Digest>,
}

impl Extent {
    /// Takes the length out of the header, if the member was ended after the checkpoint.
    pub fn reset(self, compression: Compression, disk: &dyn Disk, path: &Path) -> io::Result<()> {
        let (open, ended) = ((compression.header)(None), (compression.header)(Some(0)));
        let (mut file, mut found) = (disk.open(path)?, Vec::new());
        file.seek(self.start)?;
        (&mut file).take(open.len() as u64).read_to_end(&mut found)?;
        let is_ours = found.len() == open.len()
            && (0..open.len()).all(|at| found[at] == open[at] || open[at] != ended[at]);
        if is_ours && found != open { disk.overwrite(path, self.start, &open) } else { Ok(()) }
    }
}

impl Member {
    pub fn begin(compression: Compression, staged: &mut Staged) -> Result<Self> {
        let extent = Extent { start: staged.position().1.len, len: 0 };
        staged.append(&(compression.header)(None))?;
        Ok(Self { compression, extent, digest: (compression.digest)() })
    }

    /// The content is decoded again, because a digest's state would put some of it in the store.
    pub fn resume(
        compression: Compression,
        extent: Extent,
        disk: &dyn Disk,
        path: &Path,
    ) -> Result<Self> {
        let mut digest = (compression.digest)();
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
    pub fn append(&mut self, bytes: &[u8], packed: Option<&[u8]>, to: &mut Staged) -> Result<()> {
        match packed {
            _ if bytes.is_empty() => {}
            Some(packed) => to.append(packed)?,
            None => to.append(&(self.compression.compress)(bytes)?)?,
        }
        self.digest.add(bytes);
        self.extent.len += bytes.len() as u64;
        Ok(())
    }

    pub fn end(self, staged: &mut Staged) -> Result<()> {
        let Extent { start, len } = self.extent;
        staged.append(&self.digest.trailer(len))?;
        let [open, ended] = [None, Some(len)].map(self.compression.header);
        if open == ended { Ok(()) } else { staged.overwrite(start, &open, &ended) }
    }
}
