//! Who may ask, and from where.
//!
//! Programs send the token with each request. A browser trades it for a cookie, which opens only
//! the console: other servers on the same host get that cookie too, whatever their port.

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{App, Problem, console};
use crate::Secret;
use crate::value::random_id;

const PROTECTIONS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, our own forms would come with no origin.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Gate {
    token: Secret,
    /// As `name=value`. It lasts as long as the process.
    cookie: String,
}

impl Gate {
    pub fn new(token: Secret, port: u16) -> Self {
        Self { token, cookie: format!("batch-{port}={:032x}", random_id()) }
    }

    /// The `Set-Cookie` header that `token` is good for.
    pub fn session_for(&self, token: &str) -> Option<String> {
        same(token.trim(), self.token.expose())
            .then(|| format!("{}; HttpOnly; SameSite=Strict; Path=/", self.cookie))
    }
}

fn same(given: &str, expected: &str) -> bool {
    given.as_bytes().ct_eq(expected.as_bytes()).into()
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub async fn by_token(State(app): State<App>, request: Request, next: Next) -> Response {
    let given =
        text(request.headers(), header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    if given.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer") && same(token, app.gate.token.expose())
    }) {
        return next.run(request).await;
    }
    let problem = Problem(
        StatusCode::UNAUTHORIZED,
        "send the daemon's token as `Authorization: Bearer TOKEN`".into(),
    );
    ([(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response()
}

pub async fn by_session(State(app): State<App>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let mut cookies = text(headers, header::COOKIE).unwrap_or_default().split(';');
    if !cookies.any(|cookie| same(cookie.trim(), &app.gate.cookie)) {
        let wanted = request.uri().path_and_query().filter(|_| request.method().is_safe());
        return console::sign_in_page(wanted.map_or("/", |wanted| wanted.as_str()), None);
    }
    if !request.method().is_safe() && !headers.contains_key(header::ORIGIN) {
        return foreign();
    }
    next.run(request).await
}

/// Refuses what another site makes a browser send, and tells browsers to trust nothing in a page.
pub async fn same_origin(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let is_ours = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, header::HOST))
    };
    let is_foreign = text(headers, header::ORIGIN).is_some_and(|origin| !is_ours(origin))
        || (!request.method().is_safe()
            && text(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin"));
    let mut response = if is_foreign { foreign() } else { next.run(request).await };
    for (name, value) in PROTECTIONS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn foreign() -> Response {
    let why = "this request comes from another site (a proxy must pass the Host header on)";
    Problem(StatusCode::FORBIDDEN, why.into()).into_response()
}
