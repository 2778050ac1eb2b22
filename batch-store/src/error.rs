use std::time::Duration;

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the store could not be used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Reading or writing failed. A commit that fails this way may still have been saved.
    #[error("cannot use the store {store}: {cause}")]
    Io {
        /// Where the store is.
        store: String,
        /// What the system reported.
        cause: String,
    },
    /// The store does not hold what was written to it.
    #[error("the store {store} is damaged ({cause}); restore it from a backup or use another one")]
    Damaged {
        /// Where the store is.
        store: String,
        /// What is wrong with it.
        cause: String,
    },
    /// Another process kept the store to itself for too long.
    #[error(
        "gave up on the store {store} after {waited:?}: another process is paused or stuck inside \
         a commit; continue or end that process (`fuser {store}` lists the candidates)"
    )]
    Busy {
        /// Where the store is.
        store: String,
        /// How long this process waited.
        waited: Duration,
    },
    /// A later release wrote the store.
    #[error(
        "the store {store} has format {found}, but this build reads up to format {supported}; \
         use a newer build"
    )]
    NewerFormat {
        /// Where the store is.
        store: String,
        /// The store's format version.
        found: u64,
        /// The newest version that this build reads.
        supported: u64,
    },
    /// Another process has taken the run over.
    #[error("run {0} now belongs to another process")]
    Fenced(u64),
}
