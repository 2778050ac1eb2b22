//! Reaching a PostgreSQL server.

mod connector;
mod tls;

pub use self::connector::{Connector, UrlError, describe, is_passing};
