//! The HTTP side: the API, the console and the metrics, behind one gate.

mod actions;
mod api;
mod connections;
mod console;
mod gate;
mod metrics;
mod openapi;

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Router, middleware};
use tokio::sync::watch;

use super::Daemon;
use crate::operator::OperatorError;
use crate::secret::Secret;

const LARGEST_BODY: usize = 64 << 10;

#[derive(Clone)]
struct App {
    daemon: Arc<Daemon>,
    token: Secret,
}

/// Why a request was not done.
struct Problem(StatusCode, String);

impl From<OperatorError> for Problem {
    fn from(error: OperatorError) -> Self {
        let status = match error {
            OperatorError::UnknownJob(_)
            | OperatorError::UnknownRun(_)
            | OperatorError::UnknownRequest(_) => StatusCode::NOT_FOUND,
            OperatorError::Invalid(_) => StatusCode::BAD_REQUEST,
            OperatorError::AlreadyRunning { .. }
            | OperatorError::AlreadyCompleted { .. }
            | OperatorError::Refused { .. } => StatusCode::CONFLICT,
            OperatorError::QueueFull(_) => StatusCode::TOO_MANY_REQUESTS,
            OperatorError::Store(_) | OperatorError::Thread(_) | OperatorError::Output(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self(status, crate::secret::mask(&error.to_string()).into())
    }
}

type Answer<T> = Result<T, Problem>;

impl App {
    /// The store blocks, so it is used off the server's thread.
    async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Daemon) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let daemon = self.daemon.clone();
        let answer = tokio::task::spawn_blocking(move || work(&daemon)).await;
        answer.map_err(|_| {
            Problem(StatusCode::INTERNAL_SERVER_ERROR, "see the daemon's log".into())
        })?
    }
}

/// It ends when dropped.
pub struct Server(Option<(watch::Sender<()>, JoinHandle<()>)>);

impl Server {
    pub fn start(daemon: Arc<Daemon>, listener: TcpListener, token: Secret) -> Result<Self> {
        let app = App { daemon, token };
        let for_programs = api::routes().route("/metrics", get(metrics::scrape));
        let router = Router::new()
            .merge(
                for_programs
                    .route_layer(middleware::from_fn_with_state(app.clone(), gate::for_programs)),
            )
            .merge(
                console::routes()
                    .route_layer(middleware::from_fn_with_state(app.clone(), gate::for_browsers)),
            )
            .merge(console::public_routes())
            .route("/healthz", get(health))
            .layer(DefaultBodyLimit::max(LARGEST_BODY))
            .layer(middleware::from_fn(gate::same_origin))
            .with_state(app);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(16)
            .build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let (end, ended) = watch::channel(());
        let serve = move || {
            runtime.block_on(connections::serve(listener, router, ended));
            runtime.shutdown_background();
        };
        Ok(Self(Some((end, thread::Builder::new().name("batch-http".into()).spawn(serve)?))))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((end, thread)) = self.0.take() {
            drop(end);
            let _ = thread.join();
        }
    }
}

/// It needs no token, so it says no more than whether the store answers.
async fn health(State(app): State<App>) -> (StatusCode, &'static str) {
    let read = |daemon: &Daemon| {
        Ok(daemon.operator.repository.next_request().map_err(OperatorError::from)?)
    };
    match app.ask(read).await {
        Ok(_) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the store does not answer\n"),
    }
}
