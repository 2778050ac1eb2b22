//! The API server and the Job controller are real. The test plays the kubelet, since there is no
//! container runtime: it starts each pod's command with the pod's environment, and reports back.

use std::collections::HashSet;
use std::process::Command;

use batch_tests::program::{Ended, Running};
use batch_tests::{Folder, eventually, free_port};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::commands::stand_in;
use crate::shards::{PASSWORD, RUN, Shards};
use crate::{output_of, spawn_logged};

struct Cluster {
    servers: Vec<Running>,
    folder: Folder,
}

impl Cluster {
    fn start() -> Self {
        let (folder, [clients, peers, port]) = (Folder::default(), [(); 3].map(|()| free_port()));
        let token = format!("{:x}", fastrand::u128(..));
        folder.write("tokens", format!("{token},test,test,system:masters\n"));
        let key = rcgen::KeyPair::generate().unwrap();
        folder.write("key", key.serialize_pem());
        folder.write("key.pub", key.public_key_pem());
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": { "server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true } }],
            "users": [{ "name": "test", "user": { "token": token } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        });
        folder.write("config", config.to_string());
        let spawn = |line: String| {
            spawn_logged(
                Command::new(line.split(' ').next().unwrap()).args(line.split(' ').skip(1)),
                &folder,
            )
        };
        let (etcd, peer) =
            (format!("http://127.0.0.1:{clients}"), format!("http://127.0.0.1:{peers}"));
        let servers = vec![
            spawn(format!(
                "etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer} \
                 --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
            )),
            spawn(format!(
                "kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
                 --secure-port {port} --endpoint-reconciler-type none --cert-dir certificates --token-auth-file tokens \
                 --service-account-key-file key.pub --service-account-signing-key-file key --service-account-issuer test \
                 --disable-admission-plugins ServiceAccount --service-cluster-ip-range 10.0.0.0/24"
            )),
        ];
        let mut cluster = Self { servers, folder };
        eventually(|| {
            assert!(
                !cluster.servers.iter_mut().any(Running::has_ended),
                "{}",
                cluster.folder.read("log")
            );
            cluster.kubectl(&["get", "namespace", "default"])
        });
        let manager = "--kubeconfig config --secure-port 0 --leader-elect=false --controllers job,garbagecollector";
        cluster.servers.push(spawn_logged(
            Command::new("kube-controller-manager").args(manager.split(' ')),
            &cluster.folder,
        ));
        cluster
    }

    fn kubectl(&self, arguments: &[&str]) -> Option<String> {
        let mut command = Command::new("kubectl");
        output_of(
            command
                .args(arguments)
                .env("KUBECONFIG", self.folder.path("config"))
                .env("HOME", self.folder.path("")),
        )
    }

    fn list(&self, kind: &str) -> Vec<Value> {
        let list: Value =
            serde_json::from_str(&self.kubectl(&["get", kind, "--output=json"]).unwrap()).unwrap();
        list["items"].as_array().unwrap().clone()
    }

    fn report(&self, pod: &Value, status: Value) {
        let (name, patch) =
            (pod["metadata"]["name"].as_str().unwrap(), json!({ "status": status }).to_string());
        self.kubectl(&[
            "patch",
            "pod",
            name,
            "--subresource=status",
            "--type=merge",
            "--patch",
            &patch,
        ]);
    }

    /// Gives `run` each new pod, until the coordinator ends.
    fn play_kubelet(
        &self,
        mut coordinator: Running,
        mut run: impl FnMut(&Value) -> Value,
    ) -> Ended {
        let mut seen = HashSet::new();
        eventually(|| {
            for pod in self
                .list("pods")
                .iter()
                .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            {
                if seen.insert(pod["metadata"]["uid"].to_string()) {
                    self.report(pod, run(pod));
                }
            }
            coordinator.has_ended().then_some(())
        });
        coordinator.end()
    }
}

