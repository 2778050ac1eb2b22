use std::sync::Arc;

use batch_core::operator::{OperatorError, RunOptions};
use batch_core::prelude::{Result, job};
use batch_core::store::MemoryStore;
use batch_core::{Operator, Params, jobs};
use batch_tests::daemon::{Daemon, FORM};
use batch_tests::program::{HEADER, Program};
use batch_tests::{assert_mentions, eventually};
use serde_json::json;

const HELLO: &str = r#"{"job": "hello"}"#;

#[test]
fn nothing_happens_without_the_token_or_from_another_site() {
    let demo = Program::demo();
    let daemon = Daemon::start(&demo, "");
    let status = |method, path, headers: &[_], body| {
        daemon.send(method, path, headers, body).status().as_u16()
    };
    let (bearer, browser) = (format!("Bearer {}", daemon.token), daemon.password());
    let (bearer, browser) = (("authorization", &*bearer), ("authorization", &*browser));

    for wrong in
        [&[][..], &[("authorization", "Bearer ")], &[("authorization", "Bearer guess")], &[browser]]
    {
        assert_eq!(status("POST", "/api/requests", wrong, HELLO), 401);
        assert_eq!(
            ["/api/runs", "/metrics", "/api/openapi.json"]
                .map(|path| status("GET", path, wrong, "")),
            [401; 3]
        );
    }
    assert_eq!(status("GET", "/runs", &[], ""), 401);
    assert_eq!(status("POST", "/jobs/hello", &[FORM, ("origin", &daemon.url)], ""), 401);
    assert_eq!(status("GET", "/runs", &[("authorization", "Basic YTpndWVzcw==")], ""), 401);
    assert_eq!(status("GET", "/healthz", &[], ""), 200);

    for foreign in [
        ("origin", "http://example.invalid"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(status("POST", "/api/requests", &[bearer, foreign], HELLO), 403);
        assert_eq!(status("POST", "/jobs/hello", &[browser, FORM, foreign], ""), 403);
    }
    assert_eq!(status("POST", "/jobs/hello", &[browser, FORM], ""), 403);
    assert_eq!(
        ["/runs/1/stop", "/runs/1/abandon"].map(|path| status("GET", path, &[browser], "")),
        [405; 2]
    );

    let padded = format!("{HELLO}{}", " ".repeat(70_000));
    assert_eq!(status("POST", "/api/requests", &[bearer], &padded), 413);
    assert_eq!(
        status("POST", "/jobs/hello", &[browser, FORM, ("origin", &daemon.url)], &padded),
        413
    );
    assert_eq!(daemon.get("/api/requests")["items"], json!([]));

    assert_eq!(status("POST", "/jobs/hello", &[browser, FORM, ("origin", &daemon.url)], ""), 303);
    assert!(!demo.read("log").contains(&daemon.token));
    demo.with("BATCH_TOKEN", "short")
        .expect(2, "serve --listen 127.0.0.1:0")
        .says(&["at least 16"]);
}

#[test]
fn markup_in_parameters_errors_and_rejects_stays_text() {
    const MARKUP: &str = "\"><img src=x onerror=alert(1)>";
    let demo = Program::demo();
    std::fs::create_dir(demo.path(MARKUP)).unwrap();
    let row = format!("1,\"\"{MARKUP}\",USD,,,,\n");
    demo.write(&format!("{MARKUP}/{MARKUP}.csv"), format!("{HEADER}\n{row}1,2,USD,,,,\n{row}"));
    let daemon = Daemon::start(&demo, "");
    let options = json!({ "skip_limit": 1, "chunk_size": 1 });
    daemon.post("/api/requests", &json!({ "job": "shards", "params": { "input": MARKUP, "output": "out" }, "options": options }));
    let failed = eventually(|| daemon.get("/api/requests/1")["reason"].as_str().map(String::from));
    assert_mentions(failed, &[MARKUP]);

    let browser = daemon.password();
    let step = "step=convert_payments%5B%22%3E%3Cimg+src%3Dx+onerror%3Dalert(1)%3E.csv%5D";
    let headers = [("authorization", &*browser), ("origin", &daemon.url), FORM];
    let shown = [
        "/runs",
        "/runs/1",
        "/runs/1/rejects",
        "/requests",
        "/requests/1",
        "/jobs/shards",
        &format!("/runs/1/step?{step}"),
        &format!("/runs/1/step?{}", step.replace("convert", "no")),
    ]
    .map(|path| daemon.send("GET", path, &headers, ""));
    let posted = [("/runs/1/redo", step), ("/jobs/daily", ":day=\"><img src=x>")]
        .map(|(path, body)| daemon.send("POST", path, &headers, body));
    for page in shown.iter().chain(&posted) {
        assert!(
            page.body().contains("&lt;img") && !page.body().contains("<img"),
            "{}",
            page.body()
        );
        assert_mentions(
            page.headers()["content-security-policy"].to_str().unwrap(),
            &["default-src 'none'"],
        );
    }
    let export = daemon.send("GET", "/runs/1/export", &headers, "");
    assert_eq!(export.headers()["content-type"], "application/octet-stream");
}

#[cfg(target_os = "linux")]
#[test]
fn more_silent_connections_than_descriptors_stop_nothing_and_are_closed() {
    use std::io::{ErrorKind, Read, Write};
    use std::net::TcpStream;
    use std::time::Duration;

    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let demo = Program::demo();
    let daemon = Daemon::start(&demo, "");
    let limit = Rlimit { current: Some(256), maximum: Some(256) };
    prlimit(Pid::from_raw(daemon.process.id() as i32), Resource::Nofile, limit).unwrap();
    let (address, patience) =
        (daemon.url["http://".len()..].parse().unwrap(), Duration::from_secs(60));
    let connect = |_| {
        let mut stream = TcpStream::connect_timeout(&address, patience).unwrap();
        stream.write_all(b"GET /healthz HTTP/1.1\r\n").unwrap();
        stream.set_read_timeout(Some(patience)).unwrap();
        stream
    };
    let silent: Vec<_> = (0..300).map(connect).collect();

    demo.expect(0, "submit hello");
    demo.wait_for(|run| run["status"] == "COMPLETED");
    assert_eq!(daemon.get("/api/runs/1")["status"], "COMPLETED");
    for mut stream in silent {
        let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    }
}

#[job]
fn idle() -> Result<()> {
    Ok(())
}

#[test]
fn a_full_queue_takes_only_a_stop() {
    let operator = Operator::with_store(Arc::new(MemoryStore::default()), jobs![idle]).unwrap();
    let submit = |job| operator.submit(job, &Params::new(), &RunOptions::new());
    assert!((0..10_000).all(|_| submit("idle").is_ok()));
    assert!(matches!(submit("idle"), Err(OperatorError::QueueFull(10_000))));
    operator.cancel(5000).unwrap();
    assert_eq!((submit("idle").unwrap().number, submit("STOP").unwrap().number), (10_001, 10_002));
}
