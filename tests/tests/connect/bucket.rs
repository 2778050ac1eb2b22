//! An object store in memory, with the rules of S3: uploads in parts of a least size, which cannot
//! be read, and objects that appear whole.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::SystemTime;

use batch_core::connect::{ConnectionFault, Stat, Storage, Upload};
use batch_core::prelude::*;
use parking_lot::{Mutex, MutexGuard};

const LEAST_PART: usize = 40;

#[derive(Clone)]
pub struct Bucket {
    scheme: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub objects: BTreeMap<String, (Stat, Vec<u8>)>,
    pub uploads: BTreeMap<u64, Vec<Vec<u8>>>,
    /// Each download loses its connection after so many bytes.
    pub cuts_after: Option<usize>,
    serial: u64,
}

impl Bucket {
    /// An empty one, under a scheme of its own.
    pub fn new() -> Self {
        let bucket = Self { scheme: format!("mem{}", fastrand::u64(..)), state: Arc::default() };
        Location::register(bucket.clone());
        bucket
    }

    pub fn url(&self, name: &str) -> Location {
        format!("{}://bank/{name}", self.scheme).into()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn put(&self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.state().put(self.url(name).to_string(), bytes.into());
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        self.state().objects[&self.url(name).to_string()].1.clone()
    }

    pub fn names(&self) -> Vec<String> {
        self.state().objects.keys().map(|url| url.split_once("bank/").unwrap().1.into()).collect()
    }
}

impl State {
    fn put(&mut self, url: String, bytes: Vec<u8>) {
        self.serial += 1;
        let (len, version) = (bytes.len() as u64, self.serial.to_string());
        self.objects.insert(url, (Stat { len, version, modified: SystemTime::now() }, bytes));
    }
}

impl Storage for Bucket {
    fn scheme(&self) -> &str {
        &self.scheme
    }

    fn stat(&self, url: &str) -> Result<Option<Stat>> {
        Ok(self.state().objects.get(url).map(|(stat, _)| stat.clone()))
    }

    fn list(&self, folder: &str, deep: bool) -> Result<Vec<String>> {
        let is_in = |url: &&String| {
            url.strip_prefix(folder).is_some_and(|rest| deep || !rest.contains('/'))
        };
        Ok(self.state().objects.keys().filter(is_in).cloned().collect())
    }

    fn read(&self, url: &str, version: &str, offset: u64) -> Result<Box<dyn Read + Send>> {
        let state = self.state();
        let (_, bytes) = (state.objects.get(url).filter(|(stat, _)| stat.version == version))
            .context("the object has changed")?;
        let rest = io::Cursor::new(bytes[offset as usize..].to_vec());
        Ok(Box::new(rest.take(state.cuts_after.unwrap_or(usize::MAX) as u64).chain(Cut)))
    }

    fn remove(&self, url: &str) -> Result<()> {
        self.state().objects.remove(url);
        Ok(())
    }

    fn begin(&self, url: &str, _draft: &str) -> Result<Box<dyn Upload>> {
        let id = fastrand::u64(..);
        self.state().uploads.insert(id, Vec::new());
        Ok(Box::new(Parts { bucket: self.clone(), url: url.into(), id, sent: 0, rest: Vec::new() }))
    }

    fn resume(&self, url: &str, _draft: &str, state: &[u8]) -> Result<Option<Box<dyn Upload>>> {
        let (id, sent) = serde_json::from_slice(state)?;
        let parts = Parts { bucket: self.clone(), url: url.into(), id, sent, rest: Vec::new() };
        Ok(self.state().uploads.contains_key(&id).then(|| Box::new(parts) as _))
    }

    fn abort(&self, _url: &str, state: &[u8]) -> Result<()> {
        let (id, _): (u64, usize) = serde_json::from_slice(state)?;
        self.state().uploads.remove(&id);
        Ok(())
    }
}

struct Cut;

impl Read for Cut {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other(ConnectionFault::error("connection reset")))
    }
}

struct Parts {
    bucket: Bucket,
    url: String,
    id: u64,
    sent: usize,
    rest: Vec<u8>,
}

impl Upload for Parts {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.rest.extend(bytes);
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.rest.len() >= LEAST_PART
    }

    fn checkpoint(&mut self) -> Result<Vec<u8>> {
        ensure!(self.rest.is_empty() || self.is_ready(), "the part is too small");
        self.finish()
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        if !self.rest.is_empty() {
            let state = &mut *self.bucket.state();
            let parts = state.uploads.get_mut(&self.id).context("no such upload")?;
            parts.truncate(self.sent);
            parts.push(std::mem::take(&mut self.rest));
            self.sent += 1;
        }
        Ok(serde_json::to_vec(&(self.id, self.sent))?)
    }

    fn publish(self: Box<Self>) -> Result<()> {
        let state = &mut *self.bucket.state();
        let parts = state.uploads.remove(&self.id).context("no such upload")?;
        state.put(self.url, parts[..self.sent].concat());
        Ok(())
    }
}
