use std::process::Command;
use std::time::Duration;

use batch_store::postgres::PostgresStore;
use batch_store::{Change, Error, Guard, Store};
use batch_tests::postgres::{Server, url_at};
use batch_tests::program::{CONVERT, Program, payments};
use batch_tests::relay::{Cut, Relay};
use batch_tests::{assert_mentions, eventually};
use rustix::process::Signal;

use crate::output_of;

#[test]
fn processes_that_race_to_create_the_schema_all_get_it() {
    let server = Server::default();
    let fixture = Program::fixture().with("BATCH_STORE", server.url());
    let racers: Vec<_> =
        (0..8).map(|tag| fixture.start(&format!("run nap --millis 0 --tag {tag}"))).collect();
    for ended in racers.into_iter().map(|racer| racer.end()) {
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    }
    assert_eq!(fixture.json("status").as_array().unwrap().len(), 8);

    server.run("UPDATE batch_schema SET version = version + 1");
    assert!(matches!(PostgresStore::connect(&server.url()), Err(Error::NewerFormat { .. })));
}

#[test]
fn a_commit_whose_answer_is_lost_counts_once() {
    let server = Server::default();
    let relay = Relay::to(server.port);
    let store = PostgresStore::connect(&url_at(relay.port)).unwrap();
    for (key, cut) in [
        ("first", Cut::Reply),
        ("second", Cut::Delay(Duration::from_millis(200))),
        ("third", Cut::Silently),
    ] {
        let absent = [Guard { key: key.into(), value: None }];
        relay.cut_at(key, cut);
        assert!(
            store.commit(&absent, &[Change::Put(key.into(), vec![1])]).unwrap()
                && !relay.is_armed()
        );
        assert!(store.commit(&[], &[Change::Delete(key.into())]).unwrap());
        std::thread::sleep(Duration::from_millis(300));
        assert_eq!(store.get(key).unwrap(), None);
    }
}

