//! The counts of synchronous I/O, by stack.

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{HashMap, MapData};

use super::take;

pub struct SyncCalls {
    counts: HashMap<MapData, u64, u64>,
    groups: HashMap<MapData, u64, [u64; 2]>,
}

impl SyncCalls {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self { counts: take(ebpf, "SYNC_CALLS")?, groups: take(ebpf, "SYNC_GROUPS")? })
    }

    pub fn count(&self, key: u64) -> u64 {
        self.counts.get(&key, 0).unwrap_or(0)
    }

    pub fn forget(&mut self, key: u64, group: u64) {
        // The stacks of a group share an entry, so it may be gone.
        let _ = (self.counts.remove(&key), self.groups.remove(&group));
    }
}