fn start_container(pod: &Value, secret: &str) -> Running {
    let container = &pod["spec"]["containers"][0];
    let words =
        ["command", "args"].into_iter().flat_map(|part| container[part].as_array().unwrap());
    let words: Vec<_> = words.map(|word| word.as_str().unwrap()).collect();
    let mut command = Command::new(words[0]);
    command
        .args(&words[1..])
        .env_clear()
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .current_dir("/");
    for variable in container["env"].as_array().unwrap() {
        let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some("spec.nodeName") => "node-7",
            Some(field) => {
                let key = field.split('\'').nth(1).unwrap();
                pod["metadata"][if field.contains("labels") { "labels" } else { "annotations" }]
                    [key]
                    .as_str()
                    .unwrap()
            }
            None => variable["value"].as_str().unwrap_or(secret),
        };
        command.env(variable["name"].as_str().unwrap(), value);
    }
    Running::from(command.spawn().unwrap())
}

#[test]
fn an_indexed_job_does_the_partitions() {
    let (mut shards, cluster) = (Shards::new(200_000), Cluster::start());
    let home = cluster.folder.path("").display().to_string();
    shards.demo.env.extend([("KUBECONFIG", format!("{home}config")), ("HOME", home)]);
    let (demo, url) = (&shards.demo, &shards.demo.env[1].1);
    let run = format!("{RUN} --launcher kubernetes --launcher-pod pod.yaml --launcher-workers 4");
    let pod = format!(
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: worker\n  labels: {{team: billing}}\nspec:\n  containers:\n  \
         - name: worker\n    image: demo\n    command: ['{}']\n",
        demo.binary
    );
    demo.write("pod.yaml", &pod);
    demo.expect(2, &run).says(&["BATCH_STORE", "secretKeyRef"]);
    demo.write("pod.yaml", format!("{pod}    env: [{{name: BATCH_STORE, value: '{url}'}}]\n"));
    demo.expect(2, &run).says(&["secret in plain text"]);
    demo.write("pod.yaml", format!("{pod}    env: [{{name: BATCH_STORE, valueFrom: {{secretKeyRef: {{name: batch, key: store}}}}}}]\n"));

    let waiting =
        json!({ "waiting": { "reason": "ImagePullBackOff", "message": "no such image" } });
    let container = json!({ "name": "worker", "image": "demo", "imageID": "", "ready": false, "restartCount": 0, "state": waiting });
    let stuck = demo.start(&format!("{run} --launcher-timeout 10s"));
    let ended = cluster.play_kubelet(stuck, |_| json!({ "containerStatuses": [container] }));
    assert_eq!(
        ended.says(&["has run for 10s", "4 × ImagePullBackOff: no such image"]).code,
        Some(1)
    );
    eventually(|| cluster.list("pods").is_empty().then_some(()));

    let mut killed = false;
    let ended = cluster.play_kubelet(demo.start(&run), |pod| {
        assert_eq!(pod["metadata"]["labels"]["team"], "billing");
        let worker = start_container(pod, url);
        if pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"] == "0"
            && !std::mem::replace(&mut killed, true)
        {
            shards.large_step(1, 0);
            worker.signal(Signal::KILL);
        }
        json!({ "phase": if worker.end().code == Some(0) { "Succeeded" } else { "Failed" } })
    });
    assert_eq!(ended.says(&["on node-7"]).code, Some(0));
    shards.assert_as_local();
    let job =
        eventually(|| cluster.list("jobs").pop().filter(|job| job["status"]["succeeded"] == 4));
    assert!(job["status"]["failed"] == 1 && !job.to_string().contains(PASSWORD));
}

