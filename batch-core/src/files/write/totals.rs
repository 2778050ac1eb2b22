use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// What one file holds, for its [footer](super::FileWriter::footer) or
/// [title](super::FileWriter::title_with).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// The number of items.
    pub items: u64,
    /// One for each [`sum`](super::FileWriter::sum), in their order.
    pub sums: Vec<i128>,
    /// Its key, under [`file_per`](super::FileWriter::file_per); otherwise empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// How many of each sum's digits are decimals.
    #[serde(skip)]
    pub(super) places: Vec<usize>,
}

impl Totals {
    pub(super) fn new(places: &[usize], key: &str) -> Self {
        Self { items: 0, sums: vec![0; places.len()], key: key.into(), places: places.into() }
    }

    /// The sum with this index, with the places that [`sum_decimal`](super::FileWriter::sum_decimal)
    /// has declared, as in `-0.50`.
    ///
    /// # Panics
    ///
    /// If the writer has no such sum.
    pub fn decimal(&self, index: usize) -> String {
        let (sum, places) = (self.sums[index], self.places.get(index).copied().unwrap_or(0));
        let digits = format!("{:01$}", sum.unsigned_abs(), places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        let (sign, mark) = (if sum < 0 { "-" } else { "" }, if places > 0 { "." } else { "" });
        [sign, whole, mark, fraction].concat()
    }

    /// `amounts` are those of the `items`, one after another.
    pub(super) fn add(&mut self, items: u64, amounts: impl Iterator<Item = i128>) -> Result<()> {
        self.items += items;
        for (index, amount) in (0..self.sums.len()).cycle().zip(amounts) {
            let sum = &mut self.sums[index];
            *sum = sum.checked_add(amount).context("a sum for the footer has overflowed")?;
        }
        Ok(())
    }
}
