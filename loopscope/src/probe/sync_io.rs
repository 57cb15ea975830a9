//! The counts of synchronous I/O by stack, and the first call from each.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, MapData, RingBuf};
use loopscope_common::sync_io::FirstCall;

/// For all loops together, at one time.
pub const MOST_STACKS: u32 = 32_768;
/// Room for about a thousand first calls.
pub const RING_SIZE: u32 = 32 << 20;
const MOST_DRAINED: usize = 2048;

pub struct SyncCalls {
    counts: HashMap<MapData, u64, u64>,
    group: HashMap<MapData, u64, [u64; 2]>,
    firsts: RingBuf<MapData>,
}

impl SyncCalls {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let mut take = |name| ebpf.take_map(name).context("the probes lack a map");
        Ok(Self {
            counts: take("SYNC_CALLS")?.try_into()?,
            group: take("SYNC_GROUPS")?.try_into()?,
            firsts: take("FIRST_CALLS")?.try_into()?,
        })
    }

    pub fn drain(&mut self) -> Vec<FirstCall> {
        let next = || bytemuck::try_pod_read_unaligned(&self.firsts.next()?).ok();
        std::iter::from_fn(next).take(MOST_DRAINED).collect()
    }

    /// All the calls from a stack so far.
    pub fn count(&self, key: u64) -> u64 {
        self.counts.get(&key, 0).unwrap_or(0)
    }

    pub fn forget(&mut self, key: u64, group: u64) {
        // The stacks of a group share an entry, so it may be gone.
        let _ = (self.counts.remove(&key), self.group.remove(&group));
    }
}
