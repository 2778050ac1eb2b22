//! The stored form of the job's own values.

mod fingerprint;
mod json;

use std::any::type_name;

use anyhow::{Context, Result, anyhow, ensure};
pub(crate) use batch_store::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::fingerprint::{fingerprint, has_non_finite};
pub(crate) use self::json::to_json;
use crate::secret;

/// A value that can be kept in the store: anything that serde can write and read back.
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
    let checked = || {
        let stored = encode(value)?;
        ensure!(!secret::is_in_value(&stored.0), "it contains a secret");
        ensure!(
            fingerprint(&decode::<T>(&stored)?) == fingerprint(value),
            "it would come back changed (as `Some(None)` and `Some(())` do, or a value whose \
             `Serialize` and `Deserialize` disagree)"
        );
        Ok(stored)
    };
    checked().with_context(|| format!("cannot store this `{}`", type_name::<T>()))
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Value> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(|error| match error {
        ciborium::ser::Error::Value(message) => anyhow!(message),
        ciborium::ser::Error::Io(error) => error.into(),
    })?;
    Ok(Value(bytes))
}

pub(crate) fn decode<T: DeserializeOwned>(stored: &Value) -> Result<T> {
    // Types that parse a borrowed string need all of it in the scratch buffer.
    let mut scratch = vec![0; stored.0.len().max(16)];
    ciborium::from_reader_with_buffer(stored.0.as_slice(), &mut scratch).map_err(
        |error| match error {
            ciborium::de::Error::Semantic(_, message) => anyhow!(message),
            ciborium::de::Error::RecursionLimitExceeded => {
                anyhow!("it is nested over 256 levels deep")
            }
            other => anyhow!(other),
        },
    )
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
