use std::path::{Path, PathBuf};

use batch_core::prelude::*;

/// A code, an amount and a quantity.
type Row = (String, u64, String);

#[chunk]
fn add_tax(input: &Path, output: &Path) -> Result<Counts> {
    Csv::read(input).map(|(_, amount, _): Row| with_tax(amount)).write(Csv::create(output))
}

/// Plus 7 %, rounded half up.
fn with_tax(amount: u64) -> u128 {
    (u128::from(amount) * 107 + 50) / 100
}

/// Writes each row's amount plus 7 % tax.
#[job(repeatable)]
pub fn tax(
    /// Rows such as `A1,1000,2`, with no header.
    input: PathBuf,
    /// Where to write the amounts, one per line.
    output: PathBuf,
) -> Result<()> {
    add_tax(&input, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_half_up() {
        assert_eq!([49, 50].map(with_tax), [52, 54]);
    }

    #[test]
    fn taxes_the_sample() {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("taxed.csv");
        tax("data/tax.csv".into(), output.clone()).unwrap();
        assert_eq!(std::fs::read_to_string(output).unwrap(), "1070\n2140\n867\n");
    }
}