#[test]
fn a_run_keeps_its_lock_and_its_place_over_a_restart_of_the_server() {
    let mut server = Server::default();
    let fixture = Program::fixture().with("BATCH_STORE", server.url());
    let running = fixture.start("run nap --millis 4000");
    fixture.wait_for(|run| run["steps"][0]["status"] == "STARTED");
    assert_eq!(server.number("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), 1);
    server.restart();
    fixture.wait_for(|run| run["status"] == "STARTED");
    fixture.expect(4, "run nap --millis 4000");
    assert_eq!(running.end().code, Some(0));
    assert_eq!(fixture.json("show 1")["executions"].as_array().unwrap().len(), 1);
}

#[test]
fn a_process_that_has_lost_its_lock_cannot_touch_its_successors_file() {
    let server = Server::default();
    let demo = Program::demo().with("BATCH_STORE", server.url());
    demo.write("in.csv", payments(200_000, u64::MAX));
    demo.expect(0, "run convert --input in.csv --output expected.csv --store local.redb");
    let beyond = |rows| {
        demo.wait_for(|run| run["steps"][0]["written"].as_u64() > rows)["steps"][0]["written"]
            .as_u64()
    };

    let old = demo.start(CONVERT);
    beyond(Some(0));
    old.signal(Signal::STOP);
    demo.expect(4, CONVERT);
    server.run(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'batch'",
    );
    eventually(|| (demo.json("show 1")["status"] == "CRASHED").then_some(()));
    let (reached, new) = (beyond(None), demo.start(CONVERT));
    beyond(reached);
    old.signal(Signal::CONT);

    assert_eq!(
        (old.end().says(&["now belongs to another process"]).code, new.end().code),
        (Some(1), Some(0))
    );
    assert!(demo.read("out.csv") == demo.read("expected.csv"));
    assert_eq!(demo.names(), ["expected.csv", "in.csv", "local.redb", "out.csv"]);
}

#[test]
fn messages_name_the_store_without_its_password() {
    let server = Server::default();
    let (demo, url) = (Program::demo(), server.url().replace("test@", "test:hunter2@"));
    let ended = demo.expect(2, &format!("show 9 --store {url}")).says(&[&server.url()]);
    assert!(!ended.stderr.contains("hunter2"));
    demo.expect(2, "run shards --input . --output . --launcher slurm")
        .says(&["--store postgres://"]);

    let mut in_pod = Program::demo().with("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    in_pod.expect(0, "run hello");
    in_pod.env.remove(0);
    in_pod.expect(2, "run hello").says(&["vanish with the pod", "BATCH_STORE"]);
}

fn put(store: &PostgresStore, key: &str) -> Result<bool, Error> {
    store.commit(&[], &[Change::Put(key.into(), vec![1])])
}

/// Makes the data of `to` what that of `from` is now.
fn replicate(from: &mut Server, to: &mut Server) {
    from.stop();
    to.stop();
    std::fs::remove_dir_all(to.folder.path("data")).unwrap();
    output_of(Command::new("cp").arg("-Rp").args([from.folder.path("data"), to.folder.path("")]))
        .unwrap();
    from.restart();
    to.restart();
}

fn url_of_both(first: &Server, second: &Server) -> String {
    format!("postgres://test@127.0.0.1:{},127.0.0.1:{}/postgres", first.port, second.port)
}

#[test]
fn the_store_follows_a_failover_that_leaves_the_old_server_read_only() {
    let (mut old, mut new) = (Server::default(), Server::default());
    let store = PostgresStore::connect(&url_of_both(&old, &new)).unwrap();
    assert!(put(&store, "before").unwrap());
    replicate(&mut old, &mut new);
    assert!(store.get("before").unwrap().is_some());

    old.run("ALTER SYSTEM SET default_transaction_read_only = on");
    old.run("SELECT pg_reload_conf()");
    let is_frozen = "SELECT current_setting('transaction_read_only')::bool::int::bigint";
    eventually(|| (old.number(is_frozen) == 1).then_some(()));
    assert!(put(&store, "after").unwrap());
    assert_eq!(new.number("SELECT count(*) FROM batch_store"), 2);

    // It can still be looked at, but not once it is a standby, whose locks are its own.
    assert!(PostgresStore::connect(&old.url()).unwrap().get("before").unwrap().is_some());
    old.folder.write("data/standby.signal", "");
    old.restart();
    assert_mentions(PostgresStore::connect(&old.url()).unwrap_err(), &["is a standby"]);
}

#[test]
fn a_failover_that_loses_commits_is_noticed() {
    let (mut old, mut new) = (Server::default(), Server::default());
    let [early, late, safe] =
        [(); 3].map(|()| PostgresStore::connect(&url_of_both(&old, &new)).unwrap());
    assert!(put(&early, "kept").unwrap() && put(&safe, "kept").unwrap());
    replicate(&mut old, &mut new);
    assert!(put(&early, "lost").unwrap() && put(&late, "lost").unwrap());
    old.stop();
    for store in [&early, &late, &early] {
        assert_mentions(put(store, "next").unwrap_err(), &["has lost commits"]);
    }
    assert!(put(&safe, "next").unwrap());
}

#[test]
fn a_lock_that_comes_with_the_session_is_not_taken_for_ours() {
    let server = Server::default();
    let store = PostgresStore::connect(&server.url()).unwrap();
    // As another client of a pooler in transaction mode would leave it.
    server.run(
        "CREATE FUNCTION intrude() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN \
         PERFORM pg_advisory_lock(7 # hashint8extended(TG_RELID::bigint, 0)); RETURN NULL; END $$; \
         CREATE TRIGGER intrude AFTER INSERT ON batch_store EXECUTE FUNCTION intrude()",
    );
    put(&store, "any").unwrap();
    assert_mentions(store.try_lock(7).unwrap_err(), &["pooler in session mode"]);
    assert!(store.try_lock(8).unwrap().is_some());
}
