//! Reaching a PostgreSQL server, and keeping a store there.

mod client;
mod connector;
mod deadline;
mod error;
mod hosts;
mod session;
mod settings;
mod store;
mod stream;
mod tls;

pub use self::client::Client;
pub use self::connector::Connector;
pub use self::error::{Failure, UrlError, describe, is_passing};
pub use self::store::PostgresStore;
