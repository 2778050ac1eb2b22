//! The command line of `main!`. Results go to stdout; logs, progress and errors to stderr.

mod args;
mod commands;
mod console;
mod flag;
mod queue;
mod run;
#[cfg(feature = "serve")]
mod serve;
mod signals;
mod tables;
mod worker;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};
use batch_store::{Access, RedbStore};
use clap::ArgMatches;
use clap::parser::ValueSource;
use etcetera::BaseStrategy;
use serde::Serialize;

use self::console::Console;
use crate::job::JobDefinition;
use crate::operator::{Operator, OperatorError};
use crate::secret::describe;
use crate::text::shell_word;

/// One call of the program.
struct Cli<'a> {
    program: &'static str,
    version: Option<&'static str>,
    jobs: &'a [JobDefinition],
    matches: &'a ArgMatches,
    console: Console,
    out: Box<dyn Write>,
}

/// Runs the command in the process's arguments. `program` names the default store.
pub fn main(
    program: &'static str,
    version: Option<&'static str>,
    jobs: &[JobDefinition],
) -> ExitCode {
    crate::engine::enter_main();
    let words: Vec<_> = std::env::args_os().collect();
    let is_named = |job: &str| words.iter().any(|word| word == job);
    let matches = args::command(program, jobs, is_named).get_matches();
    // With a handler, a file-size limit is an error that can be reported instead of a silent death.
    let _ =
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::new(AtomicBool::new(false)));
    let mut cli = Cli {
        program,
        version,
        jobs,
        matches: &matches,
        console: Console::install(),
        out: Box::new(BufWriter::new(io::stdout())),
    };
    let code = cli
        .dispatch()
        .and_then(|code| Ok(cli.out.flush().map(|()| code)?))
        .unwrap_or_else(|error| cli.fail(&error));
    ExitCode::from(code)
}

impl Cli<'_> {
    fn json(&self) -> bool {
        self.matches.get_flag("json")
    }

    fn operator(&self, access: Access) -> Result<Operator> {
        let given = self.matches.get_one::<PathBuf>("store");
        let path = given.cloned().map_or_else(|| self.default_store(), Ok)?;
        let (mut operator, spelling) = match path.to_str().filter(|text| text.contains("://")) {
            #[cfg(feature = "postgres")]
            Some(url) => {
                let operator = Operator::connect(&crate::secret::Secret::url(url), self.jobs)?;
                let spelling = if crate::secret::password_in(url).is_some() {
                    operator.location()
                } else {
                    url.into()
                };
                (operator, spelling)
            }
            #[cfg(not(feature = "postgres"))]
            Some(_) => bail!(OperatorError::Invalid(
                "a store in PostgreSQL needs a build with the feature `postgres`".into()
            )),
            None if is_connection_string(&path) => bail!(OperatorError::Invalid(
                "give a store in PostgreSQL as a URL: postgres://USER@HOST:PORT/DATABASE".into()
            )),
            None => {
                let store = Arc::new(RedbStore::open(&path, access)?);
                (Operator::with_store(store, self.jobs)?, path.display().to_string())
            }
        };
        if let Some(folder) = self.matches.get_one::<PathBuf>("spill-folder") {
            if !folder.is_dir() {
                let problem = format!("the spill folder {} does not exist", folder.display());
                bail!(OperatorError::Invalid(problem));
            }
            operator = operator.spill_folder(folder);
        }
        operator.settings.version = self.version.map(Into::into);
        operator.settings.program = match self.matches.value_source("store") {
            Some(ValueSource::CommandLine) => {
                format!("{} --store {}", self.program, shell_word(&spelling))
            }
            _ => self.program.into(),
        };
        Ok(operator)
    }

    fn default_store(&self) -> Result<PathBuf> {
        if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            bail!(OperatorError::Invalid(
                "in Kubernetes the default store would vanish with the pod; set BATCH_STORE to a \
                 postgres:// URL, or to a file on a persistent volume"
                    .into()
            ));
        }
        let state = etcetera::choose_base_strategy().ok().and_then(|folders| folders.state_dir());
        let state = state.context(
            "there is no home folder for the store; name one with --store or BATCH_STORE",
        )?;
        Ok(state.join("batch").join(format!("{}.redb", self.program)))
    }

    /// Prints `value` with `--json`, and otherwise `text`.
    fn print<T: Serialize>(&mut self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json() {
            serde_json::to_writer(&mut self.out, value).map_err(io::Error::from)?;
        } else {
            write!(self.out, "{}", console::printable(text(value).trim_end()))?;
        }
        Ok(writeln!(self.out)?)
    }

    fn fail(&mut self, error: &anyhow::Error) -> u8 {
        // A reader such as `head` has seen enough.
        let output = match error.downcast_ref() {
            Some(OperatorError::Output(error)) => Some(&**error),
            _ => error.downcast_ref::<io::Error>(),
        };
        if output.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return 0;
        }
        let (message, code) =
            (describe(error), error.downcast_ref().map_or(1, OperatorError::exit_code));
        self.console.say(&format!("error: {message}"));
        if self.json() {
            let _ = writeln!(
                self.out,
                "{}",
                serde_json::json!({ "error": message, "exit_code": code })
            );
        }
        code
    }
}

/// Whether it is libpq's `host=.. dbname=..`, which would make a file name with the password in it.
fn is_connection_string(store: &Path) -> bool {
    let text = store.to_string_lossy();
    let mut pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
    pairs.any(|(key, _)| ["host", "hostaddr", "dbname", "user", "password"].contains(&key))
}
