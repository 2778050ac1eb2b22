/// Why an [`Operator`](super::Operator) did not do what it was asked. Each message names the way on.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperatorError {
    /// No job has this name.
    #[error("{0}")]
    UnknownJob(String),
    /// No run has this id.
    #[error("{0}")]
    UnknownRun(String),
    /// No request has this number.
    #[error("{0}")]
    UnknownRequest(String),
    /// The queue has this many open requests, which is its limit.
    #[error("the queue has {0} open requests, which is its limit; is a daemon running?")]
    QueueFull(usize),
    /// A parameter, option, step name or value is missing or wrong.
    #[error("{0}")]
    Invalid(String),
    /// A live process has the run.
    #[error("{message}")]
    AlreadyRunning {
        /// The run.
        id: u64,
        /// The explanation.
        message: String,
    },
    /// The run has completed.
    #[error("{message}")]
    AlreadyCompleted {
        /// The run.
        id: u64,
        /// The explanation.
        message: String,
    },
    /// The run is in a state where this would not be safe or would mean nothing.
    #[error("{message}")]
    Refused {
        /// The run.
        id: u64,
        /// The explanation.
        message: String,
    },
    /// The store failed. A run that it hit counts as crashed, and can be resumed.
    #[error(transparent)]
    Store(#[from] batch_store::Error),
    /// The system would not start a thread for the run, or that thread was lost.
    #[error("the run's thread failed: {0}")]
    Thread(String),
    /// An export could not be written.
    #[error("cannot write the export: {0}")]
    Output(std::sync::Arc<std::io::Error>),
}

impl OperatorError {
    /// The command line's exit code for it.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Store(_) | Self::Thread(_) | Self::Output(_) | Self::QueueFull(_) => 1,
            Self::UnknownJob(_)
            | Self::UnknownRun(_)
            | Self::UnknownRequest(_)
            | Self::Invalid(_) => 2,
            Self::AlreadyRunning { .. } => 4,
            Self::AlreadyCompleted { .. } => 5,
            Self::Refused { .. } => 6,
        }
    }
}
