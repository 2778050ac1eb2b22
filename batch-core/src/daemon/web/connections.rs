//! Serving connections, so few and so briefly that they never take the descriptors that runs need.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

const MOST_CONNECTIONS: usize = 128;
/// For the headers of a request, the first or the next.
const HEADER_TIME: Duration = Duration::from_secs(10);
/// The same while another connection needs the place.
const HEADER_TIME_IN_A_CROWD: Duration = Duration::from_millis(500);
/// A connection takes requests for this long, and then has as long again to finish its last.
const LIFETIME: Duration = Duration::from_secs(300);
/// For answers that are under way when the daemon ends, such as that to its `STOP`.
const FAREWELL: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(10);

/// Since when a connection has waited for its client; `None` while a request is being answered.
type Waiting = Arc<Mutex<Option<Instant>>>;

struct Connection {
    task: JoinHandle<()>,
    waiting: Waiting,
}

/// Until the sender of `end` is dropped.
pub async fn serve(listener: TcpListener, router: Router, end: watch::Receiver<()>) {
    let (mut open, mut ended) = (Vec::new(), end.clone());
    let accept = async {
        loop {
            // An error is one connection's, or a lack of descriptors that will pass.
            let Ok((stream, _)) = listener.accept().await else {
                sleep(PAUSE).await;
                continue;
            };
            make_room(&mut open).await;
            let waiting = Arc::new(Mutex::new(Some(Instant::now())));
            let task = tokio::spawn(converse(stream, router.clone(), waiting.clone(), end.clone()));
            open.push(Connection { task, waiting });
        }
    };
    tokio::select! {
        () = accept => {}
        _ = ended.changed() => {}
    }
    drop(listener);
    let all_done = async {
        for connection in open {
            let _ = connection.task.await;
        }
    };
    let _ = timeout(FAREWELL, all_done).await;
}

async fn make_room(open: &mut Vec<Connection>) {
    loop {
        open.retain(|connection| !connection.task.is_finished());
        if open.len() < MOST_CONNECTIONS {
            return;
        }
        let waits = open.iter().enumerate();
        match waits.filter_map(|(n, connection)| Some(((*connection.waiting.lock())?, n))).min() {
            Some((since, longest)) if since.elapsed() >= HEADER_TIME_IN_A_CROWD => {
                let task = open.swap_remove(longest).task;
                task.abort();
                // Only then is its descriptor free.
                let _ = task.await;
            }
            _ => sleep(PAUSE).await,
        }
    }
}

async fn converse(
    stream: TcpStream,
    router: Router,
    waiting: Waiting,
    mut end: watch::Receiver<()>,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request| {
        *waiting.lock() = None;
        let (answer, waiting) = (router.call(request), waiting.clone());
        async move {
            let answer = answer.await;
            *waiting.lock() = Some(Instant::now());
            answer
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = timeout(LIFETIME, end.changed()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = timeout(LIFETIME, connection).await;
}
