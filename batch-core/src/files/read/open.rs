//! Opening a file at its start or at a checkpoint.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use batch_store::{Extent, FileStamp, Wrapping};
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::FileReader;
use super::input::{Input, Offset};
use crate::engine::{StepRun, is_intact};
use crate::files::charset::{BYTE_ORDER_MARK, Charset};
use crate::files::format::{Framer, HEAD_BYTES, Head, ReadFormat, Sniffed, count_line_breaks};
use crate::pipeline::parts::Spot;
use crate::value;

const SAMPLES: usize = 16;

/// What is fixed for a file once it has been opened.
#[derive(Clone, Serialize, Deserialize)]
pub struct Findings<D> {
    pub dialect: D,
    pub wrapping: Wrapping,
    pub proof: Option<FileStamp>,
    /// The CRC-32 of each of its first few records, if they go to a database.
    #[serde(default)]
    pub samples: Vec<u32>,
}

impl<D> Findings<D> {
    pub fn extent(&self, end: Offset) -> Extent {
        let samples = self.samples.iter().copied().take(end.records as usize).collect();
        Extent { len: end.bytes, checksum: end.checksum, samples }
    }
}

/// On cache lines of its own, or each row that one worker allocates beside it would stall the others.
#[repr(align(64))]
pub struct Apart<T>(pub T);

/// What all blocks of a file share. It is aligned as [`Apart`] is.
#[repr(align(64))]
pub struct OpenFile<T, F: ReadFormat<T>> {
    pub name: PathBuf,
    pub encoding: &'static Encoding,
    pub is_binary: bool,
    pub findings: Findings<F::Dialect>,
    pub decoder: Arc<Apart<F::Decoder>>,
    /// How each trailer line starts, in the file's encoding.
    pub trailer: Vec<Vec<u8>>,
}

impl<T, F: ReadFormat<T>> OpenFile<T, F> {
    #[inline]
    pub fn spot(&self, line_breaks: u64, records: u64) -> Spot<'_> {
        // A file without line ends is all one line.
        Spot {
            file: &self.name,
            number: line_breaks.max(records) + 1,
            is_line: line_breaks >= records && !self.is_binary,
        }
    }
}

/// The file being read.
pub struct Current<T, F: ReadFormat<T>> {
    pub input: Input,
    pub file: Arc<OpenFile<T, F>>,
    pub offset: Offset,
    pub at_end: bool,
    pub blanks: u64,
}

