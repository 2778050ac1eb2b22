//! Bad records before and after a sort, and `rejects_to`.

use batch_core::Rejected;
use parking_lot::Mutex;

use crate::*;

const DIRTY: &str = "id,shop,cents\n1,b,5\n2,a,x\n3,a,-7\n4,a,1\n";

fn positive(sale: Sale) -> Result<Sale> {
    ensure!(sale.cents > 0, "negative");
    Ok(sale)
}

fn dirty() -> Folder {
    let folder = Folder::default();
    folder.write("in.csv", DIRTY);
    folder
}

fn shop(sale: &Sale) -> String {
    sale.shop.clone()
}

#[test]
fn a_reject_has_its_own_file_and_line_after_any_number_of_phases() {
    let (folder, rows) = (dirty(), Mutex::new(Vec::<Rejected>::new()));
    Site::new().complete(&|| {
        Csv::read(folder.path("in.csv"))
            .rejects_to(&mut *rows.lock())
            .sorted_by_key(shop)
            .join_by(vec![1, 3, 4], |sale| sale.id, |id| *id)
            .flat_map(|joined| if let Joined::Both(sale, _) = joined { Some(sale) } else { None })
            .try_map(positive)
            .aggregate(shop, 0, |sum, sale| *sum += sale.cents)
            .try_map(|group| if group.total == 1 { bail!("too little") } else { Ok(group) })
            .write(&mut Vec::new())
    });
    let rows = rows.into_inner();
    let file = Some(folder.path("in.csv").display().to_string());
    let found = Vec::from_iter(
        rows.iter()
            .map(|row| (&row.file, row.line, row.field.as_deref(), row.text.as_deref().unwrap())),
    );
    assert_eq!(
        found,
        [
            (&file, Some(3), Some("cents"), "2,a,x"),
            (&file, Some(4), None, r#"{"Both":[{"id":3,"shop":"a","cents":-7},3]}"#),
            (&None, None, None, r#"{"level":0,"key":"a","total":1}"#),
        ]
    );
    assert_eq!([&rows[1].reason, &rows[2].reason], ["negative", r#"the total of "a": too little"#]);
}

#[test]
fn a_total_goes_without_a_record_only_if_that_is_allowed_or_kept() {
    let folder = dirty();
    let read = || Csv::read::<Sale>(folder.path("in.csv"));
    let add = |sum: &mut i64, sale: &Sale| *sum += sale.cents;
    let out = || JsonLines::create(folder.path("out"));
    let lacks = ["line 3", "a total would lack it"];
    Site::new().fail(&|| read().aggregate(shop, 0, add).write(out()), &lacks);
    Site::new().fail(&|| read().unique_by(shop).aggregate(shop, 0, add).write(out()), &lacks);
    Site::new().fail(&|| read().sorted_by_key(shop).group_by(shop, 0, add).write(out()), &lacks);
    assert_eq!(
        Site::new().complete(&|| read().aggregate(shop, 0, add).allow_skips().write(out())).skipped,
        1
    );
    let rejects = || Csv::create(folder.path("rejects.csv"));
    assert_eq!(
        Site::new()
            .complete(&|| read().aggregate(shop, 0, add).rejects_to(rejects()).write(out()))
            .skipped,
        1
    );
    assert_eq!(
        Site::new().complete(&|| read().sorted_by_key(shop).write(&mut Vec::new())).skipped,
        1
    );
}

#[test]
fn the_other_side_of_a_join_is_skipped_only_if_that_is_allowed() {
    let folder = dirty();
    let join = || {
        let ids = vec![2].rejects_to(Csv::create(folder.path("rejects.csv")));
        ids.join_by(Csv::read::<Sale>(folder.path("in.csv")), |id| *id, |sale| sale.id)
    };
    Site::new()
        .fail(&|| join().write(&mut Vec::new()), &["line 3", "`.allow_skips()` on `join_by`"]);
    assert_eq!(Site::new().complete(&|| join().allow_skips().write(&mut Vec::new())).skipped, 1);
}

#[test]
fn the_file_of_rejects_has_its_header_even_without_any() {
    let folder = Folder::default();
    vec![1].rejects_to(Csv::create(folder.path("rejects.csv"))).write(&mut Vec::new()).unwrap();
    assert_eq!(folder.read("rejects.csv"), "file,line,field,reason,text\n");
}

#[test]
fn the_text_of_a_reject_is_decoded() {
    let (folder, rows) = (Folder::default(), Mutex::new(Vec::<Rejected>::new()));
    let input =
        folder.write("in.csv", encoding_rs::SHIFT_JIS.encode("id,shop,cents\n1,東京,x\n").0);
    let read = || Csv::read::<Sale>(&input).encoding("Shift_JIS");
    Site::new().complete(&|| read().rejects_to(&mut *rows.lock()).write(&mut Vec::new()));
    assert_eq!(rows.lock()[0].text.as_deref(), Some("1,東京,x"));
}

#[test]
fn rejects_are_written_once_wherever_the_run_crashes() {
    let folder = dirty();
    let body = || {
        let read =
            Csv::read(folder.path("in.csv")).rejects_to(Csv::create(folder.path("rejects.csv")));
        read.sorted_by_key(shop).try_map(positive).write(Csv::create(folder.path("out.csv")))
    };
    Site::new().complete(&body);
    let expected = [folder.read("out.csv"), folder.read("rejects.csv")];
    assert_eq!(expected[1].lines().count(), 3);
    for write in 1..18 {
        let mut site = Site::new();
        ["out.csv", "rejects.csv"]
            .iter()
            .for_each(|name| std::fs::remove_file(folder.path(name)).unwrap());
        site.harness.options(RunOptions::new().chunk_size(1));
        site.survive(Point::AfterWrite(write), &body);
        assert_eq!(
            [folder.read("out.csv"), folder.read("rejects.csv")],
            expected,
            "at write {write}"
        );
    }
}

#[test]
fn a_service_gets_each_reject_under_one_id_wherever_the_run_crashes() {
    struct Desk<'a>(&'a Mutex<std::collections::BTreeMap<String, Option<u64>>>);
    impl Writer for Desk<'_> {
        type Item = Rejected;

        fn write(&mut self, chunk: &Chunk<Rejected>) -> Result<()> {
            self.0.lock().extend(chunk.with_ids().map(|(id, reject)| (id, reject.line)));
            Ok(())
        }
    }
    for write in 1..20 {
        let (folder, sent, mut site) = (dirty(), Mutex::default(), Site::with_memory(1 << 30));
        site.harness.options(RunOptions::new().chunk_size(1));
        site.survive(Point::AfterWrite(write), &|| {
            let read = Csv::read(folder.path("in.csv")).rejects_to(Desk(&sent));
            read.sorted_by_key(shop).try_map(positive).write(Csv::create(folder.path("out.csv")))
        });
        assert_eq!(
            (sent.lock().len(), &*folder.read("out.csv")),
            (2, "id,shop,cents\n4,a,1\n1,b,5\n")
        );
    }
}
