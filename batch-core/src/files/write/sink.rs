//! The half of a file writer that works in order: headers, rolling, footers.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use batch_store::Counts;
use serde::{Deserialize, Serialize};

use super::encoder::Encoded;
use super::held::Held;
use super::member::{Extent, Member};
use super::names::{Names, Series, spell_key};
use super::output::{OutputFile, OutputState};
use super::{Lines, OpeningWith, Totals};
use crate::engine::{Refusal, StepRun};
use crate::files::charset::BYTE_ORDER_MARK;
use crate::files::compression::Compression;
use crate::files::format::{Columns, Envelope, Style};
use crate::pipeline::parts::{Delivery, Opening, Published, Sink, Syncer};
use crate::text::thousands;
use crate::value::fingerprint;

/// Each takes memory, and a record in the store.
const MOST_KEYS: usize = 100_000;

/// A writer's options, checked.
pub struct Plan<F> {
    pub format: F,
    pub style: Style,
    pub compression: Option<Compression>,
    pub items_per_file: Option<u64>,
    pub series: Series,
    pub holds_back: bool,
    pub title: Option<String>,
    pub title_with: Option<Lines>,
    pub opening_with: Option<OpeningWith<F>>,
    /// The number of decimals of each sum.
    pub places: Vec<usize>,
    pub footer: Option<Lines>,
    /// For a file without items, unless the format has any.
    pub usual_columns: Option<Columns>,
}

impl<F> Plan<F> {
    /// Whether a file starts with the totals of what follows.
    fn looks_ahead(&self) -> bool {
        self.title_with.is_some() || self.opening_with.is_some()
    }
}

/// The last file, if any, and what is known of its content.
pub type Saved = (Option<OutputState>, State);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// Of the options that decide how records look, which one file must not mix.
    looks: u64,
    /// Known from the first item on.
    columns: Option<Columns>,
    /// Of the last file.
    totals: Totals,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    member: Option<Extent>,
    /// How far the records that were held back have been written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    marks: Vec<u64>,
}

pub struct FileSink<F> {
    plan: Plan<F>,
    step: Arc<StepRun>,
    output: OutputFile,
    held: Option<Held>,
    state: State,
    /// Of the last file, from its first byte until it is closed.
    member: Option<Member>,
    /// Whether the columns are only known from an earlier execution, perhaps of another build.
    inherited: bool,
}

impl<F: Envelope> FileSink<F> {
    pub fn open(
        plan: Plan<F>,
        names: Names,
        opening: &mut Opening,
        saved: Option<Saved>,
    ) -> Result<Self> {
        let (file, state) = saved.unzip();
        let (file, is_keyed) = (file.flatten(), plan.series == Series::Keyed);
        let looks = fingerprint(&(
            &plan.format,
            plan.style.charset.encoding,
            plan.style.line_end,
            &plan.style.spelling,
            plan.items_per_file,
            plan.places.len(),
        )) ^ (u64::from(is_keyed) + 2 * u64::from(plan.looks_ahead()));
        let mut state = match state.filter(|state| state.columns.is_some()) {
            Some(state) if state.looks != looks => bail!(Refusal::new(
                "this build writes the output with other options than it was begun with"
            )),
            Some(state) => state,
            None => State { looks, totals: Totals::new(&plan.places, ""), ..State::default() },
        };
        state.totals.places.clone_from(&plan.places);
        let holds_back = plan.holds_back;
        // Many may be made before the first checkpoint that names them.
        if let Some(stem) =
            names.stem_of_temporaries().filter(|_| holds_back && plan.series != Series::One)
        {
            opening.step().declare_scratch(&stem)?;
        }
        let (disk, unended) =
            (opening.step().settings().disk.clone(), plan.compression.zip(state.member));
        if let Some(((compression, extent), file)) = unended.zip(file.as_ref().map(|file| &file.1))
        {
            match extent.reset(compression, &*disk, &file.temporary) {
                // That is refused below.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                reset => reset.with_context(|| format!("cannot write {}", file.path.display()))?,
            }
        }
        let output = OutputFile::open_names(names, opening, file)?;
        let resume = |(compression, extent)| {
            Member::resume(compression, extent, &*disk, &output.last().temporary)
        };
        let hold =
            || Held::open(&opening.spills, output.part(), plan.places.len(), state.marks.clone());
        Ok(Self {
            step: opening.step().clone(),
            held: holds_back.then(hold),
            member: unended.map(resume).transpose()?,
            output,
            inherited: state.columns.is_some(),
            plan,
            state,
        })
    }

    fn check_columns(&mut self, columns: &Columns) -> Result<()> {
        let known = self.state.columns.get_or_insert_with(|| columns.clone());
        if known != columns {
            let change = format!(
                "the output's columns were {} and are now {}",
                known.join(", "),
                columns.join(", ")
            );
            if self.inherited {
                bail!(Refusal::new(change));
            }
            bail!("{change}; write rows that all have the same fields in the same order");
        }
        self.inherited = false;
        Ok(())
    }

    /// `packed` is `bytes` compressed, if a worker has done that.
    fn append(&mut self, bytes: &[u8], packed: Option<&[u8]>) -> Result<()> {
        let Some(compression) = self.plan.compression else { return self.output.append(bytes) };
        let member = match &mut self.member {
            Some(member) => member,
            none => none.insert(Member::begin(compression, &mut self.output)?),
        };
        member.append(bytes, packed, &mut self.output)?;
        self.state.member = Some(member.extent());
        Ok(())
    }

