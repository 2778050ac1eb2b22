//! Finding a server that suits among those that a URL lists, as libpq does.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_postgres::{Config, SimpleQueryMessage};

use super::hosts::{Address, Host, look_up_passwords};
use super::settings::{Settings, variable};
use super::stream::Handshake;
use super::tls::{Mode, Tls};
use super::{Client, Failure, UrlError, deadline};

/// What a session must be: a condition in SQL, and what is wrong if it does not hold.
#[derive(Clone, Copy)]
struct Demand(&'static str, &'static str);

const WRITABLE: Demand =
    Demand("current_setting('transaction_read_only') = 'off'", "the session is read-only");
const READ_ONLY: Demand =
    Demand("current_setting('transaction_read_only') = 'on'", "the session is not read-only");
const PRIMARY: Demand = Demand("NOT pg_catalog.pg_is_in_recovery()", "the server is a standby");
const STANDBY: Demand = Demand("pg_catalog.pg_is_in_recovery()", "the server is not a standby");

/// One round of all hosts for each demand.
type Rounds = &'static [Option<Demand>];

const TARGETS: &[(&str, Rounds)] = &[
    ("any", &[None]),
    ("read-write", &[Some(WRITABLE)]),
    ("read-only", &[Some(READ_ONLY)]),
    ("primary", &[Some(PRIMARY)]),
    ("standby", &[Some(STANDBY)]),
    ("prefer-standby", &[Some(STANDBY), None]),
];

const SESSION_VARIABLES: [(&str, &str); 3] =
    [("PGDATESTYLE", "datestyle"), ("PGGEQO", "geqo"), ("PGTZ", "timezone")];

/// Opens connections to the server that a URL names.
#[derive(Clone)]
pub struct Connector {
    /// What is the same for all hosts.
    config: Config,
    hosts: Vec<Host>,
    is_shuffled: bool,
    rounds: Rounds,
    tls: Arc<Tls>,
    options: Option<String>,
    has_ambient_options: bool,
    why_no_password_file: Option<String>,
}

impl Connector {
    /// Reads a `postgres://` URL. As with libpq, a service file, the `PG*` variables and the
    /// password file supply what it leaves out.
    pub fn new(url: &str) -> Result<Self, UrlError> {
        let settings = Settings::of(url)?;
        let mut hosts = Host::all(&settings)?;
        refuse_unmet_demands(&settings, &hosts)?;
        let order =
            settings.choice("load_balance_hosts", &[("disable", false), ("random", true)])?;
        Ok(Self {
            config: common_config(&settings)?,
            is_shuffled: order == Some(true),
            rounds: settings.choice("target_session_attrs", TARGETS)?.unwrap_or(&[None]),
            tls: Arc::new(Tls::new(&settings, !hosts.iter().all(Host::is_socket))?),
            options: settings.get("options").map(String::from),
            has_ambient_options: settings.has_ambient_options,
            why_no_password_file: look_up_passwords(&mut hosts, &settings).err(),
            hosts,
        })
    }

    /// The passwords that it may use, wherever they came from.
    pub fn passwords(&self) -> impl Iterator<Item = &str> {
        let all = self.hosts.iter().map(|host| &host.password).chain([&self.tls.key_password]);
        all.filter_map(Option::as_deref)
    }

    /// A standby has stale records and locks of its own. A read-only role may still look.
    pub(super) fn for_store(self) -> Self {
        Self { rounds: &[Some(WRITABLE), Some(PRIMARY)], ..self }
    }

    /// As it would be without `PGOPTIONS`, if that makes a difference.
    pub(super) fn without_ambient_options(&self) -> Option<Self> {
        self.has_ambient_options.then(|| Self { options: None, ..self.clone() })
    }

    /// A new connection. This blocks, so it must not be called from async code.
    pub fn connect(&self) -> Result<Client, Failure> {
        let mut failures = Vec::new();
        for &demand in self.rounds {
            failures.clear();
            let mut has_met_any = false;
            for host in self.in_order(self.hosts.iter().collect()) {
                let addresses = host.addresses().unwrap_or_else(|error| {
                    failures.push((host, Failure::passing(error)));
                    Vec::new()
                });
                for address in self.in_order(addresses) {
                    let (this, to) = (self.clone(), (host.clone(), address.clone()));
                    let limit = self.config.get_connect_timeout().copied();
                    match deadline::within(limit, &address, move || this.attempt(&to, demand)) {
                        Ok(Ok(client)) => return Ok(client),
                        Ok(Err(Demand(_, unmet))) => {
                            has_met_any = true;
                            failures.push((host, Failure::passing(unmet)));
                        }
                        Err(failure) if failure.is_passing => failures.push((host, failure)),
                        Err(failure) => return Err(self.summary(vec![(host, failure)])),
                    }
                }
            }
            if !has_met_any {
                break;
            }
        }
        Err(self.summary(failures))
    }

    fn in_order<T>(&self, items: Vec<T>) -> impl Iterator<Item = T> {
        let (random, mut items) = (RandomState::new(), Vec::from_iter(items.into_iter().zip(0..)));
        if self.is_shuffled {
            items.sort_by_key(|(_, index): &(T, u32)| random.hash_one(index));
        }
        items.into_iter().map(|(item, _)| item)
    }

    fn summary(&self, failures: Vec<(&Host, Failure)>) -> Failure {
        let line = |(host, failure): &(&Host, Failure)| match self.hosts.len() {
            1 => failure.to_string(),
            _ => format!("{host}: {failure}"),
        };
        let mut lines: Vec<_> = failures.iter().map(line).collect();
        lines.dedup();
        Failure {
            message: lines.join("; "),
            is_passing: failures.iter().all(|(_, failure)| failure.is_passing),
            code: failures.into_iter().find_map(|(_, failure)| failure.code),
        }
    }

