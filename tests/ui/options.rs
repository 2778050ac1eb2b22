use batch_core::prelude::*;

#[step(retries = 3)]
fn case_1() -> Result<()> {
    Ok(())
}

#[step(size = 10)]
fn case_2() -> Result<()> {
    Ok(())
}

#[chunk(size = 0)]
fn case_3() -> Result<()> {
    Ok(())
}

#[chunk(size)]
fn case_4() -> Result<()> {
    Ok(())
}

#[chunk(skip)]
fn case_5() -> Result<()> {
    Ok(())
}

#[step(retry(backoff = "1s"))]
fn case_6() -> Result<()> {
    Ok(())
}

#[step(retry(limit = 1, backoff = "1m", max_backoff = "1s"))]
fn case_7() -> Result<()> {
    Ok(())
}

#[step(always_run, always_run)]
fn case_8() -> Result<()> {
    Ok(())
}

#[job(name = "a/b")]
fn case_9() -> Result<()> {
    Ok(())
}

#[step(timeout = "soon")]
fn case_10() -> Result<()> {
    Ok(())
}

#[step(timeout = 30)]
fn case_11() -> Result<()> {
    Ok(())
}

#[step(timeout = "0s")]
fn case_12() -> Result<()> {
    Ok(())
}

#[step(timeout = "400d")]
fn case_13() -> Result<()> {
    Ok(())
}

fn _still_callable() -> Result<()> {
    case_1()
}

fn main() {}
