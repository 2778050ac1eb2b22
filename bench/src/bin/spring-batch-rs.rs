//! `convert` on spring-batch-rs, in chunks of 1,000. It has no checkpoints and does not sync.

use bench::{Converted, Payment};
use spring_batch_rs::core::item::{ItemProcessor, ItemProcessorResult};
use spring_batch_rs::core::job::{Job, JobBuilder};
use spring_batch_rs::core::step::StepBuilder;
use spring_batch_rs::item::csv::csv_reader::CsvItemReaderBuilder;
use spring_batch_rs::item::csv::csv_writer::CsvItemWriterBuilder;

struct Convert;

impl ItemProcessor<Payment, Converted> for Convert {
    fn process(&self, payment: Payment) -> ItemProcessorResult<Converted> {
        Ok(Some(bench::convert(payment)))
    }
}

fn main() -> anyhow::Result<()> {
    let (input, output) = bench::paths();
    let reader = CsvItemReaderBuilder::<Payment>::new().has_headers(true).from_path(input);
    let writer = CsvItemWriterBuilder::<Converted>::new().has_headers(true).from_path(output);
    let step = StepBuilder::new("convert")
        .chunk::<Payment, Converted>(1000)
        .reader(&reader)
        .processor(&Convert)
        .writer(&writer)
        .build();
    JobBuilder::new().start(&step).build().run()?;
    Ok(())
}
