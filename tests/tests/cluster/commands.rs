//! What needs several clusters, a Pod around the coordinator or a cluster that hangs. Scripts stand
//! in for the clusters' commands.

use std::fs;
use std::process::Command;

use batch_tests::program::expect;
use batch_tests::{assert_mentions, eventually};
use rustix::process::Signal;

use crate::output_of;
use crate::shards::{RUN, Shards};

/// Each script first adds its arguments to the file `calls`.
pub fn stand_in(shards: &mut Shards, scripts: &[(&str, &str)]) {
    let demo = &mut shards.demo;
    for (name, script) in scripts {
        let text =
            demo.write("script", format!("#!/bin/sh\necho {name} \"$@\" >> calls\n{script}\n"));
        // A file that we wrote may be open in a process that another test is starting.
        output_of(Command::new("install").args([text, demo.path(name)])).unwrap();
    }
    let path = format!("{}:{}", demo.path("").display(), std::env::var("PATH").unwrap());
    demo.env.push(("PATH", path));
}

#[test]
fn slurm_is_asked_about_the_clusters_that_got_the_array() {
    let mut shards = Shards::new(1);
    let squeue = "case $* in *--clusters=east,west*) \
                  printf 'CLUSTER: east\\nCLUSTER: west\\nPENDING Priority|0\\n';; esac";
    let scancel = "case $* in *east) exit 1;; esac";
    stand_in(&mut shards, &[("sbatch", "echo '7;west'"), ("squeue", squeue), ("scancel", scancel)]);
    let run = format!("{RUN} --launcher slurm --launcher-workers 1 --launcher-timeout 1s");
    for (options, variable) in [
        (&["--clusters=east,west"][..], "north"),
        (&["--cluster", "east,west"], ""),
        (&["-Mnorth", "-M", "east,west", "--cluster-constraint=big"], ""),
        (&[], "east,west"),
    ] {
        shards.demo.write("calls", "");
        let mut command = shards.demo.command(&run);
        command.args(options.iter().flat_map(|option| ["--launcher-option", option]));
        expect(1, command.env("SBATCH_CLUSTERS", variable))
            .says(&["the cluster says: 1 × PENDING (Priority)"]);
        assert_mentions(shards.demo.read("calls"), &["--clusters=east\n", "--clusters=west\n"]);
    }
}

/// In a Pod, any flag that changes kubectl's configuration makes it ignore the Pod's account.
#[test]
fn a_kubectl_that_hangs_is_ended_without_a_flag() {
    let mut shards = Shards::new(1);
    stand_in(&mut shards, &[("kubectl", "exec sleep 100")]);
    shards.demo.write("pod.yaml", "kind: Pod");
    let run = format!("{RUN} --launcher kubernetes --launcher-pod pod.yaml");
    shards.demo.expect(2, &run).says(&["kubectl has not answered in 60s"]);
    assert!(shards.demo.read("calls").starts_with("kubectl create "));
}

#[test]
fn output_that_stays_on_a_workers_machine_fails_the_run_until_it_is_fetched() {
    let mut shards = Shards::new(1);
    stand_in(
        &mut shards,
        &[("sbatch", "cat > task; mv task ready"), ("squeue", "echo 'RUNNING None|0'")],
    );
    let (demo, run) = (&shards.demo, format!("{RUN} --launcher slurm --launcher-workers 1"));
    let running = demo.start(&run);
    eventually(|| demo.path("ready").exists().then_some(()));
    running.signal(Signal::STOP);
    expect(0, demo.prepare(Command::new("sh"), "ready").env("SLURM_ARRAY_TASK_ID", "0"));
    // The coordinator has a file of that name too, from an earlier day.
    fs::rename(demo.path("out/00.csv"), demo.path("elsewhere.csv")).unwrap();
    demo.write("out/00.csv", "older");
    running.signal(Signal::CONT);

    let complaint = ["worker 0 on", "out/00.csv, and the coordinator does not see"];
    assert_eq!(running.end().says(&complaint).code, Some(1));
    demo.expect(1, &run).says(&complaint);
    fs::rename(demo.path("elsewhere.csv"), demo.path("out/00.csv")).unwrap();
    demo.expect(0, &run);
    shards.assert_as_local();
}
