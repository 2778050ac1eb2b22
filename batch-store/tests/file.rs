//! The store's file under races, damage and stuck neighbours.
#![cfg(test)]

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use std::{fs, thread};

use batch_store::*;

#[test]
fn racing_creators_end_up_in_one_private_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/store.redb");
    thread::scope(|scope| {
        for key in ["a", "b", "c", "d", "e", "f"] {
            let path = &path;
            scope.spawn(move || {
                let store = RedbStore::open(path, Access::Write).unwrap();
                store.commit(&[], &[Change::Put(key.into(), vec![])]).unwrap();
            });
        }
    });
    let store = RedbStore::open(&path, Access::Read).unwrap();
    assert_eq!(store.scan("a".."z", Order::Ascending, 9).unwrap().len(), 6);
    assert_eq!(fs::read_dir(folder.path().join("new")).unwrap().count(), 1);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn damage_is_reported_and_never_read_as_data() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.redb");
    let store = RedbStore::open(&path, Access::Write).unwrap();
    store.commit(&[], &[Change::Put("key".into(), b"precious".into())]).unwrap();
    drop(store);
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.windows(8).position(|bytes| bytes == b"precious").unwrap()] ^= 1;

    for damaged in [&flipped[..], &whole[..whole.len() / 2], b"", b"id,cents\n1,2\n"] {
        for access in [Access::Read, Access::Write] {
            fs::write(&path, damaged).unwrap();
            let error = RedbStore::open(&path, access).unwrap_err();
            assert!(matches!(error, Error::Damaged { .. }), "{error}");
        }
    }
}

#[test]
fn a_writer_stuck_in_a_commit_is_waited_for_then_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.redb");
    let open = || RedbStore::open_with_patience(&path, Access::Write, Duration::from_millis(50));
    let store = open().unwrap();
    let mut builder = redb::Builder::new();
    let other =
        builder.set_concurrency_mode(redb::ConcurrencyMode::MultiWriter).open(&path).unwrap();
    let stuck = other.begin_write().unwrap();

    assert!(matches!(store.commit(&[], &[]), Err(Error::Busy { .. })));
    assert!(matches!(open(), Err(Error::Busy { .. })));
    drop(stuck);
    assert!(store.commit(&[], &[]).unwrap());
}
