//! Ends processes that loopscope itself started, with their descendants.

use std::time::{Duration, Instant};

use rustix::process::{Signal, pidfd_send_signal};

use crate::process::Handle;

/// How long each signal is given. A blocked loop never runs its handler for the first.
const GRACE: Duration = Duration::from_secs(2);

pub fn end(mut all: Vec<Handle>) {
    for signal in [Signal::TERM, Signal::KILL] {
        add_descendants(&mut all);
        for handle in &all {
            // It may have just ended.
            let _ = pidfd_send_signal(handle, signal);
        }
        let deadline = Instant::now() + GRACE;
        while all.iter().any(Handle::is_alive) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        all.retain(Handle::is_alive);
    }
}

fn add_descendants(all: &mut Vec<Handle>) {
    let mut waiting = std::mem::take(all);
    while let Some(handle) = waiting.pop() {
        if all.iter().all(|known| known.pid() != handle.pid()) {
            // A pid that is still listed once it is held has not gone to another process.
            let held: Vec<_> = handle.children().into_iter().flat_map(Handle::open).collect();
            let listed = handle.children();
            waiting.extend(held.into_iter().filter(|child| listed.contains(&child.pid())));
            all.push(handle);
        }
    }
}
