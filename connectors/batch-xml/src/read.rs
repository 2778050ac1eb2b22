//! XML as a text format.

use std::sync::{Arc, OnceLock};

use batch_core::connect::format::{Decoder, Encoding, Framer, Head, ReadFormat, Record, Sniffed};
use batch_core::connect::{Unskippable, Wrapping};
use batch_core::rows::{Kind, Shape, Spelling, TreeMapping};
use batch_core::{Result, ensure};
use serde::de::DeserializeOwned;

use crate::Xml;
use crate::element::Document;
use crate::frame::{Place, REJECTS_MARK};
use crate::names::{is_alike, split};
use crate::scan::name;
use crate::tree::Tree;

impl<T: DeserializeOwned> ReadFormat<T> for Xml {
    type Dialect = Place;
    type Decoder = XmlDecoder;

    fn can_frame(&self, _: &'static Encoding) -> bool {
        false
    }

    fn named_encoding<'a>(&self, start: &'a [u8]) -> Option<&'a str> {
        let declaration =
            start.strip_prefix(b"<?xml")?.utf8_chunks().next()?.valid().split("?>").next()?;
        declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1).filter(|label| {
            // If it were, the declaration could not have been read like this.
            !label.to_ascii_uppercase().starts_with("UTF-16")
        })
    }

    fn sniff(&self, head: &Head) -> Result<Sniffed<Place>> {
        let place = Place::new(self, &self.mapping::<T>().names())?;
        Ok(Sniffed { wrapping: wrapping(place.clone(), head), dialect: place, len: 0 })
    }

    fn decoder(&self, place: &Place, _: &Spelling, _: &[String]) -> Result<XmlDecoder> {
        Ok(XmlDecoder {
            mapping: self.mapping::<T>().clone(),
            namespaces: self.namespaces.clone(),
            refuses_namesakes: !self.ignores_namesakes && self.is_struct_without_namesakes::<T>(),
            context: place.context(),
            ancestors: OnceLock::new(),
        })
    }
}

impl Xml {
    fn is_struct_without_namesakes<T: DeserializeOwned>(&self) -> bool {
        let own = split(self.records.trim_matches('/').rsplit('/').next().unwrap_or_default()).1;
        let reads_it =
            |path: &&str| path.split('/').next().is_some_and(|first| is_alike(split(first).1, own));
        matches!(Shape::of::<T>().kind, Kind::Struct(fields) if !fields.iter().any(reads_it))
    }

    fn mapping<T: DeserializeOwned>(&self) -> &Arc<TreeMapping> {
        self.mapping.get_or_init(|| Arc::new(TreeMapping::new::<T>(None, &[])))
    }
}

/// The elements around the first record, as far as the `head` has them.
fn wrapping(mut place: Place, head: &Head) -> Wrapping {
    let mut rest = head.bytes;
    while !rest.is_empty()
        && let Ok(Some(frame)) = place.frame(rest, head.whole)
        && frame.blank
    {
        place = place.after(&rest[..frame.len]).ok().flatten().unwrap_or(place);
        rest = &rest[frame.len..];
    }
    let mark = if place.wants_ancestors() { REJECTS_MARK } else { "" };
    let ends = place.tags().rev().map(|tag| format!("</{}>", name(tag.as_bytes())));
    Wrapping {
        before: format!("{mark}{}\n", String::from_iter(place.tags())).into(),
        between: "\n".into(),
        after: format!("\n{}\n", String::from_iter(ends)).into(),
    }
}

pub struct XmlDecoder {
    mapping: Arc<TreeMapping>,
    namespaces: Vec<(String, String)>,
    /// Whether a record inside a record would be lost.
    refuses_namesakes: bool,
    context: String,
    /// Made of that by a worker, and only if a record follows.
    ancestors: OnceLock<Result<Tree, String>>,
}

impl<T: DeserializeOwned> Decoder<T> for XmlDecoder {
    type Scratch = Tree;

    fn decode(&self, record: Record, tree: &mut Tree) -> Result<T> {
        let ancestors = self.ancestors.get_or_init(|| {
            let mut tree = Tree::default();
            tree.parse(&self.context)
                .map(|()| tree)
                .map_err(|error| format!("in an element around this record: {error}"))
        });
        let ancestors = ancestors.as_ref().map_err(|problem| Unskippable(problem.clone()))?;
        tree.parse(&record.text()?)?;
        ensure!(
            tree.open.is_none() && !tree.parts.is_empty(),
            Unskippable("this record is not well-formed".into())
        );
        ensure!(
            !self.refuses_namesakes || tree.children(0).all(|child| tree.parts[child].is_attribute || tree.name(child) != tree.name(0)),
            Unskippable("this record has another in it, which no field reads; move its end tag, or add `.ignore_namesakes()`".into())
        );
        self.mapping.read(Document { record: tree, ancestors, namespaces: &self.namespaces }.root())
    }
}