    /// A session, or the demand that the server does not meet.
    fn attempt(
        &self,
        (host, address): &(Host, Address),
        demand: Option<Demand>,
    ) -> Result<Result<Client, Demand>, Failure> {
        let mut client = self.log_in(host, address).map_err(|mut failure| {
            if host.password.is_none() && failure.message.contains("password missing") {
                failure.message = "the server asks for a password; give it in the URL, \
                                   PGPASSWORD or ~/.pgpass"
                    .into();
                failure
                    .message
                    .extend(self.why_no_password_file.iter().flat_map(|why| ["; ", why]));
            }
            failure
        })?;
        if let Some(demand @ Demand(condition, _)) = demand {
            let answer = client.run(async |session| {
                session.simple_query(&format!("SELECT WHERE {condition}")).await
            })?;
            if !answer.iter().any(|message| matches!(message, SimpleQueryMessage::Row(_))) {
                return Ok(Err(demand));
            }
        }
        for (name, setting) in SESSION_VARIABLES {
            if let Some(value) =
                variable(name).filter(|value| !value.eq_ignore_ascii_case("default"))
            {
                client.execute("SELECT set_config($1, $2, false)", &[&setting, &value])?;
            }
        }
        Ok(Ok(client))
    }

    fn log_in(&self, host: &Host, address: &Address) -> Result<Client, Failure> {
        let (mut config, mut mode) = (self.config.clone(), self.tls.mode);
        match address {
            Address::Tcp(address) => {
                let ip = address.ip();
                config.host(ip.to_string()).hostaddr(ip).port(address.port());
            }
            Address::Unix(folder, port) => {
                config.host_path(folder).port(*port);
                mode = Mode::Disable;
            }
        }
        if let Some(password) = &host.password {
            config.password(password);
        }
        if let Some(options) = &self.options {
            config.options(options);
        }
        let handshake =
            Handshake { tls: self.tls.clone(), host: host.name.clone(), has_begun: Arc::default() };
        let mut open = |mode| Client::connect(config.ssl_mode(mode), handshake.clone());
        let (first, second) = match mode {
            Mode::Disable => return open(SslMode::Disable),
            Mode::Allow => (SslMode::Disable, SslMode::Prefer),
            Mode::Prefer => (SslMode::Prefer, SslMode::Disable),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => return open(SslMode::Require),
        };
        open(first).or_else(|failure| {
            // Either pg_hba.conf may want it the other way, or the handshake has failed.
            let (was_tls, is_denied) =
                (handshake.has_begun.load(Relaxed), failure.is_of_class("28"));
            let is_worth_it = match mode {
                Mode::Allow => is_denied,
                _ => was_tls && (is_denied || failure.code.is_none()),
            };
            if !is_worth_it {
                return Err(failure);
            }
            open(second).map_err(|again| match again.message == failure.message {
                true => again,
                false => Failure {
                    message: format!("{failure}; then {again}"),
                    is_passing: failure.is_passing || again.is_passing,
                    ..again
                },
            })
        })
    }
}

fn common_config(settings: &Settings) -> Result<Config, UrlError> {
    let mut config = Config::new();
    let seconds = |name, default| {
        Ok(settings.positive(name, default)?.map(|seconds| Duration::from_secs(seconds.into())))
    };
    if let Some(user) = settings.get("user") {
        config.user(user);
    }
    if let Some(database) = settings.get("dbname") {
        config.dbname(database);
    }
    let name = settings.get("application_name").or(settings.get("fallback_application_name"));
    config.application_name(name.unwrap_or("batch"));
    if let Some(limit) = seconds("connect_timeout", 10)? {
        config.connect_timeout(limit);
    }
    config.keepalives(settings.positive("keepalives", 1)?.is_some());
    if let Some(idle) = seconds("keepalives_idle", 10)? {
        config.keepalives_idle(idle);
    }
    if let Some(interval) = seconds("keepalives_interval", 5)? {
        config.keepalives_interval(interval);
    }
    if let Some(count) = settings.positive("keepalives_count", 4)? {
        config.keepalives_retries(count);
    }
    if let Some(millis) = settings.positive("tcp_user_timeout", 30_000)? {
        config.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = settings.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    let ways = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    if let Some(way) = settings.choice("sslnegotiation", &ways)? {
        config.ssl_negotiation(way);
    }
    Ok(config)
}

/// To go on without these checks would be less safe than was asked for.
fn refuse_unmet_demands(settings: &Settings, hosts: &[Host]) -> Result<(), UrlError> {
    let gss = [("disable", false), ("prefer", false), ("require", true)];
    let needs_gss = settings.choice("gssencmode", &gss)? == Some(true);
    let problem = if needs_gss && !hosts.iter().all(Host::is_socket) {
        "gssencmode=require is not supported; encrypt with sslmode=verify-full"
    } else if settings.get("requirepeer").is_some() && hosts.iter().any(Host::is_socket) {
        "`requirepeer` is not supported; keep the socket in a folder that only the server can write"
    } else if settings.get("require_auth").is_some() {
        "`require_auth` is not supported; channel_binding=require demands SCRAM"
    } else {
        return Ok(());
    };
    Err(UrlError(problem.into()))
}

impl Connector {
    /// The settings that may lead to another schema, or to another of the hosts.
    pub fn choices(&self) -> String {
        let demands: Vec<_> = self.rounds.iter().flatten().map(|demand| demand.0).collect();
        format!("{} {}", self.options.as_deref().unwrap_or_default(), demands.join(" "))
    }
}

/// The URL without its password and options.
impl fmt::Display for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        let database = self.config.get_dbname().unwrap_or_default();
        write!(f, "postgres://{user}{}/{database}", hosts.join(","))
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
