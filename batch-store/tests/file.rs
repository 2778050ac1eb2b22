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
            let read = RedbStore::open(&path, access).and_then(|store| store.get("key"));
            let error = read.unwrap_err();
            assert!(matches!(error, Error::Damaged { .. }), "{error}");
        }
    }
}

fn numbered(prefix: &str, count: usize, bytes: usize) -> Vec<Change> {
    let put = |n| Change::Put(format!("{prefix}{n:05}"), vec![n as u8 | 1; bytes]);
    (0..count).map(put).collect()
}

/// A walk of the whole file would find the damage.
#[test]
fn only_the_pages_in_use_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.redb");
    let open = |access| RedbStore::open(&path, access).unwrap();
    let mut old = numbered("a", 1000, 100);
    old.push(Change::Put("a00500".into(), b"precious".into()));
    open(Access::Write).commit(&[], &old).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(8).position(|bytes| bytes == b"precious").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();

    let stores = [open(Access::Write), open(Access::Write), open(Access::Read)];
    let count = |store: &RedbStore| store.scan("b".."c", Order::Ascending, 9999).unwrap().len();
    // More than the cache holds.
    stores[0].commit(&[], &numbered("b", 3000, 5000)).unwrap();
    thread::scope(|scope| {
        for (store, bytes) in stores[..2].iter().zip([10, 9000]) {
            let rewrite = move |_| assert!(store.commit(&[], &numbered("b", 200, bytes)).unwrap());
            scope.spawn(move || (0..30).for_each(rewrite));
        }
        for store in &stores {
            scope.spawn(|| (0..10).for_each(|_| assert_eq!(count(store), 3000)));
        }
    });
    assert!(matches!(stores[2].get("a00500"), Err(Error::Damaged { .. })));
}

#[test]
fn no_flipped_bit_changes_what_is_read_before_or_after_a_commit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.redb");
    let history = || {
        let store = RedbStore::open(&path, Access::Read)?;
        let before = store.scan("a".."z", Order::Ascending, 999)?;
        store.commit(&[], &numbered("b", 100, 100))?;
        Ok((before, store.scan("a".."z", Order::Ascending, 999)?))
    };
    let store = RedbStore::open(&path, Access::Write).unwrap();
    store.commit(&[], &numbered("a", 100, 100)).unwrap();
    store.compact().unwrap();
    drop(store);
    let (whole, expected) = (fs::read(&path).unwrap(), history().unwrap());

    let header = (0..32 * 8).chain((32 * 8..320 * 8).step_by(29));
    let pages = (4096..whole.len()).step_by(4096).filter(|&page| whole[page] != 0);
    let in_pages = pages.flat_map(|page| (0..12).map(move |n| (page + n * n * n / 2) * 8 + n % 8));
    for bit in header.chain(in_pages) {
        let mut flipped = whole.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        fs::write(&path, flipped).unwrap();
        match history() {
            Ok(found) => assert!(found == expected, "bit {bit}"),
            Err(Error::Damaged { .. }) => {}
            Err(error) => panic!("bit {bit}: {error}"),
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
