//! Parquet, XML, Avro, Excel and mainframe files, each beside its own peer.

use std::fs;

use anyhow::{Result, ensure};

use crate::data::{Style, write_payments};
use crate::frames::{install, python};
use crate::race::{Race, digest, print_row, ratio};
use crate::rig::{Entrant, ROOT, Rig, entrant, summarise};

const HEADER: &str =
    "| Workload | Seconds | MB | Peer | Its time | MB |\n|---|--:|--:|---|--:|--:|";

pub fn exchange(rig: &Rig) -> Result<()> {
    install()?;
    let race = Race::prepare(rig)?;
    rig.run(&entrant(
        "cobc",
        &format!("cobc -x -O2 -I {ROOT}/bench/cobol {ROOT}/bench/cobol/convert.cob"),
    ))?;
    for (millions, rounds) in [(1, 3), (10, 1)] {
        println!("\n{millions} million payments\n\n{HEADER}");
        write_payments(&rig.path("in.csv"), millions * 1_000_000, Style::Plain)?;
        let polars = |from: &str, to: &str| python("polars", &format!("reformat {from} {to}"));
        let spring = |from: &str, to: &str| {
            race.java("Spring", "-Dwarm=false", &format!("reformat {from} {to}"))
        };
        let fastexcel =
            |from: &str, to: &str| race.java("Fastexcel", "-Xmx1g", &format!("{from} {to}"));
        let table = Table { rig, rounds };
        table.both_ways("parquet", &polars)?;
        table.both_ways("xml", &spring)?;
        table.both_ways("avro", &spring)?;
        if millions == 1 {
            table.both_ways("xlsx", &fastexcel)?;
            table.row(
                "xlsx to CSV",
                &reformat("in.xlsx", "out.csv"),
                &polars("in.xlsx", "out.csv"),
                "out.csv",
            )?;
        }
        table.mainframe()?;
    }
    Ok(())
}

fn reformat(from: &str, to: &str) -> Entrant {
    entrant("batch-core", &format!("demo run reformat --input {from} --output {to}"))
}

struct Table<'a> {
    rig: &'a Rig,
    rounds: usize,
}

impl Table<'_> {
    /// Both read the file that the peer has written.
    fn both_ways(&self, format: &str, peer: &dyn Fn(&str, &str) -> Entrant) -> Result<()> {
        let (written, read) = (format!("out.{format}"), format!("in.{format}"));
        self.row(
            &format!("CSV to {format}"),
            &reformat("in.csv", &written),
            &peer("in.csv", &written),
            &written,
        )?;
        fs::rename(self.rig.path(&written), self.rig.path(&read))?;
        self.row(
            &format!("{format} to CSV"),
            &reformat(&read, "out.csv"),
            &peer(&read, "out.csv"),
            "out.csv",
        )?;
        ensure!(
            digest(&self.rig.path("out.csv"))? == digest(&self.rig.path("in.csv"))?,
            "{format} has changed the rows"
        );
        Ok(())
    }

    fn mainframe(&self) -> Result<()> {
        let ours =
            |arguments: &str| entrant("batch-core", &format!("mainframe run records {arguments}"));
        self.rig.run(&ours("--input in.csv --output in.dat"))?;
        self.rig.run(&ours("--input in.csv --output ebcdic.dat --encoding IBM037"))?;
        let cobol = entrant("GnuCOBOL", &self.rig.path("convert").to_string_lossy());
        self.row(
            "packed numbers, ASCII",
            &ours("--input in.dat --output out.dat"),
            &cobol,
            "out.dat",
        )?;
        self.row(
            "the same, but ours in EBCDIC",
            &ours("--input ebcdic.dat --output out.dat --encoding IBM037"),
            &cobol,
            "ebcdic",
        )
    }

    /// If their `output` is text or records, it must be the same.
    fn row(&self, title: &str, ours: &Entrant, peer: &Entrant, output: &str) -> Result<()> {
        let (mut samples, mut expected) = ([Vec::new(), Vec::new()], None);
        for (index, entrant) in (0..self.rounds).flat_map(|_| [ours, peer].into_iter().enumerate())
        {
            self.rig.remove(&[output, "out.dat", "store"]);
            let mut measure = self.rig.run(entrant)?;
            let log = fs::read_to_string(self.rig.path("log"))?;
            let own_time = log.lines().last().and_then(|line| line.split(' ').next()?.parse().ok());
            measure.seconds = own_time.filter(|_| index > 0).unwrap_or(measure.seconds);
            if matches!(output, "out.csv" | "out.dat") {
                let found = digest(&self.rig.path(output))?;
                ensure!(
                    *expected.get_or_insert(found) == found,
                    "{title}: {} wrote other output",
                    entrant.label
                );
            }
            samples[index].push(measure);
        }
        let [ours, theirs] = samples.map(summarise);
        print_row(
            title,
            ours,
            &[
                peer.label.clone(),
                ratio(Some(theirs.seconds), ours),
                format!("{:.0}", theirs.megabytes),
            ],
        );
        Ok(())
    }
}
