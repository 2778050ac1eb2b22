use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use batch_tests::postgres::Server;
use batch_tests::program::{Program, Running, expect};
use batch_tests::{Folder, assert_mentions, eventually, free_port};
use rustix::process::Signal;

use crate::shards::{PASSWORD, RUN, Shards};
use crate::{output_of, spawn_logged};

const LARGE: u64 = 200_000;

/// Two nodes with two processors each.
struct Slurm {
    daemons: Vec<Running>,
    folder: Folder,
}

impl Slurm {
    fn start() -> Self {
        let (folder, user) = (Folder::default(), output_of(Command::new("id").arg("-un")).unwrap());
        let (dir, user) = (folder.path("").display().to_string(), user.trim());
        let [controller, first, second] = [(); 3].map(|()| free_port());
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={controller}\n\
             CommunicationParameters=NoInAddrAny,NoCtldInAddrAny\nAuthInfo=socket={dir}munge\n\
             SlurmUser={user}\nSlurmdUser={user}\nStateSaveLocation={dir}state\nSlurmdSpoolDir={dir}%n\n\
             SlurmctldPidFile={dir}pid\nSlurmdPidFile={dir}%n.pid\nMailProg=/bin/true\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSelectType=select/cons_tres\n\
             SelectTypeParameters=CR_CPU\nSlurmdParameters=config_overrides\nReturnToService=2\n\
             SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0\n\
             NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={first} CPUs=2\n\
             NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={second} CPUs=2\n\
             PartitionName=p Nodes=n1,n2 Default=YES State=UP\n"
        );
        folder.write("slurm.conf", settings);
        let key = folder.write("key", (0..64).map(|_| fastrand::u8(..)).collect::<Vec<_>>());
        fs::set_permissions(key, fs::Permissions::from_mode(0o600)).unwrap();
        let mut slurm = Self { daemons: Vec::new(), folder };
        let munge = format!(
            "munged --foreground --force --key-file={dir}key --socket={dir}munge --pid-file={dir}munge.pid --seed-file={dir}seed"
        );
        for command in [&munge, "slurmctld -D", "slurmd -D -N n1", "slurmd -D -N n2"] {
            slurm.daemons.push(spawn_logged(&mut slurm.command(command), &slurm.folder));
            eventually(|| slurm.folder.path("munge").exists().then_some(()));
        }
        eventually(|| {
            slurm.ask("sinfo --noheader --format=%D,%t").filter(|nodes| nodes.trim() == "2,idle")
        });
        slurm
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env("SLURM_CONF", self.folder.path("slurm.conf"));
        command
    }

    fn ask(&self, line: &str) -> Option<String> {
        output_of(&mut self.command(line))
    }

    fn serve(&self, program: &mut Program) {
        program.env.push(("SLURM_CONF", self.folder.path("slurm.conf").display().to_string()));
    }

    /// The names of the arrays that it has ever had.
    fn arrays(&self) -> Vec<String> {
        let listed = self.ask("squeue --noheader --states=all --format=%j").unwrap();
        let names: std::collections::BTreeSet<_> = listed.lines().map(String::from).collect();
        names.into_iter().collect()
    }

    /// To the worker that has the large file.
    fn signal(&self, signal: &str) {
        self.ask(&format!("scancel --batch --signal={signal} 1_0")).unwrap();
    }

    fn wait_until_idle(&self) {
        eventually(|| self.ask("squeue --noheader").filter(String::is_empty));
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        self.ask("scancel --partition=p --full --signal=KILL");
    }
}

/// With a coordinator that has four workers, one of which is in the middle of the large file.
fn midway() -> (Shards, Slurm, Running, String) {
    let (mut shards, slurm) = (Shards::new(LARGE), Slurm::start());
    slurm.serve(&mut shards.demo);
    let command = format!("{RUN} --launcher slurm --launcher-workers 4");
    let running = shards.demo.start(&command);
    shards.large_step(1, 0);
    (shards, slurm, running, command)
}

#[track_caller]
fn finish(shards: &Shards, running: Running, says: &[&str]) {
    let ended = running.end().says(says);
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    shards.assert_as_local();
}

