//! The console's routes, and what its forms do. Templates escape whatever is put into them.

mod graph;
mod lists;
mod parts;
mod run;
mod step;
mod timeline;

use std::thread;
use std::time::{Duration, Instant};

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use batch_store::RequestState;
use maud::{Html, html};
use serde::Deserialize;
use serde::de::value::MapDeserializer;

use self::parts::{Section, error_box, page};
use super::actions::{self, Amend, Listing, Options, given};
use super::{Answer, App, Problem};
use crate::daemon::Daemon;
use crate::job::Params;
use crate::operator::{OperatorError, RequestReport};
use crate::rows::Field;

/// A launch leads to its run if that starts this soon, and otherwise to its request.
const WAIT_FOR_START: Duration = Duration::from_millis(1500);

type Fields = Vec<(String, String)>;

pub fn public_routes() -> Router<App> {
    let asset =
        |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/console.css", asset("text/css", include_str!("console.css")))
        .route("/console.js", asset("text/javascript", include_str!("console.js")))
}

pub fn routes() -> Router<App> {
    let list = |render: fn(&Daemon, &Listing) -> Answer<Html>| {
        get(async move |State(app): State<App>, Query(listing): Query<Listing>| {
            show(app, move |daemon| render(daemon, &listing)).await
        })
    };
    let one = |render: fn(&Daemon, u64, &Listing) -> Answer<Response>| {
        get(
            async move |State(app): State<App>,
                        Path(id): Path<u64>,
                        Query(listing): Query<Listing>| {
                show(app, move |daemon| render(daemon, id, &listing)).await
            },
        )
    };
    let form = |act: fn(&Daemon, u64, Fields) -> Answer<Response>| {
        post(
            async move |State(app): State<App>, Path(id): Path<u64>, Form(fields): Form<Fields>| {
                show(app, move |daemon| act(daemon, id, fields)).await
            },
        )
    };
    let job = get(async |State(app): State<App>, Path(job): Path<String>| {
        show(app, move |daemon| lists::job(daemon, &job, &[], None)).await
    })
    .post(
        async |State(app): State<App>, Path(job): Path<String>, Form(fields): Form<Fields>| {
            show(app, move |daemon| launch(daemon, &job, &fields)).await
        },
    );
    Router::new()
        .route("/", list(|daemon, _| lists::jobs(daemon)))
        .route("/jobs/{job}", job)
        .route("/requests", list(lists::requests))
        .route(
            "/requests/{number}",
            one(|daemon, number, _| Ok(lists::request(daemon, number)?.into_response())),
        )
        .route("/requests/{number}/cancel", form(cancel))
        .route("/runs", list(lists::runs))
        .route(
            "/runs/{id}",
            one(|daemon, id, listing| Ok(run::show(daemon, id, listing)?.into_response())),
        )
        .route(
            "/runs/{id}/step",
            one(|daemon, id, listing| Ok(step::show(daemon, id, &listing.step)?.into_response())),
        )
        .route(
            "/runs/{id}/rejects",
            one(|daemon, id, listing| Ok(step::rejects(daemon, id, listing)?.into_response())),
        )
        .route(
            "/runs/{id}/export",
            one(|daemon, id, listing| Ok(listing.export(daemon, id)?.into_response())),
        )
        .route(
            "/runs/{id}/stop",
            form(|daemon, id, _| Ok(daemon.operator.stop(id).map(|()| to_run(id))?)),
        )
        .route(
            "/runs/{id}/resume",
            form(|daemon, id, fields| {
                follow(daemon, actions::resume(daemon, id, options(&fields)?)?)
            }),
        )
        .route("/runs/{id}/redo", form(|daemon, id, fields| amend(daemon, id, fields, Amend::redo)))
        .route("/runs/{id}/skip", form(|daemon, id, fields| amend(daemon, id, fields, Amend::skip)))
        .route("/runs/{id}/abandon", form(abandon))
}

async fn show<R: IntoResponse + Send + 'static>(
    app: App,
    render: impl FnOnce(&Daemon) -> Answer<R> + Send + 'static,
) -> Response {
    match app.ask(render).await {
        Ok(response) => response.into_response(),
        Err(Problem(status, message)) => {
            let title =
                if status == StatusCode::NOT_FOUND { "Not found" } else { "Nothing was changed" };
            let body =
                html! { h1 { (title) } (error_box(&message)) p { a href="/runs" { "All runs" } } };
            (status, page(Section::None, title, false, body)).into_response()
        }
    }
}

