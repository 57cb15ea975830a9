//! Times the agent's own hits of the probes, from which their prices on this host follow.

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use procfs::process::Process;

use super::Programs;
use crate::cpu::probed;

/// The quickest batch counts, as the others may have been interrupted.
const BATCHES: usize = 8;
const HITS: u32 = 32;

fn quickest_ns(hit: impl Fn()) -> f64 {
    let batch = |_| {
        let began = Instant::now();
        (0..HITS).for_each(|_| hit());
        began.elapsed()
    };
    (0..BATCHES).map(batch).min().unwrap_or_default().as_nanos() as f64 / f64::from(HITS)
}

/// A system call that does next to nothing, with whatever probes are attached.
pub fn call_ns() -> f64 {
    quickest_ns(|| _ = std::hint::black_box(rustix::process::getppid()))
}

impl Programs {
    /// Puts a uprobe into the agent itself, and times it.
    pub fn trap_ns(&self) -> Result<f64> {
        let address = probed as *const () as u64;
        let mut mappings = Process::myself()?.maps()?.into_iter();
        let code = mappings.find(|it| (it.address.0..it.address.1).contains(&address));
        let offset =
            code.map(|it| address - it.address.0 + it.offset).context("no code is mapped")?;
        let pid = NonZeroU32::new(std::process::id()).context("pid 0")?;
        let _links =
            self.link_uprobes("wait_marker", pid, Path::new("/proc/self/exe"), &[offset], &[0])?;
        Ok(quickest_ns(|| probed()))
    }
}
