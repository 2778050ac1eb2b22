use batch_core::prelude::*;

struct Opaque;

#[chunk]
fn mapper() -> Result<Counts> {
    vec![1u32].map(|text: String| text).write(&mut Vec::new())
}

#[chunk]
fn writer() -> Result<Counts> {
    vec![1u32].write(&mut Vec::<String>::new())
}

#[chunk]
fn file() -> Result<Counts> {
    vec![1u32].map(|_| Opaque).write(Csv::create("out.csv"))
}

#[chunk]
fn fallible() -> Result<Counts> {
    vec!["1"].map(|text| text.parse::<u32>()).write(Csv::create("out.csv"))
}

fn main() {}