#[test]
fn undisturbed() {
    let (mut shards, slurm) = (Shards::new(100), Slurm::start());
    slurm.serve(&mut shards.demo);
    let mut command = shards.demo.command(&format!("{RUN} --launcher slurm"));
    let running = Running::from(
        command.args(["--launcher-option", "--comment=a $(b); 'c'"]).spawn().unwrap(),
    );
    finish(&shards, running, &["32 partitions to 32 workers", "on n1, n2"]);
    let job = slurm.ask("scontrol show job 1_0").unwrap();
    assert_mentions(&job, &["Comment=a $(b); 'c'"]);
    assert!(!job.contains(PASSWORD));
}

#[test]
fn a_worker_is_killed() {
    let (shards, slurm, running, _) = midway();
    slurm.signal("KILL");
    finish(&shards, running, &["ended early"]);
    assert_eq!(shards.large_step(2, 0)["executions"][0]["status"], "CRASHED");
}

#[test]
fn a_killed_worker_is_replaced_while_the_others_are_still_to_finish() {
    let (mut shards, slurm) = (Shards::new(LARGE), Slurm::start());
    slurm.serve(&mut shards.demo);
    let held = "--launcher slurm --launcher-workers 3 --launcher-option --hold";
    let running = shards.demo.start(&format!("{RUN} {held}"));
    let release = |task: &str| eventually(|| slurm.ask(&format!("scontrol release {task}")));
    release("1_0");
    shards.large_step(1, 0);
    slurm.signal("KILL");
    let second = eventually(|| {
        let tasks = slurm.ask("squeue --noheader --array --format=%i").unwrap();
        tasks.lines().find(|task| !task.starts_with("1_")).map(String::from)
    });
    release(&second);
    shards.large_step(2, 0);
    release("1_1,1_2");
    finish(&shards, running, &["replacing 1 worker of"]);
    assert_eq!(slurm.arrays().len(), 1);
}

#[test]
fn the_users_variables_for_slurm_do_not_hide_the_workers() {
    let (mut shards, slurm) = (Shards::new(1), Slurm::start());
    slurm.serve(&mut shards.demo);
    shards.demo.env.extend(
        [
            ("SQUEUE_PARTITION", "other"),
            ("SCANCEL_STATE", "RUNNING"),
            ("SBATCH_EXPORT", "NONE"),
            ("SBATCH_WAIT", "1"),
        ]
        .map(|(name, value)| (name, value.into())),
    );
    let run = format!("{RUN} --launcher slurm --launcher-workers 2");
    let held = format!("{run} --launcher-option --hold --launcher-timeout 1s");
    shards.demo.expect(1, &held).says(&["2 × PENDING (JobHeld"]);
    slurm.wait_until_idle();
    finish(&shards, shards.demo.start(&run), &[]);
}

#[test]
fn the_coordinator_is_killed() {
    let (shards, slurm, running, command) = midway();
    slurm.signal("STOP");
    running.signal(Signal::KILL);
    running.end();
    for command in ["abandon 1", &format!("{command} --again")] {
        shards.demo.expect(4, command).says(&["workers of run 1 are still running"]);
    }
    let running = shards.demo.start(&command);
    shards
        .demo
        .wait_for(|run| run["status"] == "STARTED" && run["steps"][1]["status"] == "STARTED");
    slurm.signal("CONT");
    finish(&shards, running, &["attaching to"]);
    assert_eq!(slurm.arrays().len(), 1);
}

#[test]
fn a_worker_is_paused_past_its_lock_and_woken() {
    let (shards, slurm, running, _) = midway();
    slurm.signal("STOP");
    eventually(|| {
        slurm
            .ask("squeue --noheader --jobs=1_0 --format=%T")
            .filter(|state| state.trim() == "STOPPED")
    });
    shards.server.run(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'batch'",
    );
    let reached = shards.large_step(1, 0)["written"].as_u64().unwrap();
    // As Slurm starts the task anew if it has given its node up.
    let mut successor = shards.demo.command(&format!("worker 1 {}", slurm.arrays()[0]));
    let successor = Running::from(successor.env("SLURM_ARRAY_TASK_ID", "0").spawn().unwrap());
    shards.large_step(2, reached);
    slurm.signal("CONT");
    slurm.wait_until_idle();
    assert_eq!(successor.end().code, Some(0));
    assert_mentions(shards.demo.read("slurm-1_0.out"), &["now belongs to another process"]);
    finish(&shards, running, &[]);
}

