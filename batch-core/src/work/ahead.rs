use std::sync::mpsc;
use std::thread;

use anyhow::Result;

use super::{Ambient, catch};

/// Takes `items` on a thread of the current step, up to two ahead, so that a server works while
/// earlier ones are processed. They end with the first error.
pub fn read_ahead<T: Send + 'static>(
    mut items: impl Iterator<Item = Result<T>> + Send + 'static,
) -> Result<impl Iterator<Item = Result<T>> + Send + 'static> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let fetch = move || {
        while let Some(item) = catch(|| items.next().transpose()).transpose() {
            let is_last = item.is_err();
            if sender.send(item).is_err() || is_last {
                break;
            }
        }
    };
    let fetch = Ambient::clone(&Ambient::current()).carry(fetch);
    thread::Builder::new().name("batch-fetch".into()).spawn(fetch)?;
    Ok(receiver.into_iter())
}
