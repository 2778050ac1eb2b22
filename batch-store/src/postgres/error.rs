//! What goes wrong with a server, and whether it may pass.

use std::error::Error as _;
use std::{io, iter};

use tokio_postgres::error::{Severity, SqlState};

/// Why a URL names no server. The message never quotes its password.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the PostgreSQL URL: {0}")]
pub struct UrlError(pub(super) String);

/// Why there is no connection, or no answer on one.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub(super) message: String,
    pub(super) code: Option<SqlState>,
    pub(super) is_passing: bool,
}

impl Failure {
    pub(super) fn passing(message: impl ToString) -> Self {
        Self { message: message.to_string(), code: None, is_passing: true }
    }

    pub(super) fn lasting(message: impl ToString) -> Self {
        Self { is_passing: false, ..Self::passing(message) }
    }

    /// The server's own code, if the error is its answer.
    pub fn code(&self) -> Option<&SqlState> {
        self.code.as_ref()
    }

    /// Whether a later attempt may well succeed.
    pub fn is_passing(&self) -> bool {
        self.is_passing
    }

    pub(super) fn is_of_class(&self, class: &str) -> bool {
        self.code().is_some_and(|code| code.code().starts_with(class))
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let (message, code) = (describe(&error), error.code().cloned());
        Self { message, code, is_passing: is_passing(&error) }
    }
}

/// `error` with its causes, which its own message leaves out.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match error.as_db_error() {
        Some(error) => [Some(error.message()), error.hint()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(". "),
        None => iter::successors(Some(error as &dyn std::error::Error), |&error| error.source())
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(": "),
    }
}

/// Whether the same work may well succeed in a new transaction on a new connection.
pub fn is_passing(error: &tokio_postgres::Error) -> bool {
    let Some(reported) = error.as_db_error() else {
        // A handshake that either side refuses is reported as invalid data.
        let io = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        return error.is_closed() || io.is_some_and(|io| io.kind() != io::ErrorKind::InvalidData);
    };
    match reported.code().code() {
        // A serialization failure, a deadlock, and a wait for a lock that timed out.
        "40001" | "40P01" | "55P03" => true,
        // A wrong user, password or database, and a missing right.
        "28000" | "28P01" | "3D000" | "42501" => false,
        _ => matches!(reported.parsed_severity(), Some(Severity::Fatal | Severity::Panic)),
    }
}
