//! `convert` on spring-batch-rs, in chunks of 1,000, into a file or, if `DATABASE_URL` is set, a
//! table. It has no checkpoints and does not sync files.

#[path = "../src/convert.rs"]
mod bench;

use bench::{Converted, Payment};
use spring_batch_rs::core::item::{ItemProcessor, ItemProcessorResult, ItemWriter};
use spring_batch_rs::core::job::{Job, JobBuilder};
use spring_batch_rs::core::step::StepBuilder;
use spring_batch_rs::item::csv::csv_reader::CsvItemReaderBuilder;
use spring_batch_rs::item::csv::csv_writer::CsvItemWriterBuilder;
use spring_batch_rs::item::rdbc::RdbcItemWriterBuilder;

struct Convert;

impl ItemProcessor<Payment, Converted> for Convert {
    fn process(&self, payment: Payment) -> ItemProcessorResult<Converted> {
        Ok(Some(bench::convert(payment)))
    }
}

fn main() -> anyhow::Result<()> {
    let (input, output) = bench::paths();
    let Ok(url) = std::env::var("DATABASE_URL") else {
        return run(&input, &CsvItemWriterBuilder::new().has_headers(true).from_path(output));
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        let pool = sqlx::PgPool::connect(&url).await?;
        let writer = RdbcItemWriterBuilder::<Converted>::new()
            .postgres(&pool)
            .table(&output)
            .column("id", |row: &Converted| row.id.clone().into())
            .column("cents", |row: &Converted| row.cents.into())
            .column("currency", |row: &Converted| row.currency.clone().into())
            .column("at", |row: &Converted| row.at.clone().into())
            .column("payer", |row: &Converted| row.payer.clone().into())
            .column("payee", |row: &Converted| row.payee.clone().into())
            .column("status", |row: &Converted| row.status.clone().into())
            .column("eur_cents", |row: &Converted| row.eur_cents.into())
            .build_postgres();
        run(&input, &writer)
    })
}

fn run(input: &str, writer: &dyn ItemWriter<Converted>) -> anyhow::Result<()> {
    let reader = CsvItemReaderBuilder::<Payment>::new().has_headers(true).from_path(input);
    let step = StepBuilder::new("convert")
        .chunk::<Payment, Converted>(1000)
        .reader(&reader)
        .processor(&Convert)
        .writer(writer)
        .build();
    JobBuilder::new().start(&step).build().run()?;
    Ok(())
}
