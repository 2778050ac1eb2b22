//! A file in a zip archive, as a stream.

use anyhow::Result;

use super::offsets::InputFile;
use crate::files::compression::Stream;

/// Which file to take, and how large it may be.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: Option<String>,
    pub limit: Option<u64>,
}

impl Member {
    #[cfg(not(feature = "zip"))]
    pub fn open(&self, _: InputFile, _: Stream) -> Result<Stream> {
        anyhow::bail!("a .zip file needs batch-core's cargo feature `zip`")
    }

    /// `archive` and `stream` are the same file. All of the stream is read, for its checksum.
    #[cfg(feature = "zip")]
    pub fn open(&self, archive: InputFile, stream: Stream) -> Result<Stream> {
        crate::files::compression::zip::open(
            std::io::BufReader::new(archive),
            stream,
            self.name.as_deref(),
            self.limit,
        )
    }
}
