//! A pipeline that is half done meets another build, which may treat items otherwise.

use std::fs;

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};

/// A pipeline's code, given the factor that differs between two builds.
type Code<'a> = &'a (dyn Fn(u32) -> Result<Counts> + Sync);

#[step]
fn prepare() -> Result<()> {
    Ok(())
}

#[chunk(size = 1, skip(limit = 5))]
fn scale(code: Code, factor: &Factor) -> Result<Counts> {
    code(factor.0)
}

#[chunk(size = 1, name = "scale", version = "7")]
fn vouched(code: Code, factor: &Factor) -> Result<Counts> {
    code(factor.0)
}

/// Not `Serialize`, as a constant in the code is not compared either.
struct Factor(u32);

#[job]
fn job(
    #[param(from = &|_| bail!("none"))] code: Code<'_>,
    #[param(from = Factor(0))] factor: Factor,
) -> Result<Counts> {
    prepare()?;
    scale(code, &factor)
}

#[job(name = "job")]
fn vouching(
    #[param(from = &|_| bail!("none"))] code: Code<'_>,
    #[param(from = Factor(0))] factor: Factor,
) -> Result<Counts> {
    vouched(code, &factor)
}

fn redeployed_after(point: Point, code: Code) -> Harness {
    let mut harness = Harness::new::<job>();
    harness.crash_at(point).run(|| job(code, Factor(1))).unwrap();
    harness.rebuilt::<job>()
}

fn inputs() -> Folder {
    let folder = Folder::default();
    folder.write("in1", "1\nx\n");
    folder.write("in2", "2\n3\n");
    folder
}

fn read(folder: &Folder, factor: u32) -> impl Pipeline<Item = u32> {
    Csv::read(folder.path("in*")).glob().map(move |n: u32| n * factor)
}

#[test]
fn it_starts_over_if_it_has_had_no_effect() {
    let folder = inputs();
    let code = |factor| read(&folder, factor).write(Csv::create(folder.path("out")));
    let mut harness = redeployed_after(Point::Chunk("scale", 4), &code);
    folder.write("in3", "1000\n");
    let run = harness.run(|| job(&code, Factor(10))).unwrap();
    assert_eq!((run.ran(), &*folder.read("out")), (vec!["scale".into()], "10\n20\n30\n"));
    assert_eq!(run.returned.map(|counts| (counts.read, counts.skipped)), Some((3, 1)));
    assert_eq!(harness.operator().unwrap().rejects(1, None).unwrap().count(), 1);
    assert_eq!(folder.names(), ["in1", "in2", "in3", "out"]);
}

#[test]
fn it_is_refused_if_it_has_called_a_service_or_an_input_is_gone() {
    for calls in [true, false] {
        let folder = inputs();
        let code = |factor| match (read(&folder, factor), Csv::create(folder.path("out"))) {
            (numbers, out) if calls => numbers.call(|&n, _| Ok(n)).write(out),
            (numbers, out) => numbers.write(out),
        };
        let mut harness = redeployed_after(Point::Chunk("scale", 4), &code);
        if !calls {
            fs::remove_file(folder.path("in1")).unwrap();
        }
        let refused = harness.run(|| job(&code, Factor(10))).unwrap();
        assert_eq!(refused.exit_code, Some(6));
        assert_mentions(
            refused.error.as_ref().unwrap(),
            &["3 records in another build", "`resume 1 --force`"],
        );
        harness.options(RunOptions::new().force()).resume(|| job(&code, Factor(10))).unwrap();
        assert_eq!(folder.read("out"), "1\n2\n30\n");
    }
}

#[test]
fn a_redeploy_between_steps_or_before_the_first_effect_needs_no_flag() {
    let folder = inputs();
    let code = |factor| {
        let answer = move |&n: &u32, _: &str| {
            if factor == 1 { Err(anyhow!("wrong address")).transient() } else { Ok(n) }
        };
        read(&folder, factor).call(answer).write(Csv::create(folder.path("out")))
    };
    for point in [Point::After("prepare"), Point::After("scale")] {
        let mut harness = redeployed_after(point, &code);
        assert_eq!(harness.run(|| job(&code, Factor(10))).unwrap().error, None);
        assert_eq!(folder.read("out"), "10\n20\n30\n");
    }
}

#[test]
fn a_version_vouches_for_all_its_builds() {
    let folder = Folder::default();
    let code =
        |factor| vec![1, 2].call(|n, _| Ok(n * factor)).write(Csv::create(folder.path("out")));
    let mut harness = Harness::new::<vouching>();
    harness.crash_at(Point::Chunk("scale", 2)).run(|| vouching(&code, Factor(1))).unwrap();
    harness.rebuilt::<vouching>().run(|| vouching(&code, Factor(10))).unwrap();
    assert_eq!(folder.read("out"), "1\n20\n");
}