#[test]
fn stop_cancels_the_workers_and_resume_sends_what_is_left() {
    let (shards, slurm, running, _) = midway();
    shards.demo.expect(0, "stop 1");
    assert_eq!(running.end().code, Some(3));
    slurm.wait_until_idle();
    // The worker may find itself shut out, and fail, just before the cancellation reaches it.
    let states = slurm.ask("squeue --states=all").unwrap();
    assert!(states.contains(" CA ") || states.contains(" F "), "{states}");
    finish(&shards, shards.demo.start("resume 1"), &["sending"]);
}

#[test]
fn workers_that_cannot_work_are_reported() {
    let (mut shards, slurm) = (Shards::new(1), Slurm::start());
    slurm.serve(&mut shards.demo);
    let (demo, run) = (&shards.demo, format!("{RUN} --launcher slurm --launcher-workers 1"));
    demo.expect(1, &format!("{run} --launcher-option --partition=none"))
        .says(&["invalid partition"]);
    demo.expect(1, &format!("{run} --launcher-option --hold --launcher-timeout 1s"))
        .says(&["PENDING (JobHeld"]);
    demo.expect(1, &format!("{run} --launcher-option --output=/none/log"))
        .says(&["no worker", "FAILED"]);

    // Slurm holds the real one back, while another takes its place.
    let instead = |prepare: &dyn Fn(&str) -> String| {
        let (known, running) =
            (slurm.arrays(), demo.start(&format!("{run} --launcher-option --hold")));
        let name = eventually(|| slurm.arrays().into_iter().find(|name| !known.contains(name)));
        let mut worker = demo.prepare(Command::new(prepare(&name)), &format!("worker 1 {name}"));
        expect(0, worker.env("SLURM_ARRAY_TASK_ID", "0"));
        running.end()
    };
    instead(&|_| {
        fs::copy(&demo.binary, demo.path("copy")).unwrap();
        fs::File::options()
            .append(true)
            .open(demo.path("copy"))
            .unwrap()
            .write_all(b"newer")
            .unwrap();
        // A process that another test is starting may have that file open for a moment.
        output_of(Command::new("cp").args([demo.path("copy"), demo.path("other")])).unwrap();
        demo.path("other").display().to_string()
    })
    .says(&["error: worker 0 on", "another build"]);
    instead(&|name| {
        fs::remove_file(demo.path(format!("out/.{name}"))).unwrap();
        demo.binary.clone()
    })
    .says(&["does not see the coordinator's", "/out;"]);
    finish(&shards, demo.start(RUN), &[]);
}

#[test]
fn workers_run_their_partitions_and_nothing_else() {
    let (server, slurm) = (Server::default(), Slurm::start());
    let mut fixture = Program::fixture()
        .with("BATCH_STORE", server.url())
        .with("PATH", std::env::var("PATH").unwrap());
    slurm.serve(&mut fixture);
    let news = || {
        let mut lines: Vec<_> = fixture.read("log").lines().map(String::from).collect();
        fixture.write("log", "");
        lines.sort();
        lines
    };
    let run = "run intricate --log log --launcher slurm";
    fixture.expect(2, &format!("{run} --until last")).says(&["inside a loop"]);
    fixture.expect(1, run).says(&["the partition 2 failed: two is out of order"]);
    let first = news();
    assert_eq!(
        first[..3],
        ["coordinator ran aside/scale", "coordinator ran warm_up", "worker failed scale[2]"]
    );
    assert_eq!(first.len(), 3 + 2 + 6, "{first:?}");

    fixture.write("log.fixed", "");
    fixture.expect(3, run).says(&[
        "1 partition to 1 worker",
        "3 partitions to 1 worker",
        "look at 38",
    ]);
    assert_eq!(
        news(),
        [
            "coordinator ran warm_up",
            "worker ran last[19]/scale",
            "worker ran last[57]/scale",
            "worker ran scale[2]"
        ]
    );
    assert_eq!(fixture.json("resume 1")["value"], (19 + 38 + 57) * 7);
    assert_eq!(news(), ["coordinator ran warm_up", "worker ran last[38]/scale"]);
}
