//! libpq's connection parameters: from the URL, or else a service file, or else the environment.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use percent_encoding::percent_decode_str;

use super::UrlError;

type Result<T> = std::result::Result<T, UrlError>;

/// Each parameter, with its variable if it has one.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// Text always travels as UTF-8, as Rust's strings need, and without compression or GSSAPI.
const WITHOUT_EFFECT: &[&str] =
    &["client_encoding", "gssdelegation", "gsslib", "krbsrvname", "sslcompression"];

/// It holds passwords, so it is not `Debug`.
#[derive(Default)]
pub struct Settings {
    values: HashMap<&'static str, String>,
    /// Whether `options` came from `PGOPTIONS`.
    pub has_ambient_options: bool,
}

impl Settings {
    pub fn of(url: &str) -> Result<Self> {
        let mut settings = Self::default();
        settings.read_url(url.trim())?;
        if let Some(service) = settings.get("service").map(String::from).or(variable("PGSERVICE")) {
            settings.fill_in(Self::of_service(&service)?.values);
        }
        let had_options = settings.values.contains_key("options");
        settings.fill_in(PARAMETERS.iter().filter_map(|&(name, of)| Some((name, variable(of?)?))));
        settings.has_ambient_options = !had_options && settings.get("options").is_some();
        Ok(settings)
    }

    fn fill_in(&mut self, values: impl IntoIterator<Item = (&'static str, String)>) {
        for (name, value) in values {
            self.values.entry(name).or_insert(value);
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, value) = match (name, value) {
            // The first is JDBC's spelling.
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            other => other,
        };
        match PARAMETERS.iter().find(|(known, _)| *known == name) {
            Some(_) if value.contains('\0') => Err(UrlError(format!("`{name}` has a zero byte"))),
            Some((name, _)) => {
                self.values.insert(name, value.into());
                Ok(())
            }
            None if WITHOUT_EFFECT.contains(&name) => Ok(()),
            None => Err(UrlError(format!("there is no parameter `{name}`; use libpq's names"))),
        }
    }

    fn read_url(&mut self, url: &str) -> Result<()> {
        let expected = || UrlError("expected postgres://USER:PASSWORD@HOST:PORT/DATABASE".into());
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(expected)?;
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        if query.contains('@') || address.matches('@').count() > 1 {
            return Err(UrlError("in a name or password, write `@` as %40 and `?` as %3F".into()));
        }
        let (credentials, place) = address.split_once('@').unwrap_or(("", address));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (servers, database) = place.split_once('/').unwrap_or((place, ""));
        let servers: Option<(Vec<_>, Vec<_>)> = servers.split(',').map(host_and_port).collect();
        let (hosts, ports) = servers.ok_or_else(expected)?;
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts.join(",")),
            ("port", &ports.join(",")),
            ("dbname", database),
        ];
        for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
            self.set(name, &decode(value)?)?;
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let pair = pair.split_once('=');
            let (name, value) =
                pair.ok_or_else(|| UrlError("after `?`, expected NAME=VALUE&NAME=VALUE".into()))?;
            self.set(&decode(name)?, &decode(value)?)?;
        }
        Ok(())
    }

    fn of_service(service: &str) -> Result<Self> {
        let own = variable("PGSERVICEFILE").map(PathBuf::from).or(in_home(".pg_service.conf"));
        // Where Debian's libpq looks.
        let shared = variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
        for file in own.into_iter().chain([Path::new(&shared).join("pg_service.conf")]) {
            let (text, heading) = (read_if_there(&file)?, format!("[{service}]"));
            let mut lines = text.lines().map(str::trim).zip(1..);
            if !lines.any(|(line, _)| line.starts_with(&heading)) {
                continue;
            }
            let mut settings = Self::default();
            let section = lines.take_while(|(line, _)| !line.starts_with('['));
            let entries: Vec<_> =
                section.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).collect();
            // Of two lines for one parameter, the first counts.
            for (line, number) in entries.into_iter().rev() {
                let set = match line.split_once('=') {
                    Some((name, value)) => settings.set(name, value),
                    None => Err(UrlError("expected NAME=VALUE".into())),
                };
                set.map_err(|UrlError(why)| {
                    UrlError(format!("line {number} of {}: {why}", file.display()))
                })?;
            }
            return Ok(settings);
        }
        Err(UrlError(format!(
            "no service file has [{service}]; add it to ~/.pg_service.conf or to PGSERVICEFILE"
        )))
    }

    /// An empty value asks for the default, whatever the environment says.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map(|list| list.split(',').collect()).unwrap_or_default()
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.values.get(name) else { return Ok(None) };
        match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                Err(UrlError(format!("`{name}` is one of {}", words.join(", "))))
            }
        }
    }

    /// `None` for zero or less, which turn a setting off.
    pub fn positive(&self, name: &str, default: i32) -> Result<Option<u32>> {
        let number = self.get(name).map_or(Ok(default), |text| text.trim().parse());
        let number = number.map_err(|_| UrlError(format!("`{name}` is a whole number")))?;
        Ok(u32::try_from(number).ok().filter(|number| *number > 0))
    }
}

/// Of `host`, `host:port` or `[address]:port`.
fn host_and_port(server: &str) -> Option<(&str, &str)> {
    match server.strip_prefix('[') {
        Some(rest) => match rest.split_once(']')? {
            (address, "") => Some((address, "")),
            (address, rest) => Some((address, rest.strip_prefix(':')?)),
        },
        None => server.split_once(':').or(Some((server, ""))),
    }
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| UrlError("it is not UTF-8; write `%` as %25".into()))
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn in_home(name: &str) -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(name))
}

fn read_if_there(file: &Path) -> Result<String> {
    match fs::read(file) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(UrlError(format!("cannot read {}: {error}", file.display()))),
    }
}
