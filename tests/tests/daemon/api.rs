use std::cell::RefCell;
use std::collections::BTreeSet;

use batch_tests::daemon::Daemon;
use batch_tests::program::{Program, payments};
use batch_tests::{assert_mentions, eventually};
use serde_json::{Value, json};

/// Checks every answer against the OpenAPI document, and notes which operations it has seen.
struct Client {
    daemon: Daemon,
    document: Value,
    unseen: RefCell<BTreeSet<String>>,
}

impl Client {
    fn new(daemon: Daemon) -> Self {
        let document = daemon.get("/api/openapi.json");
        let paths = document["paths"].as_object().unwrap().iter();
        let operations = paths.flat_map(|(path, item)| {
            item.as_object().unwrap().keys().map(move |method| format!("{method} {path}"))
        });
        Self { unseen: RefCell::new(operations.collect()), daemon, document }
    }

    /// `operation` is as in the document, with the value of its variable after a space.
    #[track_caller]
    fn call(&self, expected: u16, operation: &str, body: Value) -> Value {
        let mut words = operation.split(' ');
        let [method, target, value] = [(); 3].map(|()| words.next().unwrap_or_default());
        let path = target.split('?').next().unwrap();
        let url = ["{id}", "{number}", "{job}"]
            .iter()
            .fold(target.to_owned(), |url, name| url.replace(name, value));
        let text = if body.is_null() { String::new() } else { body.to_string() };
        let (status, answer) = self.daemon.call(&method.to_uppercase(), &url, &text);
        assert_eq!(status, expected, "{operation}: {answer}");
        let described = &self.document["paths"][path][method];
        let response = &described["responses"][if status == 200 { "200" } else { "default" }];
        let schema = |part: &Value| part["content"]["application/json"]["schema"].clone();
        assert!(self.fits(&answer, &schema(response)), "{operation}: {answer}");
        assert!(
            status != 200 || self.fits(&body, &schema(&described["requestBody"])),
            "{operation}: {body}"
        );
        self.unseen.borrow_mut().remove(&format!("{method} {path}"));
        answer
    }

    fn fits(&self, value: &Value, schema: &Value) -> bool {
        let list = |name| schema[name].as_array().map_or(&[][..], Vec::as_slice);
        if let Some(reference) = schema["$ref"].as_str() {
            return self.fits(value, self.document.pointer(&reference[1..]).unwrap());
        }
        match (schema["type"].as_str(), value) {
            (None, _) => {
                list("anyOf").is_empty() || list("anyOf").iter().any(|one| self.fits(value, one))
            }
            (Some("object"), Value::Object(fields)) => {
                let is_described = |(name, value)| {
                    schema["properties"]
                        .get::<&String>(name)
                        .is_some_and(|field| self.fits(value, field))
                };
                list("required").iter().all(|name| fields.contains_key(name.as_str().unwrap()))
                    && (schema["properties"].is_null() || fields.iter().all(is_described))
            }
            (Some("array"), Value::Array(items)) => {
                items.iter().all(|item| self.fits(item, &schema["items"]))
            }
            (Some("string"), Value::String(_)) => {
                list("enum").is_empty() || list("enum").contains(value)
            }
            (Some("integer"), _) => value.is_u64(),
            (Some("boolean"), _) => value.is_boolean(),
            (Some(kind), _) => kind == "null" && value.is_null(),
        }
    }
}

#[test]
fn every_operation_works_as_its_document_says() {
    let demo = Program::demo();
    demo.write("in.csv", payments(20, 4));
    let api = Client::new(Daemon::start(&demo, "--concurrency 1"));
    let (get, post) =
        (|path| api.call(200, path, Value::Null), |path, body| api.call(200, path, body));
    let ended = |request: Value| api.daemon.end_of(&request)["state"].take();

    let convert = json!({ "job": "convert", "params": { "input": "in.csv", "output": "out.csv" } });
    assert_eq!(ended(post("post /api/requests", convert.clone())), "FAILED");
    assert_mentions(&get("get /api/runs/{id} 1")["error"], &["in.csv, line", "cents"]);
    assert_eq!(get("get /api/runs?status=failed&job=convert")["items"][0]["id"], 1);
    assert_eq!(
        ended(post("post /api/runs/{id}/resume 1", json!({ "skip_limit": 5 }))),
        "COMPLETED"
    );
    assert_eq!(get("get /api/runs?status=FAILED")["items"], json!([]));

    let (first, rest) =
        (get("get /api/runs/{id}/rejects?limit=3 1"), get("get /api/runs/{id}/rejects?cursor=3 1"));
    assert_eq!(
        (&first["next"], rest["items"].as_array().unwrap().len(), &rest["next"]),
        (&3.into(), 2, &Value::Null)
    );
    assert_mentions(&rest["items"][0]["raw"], &["16,n/a"]);
    assert_mentions(get("get /api/runs/{id}/rejects/export 1"), &["id,cents", "20,n/a"]);

    api.call(400, "get /api/runs?staus=FAILED", Value::Null);

    let redo = |dry_run| {
        post(
            "post /api/runs/{id}/redo 1",
            json!({ "step": "convert_payments", "dry_run": dry_run }),
        )
    };
    assert_eq!(redo(true)["applied"], false);
    api.call(409, "post /api/runs/{id}/resume 1", Value::Null);
    assert_eq!(redo(false)["change"], "forget convert_payments");
    post("post /api/runs/{id}/skip 1", json!({ "step": "convert_payments" }));
    assert_eq!(post("post /api/runs/{id}/abandon 1", Value::Null)["status"], "ABANDONED");

    let sleeping = post("post /api/requests", json!({ "job": "sleepers" }));
    post("post /api/requests", json!({ "job": "hello" }));
    eventually(|| (get("get /api/requests/{number} 3")["state"] == "RUNNING").then_some(()));
    api.call(409, "post /api/requests/{number}/cancel 3", Value::Null);
    assert_eq!(post("post /api/requests/{number}/cancel 4", Value::Null)["state"], "CANCELLED");
    post("post /api/runs/{id}/stop 2", Value::Null);
    assert_eq!(ended(sleeping), "STOPPED");

    assert_eq!(get("get /api/requests?limit=2&cursor=4")["next"], 2);
    assert_mentions(get("get /api/jobs"), &["Asia/Tokyo", "\"kind\": \"path\""]);
    assert_mentions(get("get /api/jobs/{job}/graph daily"), &["flowchart", "digraph"]);
    assert_mentions(
        api.daemon.get("/metrics"),
        &[
            r#"batch_requests_ended_total{batch_job=\"convert\",state=\"FAILED\"} 1"#,
            "batch_requests_open 0",
            "# EOF",
        ],
    );
    assert_eq!(post("post /api/purge", json!({ "keep": 0 }))["removed"], 1);
    assert_eq!(*api.unseen.borrow(), BTreeSet::new());

    assert_mentions(
        api.call(404, "post /api/requests", json!({ "job": "nope" })),
        &["there is no job"],
    );
    assert_mentions(
        api.call(400, "post /api/requests", json!({ "job": "convert" })),
        &["--input is required"],
    );
    assert_mentions(
        api.call(400, "post /api/requests", json!({ "job": "hello", "agin": true })),
        &["agin"],
    );
    api.call(404, "get /api/runs/{id} 99", Value::Null);
    api.call(400, "post /api/purge", Value::Null);
}
