//! No schema and no block makes the Avro reader panic or run away.
#![no_main]

use batch_avro::Avro;
use batch_core::rows::TypedRow;
use batch_fuzz::{file_of, read_all};

const SCHEMA: &str = r#"{"type":"record","name":"R","fields":[{"name":"a","type":["null","R","string","float",
{"type":"array","items":["R","null"]},{"type":"map","values":{"type":"long","logicalType":"timestamp-millis"}},
{"type":"bytes","logicalType":"decimal","scale":2},{"type":"enum","name":"E","symbols":["x"]}]}]}"#;

fn sized(bytes: &[u8]) -> Vec<u8> {
    let len = bytes.len() << 1;
    [&[len as u8 | 0x80, (len >> 7) as u8 | 0x80, (len >> 14) as u8], bytes].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = |schema: &[u8], block: &[u8]| {
        let header =
            [&b"Obj\x01\x02"[..], &sized(b"avro.schema"), &sized(schema), &[0; 17]].concat();
        file_of(&[&header[..], &[2], &sized(block), &[0; 16]].concat())
    };
    for file in [file(SCHEMA.as_bytes(), bytes), file(bytes, &[0]), file_of(bytes)] {
        read_all(Avro::read::<TypedRow>(&file));
    }
});
