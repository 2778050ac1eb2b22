//! A second destination, for the records that a pipeline skips.

use anyhow::{Context, Error, Result};
use batch_store::{Counts, Reject, Value};
use serde::{Deserialize, Serialize};

use crate::engine::{find_cause, restore};
use crate::pipeline::block::records::Records;
use crate::pipeline::block::tracker::{Marker, Origin, Tracker};
use crate::pipeline::error::BadRecord;
use crate::pipeline::parts::{Delivery, Destination, Encoder, Opening, Published, Sink, Syncer};
use crate::secret::mask;
use crate::value;
use crate::work::catch;

/// A skipped record, as [`rejects_to`](crate::Pipeline::rejects_to) writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejected {
    /// The file that it is from, if any.
    pub file: Option<String>,
    /// The line that it starts on there, or its number if the file has no lines.
    pub line: Option<u64>,
    /// The field at fault, if it is one.
    pub field: Option<String>,
    /// What was wrong. For a record that is from no file, this begins with which one it is.
    pub reason: String,
    /// As in its file or, after a sort or join, the item as JSON. There is none if the step keeps none.
    pub text: Option<String>,
}

impl Rejected {
    pub(crate) const COLUMNS: [&str; 5] = ["file", "line", "field", "reason", "text"];

    pub(super) fn new(
        reject: &Reject,
        error: &Error,
        records: &dyn Records,
        origin: Origin,
    ) -> Self {
        let spot = records.spot(origin.record).filter(|_| !origin.summary);
        let field = find_cause::<BadRecord>(error).and_then(BadRecord::field);
        Self {
            file: spot.map(|spot| mask(&spot.file.to_string_lossy()).into()),
            line: spot.map(|spot| spot.number),
            field: field.map(Into::into),
            reason: match spot {
                Some(_) => reject.error.clone(),
                None => format!("{}: {}", reject.position, reject.error),
            },
            text: reject.raw.as_ref().and_then(|_| records.text(origin.record)),
        }
    }
}

/// Any destination of [`Rejected`] rows.
pub(crate) trait RejectsDestination<'a> {
    fn declare(&self, opening: &mut Opening) -> Result<()>;

    fn open(
        self: Box<Self>,
        opening: &mut Opening,
        saved: Option<&Value>,
    ) -> Result<Box<dyn OpenRejects + 'a>>;
}

/// Such a destination once it is open.
pub(crate) trait OpenRejects {
    /// Its encoder need not be `Send`, so workers only borrow that.
    fn sink(&mut self) -> Box<dyn RejectsSink + '_>;
}

impl<E: Encoder<Rejected>, S: Sink<Batch = E::Batch>> OpenRejects for (E, S) {
    fn sink(&mut self) -> Box<dyn RejectsSink + '_> {
        Box::new(Open { encoder: &self.0, sink: &mut self.1 })
    }
}

impl<'a, D: Destination<Rejected> + 'a> RejectsDestination<'a> for D {
    fn declare(&self, opening: &mut Opening) -> Result<()> {
        Destination::declare(self, opening)
    }

    fn open(
        self: Box<Self>,
        opening: &mut Opening,
        saved: Option<&Value>,
    ) -> Result<Box<dyn OpenRejects + 'a>> {
        opening.lasting_outputs += 1;
        let saved = restore(saved, "destination of rejects")?;
        Ok(Box::new(Destination::open(*self, opening, saved)?))
    }
}

/// But for `write`, the methods are those of a [`Sink`].
pub(crate) trait RejectsSink: Send {
    /// Takes the skips of one chunk.
    fn write(
        &mut self,
        rows: Vec<(Origin, Rejected)>,
        records: &dyn Records,
        tracker: &Tracker,
    ) -> Result<()>;

    fn is_ready(&self) -> bool;

    fn checkpoint(&mut self) -> Result<Value>;

    fn syncer(&self) -> Syncer;

    fn finish(&mut self, counts: &Counts) -> Result<()>;

    fn publish(&mut self) -> Result<Published>;
}

struct Open<'a, E, S> {
    encoder: &'a E,
    sink: &'a mut S,
}

impl<E: Encoder<Rejected>, S: Sink<Batch = E::Batch>> RejectsSink for Open<'_, E, S> {
    fn write(
        &mut self,
        rows: Vec<(Origin, Rejected)>,
        records: &dyn Records,
        main: &Tracker,
    ) -> Result<()> {
        // One of its own, so that nothing is counted twice.
        let mut tracker = Tracker::new(main.policy, main.pace, main.ambient);
        (tracker.ticket, tracker.first_record) = (main.ticket, main.first_record);
        tracker.markers.push(Marker { records: 0..main.records(), ..Marker::default() });
        tracker.markers[0].counts.written = rows.len() as u64;
        let (mut batch, mut origins) = (E::Batch::default(), Vec::new());
        let write = || {
            self.encoder.truncate(&mut batch, 0);
            for (origin, row) in rows {
                self.encoder.put(&mut batch, row)?;
                origins.push(Origin { chunk: 0, ..origin });
            }
            self.encoder.close(&mut batch, origins.len());
            let mut delivery = Delivery {
                chunks: 0..1,
                is_continued: false,
                is_partial: false,
                origins: &origins,
                tracker: &mut tracker,
                records,
                is_shared: true,
                skips_left: 0,
            };
            self.sink.write(&mut batch, &mut delivery)?;
            tracker.fault.take().map_or(Ok(()), |fault| Err(fault.error))
        };
        catch(write).context("cannot write the rejects")
    }

    fn is_ready(&self) -> bool {
        self.sink.is_ready()
    }

    fn checkpoint(&mut self) -> Result<Value> {
        value::encode(&self.sink.checkpoint()?)
    }

    fn syncer(&self) -> Syncer {
        self.sink.syncer()
    }

    fn finish(&mut self, counts: &Counts) -> Result<()> {
        while self.sink.catch_up()? {}
        self.sink.finish(counts)
    }

    fn publish(&mut self) -> Result<Published> {
        self.sink.publish()
    }
}
