//! The JSON API. One table makes both its routes and its OpenAPI document.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, RawQuery, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::actions::{self, Amend, Listing, Options};
use super::{Answer, App, Problem, openapi};
use crate::daemon::Daemon;
use crate::graph::Format;
use crate::job::Params;
use crate::operator::Retention;

pub struct Endpoint {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    /// The parameters of its query string, and the schemas of its body and its answer.
    pub query: &'static [&'static str],
    pub body: Option<&'static str>,
    pub answer: &'static str,
    handle: Handle,
}

type Handle = fn(&Daemon, &Call) -> Answer<Response>;

const fn read(
    path: &'static str,
    summary: &'static str,
    query: &'static [&'static str],
    answer: &'static str,
    handle: Handle,
) -> Endpoint {
    Endpoint { method: Method::GET, path, summary, query, body: None, answer, handle }
}

const fn act(
    path: &'static str,
    summary: &'static str,
    body: Option<&'static str>,
    answer: &'static str,
    handle: Handle,
) -> Endpoint {
    Endpoint { method: Method::POST, path, summary, query: &[], body, answer, handle }
}

pub static ENDPOINTS: [Endpoint; 16] = [
    read("/api/jobs", "List the jobs", &[], "[Job]", |daemon, _| ok(actions::overviews(daemon)?)),
    read("/api/jobs/{job}/graph", "Draw a job's graph", &[], "Graph", graph),
    read(
        "/api/requests",
        "List requests, newest first",
        &["cursor", "limit"],
        "Page<Request>",
        |daemon, call| ok(call.listing()?.requests(daemon)?),
    ),
    act("/api/requests", "Queue a run, or STOP", Some("Submission"), "Request", submit),
    read("/api/requests/{number}", "Show a request", &[], "Request", |daemon, call| {
        ok(daemon.operator.request(call.id()?)?)
    }),
    act("/api/requests/{number}/cancel", "Take back a request", None, "Request", |daemon, call| {
        ok(daemon.operator.cancel(call.id()?)?)
    }),
    read(
        "/api/runs",
        "List runs, newest first, without steps",
        &["job", "status", "cursor", "limit"],
        "Page<Run>",
        |daemon, call| ok(call.listing()?.runs(daemon)?),
    ),
    read("/api/runs/{id}", "Show a run", &[], "Run", show),
    read(
        "/api/runs/{id}/rejects",
        "List the records that a run skipped",
        &["step", "cursor", "limit"],
        "Page<Reject>",
        |daemon, call| ok(call.listing()?.rejects(daemon, call.id()?)?),
    ),
    read(
        "/api/runs/{id}/rejects/export",
        "Get them as a file like the input",
        &["step", "file"],
        "bytes",
        |daemon, call| Ok(call.listing()?.export(daemon, call.id()?)?.into_response()),
    ),
    act("/api/runs/{id}/stop", "Ask a run to stop", None, "Run", |daemon, call| {
        daemon.operator.stop(call.id()?)?;
        show(daemon, call)
    }),
    act(
        "/api/runs/{id}/resume",
        "Queue a resumption",
        Some("Options"),
        "Request",
        |daemon, call| ok(actions::resume(daemon, call.id()?, call.body()?)?),
    ),
    act(
        "/api/runs/{id}/redo",
        "Forget a step and those after it",
        Some("Redo"),
        "Change",
        |daemon, call| amend(daemon, call, Amend::redo),
    ),
    act(
        "/api/runs/{id}/skip",
        "Mark a step as completed",
        Some("Skip"),
        "Change",
        |daemon, call| amend(daemon, call, Amend::skip),
    ),
    act("/api/runs/{id}/abandon", "Give a run up for good", None, "Run", |daemon, call| {
        daemon.operator.abandon(call.id()?)?;
        show(daemon, call)
    }),
    act("/api/purge", "Remove old runs and requests", Some("Retention"), "Removed", purge),
];

pub fn routes() -> Router<App> {
    let document =
        Router::new().route("/api/openapi.json", get(async || Json(openapi::document(&ENDPOINTS))));
    ENDPOINTS.iter().fold(document, |router, endpoint| {
        let handler = async move |State(app): State<App>,
                                  name: Result<Path<String>, PathRejection>,
                                  RawQuery(query): RawQuery,
                                  body: Result<Bytes, BytesRejection>| {
            let body = body.map_err(|refused| Problem(refused.status(), refused.body_text()))?;
            let name = name.map(|Path(name)| name).unwrap_or_default();
            let call = Call { name, query: query.unwrap_or_default(), body };
            app.ask(move |daemon| (endpoint.handle)(daemon, &call)).await
        };
        let method =
            if endpoint.method == Method::GET { MethodFilter::GET } else { MethodFilter::POST };
        router.route(endpoint.path, on(method, handler))
    })
}

struct Call {
    /// The variable part of the path.
    name: String,
    query: String,
    body: Bytes,
}

fn bad(message: String) -> Problem {
    Problem(StatusCode::BAD_REQUEST, message)
}

impl Call {
    fn id(&self) -> Answer<u64> {
        self.name
            .parse()
            .map_err(|_| Problem(StatusCode::NOT_FOUND, "expected a number in the path".into()))
    }

    fn listing(&self) -> Answer<Listing> {
        serde_urlencoded::from_str(&self.query)
            .map_err(|error| bad(format!("in the query: {error}")))
    }

    fn body<T: DeserializeOwned>(&self) -> Answer<T> {
        let json = if self.body.is_empty() { b"{}" } else { &self.body[..] };
        serde_json::from_slice(json).map_err(|error| bad(format!("in the body: {error}")))
    }
}

fn ok(answer: impl Serialize) -> Answer<Response> {
    Ok(Json(answer).into_response())
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

fn show(daemon: &Daemon, call: &Call) -> Answer<Response> {
    ok(daemon.operator.run(call.id()?)?)
}

fn graph(daemon: &Daemon, call: &Call) -> Answer<Response> {
    let graph = daemon.operator.job(&call.name)?.graph;
    let steps: Vec<_> = graph.steps().into_iter().map(|(path, _)| path).collect();
    let [tree, mermaid, dot] =
        [Format::Tree, Format::Mermaid, Format::Dot].map(|format| graph.render(format));
    ok(json!({ "steps": steps, "tree": tree, "mermaid": mermaid, "dot": dot }))
}

fn submit(daemon: &Daemon, call: &Call) -> Answer<Response> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Submission {
        job: String,
        #[serde(default)]
        params: BTreeMap<String, Box<RawValue>>,
        #[serde(default)]
        options: Options,
    }
    let Submission { job, params, options } = call.body()?;
    ok(actions::submit(daemon, &job, &params.into_iter().collect::<Params>(), options)?)
}

fn amend(
    daemon: &Daemon,
    call: &Call,
    verb: fn(&Amend, &Daemon, u64) -> Answer<String>,
) -> Answer<Response> {
    let (amend, id): (Amend, _) = (call.body()?, call.id()?);
    ok(json!({ "id": id, "change": verb(&amend, daemon, id)?, "applied": !amend.dry_run }))
}

fn purge(daemon: &Daemon, call: &Call) -> Answer<Response> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Kept {
        older_than_seconds: Option<u64>,
        keep: Option<usize>,
    }
    let Kept { older_than_seconds: age, keep } = call.body()?;
    if age.is_none() && keep.is_none() {
        return Err(bad("give `older_than_seconds`, `keep` or both".into()));
    }
    let retention =
        Retention { age: Duration::from_secs(age.unwrap_or(0)), count: keep.unwrap_or(0) };
    ok(json!({ "removed": daemon.operator.purge(retention)? }))
}
