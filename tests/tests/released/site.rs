//! A folder, a store and a database, as a release left them or with nothing done yet.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use batch_core::prelude::*;
#[cfg(feature = "postgres")]
use batch_tests::postgres::Server;
use batch_tests::program::{Ended, Program, Running, expect};
use flate2::read::MultiGzDecoder;
use redb::{ReadableTable, TableDefinition};
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Kind {
    Redb,
    #[cfg(feature = "postgres")]
    Postgres,
}

pub struct Site {
    program: Program,
    /// The working directory.
    pub home: PathBuf,
    /// Where that was when the store was made.
    old_home: String,
    kind: Kind,
    #[cfg(feature = "postgres")]
    server: Option<Server>,
}

/// A file that was kept of the release.
pub fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/format-1").join(name)
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Redb => "redb",
            #[cfg(feature = "postgres")]
            Self::Postgres => "postgres",
        }
    }
}

impl Site {
    pub fn restored(kind: Kind) -> Self {
        let site = Self::unpacked(kind);
        let (old, new) = (site.old_home.as_bytes(), site.home.to_str().unwrap().as_bytes());
        match kind {
            Kind::Redb => {
                rewrite_records(&site.home.join("store.redb"), |value| replaced(value, old, new));
                let tables = site.home.join("data.db");
                fs::write(&tables, replaced(&fs::read(&tables).unwrap(), old, new)).unwrap();
            }
            #[cfg(feature = "postgres")]
            Kind::Postgres => {
                let hex = |bytes: &[u8]| -> String {
                    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
                };
                site.run_sql(&site.text("dump.sql").replace(&hex(old), &hex(new)));
            }
        }
        site
    }

    /// With the same inputs, and no run.
    pub fn untouched(kind: Kind) -> Self {
        let site = Self::unpacked(kind);
        fs::remove_dir_all(site.home.join("out")).unwrap();
        fs::create_dir(site.home.join("out")).unwrap();
        if matches!(kind, Kind::Redb) {
            for name in ["store.redb", "data.db"] {
                fs::remove_file(site.home.join(name)).unwrap();
            }
        }
        site.run_sql(&site.text("in/tables.sql"));
        site
    }

    fn unpacked(kind: Kind) -> Self {
        let mut program = Program::named("released-jobs");
        let top = fs::canonicalize(program.path("")).unwrap();
        let mut tar = Command::new("tar");
        tar.arg("-xzf").arg(kept(&format!("{}.tar.gz", kind.name())));
        fs::create_dir(top.join("new")).unwrap();
        expect(0, tar.current_dir(top.join("new")));
        // A store holds absolute paths, and one of the same length can take their place.
        let old_home = program.read("new/home");
        let home = top.join("_".repeat(old_home.len() - top.as_os_str().len() - 1));
        fs::rename(top.join("new"), &home).unwrap();
        program.env = vec![("BATCH_STORE", "store.redb".into())];
        #[cfg(feature = "postgres")]
        let server = matches!(kind, Kind::Postgres).then(Server::default).inspect(|server| {
            program.env = vec![("BATCH_STORE", server.url()), ("DATABASE_URL", server.url())];
        });
        Self {
            program,
            home,
            old_home,
            kind,
            #[cfg(feature = "postgres")]
            server,
        }
    }

    fn run_sql(&self, script: &str) {
        #[cfg(feature = "postgres")]
        if let Some(server) = &self.server {
            return server.run(script);
        }
        let run = |tx: &mut batch_core::sql::Tx| {
            script.lines().try_for_each(|statement| tx.execute(statement, ()).map(drop))
        };
        self.database().once(run).unwrap();
    }

    pub fn database(&self) -> Database {
        #[cfg(feature = "postgres")]
        if let Some(server) = &self.server {
            return Database::postgres(&Secret::new(server.url())).unwrap();
        }
        Database::sqlite(self.home.join("data.db")).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, code: i32, arguments: &str) -> Ended {
        expect(code, self.program.command(arguments).current_dir(&self.home))
    }

    pub fn start(&self, arguments: &str) -> Running {
        let mut command = self.program.command(arguments);
        Running::from(command.current_dir(&self.home).stderr(Stdio::null()).spawn().unwrap())
    }

    /// What a command prints, as if the folder had not moved.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        let printed = self.expect(0, &format!("--json {arguments}")).stdout;
        serde_json::from_str(&printed.replace(self.home.to_str().unwrap(), &self.old_home)).unwrap()
    }

    /// Lets a daemon carry out what is queued.
    pub fn serve(&self) {
        self.expect(0, "submit STOP");
        self.expect(0, "serve --listen 127.0.0.1:0");
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.home.join(name)).unwrap()
    }

    /// The text of each file in `out`, hidden ones too.
    pub fn outputs(&self) -> BTreeMap<String, String> {
        let read = |entry: std::io::Result<fs::DirEntry>| {
            let (name, mut bytes) = (entry?.file_name().into_string().unwrap(), Vec::new());
            let mut file = File::open(self.home.join("out").join(&name))?;
            if name.ends_with(".gz") {
                MultiGzDecoder::new(file).read_to_end(&mut bytes)?;
            } else {
                file.read_to_end(&mut bytes)?;
            }
            Ok((name, String::from_utf8_lossy(&bytes).into_owned()))
        };
        fs::read_dir(self.home.join("out")).unwrap().map(read).collect::<Result<_>>().unwrap()
    }

    /// What the release told services, up to the end of these runs.
    pub fn told_by_the_release(&self) -> String {
        fs::read_to_string(kept(&format!("{}.told", self.kind.name()))).unwrap()
    }
}

fn rewrite_records(store: &Path, rewrite: impl Fn(&[u8]) -> Vec<u8>) {
    let mut builder = redb::Builder::new();
    let database =
        builder.set_concurrency_mode(redb::ConcurrencyMode::MultiWriter).open(store).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut table =
        transaction.open_table(TableDefinition::<&[u8], &[u8]>::new("records")).unwrap();
    let rewritten: Vec<_> = (table.iter().unwrap().map(Result::unwrap))
        .map(|(key, value)| (key.value().to_vec(), rewrite(value.value())))
        .collect();
    for (key, value) in rewritten {
        table.insert(&*key, &*value).unwrap();
    }
    drop(table);
    transaction.commit().unwrap();
}

fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut copy = bytes.to_vec();
    for (at, _) in bytes.windows(old.len()).enumerate().filter(|(_, found)| *found == old) {
        copy[at..at + old.len()].copy_from_slice(new);
    }
    copy
}
