//! XML files of any size, in and out, for [batch-core](batch_core).
//!
//! A record is a repeated element. A field's name is a path from there, so a flat struct can take what it
//! needs from a deep document.
//!
//! ```
//! use batch_core::prelude::*;
//! use batch_xml::Xml;
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Entry {
//!     #[serde(rename(deserialize = "../Account"))]
//!     account: String,
//!     #[serde(rename(deserialize = "Amount/@Ccy"))]
//!     currency: String,
//! }
//!
//! # let folder = tempfile::tempdir()?;
//! # let (input, output) = (folder.path().join("in.xml"), folder.path().join("out.csv"));
//! std::fs::write(&input, r#"<Stmt><Account>17</Account><Ntry><Amount Ccy="EUR">5</Amount></Ntry></Stmt>"#)?;
//! Xml::read::<Entry>(&input, "Stmt/Ntry").write(Csv::create(&output))?;
//! assert_eq!(std::fs::read_to_string(&output)?, "account,currency\n17,EUR\n");
//! # Result::<()>::Ok(())
//! ```

mod element;
mod frame;
mod names;
mod read;
mod scan;
mod tree;
mod write;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use batch_core::io::{FileReader, FileWriter, Totals};
use batch_core::rows::TreeMapping;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::write::XmlOutput;

/// XML files, through serde.
#[derive(Clone, Debug)]
pub struct Xml {
    records: String,
    /// Each prefix with its URI.
    namespaces: Vec<(String, String)>,
    ignores_namesakes: bool,
    /// All of a reader's decoders share it, and there is one for each parent of records.
    mapping: OnceLock<Arc<TreeMapping>>,
}

impl Xml {
    /// Reads each element at the end of the path `records` as a `T`. The path may start at any depth, as
    /// `Stmt/Ntry` does.
    pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>, records: &str) -> FileReader<T, Self> {
        FileReader::new(
            path,
            Self {
                records: records.into(),
                namespaces: Vec::new(),
                ignores_namesakes: false,
                mapping: OnceLock::new(),
            },
        )
    }

    /// Writes each item as the element at the end of the path `records`, which starts with the root, as
    /// `payments/payment` does.
    pub fn create<T: Serialize>(path: impl AsRef<Path>, records: &str) -> FileWriter<T, XmlOutput> {
        FileWriter::new(path, XmlOutput::new(records))
    }
}

/// The options of [`Xml::read`].
pub trait XmlReader {
    /// Lets paths have names such as `prefix:Id`, which then match only in this namespace, whatever the file
    /// calls it. A name without a prefix matches in any.
    fn namespace(self, prefix: &str, uri: &str) -> Self;

    /// Confirms that elements with the records' name are no records if they are deeper inside the parent, or in a
    /// record. By default they fail the step.
    fn ignore_namesakes(self) -> Self;
}

impl<T> XmlReader for FileReader<T, Xml> {
    fn namespace(self, prefix: &str, uri: &str) -> Self {
        self.with_format(|xml| xml.namespaces.push((prefix.into(), uri.into())))
    }

    fn ignore_namesakes(self) -> Self {
        self.with_format(|xml| xml.ignores_namesakes = true)
    }
}

/// The options of [`Xml::create`].
pub trait XmlWriter {
    /// Declares a namespace on the root. The prefix of the default one is `""`.
    fn namespace(self, prefix: &str, uri: &str) -> Self;

    /// Puts the fields of what `header` makes before the records. Their paths start inside the root, and the
    /// totals are those of all that follows.
    fn header<H: Serialize>(self, header: impl Fn(&Totals) -> H + Send + 'static) -> Self;
}

impl<T> XmlWriter for FileWriter<T, XmlOutput> {
    fn namespace(self, prefix: &str, uri: &str) -> Self {
        self.with_format(|xml| xml.namespaces.push((prefix.into(), uri.into())))
    }

    fn header<H: Serialize>(self, header: impl Fn(&Totals) -> H + Send + 'static) -> Self {
        self.opening_with(move |xml, totals| xml.open(Some(&header(totals))))
    }
}
