use std::io::Read;
use std::time::SystemTime;

use anyhow::Result;

/// A place for files that are named by URL. Every format works on it.
///
/// It reports a lost connection as a [`ConnectionFault`](crate::connect::ConnectionFault), also
/// inside the `io::Error` of a read, and is then asked again. For an upload, its chunk step goes
/// back to the checkpoint.
pub trait Storage: Send + Sync + 'static {
    /// What comes before `://` in its URLs.
    fn scheme(&self) -> &str;

    /// What is known of a file, or `None` if there is none.
    fn stat(&self, url: &str) -> Result<Option<Stat>>;

    /// The URLs of the files in `folder`, which ends in `/`, and if `deep` of all below it.
    fn list(&self, folder: &str, deep: bool) -> Result<Vec<String>>;

    /// A file's bytes from `offset` on. Fails rather than yield any of another `version`.
    fn read(&self, url: &str, version: &str, offset: u64) -> Result<Box<dyn Read + Send>>;

    /// Removes a file, if it exists.
    fn remove(&self, url: &str) -> Result<()>;

    /// Begins a file that nobody sees until it is published. `draft` is a hidden URL beside it that
    /// is this upload's alone, for a storage that needs one.
    fn begin(&self, url: &str, draft: &str) -> Result<Box<dyn Upload>>;

    /// Takes an upload up exactly as it was at `state`. `None` if it is gone or published.
    ///
    /// If `draft` is not the one that it had then, its earlier holder may be alive and go on writing,
    /// and none of that may reach what this one publishes.
    fn resume(&self, url: &str, draft: &str, state: &[u8]) -> Result<Option<Box<dyn Upload>>>;

    /// Leaves nothing of an upload, unless it is published. `state` may be any of its states.
    fn abort(&self, url: &str, state: &[u8]) -> Result<()>;
}

/// What a [`Storage`] knows of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    /// Its length in bytes.
    pub len: u64,
    /// Text that changes whenever its content does.
    pub version: String,
    /// When that last happened.
    pub modified: SystemTime,
}

/// A file on its way to a [`Storage`]. After an error it is not used again.
pub trait Upload: Send {
    /// Adds to its end.
    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    /// Says "not yet" to a checkpoint, as in the middle of a part.
    fn is_ready(&self) -> bool;

    /// Makes all so far durable, and returns the state to [resume](Storage::resume) from. It is also
    /// asked before the first byte and, ready or not, beside a `Writer`.
    fn checkpoint(&mut self) -> Result<Vec<u8>>;

    /// As [`checkpoint`](Self::checkpoint), after the last byte.
    fn finish(&mut self) -> Result<Vec<u8>>;

    /// Gives the finished file its name, atomically and durably.
    fn publish(self: Box<Self>) -> Result<()>;
}
