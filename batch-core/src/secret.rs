//! Secrets, and keeping them out of everything that is stored or shown.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub(crate) const MASK: &str = "[secret]";
/// Anything shorter would match ordinary text everywhere.
const SHORTEST: usize = 4;
const LONGEST_COMMON: usize = 11;

const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Every spelling of every secret that this process has seen, longest first.
static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// A password, token or connection URL that is never stored or shown.
///
/// As a job's parameter it comes from the environment variable of the same name in capitals, or
/// the one in `#[param(env = "NAME")]`. Wherever its text turns up in an error or a log line
/// it is masked, and so is the password of a URL on its own.
///
/// ```
/// let url = batch_core::Secret::new("postgres://app:hunter2@db/ledger");
/// assert_eq!(format!("{url:?}"), "[secret]");
/// assert!(url.expose().starts_with("postgres://"));
/// ```
#[derive(Clone)]
pub struct Secret(Arc<str>);

impl Secret {
    /// Wraps `text`, and masks it from now on.
    pub fn new(text: impl AsRef<str>) -> Self {
        let text = text.as_ref();
        Self::masking(text, [Some(text.trim()), password_in(text)])
    }

    /// A URL of which only the password is masked, since messages name the rest.
    #[cfg(feature = "postgres")]
    pub(crate) fn url(text: &str) -> Self {
        Self::masking(text, [None, password_in(text)])
    }

    fn masking(text: &str, parts: [Option<&str>; 2]) -> Self {
        let mut known = KNOWN.write();
        for part in parts.into_iter().flatten() {
            let decoded = percent_decode_str(part).decode_utf8_lossy().into_owned();
            let encoded = utf8_percent_encode(part, IN_URLS).to_string();
            for spelling in [
                part.to_owned(),
                part.escape_debug().to_string(),
                decoded,
                encoded.replace("%20", "+"),
                encoded,
            ] {
                if spelling.len() >= SHORTEST && !known.contains(&spelling) {
                    known.push(spelling);
                }
            }
        }
        known.sort_by_key(|spelling| Reverse(spelling.len()));
        Self(text.into())
    }

    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// The password in a URL or a `key=value` connection string.
pub(crate) fn password_in(text: &str) -> Option<&str> {
    let in_authority = text.split("://").skip(1).find_map(|rest| {
        let (user, password) =
            rest.split_whitespace().next()?.rsplit_once('@')?.0.split_once(':')?;
        // People do not always escape their passwords, but `host:8080/@name` has none.
        let is_port = password
            .split_once(['/', '?', '#'])
            .is_some_and(|(port, _)| port.bytes().all(|byte| byte.is_ascii_digit()));
        (!user.contains(['/', '?', '#', '[']) && !is_port).then_some(password)
    });
    let in_pairs = || {
        let mut pairs = text.split(['?', '&', ';', ' ']).filter_map(|pair| pair.split_once('='));
        pairs
            .find(|(key, _)| {
                ["password", "passwd", "pwd", "sslpassword"]
                    .iter()
                    .any(|name| key.eq_ignore_ascii_case(name))
            })
            .map(|(_, value)| value)
    };
    in_authority.or_else(in_pairs).filter(|password| !password.is_empty())
}

pub(crate) fn any() -> bool {
    !KNOWN.read().is_empty()
}

/// Whether a secret is a mere word or number, which data may well have in it by chance.
fn is_common(secret: &str) -> bool {
    let all = |kind: fn(&u8) -> bool| secret.as_bytes().iter().all(kind);
    secret.len() <= LONGEST_COMMON && (all(u8::is_ascii_alphabetic) || all(u8::is_ascii_digit))
}

/// Whether data holds a secret beyond doubt: a common one counts only as the password of a URL.
pub(crate) fn is_in(bytes: &[u8]) -> bool {
    let has = |text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    KNOWN.read().iter().filter(|secret| has(secret)).any(|secret| {
        !is_common(secret) || has(&format!(":{secret}@")) || has(&format!("password={secret}"))
    })
}

/// As [`is_in`] for a value's CBOR, in which a whole string that is a common secret counts too.
pub(crate) fn is_in_value(cbor: &[u8]) -> bool {
    const SHORT_TEXT: u8 = 0x60;
    let is_a_string = |secret: &String| {
        memchr::memmem::find(
            cbor,
            &[&[SHORT_TEXT + secret.len() as u8], secret.as_bytes()].concat(),
        )
        .is_some()
    };
    is_in(cbor) || KNOWN.read().iter().filter(|secret| is_common(secret)).any(is_a_string)
}

pub(crate) fn mask(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    for secret in KNOWN.read().iter() {
        if text.contains(secret) {
            text = text.replace(secret, MASK).into();
        }
    }
    text
}

/// `text` in quotes for a message: masked, escaped, and cut to a readable length.
pub fn quoted(text: &str) -> String {
    // Masked first: a cut could leave half of a secret that nothing recognises.
    let text = mask(text);
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// An error and its causes on one line, masked.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    mask(&format!("{error:#}")).into_owned()
}