/// What is left when the browser's own dialogue is cancelled.
pub fn sign_in_page() -> Html {
    let body = html! {
        .card.narrow {
            h1 { "Sign in" }
            p { "Give any user name, and the daemon's token as the password." }
            p.quiet { "The daemon printed it when it started, unless it was given one in " code { "BATCH_TOKEN" } "." }
            a.button href="" { "Try again" }
        }
    };
    page(Section::SignIn, "Sign in", false, body)
}

/// A field that is not empty.
fn field<'a>(fields: &'a [(String, String)], name: &str) -> Option<&'a str> {
    fields.iter().find(|(key, _)| key == name).and_then(|(_, value)| given(value))
}

fn to_run(id: u64) -> Response {
    Redirect::to(&format!("/runs/{id}")).into_response()
}

/// Parameters are named with a colon in front, which keeps them apart from the options.
fn options(fields: &[(String, String)]) -> Answer<Options> {
    let given = fields.iter().filter(|(name, value)| !name.starts_with(':') && !value.is_empty());
    Options::deserialize(MapDeserializer::new(
        given.map(|(name, value)| (Field::plain(name), Field::plain(value))),
    ))
    .map_err(|error| OperatorError::Invalid(format!("in the options: {error}")).into())
}

fn launch(daemon: &Daemon, job: &str, fields: &[(String, String)]) -> Answer<Response> {
    let given = daemon.operator.job(job)?.report().parameters.into_iter().filter_map(|parameter| {
        let text = field(fields, &format!(":{}", parameter.name))?;
        let texts: Vec<_> =
            if parameter.list { text.lines().filter_map(given).collect() } else { vec![text] };
        Some((parameter.name, texts))
    });
    match options(fields)
        .and_then(|options| actions::submit(daemon, job, &given.collect::<Params>(), options))
    {
        Ok(request) => follow(daemon, request),
        Err(Problem(status, message)) => {
            Ok((status, lists::job(daemon, job, fields, Some(&message))?).into_response())
        }
    }
}

fn follow(daemon: &Daemon, mut request: RequestReport) -> Answer<Response> {
    let began = Instant::now();
    while request.state == RequestState::Queued && began.elapsed() < WAIT_FOR_START {
        thread::sleep(Duration::from_millis(10));
        request = daemon.operator.request(request.number)?;
    }
    Ok(match request.started.and(request.run) {
        Some(id) => to_run(id),
        None => Redirect::to(&format!("/requests/{}", request.number)).into_response(),
    })
}

fn cancel(daemon: &Daemon, number: u64, _: Fields) -> Answer<Response> {
    daemon.operator.cancel(number)?;
    Ok(Redirect::to(&format!("/requests/{number}")).into_response())
}

fn amend(
    daemon: &Daemon,
    id: u64,
    fields: Fields,
    verb: fn(&Amend, &Daemon, u64) -> Answer<String>,
) -> Answer<Response> {
    let value = field(&fields, "value").map(serde_json::from_str).transpose();
    let amend = Amend {
        step: field(&fields, "step").unwrap_or_default().into(),
        only: field(&fields, "only").is_some(),
        // The page that asks for confirmation names the steps whose rows stay.
        force: true,
        value: value
            .map_err(|error| OperatorError::Invalid(format!("the value is not JSON: {error}")))?,
        dry_run: field(&fields, "confirmed").is_none(),
    };
    let change = verb(&amend, daemon, id)?;
    Ok(match amend.dry_run {
        true => confirm(
            id,
            &fields,
            &format!("This will {change}. Nothing runs until you resume."),
            "Change the run",
        ),
        false => to_run(id),
    })
}

fn abandon(daemon: &Daemon, id: u64, fields: Fields) -> Answer<Response> {
    if field(&fields, "confirmed").is_none() {
        let consequence = "This gives the run up for good, and removes its unfinished files.";
        return Ok(confirm(id, &fields, consequence, "Abandon the run"));
    }
    Ok(daemon.operator.abandon(id).map(|()| to_run(id))?)
}

/// Posts the same form to the same address once more, confirmed.
fn confirm(id: u64, fields: &[(String, String)], consequence: &str, verb: &str) -> Response {
    let body = html! {
        form.card.narrow method="post" {
            h1 { "Run " (id) }
            p { (consequence) }
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            .actions {
                button.danger name="confirmed" value="yes" { (verb) }
                a.button href={ "/runs/" (id) } { "Back" }
            }
        }
    };
    page(Section::Runs, verb, false, body).into_response()
}
