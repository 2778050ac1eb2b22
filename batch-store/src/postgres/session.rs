//! The store's one connection, and getting it back with its locks after an outage.

use std::collections::{HashMap, HashSet};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Row, Statement};

use super::{Client, Connector, Failure};
use crate::{Error, Result};

const SCHEMA_VERSION: u64 = 1;
/// After an outage, the others get this long to take their locks back before we take new ones.
const GRACE: Duration = Duration::from_secs(3);
/// A process's last commit is on record for a day. Its clock and the server's may differ a little.
const ON_RECORD: Duration = Duration::from_secs(23 * 3600);

/// A dead host's session, and so its locks, end after 30 seconds.
const SETTINGS: &str = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; \
    SET tcp_keepalives_count = 4; SET tcp_user_timeout = 30000; \
    SET default_transaction_isolation = 'read committed'; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'; \
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];
type Attempt<T> = std::result::Result<T, Failure>;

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
    pub last_commit: Option<Receipt>,
}

/// A commit that the server has confirmed.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub process: i64,
    pub serial: i64,
    pub time: SystemTime,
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
        Ok(self.client.query(&self.prepared[sql], parameters)?)
    }
}

impl Session {
    /// Fails at once if the server cannot be reached, and creates the schema if need be.
    pub fn open(connector: Connector, patience: Duration) -> Result<Self> {
        let (locks, quiet_until) = (HashSet::new(), Instant::now());
        let mut session = Self {
            connector: connector.clone(),
            patience,
            live: None,
            locks,
            listens: false,
            has_news: true,
            quiet_until,
            last_commit: None,
        };
        match session.live().and_then(|live| schema_version(&mut live.client, &connector)) {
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
                client.script(SETTINGS)?;
                if let Some(receipt) = self.last_commit {
                    check_nothing_is_lost(&mut client, receipt)?;
                }
                if !self.locks.is_empty() || self.listens {
                    (self.quiet_until, self.has_news) = (Instant::now() + GRACE, true);
                }
                let lacks = self.locks.iter().copied().collect();
                none.insert(Live { client, prepared: HashMap::new(), lacks, listens: false })
            }
        };
        if self.listens && !live.listens {
            live.client.script("LISTEN batch_requests")?;
            live.listens = true;
        }
        // Our own last connection may still have one. If another process has, the epoch stops us.
        live.lacks.retain(|lock| self.locks.contains(lock));
        if !live.lacks.is_empty() {
            let sql = "SELECT lock FROM unnest($1::bigint[]) AS lock WHERE NOT pg_try_advisory_lock(lock)";
            let lacked = live.query(sql, &[&live.lacks.clone()])?;
            live.lacks = lacked.iter().map(|row| Ok(row.try_get(0)?)).collect::<Attempt<_>>()?;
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
            // A failover has made this server read-only, and a new connection may find the other.
            let is_passing =
                error.is_passing() || error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION);
            // After a deadlock the connection is sound, and has our locks.
            if is_passing && !error.is_of_class("40") {
                self.live = None;
            }
            if !is_passing || waited > self.patience {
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
        let announcements = self.live().and_then(|live| Ok(live.client.notifications()?));
        match announcements {
            Ok(Some(count)) => self.has_news |= count > 0,
            _ => self.live = None,
        }
    }

    pub fn explain(&self, error: &Failure) -> Error {
        Error::Io { store: self.connector.to_string(), cause: error.to_string() }
    }
}

/// A standby that lagged has no record of our last commit. To go on would leave a gap in a run.
fn check_nothing_is_lost(client: &mut Client, last: Receipt) -> Attempt<()> {
    let sql = "SELECT max(serial) FROM batch_sessions WHERE session = $1";
    let is_lost = match client.query_one(sql, &[&last.process])?.try_get::<_, Option<i64>>(0)? {
        Some(serial) => serial < last.serial,
        None => last.time.elapsed().is_ok_and(|age| age < ON_RECORD),
    };
    if is_lost {
        return Err(Failure::lasting(
            "the server has lost commits that it had confirmed, as in a failover without \
             synchronous replication; check what the latest steps have done, since they will run \
             again, and then restart this process",
        ));
    }
    Ok(())
}

fn has_schema(client: &mut Client) -> Attempt<bool> {
    let sql = "SELECT EXISTS (SELECT FROM pg_tables WHERE tablename = 'batch_schema' \
               AND schemaname = ANY (current_schemas(false)))";
    Ok(client.query_one(sql, &[])?.try_get(0)?)
}

/// Of several processes that find no schema, one creates it while the others wait.
fn schema_version(client: &mut Client, connector: &Connector) -> Attempt<u64> {
    if !has_schema(client)? {
        // A second store under the same URL would run completed jobs again.
        if let Some(Ok(mut plain)) = connector.without_ambient_options().map(|it| it.connect())
            && has_schema(&mut plain)?
            && !has_schema(client)?
        {
            return Err(Failure::lasting(
                "PGOPTIONS hides the store that this URL has without it; add `?options=` to the URL \
                 to use that store, or the options themselves to begin another",
            ));
        }
        client.script("BEGIN; SELECT pg_advisory_xact_lock(1650553955, 0)")?;
        if !has_schema(client)? {
            client.script(include_str!("schema.sql"))?;
        }
        client.script("COMMIT")?;
    }
    Ok(client.query_one("SELECT version FROM batch_schema", &[])?.try_get::<_, i32>(0)? as u64)
}
