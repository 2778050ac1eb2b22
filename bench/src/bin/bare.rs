//! `convert` as a hand-written loop on the usual crate for the input's extension: one thread, no
//! checkpoints, no sync.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};

use anyhow::Result;
use bench::{COLUMNS, Payment, convert};
use encoding_rs::SHIFT_JIS;
use fixed_width::{FieldSet, Justify};
use serde::de::{Deserializer, Error, SeqAccess, Visitor};

const BUFFER: usize = 1 << 16;

fn main() -> Result<()> {
    let (name, output) = bench::paths();
    let (input, output) = (bench::decompressed(&name, File::open(&name)?)?, File::create(output)?);
    let buffered = |input, output| {
        (BufReader::with_capacity(BUFFER, input), BufWriter::with_capacity(BUFFER, output))
    };
    match name.rsplit('.').next().unwrap_or_default() {
        "shift-jis" => shift_jis(input, output),
        "fixed" => fixed(buffered(input, output)),
        "json-lines" => json_lines(buffered(input, output)),
        "json" => json(buffered(input, output)),
        "lines" => lines(buffered(input, output)),
        "gz" => csv(input, flate2::write::GzEncoder::new(output, flate2::Compression::default())),
        "zst" => csv(input, zstd::Encoder::new(output, 0)?.auto_finish()),
        _ => csv(input, output),
    }
}

fn csv(input: impl Read, output: impl Write) -> Result<()> {
    let mut reader = csv::ReaderBuilder::new().buffer_capacity(BUFFER).from_reader(input);
    let mut writer = csv::WriterBuilder::new().buffer_capacity(BUFFER).from_writer(output);
    for payment in reader.deserialize() {
        writer.serialize(convert(payment?))?;
    }
    Ok(writer.flush()?)
}

fn shift_jis(input: impl Read, output: File) -> Result<()> {
    /// Encodes up to the last line end, which is never inside a character.
    struct Encoding(File, Vec<u8>);
    impl Write for Encoding {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.1.extend_from_slice(bytes);
            let whole = self.1.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            self.0.write_all(
                &SHIFT_JIS
                    .encode(str::from_utf8(&self.1[..whole]).map_err(std::io::Error::other)?)
                    .0,
            )?;
            self.1.drain(..whole);
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    csv(
        encoding_rs_io::DecodeReaderBytesBuilder::new().encoding(Some(SHIFT_JIS)).build(input),
        Encoding(output, Vec::new()),
    )
}

fn fixed((input, mut output): (impl BufRead, impl Write)) -> Result<()> {
    let fields = |count| {
        let mut start = 0;
        let field = |&(_, width, number): &(&str, usize, bool)| {
            start += width;
            FieldSet::new_field(start - width..start).justify(if number {
                Justify::Right
            } else {
                Justify::Left
            })
        };
        FieldSet::Seq(COLUMNS[..count].iter().map(field).collect())
    };
    let (read, written) = (fields(7), fields(8));
    for line in input.split(b'\n') {
        let payment: Payment = fixed_width::from_bytes_with_fields(&line?, read.clone())?;
        fixed_width::to_writer_with_fields(&mut output, &convert(payment), written.clone())?;
        output.write_all(b"\n")?;
    }
    Ok(output.flush()?)
}

fn json_lines((mut input, mut output): (impl BufRead, impl Write)) -> Result<()> {
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        serde_json::to_writer(&mut output, &convert(serde_json::from_str(&line)?))?;
        output.write_all(b"\n")?;
        line.clear();
    }
    Ok(output.flush()?)
}

fn json((input, mut output): (impl BufRead, impl Write)) -> Result<()> {
    struct Elements<W>(W);
    impl<'de, W: Write> Visitor<'de> for Elements<W> {
        type Value = ();
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an array")
        }
        fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
            let mut lead = "[\n";
            while let Some(payment) = elements.next_element()? {
                self.0
                    .write_all(std::mem::replace(&mut lead, ",\n").as_bytes())
                    .map_err(Error::custom)?;
                serde_json::to_writer(&mut self.0, &convert(payment)).map_err(Error::custom)?;
            }
            self.0.write_all(b"\n]\n").map_err(Error::custom)
        }
    }
    serde_json::Deserializer::from_reader(input).deserialize_seq(Elements(&mut output))?;
    Ok(output.flush()?)
}

fn lines((input, mut output): (impl BufRead, impl Write)) -> Result<()> {
    for line in input.lines() {
        writeln!(output, "{}", line?.to_uppercase())?;
    }
    Ok(output.flush()?)
}
