//! The idle connections of one database.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::driver::{Connection, Driver};
use crate::engine::Frame;
use crate::engine::failure::setback::{expect_setbacks, persevere};

const MOST_IDLE: usize = 8;

pub struct Pool {
    driver: Box<dyn Driver>,
    idle: Mutex<Vec<Box<dyn Connection>>>,
}

impl Pool {
    pub fn new(driver: impl Driver + 'static) -> Arc<Self> {
        expect_setbacks();
        Arc::new(Self { driver: Box::new(driver), idle: Mutex::default() })
    }

    pub fn is_server(&self) -> bool {
        self.driver.is_server()
    }

    pub fn lease(self: &Arc<Self>) -> Result<Lease> {
        Frame::forbid_in_body("a database is used")?;
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| self.driver.connect(), Ok)?;
        Ok(Lease { pool: self.clone(), connection: Some(connection) })
    }

    /// Does `work`, which must be safe to repeat, on a new connection after each setback.
    pub fn with<T>(
        self: &Arc<Self>,
        mut work: impl FnMut(&mut dyn Connection) -> Result<T>,
    ) -> Result<T> {
        persevere(|| work(&mut *self.lease()?), || 0, |_, _| Ok(true))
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
