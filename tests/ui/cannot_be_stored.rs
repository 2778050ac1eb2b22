use batch_core::prelude::*;

struct Connection;

#[step]
fn load() -> Result<u32> {
    Ok(1)
}

#[step]
fn connect() -> Result<Connection> {
    Ok(Connection)
}

#[step]
fn count() -> u32 {
    1
}

#[job]
fn takes(_connection: Connection) -> Result<()> {
    Ok(())
}

#[job]
fn loops() -> Result<()> {
    for _connection in [Connection] {
        load()?;
    }
    Ok(())
}

#[job]
fn connecting() -> Result<Connection> {
    Ok(Connection)
}

fn main() {}
