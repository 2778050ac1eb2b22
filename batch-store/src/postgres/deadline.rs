//! `connect_timeout` for all of a connection's start. The driver applies it only to the socket's.
//!
//! The driver cannot be interrupted, so an attempt has a thread, which is left behind when its time
//! is up. It ends when the server answers, hangs up or misses its keepalives.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::Failure;
use super::hosts::Address;

/// The protocol's question whether TLS is on offer, which any server answers with one byte.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

static LEFT_BEHIND: Mutex<Vec<(Address, JoinHandle<()>)>> = Mutex::new(Vec::new());

pub fn within<T: Send + 'static>(
    limit: Option<Duration>,
    address: &Address,
    attempt: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let Some(limit) = limit else { return attempt() };
    let timed_out =
        || Failure::passing(format!("no answer within the `connect_timeout` of {limit:?}"));
    // Or a daemon would use up its threads and descriptors on a server that stays silent.
    if is_awaited(address) && is_silent(address, limit) {
        return Err(timed_out());
    }
    let (sender, receiver) = mpsc::channel();
    let thread = thread::Builder::new()
        .name("batch-connect".into())
        .spawn(move || drop(sender.send(attempt())))
        .map_err(Failure::passing)?;
    match receiver.recv_timeout(limit) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => {
            LEFT_BEHIND.lock().push((address.clone(), thread));
            Err(timed_out())
        }
        Err(RecvTimeoutError::Disconnected) => Err(Failure::lasting("the driver has panicked")),
    }
}

fn is_awaited(address: &Address) -> bool {
    let mut attempts = LEFT_BEHIND.lock();
    attempts.retain(|(_, thread)| !thread.is_finished());
    attempts.iter().any(|(awaited, _)| awaited == address)
}

fn is_silent(address: &Address, limit: Duration) -> bool {
    // A Unix socket cannot be opened with a time limit. Its backlog bounds the attempts on it.
    let Address::Tcp(address) = address else { return false };
    let answer = TcpStream::connect_timeout(address, limit).and_then(|mut socket| {
        socket.set_read_timeout(Some(limit))?;
        socket.write_all(&SSL_REQUEST)?;
        socket.read_exact(&mut [0])
    });
    answer.is_err_and(|error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock))
}
