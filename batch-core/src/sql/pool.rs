//! The idle connections of one database.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::driver::{Connection, Driver};
use crate::connect::{ConnectionFault, persevere};

const MOST_IDLE: usize = 8;

pub struct Pool {
    pub driver: Box<dyn Driver>,
    idle: Mutex<Vec<Box<dyn Connection>>>,
}

impl Pool {
    pub fn new(driver: impl Driver + 'static) -> Arc<Self> {
        ConnectionFault::expect();
        Arc::new(Self { driver: Box::new(driver), idle: Mutex::default() })
    }

    /// Of `table` or `schema.table`.
    pub fn quote_table(&self, name: &str) -> String {
        name.splitn(2, '.').map(|part| self.driver.quote(part)).collect::<Vec<_>>().join(".")
    }

    pub fn lease(self: &Arc<Self>) -> Result<Lease> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| self.driver.connect(), Ok)?;
        Ok(Lease { pool: self.clone(), connection: Some(connection) })
    }

    /// Does `work`, which must be safe to repeat, on a new connection after each fault.
    pub fn with<T>(
        self: &Arc<Self>,
        mut work: impl FnMut(&mut dyn Connection) -> Result<T>,
    ) -> Result<T> {
        persevere(|| work(&mut *self.lease()?))
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.driver.fmt(f)
    }
}

/// A connection that goes back to its pool when dropped.
pub struct Lease {
    pool: Arc<Pool>,
    connection: Option<Box<dyn Connection>>,
}

impl Deref for Lease {
    type Target = dyn Connection;

    fn deref(&self) -> &Self::Target {
        self.connection.as_deref().expect("it is taken only when dropped")
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.connection.as_deref_mut().expect("it is taken only when dropped")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut idle = self.pool.idle.lock();
        match self.connection.take_if(|connection| connection.is_reusable()) {
            Some(connection) if idle.len() < MOST_IDLE => idle.push(connection),
            Some(_) => {}
            // Whatever ended this one has probably ended the others.
            None => idle.clear(),
        }
    }
}
