//! Each stage against a model, with plenty of memory and with next to none.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rust_decimal::Decimal;

use crate::*;

/// Returns the counts, which must be the same each time too.
#[track_caller]
fn check<T: Debug + PartialEq + Send + Sync, P: Pipeline<Item = T>>(
    pipeline: impl Fn() -> P + Sync,
    expected: &[T],
) -> [u64; 3] {
    let counts = [1, 300_000, 256_000_000].map(|memory| {
        let found = Mutex::new(Vec::new());
        let counts = Site::with_memory(memory).complete(&|| pipeline().write(&mut *found.lock()));
        assert!(*found.lock() == expected, "with {memory} bytes");
        [counts.read, counts.filtered, counts.written]
    });
    assert_eq!(counts, [counts[0]; 3]);
    counts[0]
}

#[test]
fn a_sort_is_stable_and_in_the_keys_own_order() {
    let key = |sale: &Sale| (Reverse(sale.shop.clone()), Decimal::new(sale.cents / 100, 1));
    for count in [0, 1, 6000] {
        let mut expected = sales(count, 12);
        expected.sort_by_key(key);
        let counts = check(|| sales(count, 12).sorted_by_key(key), &expected);
        assert_eq!(counts, [count.into(), 0, count.into()]);
    }
}

#[test]
fn short_and_long_texts_sort_by_their_bytes() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = |_| {
        String::from_iter(
            (0..rng.usize(..30)).map(|_| ['\0', 'a', 'a', 'a', 'a', 'é'][rng.usize(..6)]),
        )
    };
    let texts = Vec::from_iter((0..3000).map(&mut text));
    let mut expected = texts.clone();
    expected.sort();
    check(|| texts.clone().sorted_by_key(|text| Text::from(&**text)), &expected);
}

#[test]
fn unique_by_keeps_the_first_of_each_key() {
    let mut firsts = BTreeMap::new();
    sales(6000, 500)
        .into_iter()
        .for_each(|sale| _ = firsts.entry(sale.shop.clone()).or_insert(sale));
    let expected = Vec::from_iter(firsts.into_values());
    let counts = check(|| sales(6000, 500).unique_by(|sale| sale.shop.clone()), &expected);
    assert_eq!(counts, [6000, 5500, 500]);
}

#[test]
fn aggregate_adds_in_input_order_whether_or_not_its_table_fits() {
    for shops in [1, 40, 4000] {
        let mut totals = BTreeMap::<_, Vec<_>>::new();
        sales(6000, shops)
            .into_iter()
            .for_each(|sale| totals.entry(sale.shop).or_default().push(sale.id));
        let expected =
            Vec::from_iter(totals.into_iter().map(|(key, total)| Group { level: 0, key, total }));
        let ids = |ids: &mut Vec<u32>, sale: &Sale| ids.push(sale.id);
        check(
            || sales(6000, shops).aggregate(|sale| sale.shop.clone(), Vec::new(), ids),
            &expected,
        );
    }
}

#[test]
fn keys_that_are_equal_but_spelt_otherwise_are_one_group() {
    let keys = || Vec::from_iter((0..300).map(|n| Decimal::new(10_i64.pow(n % 3), n % 3)));
    let groups = || keys().aggregate(|key| *key, 0, |count, _| *count += 1);
    check(|| groups().map(|group| (group.key.to_string(), group.total)), &[("1".into(), 300)]);
}

fn joined<L: Clone, R: Clone, K: Ord>(
    left: &[L],
    right: &[R],
    (key, other_key): (impl Fn(&L) -> K, impl Fn(&R) -> K),
) -> Vec<Joined<L, R>> {
    let mut by_key = BTreeMap::<K, (Vec<L>, Vec<R>)>::new();
    left.iter().for_each(|item| by_key.entry(key(item)).or_default().0.push(item.clone()));
    right.iter().for_each(|item| by_key.entry(other_key(item)).or_default().1.push(item.clone()));
    let mut all = Vec::new();
    for (left, right) in by_key.into_values() {
        match (left.is_empty(), right.is_empty()) {
            (true, _) => all.extend(right.into_iter().map(Joined::Right)),
            (_, true) => all.extend(left.into_iter().map(Joined::Left)),
            _ => all.extend(
                left.iter().flat_map(|l| right.iter().map(|r| Joined::Both(l.clone(), r.clone()))),
            ),
        }
    }
    all
}

#[test]
fn join_by_pairs_all_items_of_a_key() {
    let shop = |sale: &Sale| sale.shop.clone();
    for (left, right) in [(0, 0), (0, 5), (5, 0), (2000, 1500)] {
        let expected = joined(&sales(left, 900), &sales(right, 900), (shop, shop));
        let counts = check(|| sales(left, 900).join_by(sales(right, 900), shop, shop), &expected);
        assert_eq!(counts, [(left + right).into(), 0, expected.len() as u64]);
    }
}

