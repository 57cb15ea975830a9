//! The thread pools' maps: a slot for each process, and what each pool thread is doing.

use std::rc::{Rc, Weak};
use std::sync::Arc;

use bytemuck::Zeroable;
use loopscope_common::pool::{Pool, Tally, Worker};
use loopscope_common::thread::{Life, Thread};

use super::{Maps, field};
use crate::probe::{PoolCounts, ThreadSlot};
use crate::record::Pid;

pub struct PoolTable {
    maps: Arc<Maps>,
    owners: Vec<Weak<u32>>,
}

struct PoolSlot {
    maps: Arc<Maps>,
    index: Rc<u32>,
}

impl PoolTable {
    pub fn new(maps: &Arc<Maps>) -> Self {
        Self { maps: maps.clone(), owners: (0..maps.pools.len()).map(|_| Weak::new()).collect() }
    }

    pub fn open(&mut self, pid: Pid, size_offset: u64) -> Option<Box<dyn PoolCounts>> {
        let free = self.owners.iter().position(|owner| owner.strong_count() == 0)?;
        let index = Rc::new(free as u32);
        self.owners[free] = Rc::downgrade(&index);
        self.maps.pools.write(*index, Pool { pid: pid.0, size_offset, ..Pool::zeroed() });
        Some(Box::new(PoolSlot { maps: self.maps.clone(), index }))
    }
}

impl PoolCounts for PoolSlot {
    fn number(&self) -> u16 {
        *self.index as u16
    }

    fn watch(&self, since: Option<u64>) {
        self.maps.pools.set(*self.index, field!(Pool, queued), 0);
        self.maps.pools.set(*self.index, field!(Pool, watched_since), since.unwrap_or(0));
    }

    fn hits(&self) -> u64 {
        self.maps.pools.get(*self.index, field!(Pool, hits))
    }

    fn take(&self) -> Pool {
        let pool = self.maps.pools.read(*self.index);
        for longest in [field!(Tally, waits.longest_ns), field!(Tally, runs.longest_ns)] {
            for field in field!(Pool, kinds).each(longest) {
                self.maps.pools.set(*self.index, field, 0);
            }
        }
        pool
    }

    fn worker(&self, ThreadSlot(slot): ThreadSlot, since: u64) -> Option<Worker> {
        let Maps { workers, threads, .. } = &*self.maps;
        let is_ours = workers.get(slot, field!(Worker, watched_since)) == since
            && threads.get(slot, field!(Thread, life)) == Life::Traced;
        let worker = is_ours.then(|| workers.read(slot))?;
        (worker.tid == u64::from(threads.get(slot, field!(Thread, tid)))).then_some(worker)
    }
}
