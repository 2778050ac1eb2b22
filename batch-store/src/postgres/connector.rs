use std::error::Error as _;
use std::time::Duration;
use std::{env, fmt, io, iter};

use percent_encoding::percent_decode_str;
use postgres::config::Host;
use postgres::error::Severity;
use postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::Tls;

/// Why a URL names no server. The message never quotes its password.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the PostgreSQL URL: {0}")]
pub struct UrlError(pub(super) String);

/// Opens connections to the server that a URL names.
#[derive(Clone)]
pub struct Connector {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Connector {
    /// Reads a `postgres://` URL. As with libpq, `PGPASSWORD`, `PGSSLMODE`, `PGSSLROOTCERT`,
    /// `PGSSLCERT` and `PGSSLKEY` supply what it leaves out.
    pub fn new(url: &str) -> Result<Self, UrlError> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(UrlError("expected postgres://USER:PASSWORD@HOST:PORT/DATABASE".into()));
        }
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        if query.contains('@') || address.matches('@').count() > 1 {
            return Err(UrlError("in a name or password, write `@` as %40 and `?` as %3F".into()));
        }
        // The driver knows neither of certificates nor of the modes that verify them.
        let mut pairs: Vec<_> = query.split('&').filter(|pair| !pair.is_empty()).collect();
        let mut take = |name: &str| {
            let prefix = format!("{name}=");
            let given = pairs.extract_if(.., |pair| pair.starts_with(&prefix)).last();
            given
                .map(|pair| percent_decode_str(&pair[prefix.len()..]).decode_utf8_lossy().into())
                .or_else(|| env::var(format!("PG{}", name.to_uppercase())).ok())
        };
        let tls = Tls {
            mode: take("sslmode"),
            root: take("sslrootcert"),
            certificate: take("sslcert"),
            key: take("sslkey"),
        };
        let defaults = "application_name=batch&connect_timeout=10\
                        &keepalives_idle=10&keepalives_interval=5&keepalives_retries=4";
        let query = iter::once(defaults).chain(pairs).collect::<Vec<_>>().join("&");
        let mut config: Config =
            format!("{address}?{query}").parse().map_err(|error| UrlError(describe(&error)))?;
        if let (None, Ok(password)) = (config.get_password(), env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(30));
        }
        let (mode, client) = tls.resolve()?;
        config.ssl_mode(mode);
        Ok(Self { config, tls: MakeRustlsConnect::new(client) })
    }

    /// A new connection. This blocks, so it must not be called from async code.
    pub fn connect(&self) -> Result<Client, postgres::Error> {
        self.config.connect(self.tls.clone())
    }
}

/// The URL without its password and options.
impl fmt::Display for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = &self.config;
        let user = config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(path)) => path.display().to_string().replace('/', "%2F"),
            None => String::new(),
        };
        let port = config.get_ports().first().unwrap_or(&5432);
        write!(f, "postgres://{user}{host}:{port}/{}", config.get_dbname().unwrap_or_default())
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// `error` with its causes, which its own message leaves out.
pub fn describe(error: &postgres::Error) -> String {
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
pub fn is_passing(error: &postgres::Error) -> bool {
    let Some(reported) = error.as_db_error() else {
        // rustls reports a certificate that it refuses as invalid data.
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