#[test]
fn a_key_may_have_more_partners_than_are_held_and_resumes_among_them() {
    let left = vec![(1, 'a'), (0, 'b'), (1, 'c'), (2, 'd')];
    let right = Vec::from_iter((0..90).map(|n| (n % 3 + 1, n, "x".repeat(100_000))));
    let brief = |joined: Joined<(usize, char), (usize, usize, String)>| match joined {
        Joined::Left(left) => format!("{}", left.1),
        Joined::Both(left, right) => format!("{}{}", left.1, right.1),
        Joined::Right(right) => format!("{}", right.1),
    };
    let expected = Vec::from_iter(joined(&left, &right, (|l| l.0, |r| r.0)).into_iter().map(brief));
    let pipeline = || left.clone().join_by(right.clone(), |l| l.0, |r| r.0).map(brief);
    check(pipeline, &expected);

    let (folder, mut site) = (Folder::default(), Site::with_memory(1));
    site.harness.options(RunOptions::new().chunk_size(1));
    let body = || pipeline().write(Lines::create(folder.path("out")));
    site.harness.stop_at(Point::Chunk("work", 94 + 57));
    assert_eq!(site.run(&body).steps[0].counts.written, 57);
    site.complete(&body);
    assert_eq!(Vec::from_iter(folder.read("out").lines()), expected);
}

#[test]
fn phases_and_other_stages_follow_each_other_freely() {
    let running = |sum: &mut i64, sale: Sale| {
        *sum += sale.cents;
        Ok([Sale { cents: *sum, ..sale }])
    };
    let pipeline = || {
        let totals =
            sales(3000, 50).aggregate(|sale| sale.shop.clone(), 0, |sum, sale| *sum += sale.cents);
        sales(3000, 50)
            .scan(0, running)
            .sorted_by_key(|sale| Reverse(sale.id))
            .call(|sale, _| Ok(sale.clone()))
            .join_by(
                totals.map(|group| (group.key, group.total)),
                |sale| sale.shop.clone(),
                |total| total.0.clone(),
            )
            .flat_map(|joined| {
                if let Joined::Both(sale, total) = joined { Some((sale, total.1)) } else { None }
            })
            .group_by(
                |pair| pair.0.shop.clone(),
                (0, 0),
                |last, pair| *last = (pair.0.cents, pair.1),
            )
            .map(|group| (group.key, group.total))
    };
    let (mut expected, mut sum) = (BTreeMap::new(), 0);
    for sale in sales(3000, 50) {
        sum += sale.cents;
        expected.entry(sale.shop).or_insert((sum, 0)).1 += sale.cents;
    }
    assert_eq!(check(pipeline, &Vec::from_iter(expected)), [6000, 0, 50]);
}

#[test]
fn merge_join_takes_stages_on_both_sides() {
    let left = || vec![5, 1, 4, 2].sorted_by_key(|n| *n).map(|n| n * 2);
    let right = || vec![4, 3, 4, 8].filter(|n| *n < 8).unique_by(|n| *n);
    let expected =
        [Joined::Left(2), Joined::Right(3), Joined::Both(4, 4), Joined::Left(8), Joined::Left(10)];
    assert_eq!(check(|| left().merge_join(right(), |n| *n, |n| *n), &expected), [5, 2, 5]);

    let unsorted = vec![2, 1].map(|n| n).merge_join(vec![1], |n| *n, |n| *n).write(&mut Vec::new());
    batch_tests::assert_mentions(unsorted.unwrap_err(), &["item 2", "the key 1 comes after 2"]);
}

#[test]
fn a_small_job_leaves_the_disk_alone_and_a_large_one_spills_in_private() {
    for (memory, spills) in [(256_000_000, false), (1, true)] {
        let (mut site, folder, seen) =
            (Site::with_memory(memory), Folder::default(), AtomicUsize::new(0));
        let spill_folder = site.spills.path("");
        let look = |sale: Sale| {
            for file in std::fs::read_dir(&spill_folder).unwrap().flat_map(|file| file?.metadata())
            {
                assert_eq!(std::os::unix::fs::MetadataExt::mode(&file) & 0o777, 0o600);
                seen.fetch_add(1, Relaxed);
            }
            sale
        };
        site.complete(&|| {
            sales(300, 9)
                .sorted_by_key(|sale| sale.cents)
                .map(look)
                .write(Csv::create(folder.path("out")))
        });
        assert_eq!(seen.into_inner() > 0, spills);
    }
}

#[test]
fn a_fold_gives_its_counts() {
    let (sum, counts) =
        vec![1, 2, 2].unique_by(|n| *n).fold_with_counts(0, |sum, n| *sum += n).unwrap();
    assert_eq!((sum, counts.read, counts.filtered, counts.written), (3, 3, 1, 2));
}
