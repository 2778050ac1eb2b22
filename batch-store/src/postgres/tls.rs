//! libpq's `sslmode` and certificate options. Chains are left to OpenSSL, as libpq leaves them, so
//! that the two agree on which certificates are good.

use std::error::Error;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{
    self, Ssl, SslContextBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion,
};
use openssl::x509::X509Ref;
use openssl::x509::store::X509Lookup;
use openssl::x509::verify::X509VerifyFlags;

use super::UrlError;
use super::settings::{Settings, in_home};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: &[(&str, Mode)] = &[
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

const VERSIONS: &[(&str, SslVersion)] = &[
    ("TLSv1", SslVersion::TLS1),
    ("TLSv1.1", SslVersion::TLS1_1),
    ("TLSv1.2", SslVersion::TLS1_2),
    ("TLSv1.3", SslVersion::TLS1_3),
];

/// As `sslrootcert`, the authorities that OpenSSL trusts by default.
const SYSTEM: &str = "system";

/// The files are read anew for each connection, so a daemon sees a renewed certificate.
pub struct Tls {
    pub mode: Mode,
    roots: Option<String>,
    revoked: Option<String>,
    revoked_folder: Option<String>,
    /// The client's certificate and key.
    identity: Option<(String, String)>,
    pub key_password: Option<String>,
    versions: (SslVersion, Option<SslVersion>),
    sends_name: bool,
}

impl Tls {
    /// Over sockets alone there is no TLS, whatever the settings say.
    pub fn new(settings: &Settings, uses_tcp: bool) -> Result<Self, UrlError> {
        let is_system = settings.get("sslrootcert") == Some(SYSTEM);
        let mode = match settings.choice("sslmode", MODES)? {
            _ if !uses_tcp => Mode::Disable,
            Some(mode) => mode,
            None if is_system => Mode::VerifyFull,
            None if settings.get("requiressl") == Some("1") => Mode::Require,
            None => Mode::Prefer,
        };
        // libpq passes over a file that is named and missing, so that a typo turns a check off.
        let file = |name: &str, usual: Option<&str>| match settings.get(name) {
            _ if mode == Mode::Disable => Ok(None),
            Some(path) => (fs::metadata(path).map(|_| Some(path.to_owned())))
                .map_err(|error| UrlError(format!("cannot read {path}, its `{name}`: {error}"))),
            None => Ok((usual.and_then(|usual| in_home(&format!(".postgresql/{usual}"))))
                .filter(|path| path.exists())
                .and_then(|path| path.to_str().map(String::from))),
        };
        let roots =
            if is_system { Some(SYSTEM.into()) } else { file("sslrootcert", Some("root.crt"))? };
        // Anybody can get a certificate from a public authority, for a name of their own.
        if is_system && ![Mode::Disable, Mode::VerifyFull].contains(&mode) {
            let problem = "any `sslmode` but verify-full needs a file as `sslrootcert`";
            return Err(UrlError(problem.into()));
        } else if roots.is_none() && mode >= Mode::VerifyCa {
            return Err(UrlError(
                "this `sslmode` needs a root certificate: give sslrootcert=FILE or, with \
                 verify-full and a public authority, sslrootcert=system"
                    .into(),
            ));
        }
        let sends = settings.choice("sslcertmode", &[("disable", false), ("allow", true)])?;
        let identity = match file("sslcert", Some("postgresql.crt"))? {
            Some(certificate) if sends != Some(false) => {
                let missing = || UrlError(format!("give the key of {certificate} as `sslkey`"));
                let key = file("sslkey", Some("postgresql.key"))?.ok_or_else(missing)?;
                Some((certificate, key))
            }
            _ => None,
        };
        let revoked_folder = file("sslcrldir", None)?;
        Ok(Self {
            mode,
            roots,
            revoked: file("sslcrl", revoked_folder.is_none().then_some("root.crl"))?,
            revoked_folder,
            identity,
            key_password: settings.get("sslpassword").map(String::from),
            versions: (
                settings
                    .choice("ssl_min_protocol_version", VERSIONS)?
                    .unwrap_or(SslVersion::TLS1_2),
                settings.choice("ssl_max_protocol_version", VERSIONS)?,
            ),
            sends_name: settings.positive("sslsni", 1)?.is_some(),
        })
    }

    pub fn is_verifying(&self) -> bool {
        self.roots.is_some()
    }

    pub fn session(&self, host: Option<&str>) -> Outcome<Ssl> {
        let mut context = SslContextBuilder::new(SslMethod::tls_client())?;
        // A write that would block is repeated from a buffer that may have moved and grown.
        context.set_mode(
            ssl::SslMode::ACCEPT_MOVING_WRITE_BUFFER | ssl::SslMode::ENABLE_PARTIAL_WRITE,
        );
        context.set_min_proto_version(Some(self.versions.0))?;
        if let Some(version) = self.versions.1 {
            context.set_max_proto_version(Some(version))?;
        }
        context.set_alpn_protos(b"\x0apostgresql")?;
        if let Some(roots) = &self.roots {
            self.trust(&mut context, roots)?;
        }
        if let Some((certificate, key)) = &self.identity {
            context.set_certificate_chain_file(certificate).map_err(unreadable(certificate))?;
            self.use_key(&mut context, key).map_err(unreadable(key))?;
        }
        let mut session = Ssl::new(&context.build())?;
        if let Some(name) = host.filter(|host| self.sends_name && host.parse::<IpAddr>().is_err()) {
            session.set_hostname(name)?;
        }
        Ok(session)
    }

    fn trust(&self, context: &mut SslContextBuilder, roots: &str) -> Outcome<()> {
        context.set_verify(SslVerifyMode::PEER);
        match roots {
            SYSTEM => context.set_default_verify_paths()?,
            file => context.set_ca_file(file).map_err(unreadable(file))?,
        }
        let store = context.cert_store_mut();
        if let Some(file) = &self.revoked {
            let lookup = store.add_lookup(X509Lookup::file())?;
            lookup.load_crl_file(file, SslFiletype::PEM).map_err(unreadable(file))?;
        }
        if let Some(folder) = &self.revoked_folder {
            store.add_lookup(X509Lookup::hash_dir())?.add_dir(folder, SslFiletype::PEM)?;
        }
        if self.revoked.is_some() || self.revoked_folder.is_some() {
            store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
        }
        Ok(())
    }

    fn use_key(&self, context: &mut SslContextBuilder, file: &str) -> Outcome<()> {
        let metadata = Path::new(file).metadata()?;
        if metadata.mode() & if metadata.uid() == 0 { 0o037 } else { 0o077 } != 0 {
            return Err("others have access; give it mode 0600, or 0640 if root owns it".into());
        }
        // Without any password, OpenSSL would ask at the terminal.
        let (bytes, password) = (fs::read(file)?, self.key_password.as_deref().unwrap_or_default());
        let key = PKey::private_key_from_pem_passphrase(&bytes, password.as_bytes())
            .or_else(|_| PKey::private_key_from_der(&bytes))
            .map_err(|_| "it is no private key, or needs another `sslpassword`")?;
        context.set_private_key(&key)?;
        Ok(context.check_private_key()?)
    }
}

fn unreadable<E: std::fmt::Display>(file: &str) -> impl Fn(E) -> String {
    move |error| format!("cannot use {file}: {error}")
}

/// The common name counts only if there is no alternative name of the host's kind.
pub fn check_name(certificate: &X509Ref, host: &str) -> Result<(), String> {
    let (mut names, mut addresses) = (Vec::new(), Vec::new());
    for alternative in certificate.subject_alt_names().iter().flatten() {
        names.extend(alternative.dnsname().map(String::from));
        addresses.extend(alternative.ipaddress().and_then(|bytes| {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
        }));
    }
    let address = host.parse::<IpAddr>().ok();
    if if address.is_some() { addresses.is_empty() } else { names.is_empty() } {
        let common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
        names.extend(common.map(|name| String::from_utf8_lossy(name.data().as_slice()).into()));
    }
    let is_ours = |name: &String| match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => {
            !label.is_empty() && !domain.is_empty() && domain.eq_ignore_ascii_case(rest)
        }
        _ => name.eq_ignore_ascii_case(host),
    };
    if names.iter().any(is_ours) || address.is_some_and(|address| addresses.contains(&address)) {
        return Ok(());
    }
    names.extend(addresses.iter().map(IpAddr::to_string));
    Err(format!(
        "the certificate is for {names:?} and not for {host}; give one of those as `host`, with \
         `hostaddr` if it does not resolve"
    ))
}
