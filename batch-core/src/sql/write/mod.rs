//! A database as the destination of a pipeline.

mod narrow;
mod table;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use batch_store::Value;

use self::narrow::{SqlTarget, Statements};
use self::table::{TableEncoder, TableStatements};
use super::driver::{Connection, Failure};
use super::ledger::{Ledger, Writes};
use super::pool::Pool;
use super::tx::Tx;
use crate::pipeline::ends::vec::{Keep, Kept};
use crate::pipeline::parts::{Destination, Opening, Part, Recovery};
use crate::pipeline::workers::lane::Origin;

/// A [`Destination`] that writes each item to a database exactly once.
///
/// It commits about every 100 ms. In a plain call, as in a unit test, there is nothing to resume,
/// so there it is always [`atomic`](Self::atomic).
#[must_use = "nothing is written until it is given to a pipeline's `write`"]
pub struct SqlWriter<How> {
    ledger: Arc<Ledger>,
    how: How,
}

pub struct IntoTable {
    pub(super) table: String,
    pub(super) key: Option<Vec<String>>,
}

pub struct EachItem<F>(pub(super) F);

impl<How> SqlWriter<How> {
    pub(super) fn new(pool: Arc<Pool>, writes: Writes, how: How) -> Self {
        Self { ledger: Arc::new(Ledger::new(pool, false, writes)), how }
    }

    /// Writes all or nothing, in one transaction. A restart begins at the top.
    pub fn atomic(self) -> Self {
        Self {
            ledger: Arc::new(Ledger::new(
                self.ledger.pool.clone(),
                true,
                self.ledger.writes.clone(),
            )),
            ..self
        }
    }
}

#[diagnostic::do_not_recommend]
impl<T: serde::Serialize> Destination<T> for SqlWriter<IntoTable> {
    type Encoder = TableEncoder;
    type Target = SqlTarget<TableStatements>;
    const RECOVERY: Recovery = Recovery::Rewinds;
    const TRANSACTIONAL: bool = true;

    fn claim(&self, opening: &mut Opening) -> Result<()> {
        opening.transactions.push(self.ledger.clone());
        Ok(())
    }

    fn prepare(
        self,
        opening: &mut Opening,
        _: Option<&Value>,
    ) -> Result<(Self::Encoder, Self::Target)> {
        opening.number(Part::Destination);
        let (encoder, statements) = table::open(&self.ledger.pool, &self.how)?;
        Ok((encoder, SqlTarget { ledger: self.ledger, statements }))
    }
}

#[diagnostic::do_not_recommend]
impl<T, F> Destination<T> for SqlWriter<EachItem<F>>
where
    F: FnMut(&mut Tx<'_>, &T) -> Result<()> + Send,
{
    type Encoder = Keep;
    type Target = SqlTarget<OwnStatements<F, T>>;
    const RECOVERY: Recovery = Recovery::Rewinds;
    const TRANSACTIONAL: bool = true;

    fn claim(&self, opening: &mut Opening) -> Result<()> {
        opening.transactions.push(self.ledger.clone());
        Ok(())
    }

    fn prepare(self, opening: &mut Opening, _: Option<&Value>) -> Result<(Keep, Self::Target)> {
        opening.number(Part::Destination);
        let statements = OwnStatements(self.how.0, PhantomData);
        Ok((Keep, SqlTarget { ledger: self.ledger, statements }))
    }
}

pub struct OwnStatements<F, T>(F, PhantomData<fn(T)>);

impl<T, F: FnMut(&mut Tx<'_>, &T) -> Result<()> + Send> Statements for OwnStatements<F, T> {
    type Batch = Kept<T>;

    fn origins(batch: &Kept<T>) -> impl Iterator<Item = Origin> {
        batch.iter().map(|(origin, _)| *origin)
    }

    fn run(
        &mut self,
        connection: &mut dyn Connection,
        batch: &Kept<T>,
        items: Range<usize>,
    ) -> Result<usize, Failure> {
        batch.range(items).enumerate().try_for_each(|(row, (_, item))| {
            Tx::lend(connection, |tx| self.0(tx, item))
                .map_err(|error| Failure { error, row: Some(row) })
        })?;
        Ok(0)
    }
}

impl<How> fmt::Debug for SqlWriter<How> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlWriter").field("atomic", &self.ledger.atomic).finish_non_exhaustive()
    }
}
