//! The thread pools' maps: a slot for each process, and what each pool thread is doing.

use std::sync::{Arc, Weak};

use anyhow::Result;
use aya::Ebpf;
use bytemuck::Zeroable;
use loopscope_common::pool::{KINDS, Pool, Tally, Worker};
use loopscope_common::thread::{Life, Thread};

use super::slots::{Field, Mapped, field};
use super::{Probes, Room};
use crate::record::Pid;

pub struct Pools {
    pools: Mapped<Pool>,
    workers: Mapped<Worker>,
    owners: Vec<Weak<u16>>,
}

/// A process's place in the maps, free again once this is dropped.
pub struct PoolSlot(Arc<u16>);

impl PoolSlot {
    pub fn number(&self) -> u16 {
        *self.0
    }

    fn index(&self) -> u32 {
        self.number().into()
    }
}

impl Pools {
    pub(super) fn take(ebpf: &mut Ebpf, room: Room) -> Result<Self> {
        Ok(Self {
            pools: Mapped::take(ebpf, "POOLS", room.pools)?,
            workers: Mapped::take(ebpf, "WORKERS", room.threads)?,
            owners: (0..room.pools).map(|_| Weak::new()).collect(),
        })
    }

    pub(super) fn map_all(&self) {
        self.pools.map_all();
        self.workers.map_all();
    }

    pub fn claim(&mut self, pid: Pid, size_offset: u64) -> Option<PoolSlot> {
        let free = self.owners.iter().position(|owner| owner.strong_count() == 0)?;
        let slot = PoolSlot(Arc::new(free as u16));
        self.owners[free] = Arc::downgrade(&slot.0);
        self.pools.write(slot.index(), Pool { pid: pid.0, size_offset, ..Pool::zeroed() });
        Some(slot)
    }

    /// Has the probes count from this instant on or, with `None`, count nothing.
    pub fn watch(&self, slot: &PoolSlot, since: Option<u64>) {
        self.pools.set(slot.index(), field!(Pool, queued), 0);
        self.pools.set(slot.index(), field!(Pool, watched_since), since.unwrap_or(0));
    }

    pub fn hits(&self, slot: &PoolSlot) -> u64 {
        self.pools.get(slot.index(), field!(Pool, hits))
    }

    /// A copy of the pool. Its longest waits and runs are those since the last copy.
    pub fn drain(&self, slot: &PoolSlot) -> Pool {
        use std::mem::offset_of;
        let pool = self.pools.read(slot.index());
        for kind in 0..KINDS {
            let tally = offset_of!(Pool, kinds) + kind * size_of::<Tally>();
            for longest in [offset_of!(Tally, waits.longest_ns), offset_of!(Tally, runs.longest_ns)]
            {
                let field = Field::new(tally + longest, |it: &Pool| &it.kinds[0].runs.longest_ns);
                self.pools.set(slot.index(), field, 0);
            }
        }
        pool
    }
}

impl Probes {
    /// Of the threads in `slots`, the living ones that have hit a pool's uprobes since those were
    /// switched on.
    pub fn workers(&self, slots: impl Iterator<Item = u32>, watched_since: u64) -> Vec<Worker> {
        let (workers, threads) = (&self.pools.workers, &self.threads.slots);
        let worker = |slot| {
            let is_ours = workers.get(slot, field!(Worker, watched_since)) == watched_since
                && threads.get(slot, field!(Thread, life)) == Life::Traced;
            let worker = is_ours.then(|| workers.read(slot))?;
            (worker.tid == u64::from(threads.get(slot, field!(Thread, tid)))).then_some(worker)
        };
        slots.filter_map(worker).collect()
    }
}
