//! The layout of the key space. Numbers are fixed-width hex, so that they sort as numbers.

use std::ops::Range;
use std::path::Path;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::{Load, Slot};

pub const FORMAT: &str = "format";
/// The first id that no instance of format 1 has, if the store ever had that format.
pub const UPGRADED_AT: &str = "upgraded-at";
pub const NEXT_ID: &str = "next-id";
pub const INSTANCES: &str = "i/";
/// The instances that have not completed, which are few, and what people look for.
pub const UNFINISHED: &str = "u/";
pub const LOADS: &str = "h/";
pub const NEXT_REQUEST: &str = "next-request";
pub const REQUESTS: &str = "q/";
pub const OPEN_REQUESTS: &str = "o/";

pub fn instance(id: u64) -> String {
    format!("{INSTANCES}{id:016x}")
}

pub fn unfinished(id: u64) -> String {
    format!("{UNFINISHED}{id:016x}")
}

pub fn request(number: u64) -> String {
    format!("{REQUESTS}{number:016x}")
}

pub fn open_request(number: u64) -> String {
    format!("{OPEN_REQUESTS}{number:016x}")
}

/// Holds the id of the instance that a request has started or resumed.
pub fn run_of(request: u64) -> String {
    format!("l/{request:016x}")
}

pub fn ticks(job: &str) -> String {
    format!("t/{job}")
}

/// An instance's lock is its id. The other kinds lie above any id, and below 2^61.
pub fn request_lock(number: u64) -> u64 {
    1 << 58 | number
}

pub fn share_lock(name: &str, worker: usize) -> u64 {
    place_lock(xxh3_64(name.as_bytes()), worker as u64)
}

pub fn place_lock(digest: u64, place: u64) -> u64 {
    1 << 60 | ((digest >> 5) + place)
}

/// Holds the id of the newest instance with this identity, and outlives it.
pub fn identity(identity: &str) -> String {
    format!("k/{identity}")
}

pub fn remains(identity: &str) -> String {
    format!("g/{identity}")
}

pub fn publication(path: &Path) -> String {
    format!("p/{:032x}", xxh3_128(path.as_os_str().as_encoded_bytes()))
}

/// The prefix of the columns that a step has read into fields which serde hides.
pub fn columns(job: &str, step: &str) -> String {
    format!("m/{job}\0{step}\0")
}

pub fn loads(id: u64) -> String {
    format!("{LOADS}{id:016x}/")
}

pub fn step_loads(id: u64, path: &str) -> String {
    format!("{}{path}\0", loads(id))
}

pub fn load(load: &Load) -> String {
    let Load { run, step, input, .. } = load;
    match load.command.filter(|_| load.completed) {
        Some(command) => format!("{}{run:016x}/{step}\0{input:08x}", completed_loads(command)),
        None => format!("{}{input:08x}", step_loads(*run, step)),
    }
}

pub fn completed_loads(command: u64) -> String {
    format!("c/{command:016x}/")
}

pub fn upserts(table: u64) -> String {
    format!("w/{table:016x}/")
}

pub fn upserts_of(table: u64, run: u64) -> String {
    format!("{}{run:016x}/", upserts(table))
}

pub fn job(job: &str) -> String {
    format!("j/{job}\0")
}

pub fn job_entry(name: &str, id: u64) -> String {
    format!("{}{id:016x}", job(name))
}

/// The prefix of everything else that belongs to an instance.
pub fn run(id: u64) -> String {
    format!("r/{id:016x}/")
}

pub fn epoch(id: u64) -> String {
    run(id) + "epoch"
}

pub fn stop_request(id: u64) -> String {
    run(id) + "stop"
}

pub fn step(id: u64, path: &str) -> String {
    format!("{}s/{path}", run(id))
}

pub fn dispatch(id: u64, name: &str) -> String {
    format!("{}d/{name}", run(id))
}

pub fn workers(id: u64, name: &str) -> String {
    format!("{}w/{name}/", run(id))
}

pub fn shares(id: u64, name: &str) -> String {
    workers(id, name) + "s/"
}

pub fn share(id: u64, name: &str, worker: usize) -> String {
    format!("{}{worker:08x}", shares(id, name))
}

pub fn share_epoch(id: u64, name: &str, worker: usize) -> String {
    format!("{}e/{worker:08x}", workers(id, name))
}

pub fn all_files(id: u64) -> String {
    run(id) + "f/"
}

pub fn files(id: u64, path: &str) -> String {
    format!("{}{path}\0", all_files(id))
}

pub fn file(id: u64, path: &str, (end, number): Slot) -> String {
    format!("{}{end:08x}{number:08x}", files(id, path))
}

pub fn rejects(id: u64, path: &str) -> String {
    format!("{}x/{path}\0", run(id))
}

/// `rejects` is the prefix of a step's.
pub fn reject(rejects: &str, number: u64) -> String {
    format!("{rejects}{number:016x}")
}

pub fn number_of_reject(key: &str) -> Option<u64> {
    u64::from_str_radix(key.rsplit_once('\0')?.1, 16).ok()
}

/// The keys that start with `prefix`, whose last character is an ASCII separator.
pub fn under(prefix: &str) -> Range<String> {
    let mut end = prefix.to_owned();
    if let Some(last) = end.pop() {
        end.push(char::from(last as u8 + 1));
    }
    prefix.to_owned()..end
}
