//! `file_per`, and titles that give the totals of what follows.

use batch_tests::assert_mentions;
use rust_decimal::Decimal;

use crate::*;

fn per_key(keys: &[&str], folder: &Folder) -> Result<Counts> {
    let keys = Vec::from_iter(keys.iter().map(|&key| key.to_owned()));
    keys.write(JsonLines::create(folder.path("{}")).file_per(String::clone))
}

#[test]
fn each_file_has_its_items_in_order_between_its_own_title_and_footer() {
    let folder = Folder::default();
    let items = vec![("b", 1050), ("a", -7), ("b", 1)];
    let files = Csv::create(folder.path("to-{}.csv"))
        .file_per(|item: &(&str, Decimal)| item.0)
        .sum_decimal(2, |item| item.1)
        .title_with(|totals| format!("{} has {}", totals.key, totals.items))
        .title("BANK")
        .footer(|totals| totals.decimal(0));
    items.map(|(key, cents)| (key, Decimal::new(cents, 2))).write(files).unwrap();
    assert_eq!(folder.names(), ["to-a.csv", "to-b.csv"]);
    assert_eq!(folder.read("to-a.csv"), "BANK\na has 1\na,-0.07\n-0.07\n");
    assert_eq!(folder.read("to-b.csv"), "BANK\nb has 2\nb,10.50\nb,0.01\n10.51\n");
}

#[test]
fn a_title_has_the_totals_of_a_single_an_empty_or_a_rolled_file() {
    let folder = Folder::default();
    let file = |name| {
        let title =
            |totals: &batch_core::io::Totals| format!("{} for {}", totals.items, totals.sums[0]);
        Lines::create(folder.path(name)).sum(|n: &u8| *n).title_with(title)
    };
    vec![1, 2, 4].write(file("one")).unwrap();
    vec![].write(file("none")).unwrap();
    vec![1, 2, 4].write(file("part").roll_every(2)).unwrap();
    assert_eq!(
        ["one", "none", "part-0001", "part-0002"].map(|name| folder.read(name)),
        ["3 for 7\n1\n2\n4\n", "0 for 0\n", "2 for 3\n1\n2\n", "1 for 4\n4\n"]
    );
}

#[test]
fn a_key_neither_leaves_the_folder_nor_shares_a_file() {
    let folder = Folder::default();
    per_key(&["..", "../up", "/etc", "a/b", "a%2Fb", "A/b", "\0\n", "東京 1", "a\\b"], &folder)
        .unwrap();
    let names =
        ["%00%0A", "%2E.", "%2E.%2Fup", "%2Fetc", "A%2Fb", "a%252Fb", "a%2Fb", "a%5Cb", "東京 1"];
    assert_eq!(folder.names(), names);
    assert_eq!(folder.read("a%2Fb"), "\"a/b\"\n");
    assert_mentions(per_key(&["a", ""], &folder).unwrap_err(), &["item 2", "is empty"]);
    assert_mentions(
        per_key(&[&"/".repeat(86)], &folder).unwrap_err(),
        &["longer than the 255 bytes"],
    );
    per_key(&[&"/".repeat(85)], &folder).unwrap();
}

#[test]
fn no_items_make_no_files_and_a_name_needs_its_placeholder() {
    let folder = Folder::default();
    Site::new().complete(&|| per_key(&[], &folder));
    assert_eq!(folder.names(), [""; 0]);
    let unkeyed = vec![1].write(Csv::create(folder.path("out.csv")).file_per(|n: &u8| *n));
    assert_mentions(unkeyed.unwrap_err(), &["needs `{}` in the file's name"]);
}

#[test]
fn only_its_own_unchanged_files_are_replaced_and_none_is_removed() {
    let folder = Folder::default();
    per_key(&["a", "b"], &folder).unwrap();
    per_key(&["a", "a"], &folder).unwrap();
    assert_eq!([folder.read("a"), folder.read("b")], ["\"a\"\n\"a\"\n", "\"b\"\n"]);
    folder.write("notes", "mine");
    assert_mentions(
        per_key(&["a", "notes"], &folder).unwrap_err(),
        &["notes has a name of the keyed output"],
    );
    assert_eq!(
        (folder.read("notes"), folder.read("a").len(), folder.names().len()),
        ("mine".into(), 8, 3)
    );
}

#[test]
fn the_files_are_those_of_an_undisturbed_run_wherever_it_crashes() {
    let write = |folder: &Folder| {
        let files = Csv::create(folder.path("{}.csv.gz")).file_per(|sale: &Sale| sale.shop.clone());
        sales(40, 4)
            .write(files.title_with(|totals| totals.items.to_string()).footer(|_| "end".into()))
    };
    let contents = |folder: &Folder| {
        let lines = |name: &String| {
            Lines::read(folder.path(name)).into_iter().map(Result::unwrap).collect::<Vec<_>>()
        };
        Vec::from_iter(folder.names().into_iter().map(|name| (lines(&name), name)))
    };
    let undisturbed = Folder::default();
    write(&undisturbed).unwrap();
    let mut phases = Vec::new();
    for point in (1..20).flat_map(|number| [Point::BeforeWrite(number), Point::AfterWrite(number)])
    {
        let (folder, mut site) = (Folder::default(), Site::new());
        phases.extend(site.survive(point, &|| write(&folder)));
        assert_eq!(
            (contents(&folder), site.spills.names()),
            (contents(&undisturbed), vec![]),
            "{point:?}"
        );
    }
    phases.dedup();
    assert_eq!(phases, ["1 of 2: grouping", "2 of 2: writing"]);
}

#[test]
fn a_redo_removes_the_files_of_keys_that_are_gone_and_another_run_does_not() {
    let (folder, mut site) = (Folder::default(), Site::new());
    site.complete(&|| per_key(&["old"], &folder));
    site.complete(&|| per_key(&["east", "esat"], &folder));
    let redo =
        site.harness.operator().unwrap().redo(2, "work", batch_core::operator::Redo::Onwards);
    redo.unwrap().apply().unwrap();
    site.harness.resume(|| nightly(&|| per_key(&["east", "east"], &folder))).unwrap();
    assert_eq!(folder.names(), ["east", "old"]);
}
