//! An Indexed Job, made from the user's own pod.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Commands, run, tally};
use crate::Secret;
use crate::engine::remote::Sighting;
use crate::secret::{self, password_in};

const RETRIES_PER_WORKER: u32 = 3;
const IN_PLAIN_TEXT: &str = "it has a secret in plain text; use `secretKeyRef`";
const KEPT_SECONDS: u32 = 3600;

pub struct Kubernetes {
    options: Vec<String>,
    /// Its first container is the worker.
    pod: Value,
}

impl Kubernetes {
    /// Reads the pod at once, so that a mistake in it is found before any step runs.
    pub fn new(options: Vec<String>, file: &Path, store: Option<&Secret>) -> Result<Self> {
        let mut this = Self { options, pod: Value::Null };
        this.pod = this
            .read_pod(file, store)
            .with_context(|| format!("in the pod template {}", file.display()))?;
        Ok(this)
    }

    fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String> {
        run(
            Command::new("kubectl")
                .arg("--request-timeout=30s")
                .args(&self.options)
                .args(arguments),
            input,
        )
    }

    fn get(&self, arguments: &[&str]) -> Result<Value> {
        let text = self
            .kubectl(&[&["get", "--output=json", "--ignore-not-found"], arguments].concat(), "")?;
        if text.is_empty() { Ok(Value::Null) } else { Ok(serde_json::from_str(&text)?) }
    }

    fn read_pod(&self, file: &Path, store: Option<&Secret>) -> Result<Value> {
        let text = std::fs::read_to_string(file)?;
        ensure!(!secret::is_in(text.as_bytes()), IN_PLAIN_TEXT);
        // kubectl reads YAML for us.
        let read =
            ["create", "--dry-run=client", "--validate=false", "--output=json", "--filename=-"];
        let mut pod: Value =
            serde_json::from_str(&self.kubectl(&read, &text)?).context("expected one Pod")?;
        ensure!(pod["kind"] == "Pod", "expected `kind: Pod`");
        let container =
            pod.pointer_mut("/spec/containers/0").filter(|container| container.is_object());
        let container = container.context("it has no container")?;
        let mut variables = container["env"].as_array().cloned().unwrap_or_default();
        let mut values = variables.iter().filter_map(|variable| variable["value"].as_str());
        ensure!(values.all(|value| password_in(value).is_none()), IN_PLAIN_TEXT);
        let has_store = variables.iter().any(|variable| variable["name"] == "BATCH_STORE");
        match store.map(Secret::expose) {
            _ if has_store || !container["envFrom"].is_null() => {}
            // Kubernetes would expand `$(NAME)`.
            Some(url) if password_in(url).is_none() => {
                variables.push(json!({ "name": "BATCH_STORE", "value": url.replace('$', "$$") }));
            }
            _ => bail!("give its first container BATCH_STORE, from a `secretKeyRef`"),
        }
        variables.push(json!({ "name": "BATCH_HOST", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }));
        container["env"] = variables.into();
        pod["spec"]["restartPolicy"] = "Never".into();
        Ok(pod)
    }

    fn namespace(&self) -> Vec<&str> {
        self.pod["metadata"]["namespace"]
            .as_str()
            .map(|name| vec!["--namespace", name])
            .unwrap_or_default()
    }
}

impl Commands for Kubernetes {
    fn submit(&self, name: &str, workers: usize, arguments: &[String]) -> Result<()> {
        let (metadata, mut spec) = (&self.pod["metadata"], self.pod["spec"].clone());
        spec["containers"][0]["args"] = arguments.into();
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": { "name": name, "namespace": metadata["namespace"], "labels": metadata["labels"] },
            "spec": {
                "completionMode": "Indexed",
                "completions": workers,
                "parallelism": workers,
                "backoffLimitPerIndex": RETRIES_PER_WORKER,
                "ttlSecondsAfterFinished": KEPT_SECONDS,
                "template": {
                    "metadata": { "labels": metadata["labels"], "annotations": metadata["annotations"] },
                    "spec": spec,
                },
            },
        });
        self.kubectl(&["create", "--filename=-"], &job.to_string()).map(drop)
    }

    fn look(&self, name: &str) -> Result<Sighting> {
        let get = |arguments: &[&str]| self.get(&[arguments, &self.namespace()].concat());
        let job = get(&["job", name])?;
        let has_ended = items(&job["status"]["conditions"]).any(|condition| {
            condition["status"] == "True"
                && ["Complete", "Failed"].map(Value::from).contains(&condition["type"])
        });
        let pods = get(&["pods", "--selector", &format!("batch.kubernetes.io/job-name={name}")])?;
        let mut reasons: Vec<_> = items(&pods["items"]).map(reason_of).collect();
        if reasons.is_empty() {
            // A pod that a quota or a policy refuses never exists. Not every role may read why.
            let about = format!("involvedObject.name={name},type=Warning");
            let events = get(&["events", "--field-selector", &about]).unwrap_or_default();
            reasons.extend(items(&events["items"]).last().map(words));
        }
        Ok(Sighting { is_active: !job.is_null() && !has_ended, reasons: tally(reasons) })
    }

    fn cancel(&self, name: &str) -> Result<()> {
        let delete = ["delete", "job", name, "--ignore-not-found", "--wait=false"];
        self.kubectl(&[&delete[..], &self.namespace()].concat(), "").map(drop)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Of an event, a condition or a container's state.
fn words(object: &Value) -> String {
    let parts = ["reason", "message"].into_iter().filter_map(|field| object[field].as_str());
    let code = object["exitCode"].as_i64().map(|code| format!(" (exit code {code})"));
    parts.collect::<Vec<_>>().join(": ") + &code.unwrap_or_default()
}

fn reason_of(pod: &Value) -> String {
    let status = &pod["status"];
    let containers =
        items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    let states = containers
        .flat_map(|container| [&container["state"]["waiting"], &container["state"]["terminated"]]);
    let unscheduled =
        items(&status["conditions"]).filter(|condition| condition["type"] == "PodScheduled");
    let mut reasons =
        states.filter(|state| state["exitCode"] != 0).chain(unscheduled).chain([status]).map(words);
    reasons
        .find(|reason| !reason.is_empty())
        .unwrap_or_else(|| status["phase"].as_str().unwrap_or_default().into())
}
