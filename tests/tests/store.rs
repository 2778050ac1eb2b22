//! What every back end must do, and the rules of ownership above it.
#![cfg(test)]

use std::sync::Arc;

use batch_store::*;

fn on_every_store(test: impl Fn(Arc<dyn Store>)) {
    let folder = tempfile::tempdir().unwrap();
    test(Arc::new(MemoryStore::default()));
    test(Arc::new(RedbStore::open(&folder.path().join("store.redb"), Access::Write).unwrap()));
    test(Arc::new(RedbStore::with_backend(redb::backends::InMemoryBackend::new()).unwrap()));
    #[cfg(feature = "postgres")]
    {
        let server = batch_tests::postgres::Server::default();
        test(Arc::new(postgres::PostgresStore::connect(&server.url()).unwrap()));
    }
}

fn put(key: &str) -> Change {
    Change::Put(key.into(), key.into())
}

fn instance(identity: &str, status: Status) -> Instance {
    Instance { job: "job".into(), identity: identity.into(), status, ..Instance::default() }
}

#[test]
fn commits_are_guarded_and_scans_are_ordered() {
    on_every_store(|store| {
        let keys = |order, limit| -> Vec<String> {
            store.scan("a".."z", order, limit).unwrap().into_iter().map(|entry| entry.0).collect()
        };
        assert!(store.commit(&[], &["d", "b", "a", "c", "e", "z"].map(put)).unwrap());
        assert_eq!(keys(Order::Descending, 2), ["e", "d"]);

        let absent = Guard { key: "a".into(), value: None };
        assert!(!store.commit(&[absent], &[put("f")]).unwrap());
        let present = Guard { key: "a".into(), value: Some("a".into()) };
        let deletes = [Change::DeleteRange("b".into().."d".into()), Change::Delete("e".into())];
        assert!(store.commit(&[present], &deletes).unwrap());
        assert_eq!(keys(Order::Ascending, 9), ["a", "d"]);
    });
}

#[test]
fn an_instance_is_alive_while_its_owner_is() {
    on_every_store(|store| {
        let runs = Repository::open(store).unwrap();
        let owner = runs.create(&mut instance("a", Status::Started), None).unwrap().unwrap();
        let status = || runs.instance(1).unwrap().unwrap().status;
        assert_eq!(status(), Status::Started);
        assert!(runs.take(1).unwrap().is_none());
        assert!(runs.create(&mut instance("a", Status::Started), None).unwrap().is_none());

        runs.request_stop(1).unwrap();
        assert_eq!(status(), Status::Stopping);
        drop(owner);
        assert_eq!(status(), Status::Crashed);
        assert_eq!(runs.take(1).unwrap().unwrap().1.status, Status::Crashed);
        assert!(!runs.stop_requested(1).unwrap());
    });
}

#[test]
fn an_owner_whose_epoch_has_passed_cannot_write() {
    on_every_store(|store| {
        let runs = Repository::open(store.clone()).unwrap();
        let zombie = runs.create(&mut instance("a", Status::Started), None).unwrap().unwrap();
        store.commit(&[], &[Change::Put("r/0000000000000001/epoch".into(), vec![2])]).unwrap();

        zombie.stage([Edit::Step(&Step::default())]);
        assert!(matches!(zombie.commit(), Err(Error::Fenced(1))));
        assert_eq!(runs.steps(1).unwrap(), []);
    });
}

#[test]
fn purging_keeps_what_can_resume_and_what_must_be_refused() {
    on_every_store(|store| {
        let runs = Repository::open(store).unwrap();
        let repeatable = Instance { repeatable: true, ..instance("again", Status::Completed) };
        for mut new in
            [instance("failed", Status::Failed), instance("done", Status::Completed), repeatable]
        {
            runs.create(&mut new, None).unwrap().unwrap();
        }
        assert_eq!(
            runs.purge(&runs.instances(None, u64::MAX, 9).unwrap(), &|_| Ok(Vec::new())).unwrap(),
            [3, 2]
        );
        runs.compact().unwrap();

        assert_eq!(runs.instances(Some("job"), u64::MAX, 9).unwrap().len(), 1);
        assert!(matches!(runs.latest("done").unwrap(), Some(Latest { id: 2, instance: None })));
        assert!(runs.latest("again").unwrap().is_none());
        assert_eq!(
            runs.create(&mut instance("new", Status::Started), None).unwrap().unwrap().id(),
            4
        );
    });
}

#[test]
fn of_those_who_race_for_a_key_one_wins() {
    on_every_store(|store| {
        let add_one = || loop {
            let value = store.get("count").unwrap();
            let next = vec![value.as_ref().map_or(1, |count| count[0] + 1)];
            if store
                .commit(
                    &[Guard { key: "count".into(), value }],
                    &[Change::Put("count".into(), next)],
                )
                .unwrap()
            {
                break;
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20).for_each(|_| add_one()));
            }
        });
        assert_eq!(store.get("count").unwrap(), Some(vec![80]));
    });
}

#[test]
fn a_withdrawn_worker_cannot_write() {
    on_every_store(|store| {
        let runs = Repository::open(store).unwrap();
        let owner = runs.create(&mut instance("a", Status::Started), None).unwrap().unwrap();
        let (name, partition, keys, landmarks) = ("x".into(), String::new(), vec![0], Vec::new());
        let dispatch = Dispatch {
            name,
            partition,
            keys,
            workers: 1,
            build: 0,
            execution: 1,
            force: false,
            landmarks,
        };
        let write = |owner: &Owner, edit| {
            owner.stage([edit]);
            owner.commit()
        };
        write(&owner, Edit::Dispatch(&dispatch)).unwrap();
        let (worker, step) = (runs.take_share(1, &dispatch, 0).unwrap().unwrap(), Step::default());
        assert!(
            runs.is_working("x", 0).unwrap() && runs.take_share(1, &dispatch, 0).unwrap().is_none()
        );
        write(&worker, Edit::Step(&step)).unwrap();

        write(&owner, Edit::Withdraw("x")).unwrap();
        assert!(matches!(write(&worker, Edit::Step(&step)), Err(Error::Fenced(1))));
        drop(worker);
        assert!(runs.take_share(1, &dispatch, 0).unwrap().is_none());
    });
}

#[test]
fn rejects_that_were_written_ahead_give_way_to_those_of_a_restart() {
    on_every_store(|store| {
        let runs = Repository::open(store).unwrap();
        let owner = runs.create(&mut instance("a", Status::Started), None).unwrap().unwrap();
        for (first, letters) in [(0, "ab"), (2, "cXX"), (5, "XX"), (3, "d"), (4, "ef"), (6, "gX")] {
            let reject = |letter: char| Reject {
                phase: Phase::Read,
                position: letter.into(),
                raw: None,
                wrapping: 0,
                error: String::new(),
            };
            let rejects: Vec<_> = letters.chars().map(reject).collect();
            owner.stage([Edit::Rejects("step", first, &rejects)]);
        }
        owner.commit().unwrap();
        for (start, end) in (0..=7).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            let found = runs.rejects(1, "step", start as u64..end as u64);
            let found: String = found.map(|reject| reject.unwrap().position).collect();
            assert_eq!(found, "abcdefg"[start..end]);
        }
    });
}

#[test]
fn a_newer_format_is_refused() {
    on_every_store(|store| {
        store.commit(&[], &[Change::Put("format".into(), vec![FORMAT_VERSION as u8 + 1])]).unwrap();
        assert!(matches!(Repository::open(store), Err(Error::NewerFormat { .. })));
    });
}
