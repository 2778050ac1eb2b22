//! The servers that a URL lists, each with its password.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::UrlError;
use super::settings::{Settings, in_home};

#[derive(Clone)]
pub struct Host {
    /// A host's name or a socket's folder. `hostaddr` alone gives none.
    pub name: Option<String>,
    address: Option<IpAddr>,
    pub port: u16,
    pub password: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Address {
    Tcp(SocketAddr),
    /// A folder, and the port in the socket's name.
    Unix(PathBuf, u16),
}

impl Host {
    pub fn all(settings: &Settings) -> Result<Vec<Self>, UrlError> {
        let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|of| settings.list(of));
        let count = names.len().max(addresses.len()).max(1);
        if ![&names, &addresses].iter().all(|list| [0, count].contains(&list.len()))
            || ![0, 1, count].contains(&ports.len())
        {
            return Err(UrlError("`host`, `hostaddr` and `port` must list as many servers".into()));
        }
        let host = |index: usize| {
            let [name, address, port] =
                [names.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                    .map(|item| item.copied().filter(|item| !item.is_empty()));
            let port = port.map_or(Ok(5432), |port| port.trim().parse());
            Ok(Self {
                name: name.or(address.is_none().then(usual_folder)).map(String::from),
                address: (address.map(str::parse).transpose())
                    .map_err(|_| UrlError("`hostaddr` is an IP address; use `host`".into()))?,
                port: port.map_err(|_| UrlError("a port is a number up to 65535".into()))?,
                password: settings.get("password").map(String::from),
            })
        };
        (0..count).map(host).collect()
    }

    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.as_ref().is_some_and(|name| name.starts_with('/'))
    }

    pub fn label(&self) -> String {
        self.name.clone().or(self.address.map(|address| address.to_string())).unwrap_or_default()
    }

    pub fn addresses(&self) -> io::Result<Vec<Address>> {
        match self.address {
            Some(address) => Ok(vec![Address::Tcp((address, self.port).into())]),
            None if self.is_socket() => Ok(vec![Address::Unix(self.label().into(), self.port)]),
            None => Ok((self.label(), self.port).to_socket_addrs()?.map(Address::Tcp).collect()),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.label() {
            address if address.contains(':') => write!(f, "[{address}]:{}", self.port),
            name => write!(f, "{}:{}", name.replace('/', "%2F"), self.port),
        }
    }
}

/// Where Linux distributions' servers have their socket, or else the one built from source.
fn usual_folder() -> &'static str {
    Some("/var/run/postgresql").filter(|folder| Path::new(folder).is_dir()).unwrap_or("/tmp")
}

/// Gives the hosts that lack a password the one in the password file. Fails with why a file that
/// exists was passed over, which matters only if a server asks for a password.
pub fn look_up_passwords(hosts: &mut [Host], settings: &Settings) -> Result<(), String> {
    let file = settings.get("passfile").map(PathBuf::from).or(in_home(".pgpass"));
    let Some((Ok(metadata), file)) = file.map(|file| (fs::metadata(&file), file)) else {
        return Ok(());
    };
    let shown = file.display();
    if !metadata.is_file() || metadata.permissions().mode() & 0o077 != 0 {
        return Err(format!("{shown} counts only if it is a file of mode 0600"));
    }
    let bytes = fs::read(&file).map_err(|error| format!("cannot read {shown}: {error}"))?;
    let text = String::from_utf8_lossy(&bytes);
    let user = settings.get("user").map(String::from).or_else(|| whoami::username().ok());
    let user = user.unwrap_or_default();
    let database = settings.get("dbname").unwrap_or(&user);
    for host in hosts.iter_mut().filter(|host| host.password.is_none()) {
        let (name, port) = (host.label(), host.port.to_string());
        let name = if name == usual_folder() { "localhost" } else { &name };
        let mut lines = text.lines().filter(|line| !line.starts_with('#'));
        let found = lines.find_map(|line| password_in(line, [name, &port, database, &user]));
        host.password = found.filter(|password| !password.is_empty());
    }
    Ok(())
}

fn password_in(mut line: &str, wanted: [&str; 4]) -> Option<String> {
    for wanted in wanted {
        let (field, rest) = first_field(line);
        if field != wanted && !line.starts_with("*:") {
            return None;
        }
        line = rest?;
    }
    Some(first_field(line).0)
}

/// Without its backslashes, and what follows its colon.
fn first_field(line: &str) -> (String, Option<&str>) {
    let (mut field, mut characters) = (String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}
