//! The streamed array is accepted exactly when serde_json accepts the whole file, with the same values.
#![no_main]

use batch_core::prelude::*;
use batch_fuzz::{file_of, is_marked, read_all};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = file_of(bytes);
    read_all(JsonLines::read::<Value>(&file));
    read_all(Json::read::<Value>(&file).at("a/b"));
    let ours = read_all(Json::read::<Value>(&file));

    // The oracle spends one of its levels of nesting on the array itself.
    let may_be_deep = bytes.iter().filter(|byte| b"[{".contains(byte)).count() > 120;
    if !is_marked(bytes) && !may_be_deep && !bytes.trim_ascii_start().starts_with(b"{") {
        assert_eq!(ours, serde_json::from_slice(bytes).ok());
    }
});
