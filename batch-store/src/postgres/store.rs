use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, thread};

use parking_lot::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::FromSqlOwned;

use super::session::{Parameters, Receipt, Session};
use super::{Connector, Failure};
use crate::{Change, Error, Guard, InboxRow, Lock, Order, Result, Store, keys};

/// How soon a process that holds locks finds out that its connection has ended.
const WATCH: Duration = Duration::from_millis(250);
const SHARED: &str = "another client has used this session, as behind a pooler in transaction mode, \
                      so locks do not work; connect directly, or through a pooler in session mode";

/// A store that many machines share. It has one connection, whose session holds its locks.
///
/// It blocks, so it must not be used or dropped in async code.
pub struct PostgresStore {
    connector: Connector,
    session: Arc<Mutex<Session>>,
    /// Keeps the locks of stores in different schemas of one database apart.
    salt: i64,
    /// This process's number, and that of its last commit.
    commits: (i64, Mutex<i64>),
}

impl PostgresStore {
    /// How long an outage may last.
    pub const PATIENCE: Duration = Duration::from_secs(30);

    /// Uses the tables in the database at `url`, creating them if need be.
    pub fn connect(url: &str) -> Result<Self> {
        let unusable = |cause: String| Error::Io { store: "in PostgreSQL".into(), cause };
        let connector = Connector::new(url).map_err(|error| unusable(error.to_string()))?;
        let connector = connector.for_store();
        let mut store = Self {
            connector: connector.clone(),
            session: Arc::new(Mutex::new(Session::open(connector, Self::PATIENCE)?)),
            salt: 0,
            commits: (RandomState::new().hash_one(SystemTime::now()) as i64, Mutex::new(0)),
        };
        store.salt =
            store.value("SELECT hashint8extended('batch_store'::regclass::oid::bigint, 0)", &[])?;
        let watched = Arc::downgrade(&store.session);
        let watcher =
            thread::Builder::new().name("batch-store".into()).spawn(move || watch(&watched));
        watcher.map(|_| store).map_err(|error| unusable(error.to_string()))
    }

    /// The passwords that it may use, wherever they came from.
    pub fn passwords(&self) -> impl Iterator<Item = &str> {
        self.connector.passwords()
    }

    fn rows<T>(
        &self,
        sql: &'static str,
        parameters: Parameters,
        read: impl Fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>> {
        let mut session = self.session.lock();
        let rows = session.query(sql, parameters)?;
        rows.iter()
            .map(read)
            .collect::<Result<_, _>>()
            .map_err(|error| session.explain(&error.into()))
    }

    /// Of the first row, or the default if there is none.
    fn value<T: FromSqlOwned + Default>(
        &self,
        sql: &'static str,
        parameters: Parameters,
    ) -> Result<T> {
        Ok(self.rows(sql, parameters, |row| row.try_get(0))?.pop().unwrap_or_default())
    }
}

fn watch(session: &Weak<Mutex<Session>>) {
    loop {
        thread::sleep(WATCH);
        let Some(session) = session.upgrade() else { return };
        let mut session = session.lock();
        if !session.locks.is_empty() {
            session.poll();
        }
    }
}

impl Store for PostgresStore {
    fn location(&self) -> String {
        self.connector.to_string()
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.value("SELECT value FROM batch_store WHERE key = $1", &[&key.as_bytes()])
    }

    fn get_many(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let sql = "SELECT value FROM unnest($1::bytea[]) WITH ORDINALITY AS asked (key, place) \
                   LEFT JOIN batch_store USING (key) ORDER BY place";
        self.rows(sql, &[&Vec::from_iter(keys.iter().map(String::as_bytes))], |row| row.try_get(0))
    }

    fn scan(
        &self,
        keys: Range<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let sql = match order {
            Order::Ascending => {
                "SELECT * FROM batch_store WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3"
            }
            Order::Descending => {
                "SELECT * FROM batch_store WHERE key >= $1 AND key < $2 ORDER BY key DESC LIMIT $3"
            }
        };
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.rows(sql, &[&keys.start.as_bytes(), &keys.end.as_bytes(), &limit], |row| {
            Ok((String::from_utf8_lossy(row.try_get(0)?).into(), row.try_get(1)?))
        })
    }

