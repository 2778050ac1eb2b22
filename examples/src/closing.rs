use batch_core::prelude::*;
use jiff::civil::Date;

#[step]
fn close_books(day: Date) -> Result<()> {
    println!("The books of {} are closed.", day.yesterday()?);
    Ok(())
}

/// Closes the day before. Under `serve` it runs every night, and makes up for nights it has missed.
#[job(schedule = "0 2 * * *", timezone = "Asia/Tokyo", missed = "all")]
pub fn closing(
    /// The day on which it runs.
    #[param(scheduled)]
    day: Date,
) -> Result<()> {
    close_books(day)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_at_two_in_tokyo() -> Result<()> {
        let schedule = <closing as Job>::DEFINITION.schedule.context("no schedule")?;
        let tick = schedule.ticks_after("2027-01-02T00:00Z".parse()?).next().context("no tick")?;
        assert_eq!(tick.to_string(), "2027-01-03T02:00:00+09:00[Asia/Tokyo]");
        closing(tick.date())
    }
}
