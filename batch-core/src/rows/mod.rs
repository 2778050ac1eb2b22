//! Typed cells, and the bridge between them and serde, for every format that has columns.
//!
//! | To | Implement | Call |
//! |---|---|---|
//! | make items of rows | [`Cells`] | [`Mapping::read`] |
//! | make items of records with nested parts | [`Node`] | [`TreeMapping::read`] |
//! | keep cells in a file that has types of its own | | [`Schema`], [`write_in_order`], [`Type::scalar`], [`Type::cell`] |
//! | make rows of items | [`CellSink`] | [`write()`] |
//! | learn a type's columns with no item at hand | | [`schema`], [`Shape::of`] |
//!
//! A value arrives exactly, or there is a [`CellError`]. The bridge knows jiff's types and
//! `rust_decimal::Decimal`, though serde has no word for them.
//!
//! ```
//! use batch_core::rows::{Cell, Heading, Mapping};
//!
//! #[derive(serde::Deserialize)]
//! struct Sale { cents: u32, note: Option<String> }
//!
//! let names = ["Note".into(), "Cents".into()];
//! let mapping = Mapping::new::<Sale>(Heading { names: &names, ..Heading::default() })?;
//! let sale: Sale = mapping.read(&mut &[Cell::Null, Cell::Int(250)][..])?;
//! assert_eq!((sale.cents, sale.note), (250, None));
//! # batch_core::Result::<()>::Ok(())
//! ```

mod cell;
mod dates;
mod dynamic;
mod error;
mod field;
mod hidden;
mod inline;
mod json;
mod known;
mod mapping;
mod marks;
mod names;
mod numbers;
mod parts;
mod read;
mod shape;
mod spelling;
mod titles;
mod totals;
mod tree;
mod trial;
mod typed;
mod write;

pub use self::cell::Cell;
pub use self::dynamic::{TypedRow, Value};
pub use self::error::{CellError, Problem};
pub(crate) use self::field::{Field, forward_to_field};
pub use self::inline::Text;
pub use self::json::{JsonMapping, write_json};
pub use self::known::is_list;
pub use self::mapping::{Cells, Heading, Mapping};
pub(crate) use self::marks::NumberMarks;
pub use self::names::find_name;
pub use self::parts::Parts;
pub use self::shape::{Kind, Shape, schema};
pub use self::spelling::Spelling;
pub use self::titles::{Top, count_named, is_wider_header};
pub use self::totals::{is_totals, may_be_totals};
pub use self::tree::{Form, Memo, Node, TreeMapping, Wanted};
pub use self::typed::{Column, Scalar, Schema, TimeUnit, Type, in_order, write_in_order};
pub use self::write::{CellSink, Label, Name, write};
