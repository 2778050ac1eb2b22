use batch_core::prelude::*;

#[step]
fn greet() -> Result<String> {
    println!("Hello from the first step.");
    Ok("the first step".into())
}

#[step]
fn answer(greeter: &str) -> Result<()> {
    println!("Hello back to {greeter}, from the second.");
    Ok(())
}

/// Runs two steps, one after the other.
#[job]
pub fn hello() -> Result<()> {
    let greeter = greet()?;
    answer(&greeter)
}

#[cfg(test)]
mod tests {
    use batch_core::testing::{Harness, Point};

    use super::*;

    #[test]
    fn the_first_step_gives_its_name() {
        assert_eq!(greet().unwrap(), "the first step");
    }

    #[test]
    fn a_restart_does_not_greet_twice() {
        let mut harness = Harness::new::<hello>();
        harness.crash_at(Point::After("greet")).run(hello).unwrap();
        assert_eq!(harness.run(hello).unwrap().ran(), ["answer"]);
    }
}
