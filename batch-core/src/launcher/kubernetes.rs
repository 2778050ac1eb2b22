//! An Indexed Job, made from the user's own pod.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Commands, run, tally};
use crate::engine::remote::Sighting;
use crate::secret::{self, Secret, password_in};

const RETRIES_PER_WORKER: u32 = 3;
const IN_PLAIN_TEXT: &str = "it has a secret in plain text; use `secretKeyRef`";
const KEPT_SECONDS: u32 = 3600;
/// For one command. Its own `--request-timeout` makes it ignore the account of the Pod that it is in.
const PATIENCE: Duration = Duration::from_secs(60);
const JOB_NAME: &str = "batch.kubernetes.io/job-name";
const INDEX: &str = "batch.kubernetes.io/job-completion-index";

pub struct Kubernetes {
    options: Vec<String>,
    /// Its one container is the worker, and the others have become sidecars.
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
        run(Command::new("kubectl").args(&self.options).args(arguments), input, Some(PATIENCE))
    }

    fn get(&self, arguments: &[&str]) -> Result<Value> {
        let text = self
            .kubectl(&[&["get", "--output=json", "--ignore-not-found"], arguments].concat(), "")?;
        if text.is_empty() { Ok(Value::Null) } else { Ok(serde_json::from_str(&text)?) }
    }

    fn read_pod(&self, file: &Path, store: Option<&Secret>) -> Result<Value> {
        let text = std::fs::read_to_string(file)?;
        ensure!(secret::mask(&text) == text, IN_PLAIN_TEXT);
        // kubectl reads YAML for us.
        let read =
            ["create", "--dry-run=client", "--validate=false", "--output=json", "--filename=-"];
        let mut pod: Value =
            serde_json::from_str(&self.kubectl(&read, &text)?).context("expected one Pod")?;
        ensure!(pod["kind"] == "Pod", "expected `kind: Pod`");
        let all =
            ["containers", "initContainers"].iter().flat_map(|kind| items(&pod["spec"][kind]));
        let has_password = all
            .flat_map(|container| items(&container["env"]))
            .any(|variable| variable["value"].as_str().and_then(password_in).is_some());
        ensure!(!has_password, IN_PLAIN_TEXT);
        let container =
            pod.pointer_mut("/spec/containers/0").filter(|container| container.is_object());
        let container = container.context("it has no container")?;
        let mut variables = container["env"].as_array().cloned().unwrap_or_default();
        let has_store = variables.iter().any(|variable| variable["name"] == "BATCH_STORE");
        match store.map(Secret::expose) {
            _ if has_store || !container["envFrom"].is_null() => {}
            // Kubernetes would expand `$(NAME)`.
            Some(url) if password_in(url).is_none() && !url.contains("sslpassword=") => {
                variables.push(json!({ "name": "BATCH_STORE", "value": url.replace('$', "$$") }));
            }
            _ => bail!("give its first container BATCH_STORE, from a `secretKeyRef`"),
        }
        variables.push(json!({ "name": "BATCH_HOST", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }));
        container["env"] = variables.into();
        pod["spec"]["restartPolicy"] = "Never".into();
        make_sidecars(&mut pod["spec"]);
        Ok(pod)
    }

    fn pods(&self, name: &str) -> Result<Value> {
        let selector = format!("{JOB_NAME}={name}");
        self.get(&[&["pods", "--selector", &selector], &*self.namespace()].concat())
    }

    /// The index of a Pod whose worker has ended, while a container that the cluster added runs on.
    fn lingering(&self, pod: &Value) -> Option<usize> {
        let name = &self.pod["spec"]["containers"][0]["name"];
        let worker = items(&pod["status"]["containerStatuses"]).find(|it| it["name"] == *name)?;
        let lingers = may_linger(pod) && !worker["state"]["terminated"].is_null();
        pod["metadata"]["annotations"][INDEX].as_str().filter(|_| lingers)?.parse().ok()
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

    fn look(&self, name: &str, workers: usize) -> Result<Sighting> {
        let get = |arguments: &[&str]| self.get(&[arguments, &self.namespace()].concat());
        let job = get(&["job", name])?;
        let has_ended = items(&job["status"]["conditions"]).any(|condition| {
            condition["status"] == "True"
                && ["Complete", "Failed"].map(Value::from).contains(&condition["type"])
        });
        let pods = self.pods(name)?;
        let mut reasons: Vec<_> = items(&pods["items"]).map(reason_of).collect();
        if reasons.is_empty() {
            // A pod that a quota or a policy refuses never exists. Not every role may read why.
            let about = format!("involvedObject.name={name},type=Warning");
            let events = get(&["events", "--field-selector", &about]).unwrap_or_default();
            reasons.extend(items(&events["items"]).last().map(words));
        }
        let abandoned: Vec<_> =
            items(&pods["items"]).filter_map(|pod| self.lingering(pod)).collect();
        let is_active = !job.is_null() && !has_ended && abandoned.len() < workers;
        Ok(Sighting { is_active, abandoned, reasons: tally(reasons) })
    }

    /// The Job replaces a Pod that is deleted.
    fn revive(&self, name: &str, workers: &[usize], _: &[String]) -> Result<()> {
        let indexes: Vec<_> = workers.iter().map(usize::to_string).collect();
        let selector = format!("{JOB_NAME}={name},{INDEX} in ({})", indexes.join(","));
        let delete = ["delete", "pods", "--selector", &selector, "--wait=false"];
        self.kubectl(&[&delete[..], &self.namespace()].concat(), "").map(drop)
    }

    fn cancel(&self, name: &str) -> Result<()> {
        let delete = ["delete", "job", name, "--ignore-not-found", "--wait=false"];
        self.kubectl(&[&delete[..], &self.namespace()].concat(), "").map(drop)
    }

    /// Any other Job ends by itself, and is kept for its logs.
    fn release(&self, name: &str) -> Result<()> {
        if items(&self.pods(name)?["items"]).any(may_linger) { self.cancel(name) } else { Ok(()) }
    }
}

/// A Pod ends when all of its containers have, but does not wait for sidecars: init containers that
/// are always restarted.
fn make_sidecars(spec: &mut Value) {
    let others = spec["containers"].as_array_mut().map(|all| all.split_off(1)).unwrap_or_default();
    let mut first: Vec<_> = items(&spec["initContainers"]).cloned().collect();
    for mut container in others {
        if let Some(fields) = container.as_object_mut() {
            fields.insert("restartPolicy".into(), "Always".into());
        }
        first.push(container);
    }
    spec["initContainers"] = first.into();
}

/// Whether the cluster has added a container, as a service mesh does, and the Pod has yet to end.
fn may_linger(pod: &Value) -> bool {
    items(&pod["spec"]["containers"]).count() > 1
        && pod["metadata"]["deletionTimestamp"].is_null()
        && !["Succeeded", "Failed"].map(Value::from).contains(&pod["status"]["phase"])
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
