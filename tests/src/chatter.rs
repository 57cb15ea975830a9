//! A bystander that makes system calls, which is what makes the `full` level too dear.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{MS, now};

const CALLS_A_MILLISECOND: usize = 200;
const LIFETIME: i64 = 120_000 * MS;

/// Chatters until dropped. It takes a few percent of a core.
pub struct Chatter(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Chatter {
    pub fn start() -> Self {
        let (stop, end) = (Arc::new(AtomicBool::new(false)), now() + LIFETIME);
        let stopped = stop.clone();
        let chatter = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) && now() < end {
                for _ in 0..CALLS_A_MILLISECOND {
                    std::hint::black_box(rustix::process::getppid());
                }
                thread::sleep(Duration::from_millis(1));
            }
        });
        Self(stop, Some(chatter))
    }
}

impl Drop for Chatter {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        let _ = self.1.take().map(JoinHandle::join);
    }
}