impl<T, F: ReadFormat<T>> FileReader<T, F> {
    /// That of a file with this `start`.
    pub(super) fn encoding_of(&self, start: &[u8]) -> Result<&'static Encoding> {
        let label = self.text.encoding.as_deref().or_else(|| self.format.named_encoding(start));
        match Encoding::for_bom(start).filter(|_| !self.format.is_binary()) {
            Some((marked, _)) => Ok(marked),
            None => Ok(Charset::by_label(label.unwrap_or("UTF-8"))?.encoding),
        }
    }

    /// The same file from where its framer has become `dialect`.
    pub(super) fn reframe(
        &self,
        file: &OpenFile<T, F>,
        dialect: F::Dialect,
    ) -> Result<OpenFile<T, F>> {
        let decoder = self.format.decoder(&dialect, &self.text.resolve()?.1, &self.optional)?;
        let Findings { wrapping, proof, samples, .. } = &file.findings;
        Ok(OpenFile {
            name: file.name.clone(),
            findings: Findings {
                dialect,
                wrapping: wrapping.clone(),
                proof: *proof,
                samples: samples.clone(),
            },
            decoder: Arc::new(Apart(decoder)),
            trailer: file.trailer.clone(),
            ..*file
        })
    }

    /// A file that is like the one `before` shares its decoder.
    pub(super) fn open_file(
        &self,
        step: &StepRun,
        name: &Path,
        resume: Option<(Offset, Findings<F::Dialect>)>,
        before: Option<&OpenFile<T, F>>,
    ) -> Result<Current<T, F>> {
        let (_, spelling) = self.text.resolve()?;
        spelling.check_readable()?;
        ensure!(
            self.trailer.is_empty() || !self.format.is_binary(),
            "a binary file has no lines, and so no `trailer`; read its last record as a variant of an enum"
        );
        let mut input = Input::open(step, name, self)?;
        let encode = |start: &String| {
            let mut bytes = Vec::new();
            Charset::whole(input.encoding).encode(start, None, &mut bytes).map(|()| bytes)
        };
        let trailer = self.trailer.iter().map(encode).collect::<Result<Vec<_>, _>>()?;
        let in_file = || name.display().to_string();
        let (offset, findings) = match resume {
            Some((offset, findings)) => {
                input.resume(offset, findings.proof)?;
                (offset, Findings { proof: input.proof, ..findings })
            }
            None => {
                let bytes = input.take(HEAD_BYTES)?;
                let is_blank = bytes.len() < HEAD_BYTES
                    && bytes
                        .strip_prefix(BYTE_ORDER_MARK.as_bytes())
                        .unwrap_or(&bytes)
                        .trim_ascii()
                        .is_empty();
                if is_blank && self.format.expects_header() {
                    // We write no header if there is no row to learn it from.
                    let ours = step.publication(&input.path)?;
                    ensure!(
                        ours.is_some_and(|ours| is_intact(&*step.settings().disk, &ours)),
                        "{} is empty, and lacks even its header, so its transfer may have failed; if \
                         it is meant to have no records, put the header in",
                        name.display()
                    );
                }
                self.read_head(&mut input, bytes, &trailer).with_context(in_file)?
            }
        };
        let dialect = &findings.dialect;
        let decoder = match before {
            Some(before) if value::encode(&before.findings.dialect)? == value::encode(dialect)? => {
                before.decoder.clone()
            }
            _ => Arc::new(Apart(
                self.format.decoder(dialect, &spelling, &self.optional).with_context(in_file)?,
            )),
        };
        let file = Arc::new(OpenFile {
            name: name.into(),
            encoding: input.encoding,
            is_binary: self.format.is_binary(),
            findings,
            decoder,
            trailer,
        });
        Ok(Current { input, file, offset, at_end: false, blanks: 0 })
    }

    fn read_head(
        &self,
        input: &mut Input,
        bytes: Vec<u8>,
        trailer: &[Vec<u8>],
    ) -> Result<(Offset, Findings<F::Dialect>)> {
        let (mark, &mut Input { encoding, transcoded, proof, .. }) =
            (BYTE_ORDER_MARK.as_bytes(), &mut *input);
        let is_binary = self.format.is_binary();
        let unmarked = bytes.strip_prefix(mark).filter(|_| !is_binary).unwrap_or(&bytes);
        ensure!(
            is_binary || !matches!(unmarked, [_, 0, _, 0, ..] | [0, _, 0, _, ..]),
            "the file looks like UTF-16 without a byte order mark; name its encoding, as in `.encoding(\"UTF-16LE\")`"
        );
        let head = Head {
            path: &input.name,
            bytes: unmarked,
            whole: bytes.len() < HEAD_BYTES,
            encoding,
            transcoded,
            title_rows: self.title_rows,
            trailer,
        };
        let Sniffed { dialect, len, mut wrapping } = self.format.sniff(&head)?;
        ensure!(
            head.whole || len < unmarked.len(),
            "the lines before the first record are longer than {HEAD_BYTES} bytes"
        );
        // The mark makes the rejects readable whatever encoding the reader declares.
        if encoding == encoding_rs::UTF_8 && self.text.resolve()?.0.encoding != encoding {
            wrapping.before.splice(..0, mark.iter().copied());
        }
        wrapping
            .after
            .extend(trailer.iter().flat_map(|start| start.iter().chain(&wrapping.between)));

        let header = &bytes[..bytes.len() - unmarked.len() + len];
        let offset = Offset {
            bytes: header.len() as u64,
            checksum: crc32fast::hash(header),
            line_breaks: if is_binary { 0 } else { count_line_breaks(header) },
            records: 0,
        };
        let records = if self.is_loaded { &unmarked[len..] } else { &[] };
        let samples = samples(dialect.clone(), records, head.whole);
        input.put_back(bytes, offset.bytes as usize);
        Ok((offset, Findings { dialect, wrapping, proof, samples }))
    }
}

fn samples(mut framer: impl Framer, mut records: &[u8], at_end: bool) -> Vec<u32> {
    let mut samples = Vec::new();
    while samples.len() < SAMPLES
        && !records.is_empty()
        && let Ok(Some(frame)) = framer.frame(records, at_end)
    {
        samples.extend((!frame.blank).then(|| crc32fast::hash(&records[..frame.content])));
        framer = framer.after(&records[..frame.len]).ok().flatten().unwrap_or(framer);
        records = &records[frame.len..];
    }
    samples
}
