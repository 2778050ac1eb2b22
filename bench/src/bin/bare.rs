//! `convert` as a hand-written loop: one thread, no checkpoints, no sync.

fn main() -> anyhow::Result<()> {
    let (input, output) = bench::paths();
    let mut reader = csv::ReaderBuilder::new().buffer_capacity(1 << 16).from_path(input)?;
    let mut writer = csv::WriterBuilder::new().buffer_capacity(1 << 16).from_path(output)?;
    for payment in reader.deserialize() {
        writer.serialize(bench::convert(payment?))?;
    }
    Ok(writer.flush()?)
}