    /// Appends what stands around the records: `lines` between two pieces of text.
    fn append_text<'a>(
        &mut self,
        before: &str,
        lines: impl IntoIterator<Item = &'a String>,
        after: &str,
    ) -> Result<()> {
        let (Plan { format, style, .. }, mut bytes) = (&self.plan, Vec::new());
        let encode = || {
            style.charset.encode(before, None, &mut bytes)?;
            let mut lines = lines.into_iter().flat_map(|text| text.lines());
            lines.try_for_each(|line| format.encode_line(line, style, &mut bytes))?;
            anyhow::Ok(style.charset.encode(after, None, &mut bytes)?)
        };
        encode().context("in the title, header or footer")?;
        // Even an empty file needs one member, to be valid when compressed.
        if bytes.is_empty() && self.output.offset() > 0 {
            Ok(())
        } else {
            self.append(&bytes, None)
        }
    }

    fn open_file(&mut self, totals: &Totals) -> Result<()> {
        let Plan { format, style, title, title_with, usual_columns, .. } = &self.plan;
        let columns = self.state.columns.clone().or_else(|| format.columns());
        let header = match &self.plan.opening_with {
            Some(make) => make(format, totals).context("in the header")?,
            None => {
                format.opening(&columns.or(usual_columns.clone()).unwrap_or_default(), style)?
            }
        };
        let titles = [title.clone(), title_with.as_ref().map(|make| make(totals))];
        let mark = if style.byte_order_mark { BYTE_ORDER_MARK } else { "" };
        self.append_text(mark, titles.iter().flatten(), &header)
    }

    fn close_file(&mut self) -> Result<()> {
        let footer = self.plan.footer.as_ref().map(|footer| footer(&self.state.totals));
        self.append_text("", &footer, &self.plan.format.closing())?;
        self.state.member = None;
        self.member.take().map_or(Ok(()), |member| member.end(&mut self.output))
    }

    /// How many more items the last file may have.
    fn room(&self) -> u64 {
        self.plan.items_per_file.unwrap_or(u64::MAX) - self.state.totals.items
    }

    /// Gets the last file ready for an item with this `key`, or begins another. That is only done now,
    /// so that no checkpoint refers to a file that may never be needed.
    fn make_room(&mut self, key: &str) -> Result<()> {
        if self.room() == 0 || key != self.state.totals.key {
            let (files, is_keyed) = (self.output.count(), self.plan.series == Series::Keyed);
            ensure!(
                !is_keyed || files < MOST_KEYS,
                "`file_per` has met more than {} keys; choose a key with fewer values",
                thousands(MOST_KEYS as u64)
            );
            if files > 0 {
                self.close_file()?;
            }
            self.output.begin_file(is_keyed.then(|| spell_key(key)).as_deref())?;
            self.state.totals = Totals::new(&self.plan.places, key);
        }
        if self.state.totals.items == 0 {
            let (mut totals, room) = (self.state.totals.clone(), self.room());
            if let Some(held) = self.held.as_mut().filter(|_| self.plan.looks_ahead()) {
                held.look_ahead(&mut totals, room)?;
            }
            self.open_file(&totals)?;
        }
        Ok(())
    }

    /// Appends `items`, which all fit in the last file.
    fn write_items(&mut self, batch: &Encoded, items: Range<usize>) -> Result<()> {
        let mut bytes = batch.bytes_of(&items);
        if self.state.totals.items == 0 {
            bytes.start += F::SEPARATOR_LEN;
        }
        let packed = batch.packed.as_ref().filter(|(source, _)| *source == bytes);
        self.append(&batch.output.bytes[bytes], packed.map(|(_, packed)| &packed[..]))?;
        let sums = self.plan.places.len();
        let amounts = batch.amounts[items.start * sums..items.end * sums].iter().copied();
        self.state.totals.add(items.len() as u64, amounts)
    }
}

impl<F: Envelope> Sink for FileSink<F> {
    type Batch = Encoded;
    type State = Saved;

    fn write(&mut self, batch: &mut Encoded, delivery: &mut Delivery) -> Result<()> {
        let mut items = delivery.items();
        while !items.is_empty() {
            self.check_columns(batch.output.columns.as_ref().unwrap_or(&Vec::new()))?;
            if let Some(held) = &mut self.held {
                return held.add(batch, items);
            }
            self.make_room("")?;
            let end = items.start + self.room().min(items.len() as u64) as usize;
            self.write_items(batch, items.start..end)?;
            items.start = end;
        }
        Ok(())
    }

    fn catch_up(&mut self) -> Result<bool> {
        let Some(key) = self.held.as_mut().map(Held::next_key).transpose()?.flatten() else {
            return Ok(false);
        };
        self.make_room(&key)?;
        let room = self.room();
        let Some(held) = &mut self.held else { return Ok(false) };
        let piece = held.take(room)?;
        self.step.set_progress(held.progress());
        self.state.marks.clone_from(&held.marks);
        self.write_items(&piece, 0..piece.ends.len()).map(|()| true)
    }

    fn is_ready(&self) -> bool {
        self.output.is_ready()
    }

    fn checkpoint(&mut self) -> Result<Saved> {
        self.held.iter_mut().try_for_each(Held::checkpoint)?;
        let file = (self.output.count() > 0).then(|| self.output.checkpoint()).transpose()?;
        Ok((file, self.state.clone()))
    }

    fn syncer(&self) -> Syncer {
        self.output.syncer()
    }

    fn finish(&mut self, _: &Counts) -> Result<()> {
        if self.output.count() == 0 {
            return Ok(());
        }
        if self.state.totals.items == 0 {
            if self.plan.format.learns_header() && self.plan.usual_columns.is_none() {
                let path = self.output.last().path.display();
                tracing::warn!(
                    "{path} has no rows to take its header from; `.columns([..])` declares one"
                );
            }
            self.open_file(&self.state.totals.clone())?;
        }
        self.close_file()?;
        self.output.finish()
    }

    fn publish(&mut self) -> Result<Published> {
        self.output.publish()
    }
}
