use batch_core::prelude::*;

#[chunk]
fn count() -> Result<u64> {
    let mut rows = 0;
    vec![1, 2].fold(0, |sum, n| {
        rows += 1;
        *sum += n;
    })?;
    Ok(rows)
}

#[chunk]
fn count_in_a_cell() -> Result<u64> {
    let rows = std::cell::Cell::new(0);
    vec![1, 2].fold(0, |_, _| rows.set(rows.get() + 1))?;
    Ok(rows.get())
}

fn main() {}
