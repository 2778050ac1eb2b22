//! The files of a workload, made and read here without the engine's help.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Csv,
    Fixed,
    JsonLines,
    Json,
    Lines,
}

/// How one end of a pipeline stores its records, which are an id, an amount and a note.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub format: Format,
    pub encoding: &'static str,
    pub line_end: &'static str,
    extension: &'static str,
    /// The records in each file, if there are to be several.
    pub per_file: Option<usize>,
}

impl Kind {
    pub fn new(rng: &mut Rng, any_format: bool) -> Self {
        let formats = [Format::Csv, Format::Fixed, Format::JsonLines, Format::Json, Format::Lines];
        let format = formats[rng.usize(..if any_format { 5 } else { 1 })];
        let encodings = [
            "UTF-8",
            "UTF-8",
            "Shift_JIS",
            "GBK",
            "Big5",
            "windows-1252",
            "UTF-16LE",
            "UTF-16BE",
            "ISO-2022-JP",
        ];
        let (usable, line_ends) = match format {
            Format::Json => (1, 1),
            Format::Fixed => (6, 4),
            _ => (9, 3),
        };
        Self {
            format,
            encoding: encodings[rng.usize(..usable)],
            line_end: ["\n", "\r\n", "\r", ""][rng.usize(..line_ends)],
            extension: ["", "", "", ".gz", ".zst"][rng.usize(..5)],
            per_file: [None, None, Some(10), Some(40)][rng.usize(..4)],
        }
    }

    /// Text that is not ASCII, and has awkward bytes where it can.
    pub fn note(&self) -> &'static str {
        match self.encoding {
            "windows-1252" => "éü",
            "Big5" => "功",
            _ => "ソ",
        }
    }

    pub fn path(&self, stem: &str, number: &str) -> PathBuf {
        format!("/{stem}{number}.dat{}", self.extension).into()
    }

    /// Each file's name and uncompressed bytes. A footer counts the file's records.
    pub fn files(
        &self,
        stem: &str,
        records: &[(u64, String)],
        footer: bool,
    ) -> Vec<(PathBuf, Vec<u8>)> {
        let mut parts: Vec<_> = records.chunks(self.per_file.unwrap_or(usize::MAX)).collect();
        parts.resize(parts.len().max(1), &[]);
        let file = |(number, part): (usize, &[(u64, String)])| {
            let number = self.per_file.map(|_| format!("-{number:04}")).unwrap_or_default();
            (self.path(stem, &number), self.encode(&self.text(part, footer)))
        };
        (1..).zip(parts).map(file).collect()
    }

    fn text(&self, records: &[(u64, String)], footer: bool) -> String {
        let (note, end) = (self.note(), self.line_end);
        let record = |(id, amount): &(u64, String)| match self.format {
            Format::Csv => format!("{id},{amount},\"{note}\n\"\"\""),
            Format::Fixed => {
                format!("{id:04}{amount:0>8}{note}{}", " ".repeat(4 - self.encode(note).len()))
            }
            Format::JsonLines | Format::Json => {
                format!(r#"{{"id":{id},"amount":{amount},"note":"{note}\n\""}}"#)
            }
            Format::Lines => format!("{id} {amount} {note}"),
        };
        let lines = records.iter().map(record);
        if self.format == Format::Json {
            return format!(
                "[{}\n]\n",
                lines.map(|line| format!("\n{line}")).collect::<Vec<_>>().join(",")
            );
        }
        let (header, footer) = (
            (self.format == Format::Csv).then(|| "id,amount,note".into()),
            footer.then(|| format!("END{}", records.len())),
        );
        header.into_iter().chain(lines).chain(footer).map(|line| line + end).collect()
    }

    fn encode(&self, text: &str) -> Vec<u8> {
        let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
        match self.encoding {
            "UTF-16LE" => units.flat_map(u16::to_le_bytes).collect(),
            "UTF-16BE" => units.flat_map(u16::to_be_bytes).collect(),
            label => Encoding::for_label(label.as_bytes()).unwrap().encode(text).0.into(),
        }
    }
}

pub fn compress(path: &Path, bytes: &[u8]) -> Vec<u8> {
    match path.extension().unwrap().to_str() {
        Some("gz") => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
        }
        Some("zst") => zstd::encode_all(bytes, 1).unwrap(),
        _ => bytes.into(),
    }
}

pub fn decompress(path: &Path, bytes: &[u8]) -> Option<Vec<u8>> {
    let mut whole = Vec::new();
    match path.extension()?.to_str() {
        Some("gz") => {
            flate2::read::MultiGzDecoder::new(bytes).read_to_end(&mut whole).ok().map(|_| whole)
        }
        Some("zst") => zstd::decode_all(bytes).ok(),
        _ => Some(bytes.into()),
    }
}
