//! The store's one connection, and getting it back with its locks after an outage.

use std::collections::{HashMap, HashSet};
use std::thread;
use std::time::{Duration, Instant};

use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::ToSql;
use postgres::{Client, Row, Statement};

use super::{Connector, describe, is_passing};
use crate::{Error, Result};

const SCHEMA_VERSION: u64 = 1;
/// After an outage, the others get this long to take their locks back before we take new ones.
const GRACE: Duration = Duration::from_secs(3);

/// A dead host's session, and so its locks, end after 30 seconds.
const SETTINGS: &str = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; \
    SET tcp_keepalives_count = 4; SET tcp_user_timeout = 30000; \
    SET default_transaction_isolation = 'read committed'; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'; \
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];
type Attempt<T> = std::result::Result<T, postgres::Error>;

pub struct Session {
    connector: Connector,
    patience: Duration,
    live: Option<Live>,
    /// The advisory locks that this process counts on.
    pub locks: HashSet<i64>,
    pub listens: bool,
    /// Whether an announcement has come, or may have been lost.
    pub has_news: bool,
    pub quiet_until: Instant,
}

struct Live {
    client: Client,
    prepared: HashMap<&'static str, Statement>,
    /// Those of the locks that this connection has yet to get.
    lacks: Vec<i64>,
    listens: bool,
}

impl Live {
    fn query(&mut self, sql: &'static str, parameters: Parameters) -> Attempt<Vec<Row>> {
        if !self.prepared.contains_key(sql) {
            self.prepared.insert(sql, self.client.prepare(sql)?);
        }
        self.client.query(&self.prepared[sql], parameters)
    }
}

impl Session {
    /// Fails at once if the server cannot be reached, and creates the schema if need be.
    pub fn open(connector: Connector, patience: Duration) -> Result<Self> {
        let (locks, quiet_until) = (HashSet::new(), Instant::now());
        let mut session = Self {
            connector,
            patience,
            live: None,
            locks,
            listens: false,
            has_news: true,
            quiet_until,
        };
        match session.live().and_then(|live| schema_version(&mut live.client)) {
            Ok(SCHEMA_VERSION) => Ok(session),
            Ok(found) => {
                let store = session.connector.to_string();
                Err(Error::NewerFormat { store, found, supported: SCHEMA_VERSION })
            }
            Err(error) => Err(session.explain(&error)),
        }
    }

    fn live(&mut self) -> Attempt<&mut Live> {
        let live = match &mut self.live {
            Some(live) => live,
            none => {
                let mut client = self.connector.connect()?;
                client.batch_execute(SETTINGS)?;
                if !self.locks.is_empty() || self.listens {
                    (self.quiet_until, self.has_news) = (Instant::now() + GRACE, true);
                }
                let lacks = self.locks.iter().copied().collect();
                none.insert(Live { client, prepared: HashMap::new(), lacks, listens: false })
            }
        };
        if self.listens && !live.listens {
            live.client.batch_execute("LISTEN batch_requests")?;
            live.listens = true;
        }
        // Our own last connection may still have one. If another process has, the epoch stops us.
        live.lacks.retain(|lock| self.locks.contains(lock));
        if !live.lacks.is_empty() {
            let sql = "SELECT lock FROM unnest($1::bigint[]) AS lock WHERE NOT pg_try_advisory_lock(lock)";
            let lacked = live.query(sql, &[&live.lacks.clone()])?;
            live.lacks = lacked.iter().map(|row| row.try_get(0)).collect::<Attempt<_>>()?;
        }
        Ok(live)
    }

    /// `sql` must be safe to repeat, since it is sent again after an outage.
    pub fn query(&mut self, sql: &'static str, parameters: Parameters) -> Result<Vec<Row>> {
        let mut failed = None;
        loop {
            let error = match self.live().and_then(|live| live.query(sql, parameters)) {
                Ok(rows) => return Ok(rows),
                Err(error) => error,
            };
            let waited = failed.get_or_insert_with(Instant::now).elapsed();
            if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) {
                return Err(self.explain(&error));
            }
            // After a deadlock the connection is sound, and has our locks.
            if is_passing(&error) && error.code().is_none_or(|code| !code.code().starts_with("40"))
            {
                self.live = None;
            }
            if !is_passing(&error) || waited > self.patience {
                return Err(self.explain(&error));
            }
            thread::sleep((waited / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)));
        }
    }

    /// Runs `sql` if there is a connection. Without one, the server has done as much by itself.
    pub fn tidy(&mut self, sql: &'static str, parameters: Parameters) {
        self.live.take_if(|live| live.query(sql, parameters).is_err());
    }

    /// Takes in what the server has sent unasked, and reconnects if that is the end.
    pub fn poll(&mut self) {
        let announcements = self.live().and_then(|live| {
            // Without a timeout, the driver would not look at the socket.
            let count = live.client.notifications().timeout_iter(Duration::ZERO).count()?;
            Ok((!live.client.is_closed()).then_some(count))
        });
        match announcements {
            Ok(Some(count)) => self.has_news |= count > 0,
            _ => self.live = None,
        }
    }

    pub fn explain(&self, error: &postgres::Error) -> Error {
        Error::Io { store: self.connector.to_string(), cause: describe(error) }
    }
}

/// Of several processes that find no schema, one creates it while the others wait.
fn schema_version(client: &mut Client) -> Attempt<u64> {
    let exists = "SELECT EXISTS (SELECT FROM pg_tables WHERE tablename = 'batch_schema' \
                  AND schemaname = ANY (current_schemas(false)))";
    if !client.query_one(exists, &[])?.try_get::<_, bool>(0)? {
        let mut transaction = client.transaction()?;
        transaction.batch_execute("SELECT pg_advisory_xact_lock(1650553955, 0)")?;
        if !transaction.query_one(exists, &[])?.try_get::<_, bool>(0)? {
            transaction.batch_execute(include_str!("schema.sql"))?;
        }
        transaction.commit()?;
    }
    Ok(client.query_one("SELECT version FROM batch_schema", &[])?.try_get::<_, i32>(0)? as u64)
}
