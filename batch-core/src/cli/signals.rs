//! SIGINT and SIGTERM: the first stops in good order, and the second exits at once.

use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{exit, signal_name};

/// From now on they wait to be [forwarded](forward).
pub fn catch() -> io::Result<Signals> {
    Signals::new([SIGINT, SIGTERM])
}

pub fn forward(
    mut signals: Signals,
    interrupt: impl FnOnce(&str) + Send + 'static,
) -> io::Result<()> {
    let watch = move || {
        let mut signals = signals.forever();
        if let Some(name) = signals.next().and_then(signal_name) {
            tracing::warn!(
                "{name}: stopping at the next step or chunk; a second signal exits at once"
            );
            interrupt(&format!("received {name}"));
        }
        if let Some(second) = signals.next() {
            exit(128 + second);
        }
    };
    thread::Builder::new().name("batch-signals".into()).spawn(watch).map(drop)
}
