//! What a database's writers do with their items.

mod table;

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;

pub use self::table::IntoTable;
use super::checkpoints::CheckpointTable;
use super::tx::Tx;
use crate::connect::{AsIs, Failure, TransactionalSink};

pub struct EachItem<F>(pub(super) F);

impl<T, F> TransactionalSink<T, CheckpointTable> for EachItem<F>
where
    F: FnMut(&mut Tx<'_>, &T) -> Result<()> + Send,
{
    type Encoder = AsIs;

    fn open(&mut self) -> Result<AsIs> {
        Ok(AsIs)
    }

    fn write(
        &mut self,
        table: &mut CheckpointTable,
        batch: &VecDeque<T>,
        items: Range<usize>,
    ) -> Result<usize, Failure> {
        for (index, item) in batch.range(items).enumerate() {
            Tx::lend(table.connection()?, |tx| self.0(tx, item))
                .map_err(|error| Failure { error, item: Some(index) })?;
        }
        Ok(0)
    }
}
