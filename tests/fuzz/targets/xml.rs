//! No file makes the XML reader panic, and it finds the records that another parser does.
#![no_main]

use batch_core::rows::Value;
use batch_fuzz::{file_of, is_marked, read_all};
use batch_xml::{Xml, XmlReader};

#[derive(serde::Deserialize)]
struct Record {
    #[serde(rename = "../c")]
    _c: Vec<Value>,
    #[serde(rename = "p:d/@e")]
    _e: Option<u8>,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = file_of(&[b"<r>", bytes, b"</r>"].concat());
    read_all(Xml::read::<Record>(&file, "a/p:b").namespace("p", "u"));
    read_all(Xml::read::<Value>(&file_of(bytes), "b"));
    let ours = read_all(Xml::read::<Value>(&file, "r/b"));
    let text = std::fs::read_to_string(&file).unwrap_or_default();
    let is_plain = !is_marked(bytes)
        && !text.contains(['B', '_', '-', ':'])
        && text.matches("<r").count() == 1
        && text.is_ascii();
    if let (Some(ours), Ok(theirs), true) = (ours, roxmltree::Document::parse(&text), is_plain) {
        assert_eq!(
            ours.len(),
            theirs.root_element().children().filter(|child| child.tag_name().name() == "b").count()
        );
    }
});
