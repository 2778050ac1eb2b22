//! Our own sources and sinks under the conformance test. The databases' are in `sql`.

use batch_avro::Avro;
use batch_core::io::Descriptor;
use batch_core::prelude::*;
use batch_core::testing::conformance;
use batch_core::{Destination, route, tee};
use batch_excel::Excel;
use batch_parquet::Parquet;
use batch_tests::Folder;
use batch_xml::Xml;

use crate::{Row, rows};

fn layout() -> Layout {
    Layout::new([Column::number("id", 4), Column::text("name", 12)])
}

fn copybook() -> Layout {
    Layout::from_copybook("01 R. 05 ID PIC 9(4) COMP-3. 05 NAME PIC X(12).").unwrap()
}

/// A test for each end of a format.
macro_rules! formats {
    ($($format:ident: $name:literal, $create:expr, $read:expr;)*) => {$(
        mod $format {
            use std::path::PathBuf;

            use super::*;

            struct File(Folder);

            impl conformance::Target for File {
                type Item = Row;

                fn destination(&self) -> Result<impl Destination<Row>> {
                    Ok($create(self.0.path($name)))
                }

                fn contents(&self) -> Result<Vec<Row>> {
                    assert_eq!(self.0.names(), [$name]);
                    $read(self.0.path($name)).fold(Vec::new(), |all, row: Row| all.push(row))
                }
            }

            #[test]
            fn sink() {
                conformance::sink(&rows(7), || Ok(File(Folder::default()))).unwrap();
            }

            #[test]
            fn source() {
                let folder = Folder::default();
                rows(7).write($create(folder.path($name))).unwrap();
                let prepare = || {
                    let path: PathBuf = folder.path($name);
                    Ok(move || Ok($read(path.clone())))
                };
                conformance::source(&rows(7), prepare).unwrap();
            }
        }
    )*};
}

formats! {
    csv: "a.csv", Csv::create, Csv::read;
    gzip: "a.csv.gz", Csv::create, Csv::read;
    zstd: "a.csv.zst", Csv::create, Csv::read;
    json: "a.json", Json::create, Json::read;
    json_lines: "a.jsonl", JsonLines::create, JsonLines::read;
    fixed_width: "a.txt", |path| FixedWidth::create(path, layout()), |path| FixedWidth::read(path, layout());
    ebcdic: "a.dat",
        |path| FixedWidth::create(path, copybook()).encoding("IBM1047").descriptors(Descriptor::Ibm),
        |path| FixedWidth::read(path, copybook()).encoding("IBM1047").descriptors(Descriptor::Ibm);
    xml: "a.xml", |path| Xml::create(path, "all/rows/row"), |path| Xml::read(path, "rows/row");
    avro: "a.avro", Avro::create, Avro::read;
    parquet: "a.parquet", |path| Parquet::create(path).rows_per_group(2), Parquet::read;
    excel: "a.xlsx", Excel::create, Excel::read;
    lines: "a.txt",
        |path| batch_core::adapt(|row: Row| row.name, Lines::create(path)),
        |path| Lines::read(path).try_map(|name: String| Ok(Row { id: name[6..].parse()?, name }));
}

struct Split(Folder);

impl conformance::Target for Split {
    type Item = Row;

    fn destination(&self) -> Result<impl Destination<Row>> {
        let file = |name| Csv::create(self.0.path(name));
        Ok(tee(
            file("all.csv"),
            route(|row: &Row| row.id.is_multiple_of(3), file("third.csv"), file("rest.csv")),
        ))
    }

    fn contents(&self) -> Result<Vec<Row>> {
        let read = |name| Csv::read(self.0.path(name)).into_iter().collect::<Result<Vec<Row>>>();
        let all = read("all.csv")?;
        assert_eq!(
            all.iter().cloned().partition(|row| row.id.is_multiple_of(3)),
            (read("third.csv")?, read("rest.csv")?)
        );
        Ok(all)
    }
}

#[test]
fn tee_and_route() {
    conformance::sink(&rows(7), || Ok(Split(Folder::default()))).unwrap();
}

#[test]
fn a_vec_and_a_join() {
    conformance::source(&rows(7), || Ok(|| Ok(rows(7)))).unwrap();
    let join = || Ok(vec![1, 2, 2, 4, 5].merge_join(vec![2, 3, 5], |n| *n, |n| *n));
    let mut joined = Vec::new();
    join().and_then(|join| join.write(&mut joined)).unwrap();
    conformance::source(&joined, || Ok(join)).unwrap();
}
