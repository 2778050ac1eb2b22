//! The half of a file writer that works in order: headers, rolling, footers.

use std::io::ErrorKind;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use batch_store::Counts;
use serde::{Deserialize, Serialize};

use super::encoder::Encoded;
use super::member::{Extent, Member};
use super::names::Names;
use super::output::{OutputFile, OutputState};
use super::{Footer, Totals};
use crate::engine::Refusal;
use crate::files::charset::BYTE_ORDER_MARK;
use crate::files::compression::Compression;
use crate::files::format::{Columns, Envelope, Style};
use crate::pipeline::parts::{Delivery, Opening, Published, Sink, Syncer};
use crate::value::fingerprint;

/// A writer's options, checked.
pub struct Plan<F> {
    pub format: F,
    pub style: Style,
    pub compression: Option<Compression>,
    pub items_per_file: Option<u64>,
    pub title: Option<String>,
    pub sums: usize,
    pub footer: Option<Footer>,
}

/// The last file, and what is known of its content.
pub type Saved = (OutputState, State);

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
}

pub struct FileSink<F> {
    plan: Plan<F>,
    output: OutputFile,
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
        let looks = fingerprint(&(
            &plan.format,
            plan.style.charset.encoding,
            plan.style.line_end,
            &plan.style.spelling,
            plan.items_per_file,
            plan.sums,
        ));
        let state = match state.filter(|state| state.columns.is_some()) {
            Some(state) if state.looks != looks => bail!(Refusal::new(
                "this build writes the output with other options than it was begun with"
            )),
            Some(state) => state,
            None => State {
                looks,
                columns: None,
                totals: Totals { items: 0, sums: vec![0; plan.sums] },
                member: None,
            },
        };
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
        Ok(Self {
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

    fn append_text(&mut self, text: String) -> Result<()> {
        let mut bytes = text.into_bytes();
        self.plan
            .style
            .charset
            .encode_tail(&mut bytes, 0)
            .context("in the title, header or footer")?;
        // Even an empty file needs one member, to be valid when compressed.
        if bytes.is_empty() && self.output.offset() > 0 {
            Ok(())
        } else {
            self.append(&bytes, None)
        }
    }

    fn lines(&self, text: &str) -> String {
        text.lines().flat_map(|line| [line, self.plan.style.line_end]).collect()
    }

    fn open_file(&mut self) -> Result<()> {
        let Plan { format, style, title, .. } = &self.plan;
        let header = format.opening(
            &self.state.columns.clone().or_else(|| format.columns()).unwrap_or_default(),
            style,
        )?;
        let mark = if style.byte_order_mark { BYTE_ORDER_MARK } else { "" };
        self.append_text(format!(
            "{mark}{}{header}",
            self.lines(title.as_deref().unwrap_or_default())
        ))
    }

    fn close_file(&mut self) -> Result<()> {
        let footer =
            self.plan.footer.as_ref().map(|footer| footer(&self.state.totals)).unwrap_or_default();
        self.append_text(self.lines(&footer) + &self.plan.format.closing())?;
        self.state.member = None;
        self.member.take().map_or(Ok(()), |member| member.end(&mut self.output))
    }

    /// Appends `items`, which all fit in the last file.
    fn write_items(&mut self, batch: &Encoded, items: Range<usize>) -> Result<()> {
        let mut bytes = batch.bytes_of(&items);
        if self.state.totals.items == 0 {
            self.open_file()?;
            bytes.start += F::SEPARATOR_LEN;
        }
        let packed = batch.packed.as_ref().filter(|(source, _)| *source == bytes);
        self.append(&batch.output.bytes[bytes], packed.map(|(_, packed)| &packed[..]))?;
        let Totals { items: count, sums } = &mut self.state.totals;
        *count += items.len() as u64;
        for (index, amount) in
            batch.amounts[items.start * sums.len()..items.end * sums.len()].iter().enumerate()
        {
            let sum = &mut sums[index % self.plan.sums];
            *sum = sum.checked_add(*amount).context("a sum for the footer has overflowed")?;
        }
        Ok(())
    }
}

impl<F: Envelope> Sink for FileSink<F> {
    type Batch = Encoded;
    type State = Saved;

    fn write(&mut self, batch: &mut Encoded, delivery: &mut Delivery) -> Result<()> {
        let (mut items, capacity) =
            (delivery.items(), self.plan.items_per_file.unwrap_or(u64::MAX));
        while !items.is_empty() {
            self.check_columns(batch.output.columns.as_ref().unwrap_or(&Vec::new()))?;
            // Only now, so that no checkpoint refers to a file that may never be needed.
            if self.state.totals.items == capacity {
                self.close_file()?;
                self.output.begin_file()?;
                self.state.totals = Totals { items: 0, sums: vec![0; self.plan.sums] };
            }
            let end =
                items.start + (capacity - self.state.totals.items).min(items.len() as u64) as usize;
            self.write_items(batch, items.start..end)?;
            items.start = end;
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.output.is_ready()
    }

    fn checkpoint(&mut self) -> Result<Saved> {
        Ok((self.output.checkpoint()?, self.state.clone()))
    }

    fn syncer(&self) -> Syncer {
        self.output.syncer()
    }

    fn finish(&mut self, _: &Counts) -> Result<()> {
        if self.state.totals.items == 0 {
            if self.plan.format.learns_header() {
                let path = self.output.last().path.display();
                tracing::warn!(
                    "{path} has no rows to take its header from; `.columns([..])` declares one"
                );
            }
            self.open_file()?;
        }
        self.close_file()?;
        self.output.finish()
    }

    fn publish(&mut self) -> Result<Published> {
        self.output.publish()
    }
}
