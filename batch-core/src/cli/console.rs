//! Stderr: log lines, messages and progress bars, masked and kept out of each other's way.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};
use std::{env, panic};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::operator::StepReport;
use crate::operator::words::duration;
use crate::secret::mask;
use crate::text::thousands;

const MOST_BARS: usize = 12;

#[derive(Clone)]
pub struct Console(MultiProgress);

impl Console {
    /// Also sends logs and panics here. `BATCH_LOG` filters the logs, as in `warn` or `my_job=debug`.
    pub fn install() -> Self {
        let console = Self(MultiProgress::new());
        let filter = env::var("BATCH_LOG").ok().and_then(|filter| filter.parse::<Targets>().ok());
        let filter = filter.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
        let writer = console.clone();
        let lines = fmt::layer().with_target(false).with_writer(move || writer.clone());
        let lines =
            if io::stderr().is_terminal() { lines.without_time().boxed() } else { lines.boxed() };
        let _ = tracing_subscriber::registry().with(lines.with_filter(filter)).try_init();

        let reporter = console.clone();
        panic::set_hook(Box::new(move |panic| {
            let trace = std::backtrace::Backtrace::capture();
            let captured = trace.status() == std::backtrace::BacktraceStatus::Captured;
            reporter.say(&if captured { format!("{panic}\n{trace}") } else { panic.to_string() });
        }));
        console
    }

    pub fn say(&self, text: &str) {
        let line = printable(&mask(text)) + "\n";
        // A run must not fail because nobody is listening.
        let _ = self.0.suspend(|| io::stderr().write_all(line.as_bytes()));
    }
}

/// tracing writes each line with one call, so no secret is split between two.
impl Write for Console {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.say(String::from_utf8_lossy(line).trim_end());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Text from files and parameters must not steer the terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// One bar for each running step that knows how far it is.
pub struct Bars {
    console: Console,
    bars: HashMap<String, Bar>,
}

/// A bar, with where its step was when first seen: a resumed step's earlier work took no time now.
struct Bar {
    bar: ProgressBar,
    phase: Option<String>,
    since: Instant,
    read: u64,
    done: u64,
}

impl Bars {
    pub fn new(console: &Console) -> Self {
        Self { console: console.clone(), bars: HashMap::new() }
    }

    pub fn update(&mut self, active: impl FnOnce() -> Vec<StepReport>) {
        if self.console.0.is_hidden() {
            return;
        }
        let steps: Vec<_> = active()
            .into_iter()
            .filter(|step| step.progress.is_some() || step.counts.read > 0)
            .take(MOST_BARS)
            .collect();
        self.bars.retain(|name, bar| {
            steps.iter().any(|step| step.name == *name && step.phase == bar.phase)
        });
        for step in steps {
            let bar = self
                .bars
                .entry(step.name.clone())
                .or_insert_with(|| Bar::new(&self.console, &step));
            bar.update(&step);
        }
    }
}

impl Bar {
    fn new(console: &Console, step: &StepReport) -> Self {
        let template = if step.progress.is_some() {
            "{prefix} {wide_bar} {percent:>3}% {msg:52}"
        } else {
            "{prefix} {spinner} {msg}"
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let host = step.executions.last().and_then(|last| last.host.as_ref());
        let prefix = host.map_or(step.name.clone(), |host| format!("{} on {host}", step.name));
        let prefix = step.phase.iter().fold(prefix, |name, phase| format!("{name}, phase {phase}"));
        let bar = console
            .0
            .add(ProgressBar::no_length().with_style(style).with_prefix(printable(&prefix)));
        Self {
            bar,
            phase: step.phase.clone(),
            since: Instant::now(),
            read: step.counts.read,
            done: step.progress.map_or(0, |progress| progress.done),
        }
    }

    fn update(&self, step: &StepReport) {
        let (seconds, read) = (self.since.elapsed().as_secs_f64(), step.counts.read);
        let mut facts = Vec::new();
        if read > 0 {
            facts.push(format!("{} read", thousands(read)));
            facts.extend(
                (read > self.read).then(|| {
                    format!("{}/s", thousands(((read - self.read) as f64 / seconds) as u64))
                }),
            );
        }
        if let Some(progress) = step.progress {
            self.bar.set_length(progress.total);
            self.bar.set_position(progress.done);
            let left = seconds * progress.total.saturating_sub(progress.done) as f64
                / progress.done.saturating_sub(self.done) as f64;
            facts.extend(
                Duration::try_from_secs_f64(left).map(|left| format!("{} left", duration(left))),
            );
        }
        self.bar.set_message(facts.join(", "));
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
