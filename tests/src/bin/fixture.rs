//! Jobs that misbehave, for the tests of the command line.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use batch_core::prelude::*;

#[step(retry(limit = 1, backoff = "1ms"))]
fn connect(url: &Secret, how: &str) -> Result<String> {
    let url = url.expose();
    match how {
        "value" => Ok(url.into()),
        "panic" => panic!("cannot reach {url}"),
        "encoded" => bail!("GET /?key={}", url.replace('+', "%2B")),
        "password" => bail!("the password p@ss-w0rd is wrong"),
        _ => Err(anyhow!("refused by {url:?}").context("cannot connect")),
    }
}

#[job]
fn leaky(how: String, #[param(env = "FIXTURE_URL")] url: Secret) -> Result<String> {
    connect(&url, &how)
}

#[step]
fn wait(polite: bool) -> Result<()> {
    let step = StepContext::current();
    if step.saved::<()>()?.is_none() {
        step.save(&())?;
        step.progress(1, 2);
        if polite {
            step.sleep(Duration::from_secs(60))?;
        } else {
            thread::sleep(Duration::from_secs(60));
        }
    }
    Ok(())
}

#[job]
fn waiting(polite: bool) -> Result<Exit> {
    wait(polite)?;
    Ok(Exit::new("LATE", 200))
}

#[chunk(skip(limit = 5, keep_text = false))]
fn total(input: &Path) -> Result<u64> {
    Csv::read(input).glob().fold(0, |sum, (_, cents): (String, u64)| *sum += cents)
}

#[job]
fn private(input: PathBuf) -> Result<u64> {
    total(&input)
}

#[step]
fn doze(millis: u64) -> Result<()> {
    Ok(StepContext::current().sleep(Duration::from_millis(millis))?)
}

#[job(repeatable)]
fn nap(millis: u64, #[param(default = "")] tag: String) -> Result<String> {
    doze(millis / 2)?;
    'rest: {
        doze(millis / 2)?;
    }
    Ok(tag)
}

#[step]
fn die() -> Result<()> {
    thread::sleep(Duration::from_millis(100));
    std::process::exit(99)
}

#[job]
fn lethal() -> Result<()> {
    die()
}

/// Leaves a line in `log` each time that it runs.
fn mark(log: &Path, word: &str) -> Result<()> {
    let place = if std::env::var_os("SLURM_JOB_ID").is_some() { "worker" } else { "coordinator" };
    let line = format!("{place} {word} {}\n", StepContext::current().path());
    Ok(File::options().append(true).create(true).open(log)?.write_all(line.as_bytes())?)
}

#[step(always_run)]
fn warm_up(log: &Path) -> Result<u64> {
    mark(log, "ran").map(|()| 10)
}

#[step]
fn scale(log: &Path, n: u64, factor: u64) -> Result<u64> {
    if n == 2 && !log.with_extension("fixed").exists() {
        mark(log, "failed")?;
        bail!("two is out of order");
    }
    mark(log, "ran").map(|()| n * factor)
}

#[job]
fn intricate(log: PathBuf) -> Result<u64> {
    let factor = warm_up(&log)?;
    let (scaled, aside) = split!(
        partition!(for n in 1..=3 {
            let inner = partition!(for m in [4, 5] {
                'inner: { scale(&log, m, n) }
            })?;
            Ok(scale(&log, n, factor)? + inner.iter().sum::<u64>())
        }),
        'aside: { scale(&log, 7, 1) }
    )?;
    let last = partition!(
        limit = 1,
        for n in &scaled {
            if *n == 38 {
                stop!("look at {n}");
            }
            'last: { scale(&log, *n, aside) }
        }
    )?;
    Ok(last.iter().sum())
}

#[chunk(size = 1)]
fn dial(calls: u64) -> Result<u64> {
    let slowly = |_: &u64, _: &str| Ok(StepContext::current().sleep(Duration::from_millis(50))?);
    (0..calls).collect::<Vec<_>>().call(slowly).fold(0, |done, ()| *done += 1)
}

#[job]
fn calling(calls: u64, force: bool) -> Result<(u64, bool)> {
    let done = dial(calls)?;
    doze(1)?;
    Ok((done, force))
}

#[chunk]
fn count_up(items: u64) -> Result<u64> {
    vec![items].flat_map(|items| 0..items).fold(0, |sum, n| *sum += n)
}

#[chunk]
fn spell_out(items: u64, width: usize) -> Result<Counts> {
    let line = "x".repeat(width);
    vec![items].flat_map(|items| 0..items).map(|_| &line).write(Lines::create("out.txt"))
}

#[job]
fn expand(items: u64, width: Option<usize>) -> Result<u64> {
    match width {
        Some(width) => Ok(spell_out(items, width)?.written),
        None => count_up(items),
    }
}

#[cfg(all(feature = "postgres", feature = "sqlite"))]
#[chunk]
fn export(db: &Database) -> Result<Counts> {
    let rows = db.read("SELECT * FROM wide", ()).by_key::<(i64, String)>(["id"]);
    rows.write(Csv::create("wide.csv"))
}

#[cfg(all(feature = "postgres", feature = "sqlite"))]
#[chunk]
fn compare() -> Result<Counts> {
    let side = || Csv::read::<(i64, String)>("wide.csv");
    let joined = side().merge_join(side(), |row| row.0, |row| row.0);
    joined.map(|joined| matches!(joined, Joined::Both(..))).write(Csv::create("same.csv"))
}

/// Exports the table `wide`, and joins that file with itself.
#[cfg(all(feature = "postgres", feature = "sqlite"))]
#[job]
fn reconcile(#[param(env = "FIXTURE_URL")] url: Secret, sqlite: bool) -> Result<Counts> {
    let db = if sqlite { Database::sqlite("wide.db")? } else { Database::postgres(&url)? };
    export(&db)?;
    compare()
}

/// The errors of what a thread of its own tries.
#[cfg(feature = "sqlite")]
#[step]
fn spawn(file: &Path) -> Result<Vec<String>> {
    let db = Database::sqlite(file)?;
    db.once(|tx| tx.execute("CREATE TABLE t (n)", ()))?;
    let rows = vec![std::collections::BTreeMap::from([("n", 1)])];
    let write = move || [rows.write(db.insert("t")).err(), db.once(|_| Ok(())).err()];
    let errors =
        thread::Builder::new().name("mine".into()).spawn(write)?.join().ok().context("lost")?;
    Ok(errors.iter().flatten().map(ToString::to_string).collect())
}

#[cfg(feature = "sqlite")]
#[job]
fn spawning(file: PathBuf) -> Result<Vec<String>> {
    spawn(&file)
}

#[chunk(size = 1)]
fn price(rates: &Path) -> Result<u64> {
    // So that the step beside it has begun.
    thread::sleep(Duration::from_millis(50));
    let read = || Csv::read::<u64>(rates).into_iter().sum::<Result<u64>>();
    let rate = thread::scope(|scope| scope.spawn(read).join()).ok().context("lost")??;
    Csv::read("amounts").fold(0, |sum, amount: u64| *sum += amount * rate)
}

#[job]
fn threaded(rates: PathBuf) -> Result<u64> {
    let (sum, ()) = split!(price(&rates), doze(200))?;
    Ok(sum)
}

batch_core::main!(
    leaky,
    waiting,
    private,
    nap,
    lethal,
    intricate,
    calling,
    expand,
    threaded,
    #[cfg(all(feature = "postgres", feature = "sqlite"))]
    reconcile,
    #[cfg(feature = "sqlite")]
    spawning
);
