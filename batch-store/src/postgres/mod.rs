//! Reaching a PostgreSQL server, and keeping a store there.

mod connector;
mod session;
mod store;
mod tls;

pub use self::connector::{Connector, UrlError, describe, is_passing};
pub use self::store::PostgresStore;
