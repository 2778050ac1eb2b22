//! The stored form of the job's own values.

mod fingerprint;
mod hidden;
mod json;
pub(crate) mod packed;

use std::any::type_name;
use std::io::{self, Write};

use anyhow::{Context, Result, anyhow, ensure};
pub(crate) use batch_store::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::fingerprint::omits_a_field;
pub(crate) use self::fingerprint::{fingerprint, has_non_finite};
use self::hidden::{Found, Inspected};
pub(crate) use self::json::{to_brief_json, to_json};
use crate::secret;

/// The most that a user's value may take when encoded. Saving one needs several times as much memory.
const LARGEST_MB: usize = 100;

/// A CBOR tag of our own, ahead of a state of which serde skips a field.
const PARTIAL: [u8; 5] = *b"\xdapart";

/// A value that can be kept in the store: anything that serde can write and read back, up to 100 MB.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored",
    label = "a resumed job gets this value back from the store",
    note = "use an owned type with `#[derive(Serialize, Deserialize)]`"
)]
pub trait Storable: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Storable for T {}

/// Encodes a user's value, or fails if it would not come back exactly.
pub(crate) fn store<T: Storable>(value: &T) -> Result<Value> {
    store_with(value, decode)
}

/// The same for a state, which lives on beside its stored form and may have more than that.
pub(crate) fn store_state<T: Storable>(state: &T) -> Result<Value> {
    let mut is_partial = false;
    let mut stored = store_with(state, |stored| {
        decode(stored).map(|Inspected(copy, found)| {
            is_partial =
                found == Found::Yes || (found == Found::UnlessOmitted && !omits_a_field(state));
            copy
        })
    })?;
    if is_partial {
        stored.0.splice(..0, PARTIAL);
    }
    Ok(stored)
}

/// Whether a state would come back without one of its fields.
pub(crate) fn is_partial(state: &Value) -> bool {
    state.0.starts_with(&PARTIAL)
}

fn store_with<T: Storable>(value: &T, read: impl FnOnce(&Value) -> Result<T>) -> Result<Value> {
    let checked = || {
        let stored = trimmed(encode_into(value, Limited::new(Vec::new()))?.out);
        ensure!(!secret::is_in_value(&stored.0), "it contains a secret");
        ensure!(
            fingerprint(&read(&stored)?) == fingerprint(value),
            "it would come back changed (as `Some(None)` and `Some(())` do, or a value whose \
             `Serialize` and `Deserialize` disagree)"
        );
        Ok(stored)
    };
    checked().with_context(|| format!("cannot store this `{}`", type_name::<T>()))
}

/// Fails if `value` is too large to store.
pub(crate) fn check_size<T: Storable>(value: &T) -> Result<()> {
    let checked = encode_into(value, Limited::new(io::sink())).map(drop);
    checked.with_context(|| format!("cannot store this `{}`", type_name::<T>()))
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Value> {
    encode_into(value, Vec::new()).map(trimmed)
}

fn trimmed(mut bytes: Vec<u8>) -> Value {
    bytes.shrink_to(1 << 20);
    Value(bytes)
}

fn encode_into<T: Serialize + ?Sized, W: Write>(value: &T, mut out: W) -> Result<W> {
    ciborium::into_writer(value, &mut out).map_err(|error| match error {
        ciborium::ser::Error::Value(message) => anyhow!(message),
        // Not as an I/O error, which might pass.
        ciborium::ser::Error::Io(error) => anyhow!(error.to_string()),
    })?;
    Ok(out)
}

/// Fails before it grows beyond the limit.
struct Limited<W> {
    out: W,
    room: usize,
}

impl<W> Limited<W> {
    fn new(out: W) -> Self {
        Self { out, room: LARGEST_MB * 1_000_000 }
    }
}

impl<W: Write> Write for Limited<W> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.room {
            return Err(io::Error::other(format!(
                "it takes more than the limit of {LARGEST_MB} MB; write the data to a file or a \
                 table and keep its name, or total sorted input with `group_by`"
            )));
        }
        self.room -= bytes.len();
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn decode<T: DeserializeOwned>(stored: &Value) -> Result<T> {
    // Types that parse a borrowed string need all of it in the scratch buffer.
    let mut scratch = vec![0; stored.0.len().max(16)];
    let bytes = stored.0.strip_prefix(&PARTIAL).unwrap_or(&stored.0);
    ciborium::from_reader_with_buffer(bytes, &mut scratch).map_err(|error| match error {
        ciborium::de::Error::Semantic(_, message) => anyhow!(message),
        ciborium::de::Error::RecursionLimitExceeded => {
            anyhow!("it is nested over 256 levels deep")
        }
        other => anyhow!(other),
    })
}

/// A number that nothing else has, in any process. It comes from the system's generator, as the
/// standard library's hash maps need it to.
pub(crate) fn random_id() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a random number generator");
    u128::from_le_bytes(bytes)
}

/// A value as JSON, for a message.
pub(crate) fn show(value: &impl Serialize) -> serde_json::Value {
    encode(value).map(|stored| to_json(&stored)).unwrap_or_default()
}
