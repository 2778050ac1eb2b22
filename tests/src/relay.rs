//! A loopback relay in front of a test's server, which cuts connections at chosen moments.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

/// What to do to the next request that has some text in it.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// The server gets it, and the client no reply.
    Reply,
    /// The client is cut off at once, and the server gets the request only after this long.
    Delay(Duration),
    /// The client is cut off, and the server is never told.
    Silently,
}

type Plan = Arc<Mutex<Option<(&'static str, Cut)>>>;

/// It lasts as long as the test's process.
pub struct Relay {
    /// The port that it listens on.
    pub port: u16,
    plan: Plan,
}

impl Relay {
    /// Passes connections on to a loopback port.
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), plan: Plan::default() };
        let plan = relay.plan.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let plan = plan.clone();
                thread::spawn(move || pass_on(client, server_port, &plan));
            }
        });
        relay
    }

    /// Plans one cut.
    pub fn cut_at(&self, text: &'static str, cut: Cut) {
        *self.plan.lock() = Some((text, cut));
    }

    /// Whether a planned cut is still to come.
    pub fn is_armed(&self) -> bool {
        self.plan.lock().is_some()
    }
}

fn pass_on(mut client: TcpStream, server_port: u16, plan: &Plan) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server_port))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut replies, mut to_client) = (server.try_clone()?, client.try_clone()?);
    let replying = thread::spawn(move || {
        let _ = io::copy(&mut replies, &mut to_client);
        to_client.shutdown(Shutdown::Both)
    });
    let mut buffer = vec![0; 1 << 16];
    while let Ok(len @ 1..) = client.read(&mut buffer) {
        let request = &buffer[..len];
        let has = |text: &str| request.windows(text.len()).any(|part| part == text.as_bytes());
        let Some((_, cut)) = plan.lock().take_if(|(text, _)| has(text)) else {
            server.write_all(request)?;
            continue;
        };
        client.shutdown(Shutdown::Both)?;
        match cut {
            Cut::Reply => {}
            Cut::Delay(delay) => thread::sleep(delay),
            Cut::Silently => return replying.join().unwrap(),
        }
        server.write_all(request)?;
        break;
    }
    server.shutdown(Shutdown::Write)
}
