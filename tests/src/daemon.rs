//! A binary's `serve` on a loopback port, and requests to it.
#![allow(missing_docs, reason = "test support")]

use std::fs::{self, File};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Request, Response};

use crate::eventually;
use crate::program::{Program, Running};

pub struct Daemon {
    pub process: Running,
    pub url: String,
    pub token: String,
}

impl Daemon {
    /// Its log is appended to `log` in the program's folder.
    pub fn start(program: &Program, flags: &str) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let out = program.path(format!("daemon-{}", STARTED.fetch_add(1, Relaxed)));
        let log = File::options().append(true).create(true).open(program.path("log")).unwrap();
        let mut command = program.command(&format!("serve --json --listen 127.0.0.1:0 {flags}"));
        command.stdout(File::create(&out).unwrap()).stderr(log);
        let mut process = Running::from(command.spawn().unwrap());
        let said: Value = eventually(|| {
            let ended = process.has_ended();
            let said = fs::read_to_string(&out).unwrap();
            let said = said.lines().next().and_then(|line| serde_json::from_str(line).ok());
            assert!(said.is_some() || !ended, "{}", program.read("log"));
            said
        });
        let text = |name| said[name].as_str().unwrap_or_else(|| panic!("{said}")).to_owned();
        Self { process, url: text("url"), token: text("token") }
    }

    /// With no headers but those given.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Response<String> {
        send(method, &format!("{}{path}", self.url), headers, body)
    }

    /// With the token. Returns the status and the answer.
    pub fn call(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let response =
            self.send(method, path, &[("authorization", &format!("Bearer {}", self.token))], body);
        let text = response.body();
        (
            response.status().as_u16(),
            serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
        )
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, answer) = self.call("GET", path, "");
        assert_eq!(status, 200, "{answer}");
        answer
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        let (status, answer) = self.call("POST", path, &body.to_string());
        assert_eq!(status, 200, "{answer}");
        answer
    }

    /// The request, once it has ended.
    #[track_caller]
    pub fn end_of(&self, request: &Value) -> Value {
        let path = format!("/api/requests/{}", request["number"]);
        eventually(|| Some(self.get(&path)).filter(|request| !request["ended"].is_null()))
    }

    /// A browser's `Authorization` header.
    pub fn password(&self) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(format!("anybody:{}", self.token)))
    }
}

pub const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

pub fn send(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Response<String> {
    let config = Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
    let request = Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let agent = config.build().new_agent();
    let response = match method {
        "POST" => agent.run(request.body(body).unwrap()),
        _ => agent.run(request.body(()).unwrap()),
    };
    response.unwrap().map(|mut body| body.read_to_string().unwrap())
}
