//! Who may ask, and from where.
//!
//! Programs send the token as a bearer's. A browser sends it as a password, which it keeps for one
//! port. A cookie would go to every server on the host, whoever runs it.

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::{App, Problem, console};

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

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn credentials<'a>(request: &'a Request, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = text(request.headers(), header::AUTHORIZATION)?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then_some(credentials)
}

fn is_token(app: &App, given: &[u8]) -> bool {
    given.ct_eq(app.token.expose().as_bytes()).into()
}

pub async fn for_programs(State(app): State<App>, request: Request, next: Next) -> Response {
    if credentials(&request, "bearer").is_some_and(|token| is_token(&app, token.as_bytes())) {
        return next.run(request).await;
    }
    let advice = "send the daemon's token as `Authorization: Bearer TOKEN`";
    ([(header::WWW_AUTHENTICATE, "Bearer")], Problem(StatusCode::UNAUTHORIZED, advice.into()))
        .into_response()
}

pub async fn for_browsers(State(app): State<App>, request: Request, next: Next) -> Response {
    let pair = credentials(&request, "basic")
        .and_then(|pair| BASE64_STANDARD.decode(pair).ok())
        .unwrap_or_default();
    if !pair.splitn(2, |byte| *byte == b':').nth(1).is_some_and(|password| is_token(&app, password))
    {
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="batch", charset="UTF-8""#)];
        return (StatusCode::UNAUTHORIZED, challenge, console::sign_in_page()).into_response();
    }
    // The browser adds the password by itself, whichever site makes it ask.
    if !request.method().is_safe() && !request.headers().contains_key(header::ORIGIN) {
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