/// With a Pod that has an init container, the worker and a proxy.
fn with_a_proxy() -> (Shards, Cluster, String) {
    let (mut shards, cluster) = (Shards::new(200_000), Cluster::start());
    let home = cluster.folder.path("").display().to_string();
    shards.demo.env.extend([("KUBECONFIG", format!("{home}config")), ("HOME", home)]);
    let store = json!({ "name": "BATCH_STORE", "valueFrom": { "secretKeyRef": { "name": "batch", "key": "store" } } });
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "worker" },
        "spec": {
            "initContainers": [{ "name": "setup", "image": "setup" }],
            "containers": [
                { "name": "worker", "image": "demo", "command": [shards.demo.binary], "env": [store] },
                { "name": "proxy", "image": "proxy", "env": [{ "name": "UPSTREAM", "value": "db" }] },
            ],
        },
    });
    shards.demo.write("pod.yaml", pod.to_string());
    let run = format!("{RUN} --launcher kubernetes --launcher-pod pod.yaml --launcher-workers 2");
    (shards, cluster, run)
}

/// A Pod runs for as long as any of its containers, and only the worker ever ends.
fn status_after(pod: &Value, worker: Running) -> Value {
    let code = worker.end().code.unwrap_or(137);
    let phase = match pod["spec"]["containers"].as_array().unwrap().len() {
        1 if code == 0 => "Succeeded",
        1 => "Failed",
        _ => "Running",
    };
    let state = json!({ "terminated": { "exitCode": code } });
    let worker = json!({ "name": "worker", "image": "demo", "imageID": "", "ready": false, "restartCount": 0, "state": state });
    json!({ "phase": phase, "containerStatuses": [worker] })
}

#[test]
fn a_second_container_does_not_keep_the_job_from_ending() {
    let (shards, cluster, run) = with_a_proxy();
    let (demo, pod) = (&shards.demo, shards.demo.read("pod.yaml"));
    demo.edit("pod.yaml", "\"db\"", "\"postgres://proxy:sesame@db/x\"");
    demo.expect(2, &run).says(&["secret in plain text"]);
    demo.write("pod.yaml", pod);

    let ended = cluster.play_kubelet(demo.start(&run), |pod| {
        let first = &pod["spec"]["initContainers"];
        assert_eq!([&first[0]["name"], &first[1]["name"]], ["setup", "proxy"]);
        assert!(first[0]["restartPolicy"].is_null() && first[1]["restartPolicy"] == "Always");
        status_after(pod, start_container(pod, &demo.env[1].1))
    });
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    eventually(|| cluster.list("jobs").pop().filter(|job| job["status"]["succeeded"] == 2));
}

#[test]
fn a_container_that_the_cluster_adds_holds_up_neither_a_killed_worker_nor_the_job() {
    let (mut shards, cluster, run) = with_a_proxy();
    // As an admission webhook would.
    let mesh = r#"PATH=${PATH#*:}
        case $* in
            'create --filename=-') sed 's/}\],"initContainers"/},{"name":"mesh","image":"mesh"&/' | kubectl "$@";;
            *) exec kubectl "$@";;
        esac"#;
    stand_in(&mut shards, &[("kubectl", mesh)]);
    let (mut killed, mut waiting) = (false, None);
    let ended = cluster.play_kubelet(shards.demo.start(&run), |pod| {
        assert_eq!(pod["spec"]["containers"][1]["name"], "mesh");
        let start = |pod| start_container(pod, &shards.demo.env[1].1);
        // The other worker does not start before the first has been replaced.
        if pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"] == "1" {
            waiting = Some(pod.clone());
            return json!({ "phase": "Pending" });
        }
        let worker = start(pod);
        if std::mem::replace(&mut killed, true) {
            let other = waiting.as_ref().unwrap();
            cluster.report(other, status_after(other, start(other)));
        } else {
            shards.large_step(1, 0);
            worker.signal(Signal::KILL);
        }
        status_after(pod, worker)
    });
    assert_eq!(ended.says(&["replacing 1 worker", "exit code 137"]).code, Some(0));
    shards.assert_as_local();
    eventually(|| cluster.list("pods").is_empty().then_some(()));
    assert!(cluster.list("jobs").is_empty());
}
