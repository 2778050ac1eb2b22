//! A blocking connection. The `postgres` crate's enters its runtime for each row that it streams.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Config, Error, Row, Statement, ToStatement};

use super::Failure;
use super::stream::Handshake;

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];
type PollMessage = dyn FnMut(&mut Context) -> Poll<Option<Result<AsyncMessage, Error>>> + Send;

/// An open connection.
pub struct Client {
    /// Is dropped first, which asks the server to end the session.
    session: tokio_postgres::Client,
    socket: Socket,
}

struct Socket {
    poll_message: Box<PollMessage>,
    runtime: Runtime,
    notifications: usize,
    is_closed: bool,
}

impl Socket {
    /// Sends and receives until `work` is done.
    fn drive<T>(&mut self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let mut work = pin!(work);
        self.runtime.block_on(poll_fn(|context| {
            while let Poll::Ready(message) = (self.poll_message)(context) {
                match message.transpose()? {
                    Some(AsyncMessage::Notification(_)) => self.notifications += 1,
                    Some(_) => {}
                    None => {
                        self.is_closed = true;
                        break;
                    }
                }
            }
            work.as_mut().poll(context)
        }))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.runtime.block_on(poll_fn(|context| {
            while !self.is_closed {
                self.is_closed =
                    !matches!(std::task::ready!((self.poll_message)(context)), Some(Ok(_)));
            }
            Poll::Ready(())
        }));
    }
}

impl Client {
    pub(super) fn connect(config: &Config, handshake: Handshake) -> Result<Self, Failure> {
        let runtime =
            Builder::new_current_thread().enable_all().build().map_err(Failure::passing)?;
        let (session, mut connection) = runtime.block_on(config.connect(handshake))?;
        let poll_message = Box::new(move |context: &mut Context| connection.poll_message(context));
        Ok(Self {
            session,
            socket: Socket { poll_message, runtime, notifications: 0, is_closed: false },
        })
    }

    /// Blocks until `work` is done.
    pub fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&tokio_postgres::Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.socket.drive(work(&self.session))
    }

    /// Runs statements that have no parameters.
    pub fn script(&mut self, sql: &str) -> Result<(), Error> {
        self.run(async |session| session.batch_execute(sql).await)
    }

    /// Has the server parse a statement.
    pub fn prepare(&mut self, sql: &str) -> Result<Statement, Error> {
        self.run(async |session| session.prepare(sql).await)
    }

    /// Returns how many rows a statement has changed.
    pub fn execute(
        &mut self,
        sql: &(impl ToStatement + ?Sized),
        values: Parameters,
    ) -> Result<u64, Error> {
        self.run(async |session| session.execute(sql, values).await)
    }

    /// All rows of a query.
    pub fn query(
        &mut self,
        sql: &(impl ToStatement + ?Sized),
        values: Parameters,
    ) -> Result<Vec<Row>, Error> {
        self.run(async |session| session.query(sql, values).await)
    }

    pub(super) fn query_one(&mut self, sql: &str, values: Parameters) -> Result<Row, Error> {
        self.run(async |session| session.query_one(sql, values).await)
    }

    /// How many have come since the last call. `None` if the server has hung up.
    pub(super) fn notifications(&mut self) -> Result<Option<usize>, Error> {
        // A future that yields has the runtime look at the socket.
        self.socket.drive(async {
            tokio::task::yield_now().await;
            Ok(())
        })?;
        Ok((!self.socket.is_closed).then(|| std::mem::take(&mut self.socket.notifications)))
    }
}
