//! What a database's writers do with their items.

mod each;
mod table;
mod witness;

pub use self::each::EachItem;
pub use self::table::IntoTable;