    fn commit(&self, guards: &[Guard], changes: &[Change]) -> Result<bool> {
        let (guarded, expected): (Vec<_>, Vec<_>) =
            guards.iter().map(|guard| (guard.key.as_bytes(), guard.value.as_deref())).unzip();
        let end_of = |change: &Change| match change {
            Change::Put(..) | Change::Reply(_) => None,
            Change::Delete(key) => Some(format!("{key}\0").into_bytes()),
            Change::DeleteRange(keys) => Some(keys.end.clone().into_bytes()),
        };
        let (mut changed, mut values, mut ends, mut reply) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        for change in changes {
            let (key, value) = match change {
                Change::Put(key, value) => (key, Some(&value[..])),
                Change::Delete(key) | Change::DeleteRange(Range { start: key, .. }) => (key, None),
                Change::Reply(request) => {
                    reply = Some(request);
                    continue;
                }
            };
            changed.push(key.as_bytes());
            values.push(value);
            ends.push(end_of(change));
        }
        let announce = changed.contains(&keys::NEXT_REQUEST.as_bytes());
        let sql = "SELECT batch_commit($1, $2, $3, $4, $5, $6, $7, $8, \
                   ROW($9::bigint, NULL, NULL, NULL, $10::text, $11::integer, $12::text, $13::bigint, \
                   $14::bigint, NULL, $15::timestamptz, $16::timestamptz)::batch_requests)";
        // Held throughout, since the server takes a lower number for a repeat.
        let mut serial = self.commits.1.lock();
        *serial += 1;
        let mut session = self.session.lock();
        let rows = session.query(
            sql,
            &[
                &self.commits.0,
                &*serial,
                &guarded,
                &expected,
                &changed,
                &values,
                &ends,
                &announce,
                &reply.and_then(|request| request.row),
                &reply.map(|request| request.state.to_string()),
                &reply.and_then(|request| request.exit_code).map(i32::from),
                &reply.and_then(|request| Some(request.reason.as_ref()?.replace('\0', "\\0"))),
                &reply.map(|request| request.number as i64),
                &reply.and_then(|request| request.run).map(|id| id as i64),
                &reply.and_then(|request| request.started).map(SystemTime::from),
                &reply.and_then(|request| request.ended).map(SystemTime::from),
            ],
        )?;
        session.last_commit =
            Some(Receipt { process: self.commits.0, serial: *serial, time: SystemTime::now() });
        let applied = rows.first().map_or(Ok(false), |row| row.try_get(0));
        applied.map_err(|error| session.explain(&error.into()))
    }

    fn try_lock(&self, id: u64) -> Result<Option<Lock>> {
        let quiet_until = self.session.lock().quiet_until;
        thread::sleep(quiet_until.saturating_duration_since(Instant::now()));
        let (mut session, lock) = (self.session.lock(), id as i64 ^ self.salt);
        // The server would give a session its own lock again.
        if session.locks.contains(&lock) {
            return Ok(None);
        }
        // For the same reason, it must not be a session that we share with the lock's owner.
        let sql = "SELECT CASE WHEN NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' \
                   AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1 \
                   AND pid = pg_backend_pid()) THEN pg_try_advisory_lock($1) END";
        let answer = session.query(sql, &[&lock])?.pop().and_then(|row| row.try_get(0).ok());
        let taken: bool = answer.ok_or_else(|| session.explain(&Failure::lasting(SHARED)))?;
        Ok((taken && session.locks.insert(lock))
            .then(|| Lock::new(Held(self.session.clone(), lock))))
    }

    fn is_locked(&self, id: u64) -> Result<bool> {
        let sql = "SELECT TRUE FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 \
                   AND (classid::bigint << 32 | objid::bigint) = $1 \
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        self.value(sql, &[&(id as i64 ^ self.salt)])
    }

    fn has_news(&self) -> bool {
        let mut session = self.session.lock();
        session.listens = true;
        session.poll();
        std::mem::take(&mut session.has_news)
    }

    fn inbox(&self, limit: usize) -> Result<Vec<InboxRow>> {
        let sql = "SELECT id, coalesce(left(job, 200), ''), coalesce(left(params, $2), ''), again, submitted \
                   FROM batch_requests WHERE request IS NULL ORDER BY id LIMIT $1";
        self.rows(sql, &[&(limit as i64), &(InboxRow::LONGEST_PARAMS as i32 + 1)], |row| {
            Ok(InboxRow {
                id: row.try_get(0)?,
                job: row.try_get(1)?,
                params: row.try_get(2)?,
                again: row.try_get(3)?,
                // A time that only PostgreSQL can express must not hold the other rows up.
                submitted: row.try_get(4).unwrap_or_else(|_| SystemTime::now()).into(),
            })
        })
    }

    fn compact(&self) -> Result<()> {
        let sql = "DELETE FROM batch_sessions WHERE seen < now() - interval '1 day'";
        self.session.lock().query(sql, &[]).map(drop)
    }
}

impl Drop for PostgresStore {
    fn drop(&mut self) {
        if *self.commits.1.get_mut() > 0 {
            self.session
                .lock()
                .tidy("DELETE FROM batch_sessions WHERE session = $1", &[&self.commits.0]);
        }
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresStore").field(&self.connector).finish()
    }
}

struct Held(Arc<Mutex<Session>>, i64);

impl Drop for Held {
    fn drop(&mut self) {
        let mut session = self.0.lock();
        session.locks.remove(&self.1);
        session.tidy("SELECT pg_advisory_unlock($1)", &[&self.1]);
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Held").field(&self.1).finish()
    }
}
