//! Headless Chromium, through the few WebDriver calls that the tests need.

use std::process::{Command, Stdio};

use batch_tests::daemon::send;
use batch_tests::program::Running;
use batch_tests::{Folder, eventually, free_port};
use serde_json::{Value, json};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session: String,
    _driver: Running,
    _profile: Folder,
}

fn call(method: &str, url: &str, body: &Value) -> Result<Value, Value> {
    let response = send(method, url, &[], &body.to_string());
    let value = serde_json::from_str::<Value>(response.body()).unwrap()["value"].take();
    if response.status().is_success() { Ok(value) } else { Err(value) }
}

impl Browser {
    pub fn start() -> Self {
        let (port, profile) = (free_port(), Folder::default());
        let mut command = Command::new("chromedriver");
        let driver = Running::from(
            command.arg(format!("--port={port}")).stdout(Stdio::null()).spawn().unwrap(),
        );
        eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).ok());
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --window-size=1280,900";
        let mut flags: Vec<String> = flags.split(' ').map(String::from).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        flags.push(format!("--user-data-dir={}", profile.path("").display()));
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let url = format!("http://127.0.0.1:{port}/session");
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } } });
        let id = call("POST", &url, &wanted).unwrap()["sessionId"].take();
        Self {
            session: format!("{url}/{}", id.as_str().unwrap()),
            _driver: driver,
            _profile: profile,
        }
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        call("POST", &format!("{}/{path}", self.session), &body)
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({ "url": url })).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .unwrap_or_default()
    }

    /// Until the page says `text`, without being reloaded.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(|| {
            self.evaluate("document.body.innerText").as_str()?.contains(text).then_some(())
        });
    }

    /// A live page may replace the element at any moment.
    #[track_caller]
    fn act(&self, xpath: &str, action: &str, body: &Value) {
        eventually(|| {
            let element = self.post("element", json!({ "using": "xpath", "value": xpath })).ok()?;
            self.post(&format!("element/{}/{action}", element[ELEMENT].as_str()?), body.clone())
                .ok()
        });
    }

    /// The link or button whose text starts with `text`.
    #[track_caller]
    pub fn click(&self, text: &str) {
        let xpath = format!(
            "//*[self::a or self::button or self::summary][starts-with(normalize-space(), '{text}')]"
        );
        self.act(&xpath, "click", &json!({}));
    }

    #[track_caller]
    pub fn fill(&self, label: &str, keys: &str) {
        self.act(
            &format!("//label[starts-with(normalize-space(), '{label}')]//input"),
            "value",
            &json!({ "text": keys }),
        );
    }

    pub fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        self.post(
            "actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes }] }),
        )
        .unwrap();
    }

    /// Checks that the page fits the window. If `BATCH_SCREENSHOTS` names a folder, saves a picture
    /// of it there in each colour scheme, in Base64.
    #[track_caller]
    pub fn look(&self, name: &str) {
        assert_eq!(self.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
        let Some(folder) = std::env::var_os("BATCH_SCREENSHOTS") else { return };
        let devtools = |command, params| {
            self.post("goog/cdp/execute", json!({ "cmd": command, "params": params })).unwrap()
        };
        for scheme in ["dark", "light"] {
            devtools(
                "Emulation.setEmulatedMedia",
                json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
            );
            let height = self.evaluate("document.body.scrollHeight");
            let clip = json!({ "x": 0, "y": 0, "width": 1265, "height": height, "scale": 1 });
            let picture = devtools(
                "Page.captureScreenshot",
                json!({ "captureBeyondViewport": true, "clip": clip }),
            );
            let file = std::path::Path::new(&folder).join(format!("{name}-{scheme}.png.base64"));
            std::fs::write(file, picture["data"].as_str().unwrap()).unwrap();
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = call("DELETE", &self.session, &Value::Null);
    }
}
