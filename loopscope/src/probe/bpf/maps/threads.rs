//! The threads that the probes follow.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use loopscope_common::account::Account;
use loopscope_common::activity::Activity;
use loopscope_common::own_wait::OwnWait;
use loopscope_common::profile::Sampling;
use loopscope_common::thread::{Life, Rules, Thread};

use super::slots::FreeSlots;
use super::{Maps, ONLY_IF_NEW, Programs, field};
use crate::probe::{Hint, LoopSlot, ThreadSlot, ThreadState, Threads};
use crate::record::{ExitReason, Pid, Tid};

pub struct ThreadTable {
    maps: Arc<Maps>,
    free: FreeSlots,
    taken: BTreeSet<u32>,
    replaced: BTreeSet<u32>,
    /// The slot of each thread, by the id that the kernel has for it.
    traced: HashMap<MapData, u32, u32>,
}

impl ThreadTable {
    pub fn take(programs: &Programs, maps: &Arc<Maps>) -> Result<Self> {
        let free = FreeSlots::new(programs.take_map("FREE_THREADS")?, maps.threads.len());
        let traced = programs.take_map("TRACED")?;
        let (taken, replaced) = Default::default();
        Ok(Self { maps: maps.clone(), free, taken, replaced, traced })
    }

    pub fn refused(&self) -> u64 {
        self.free.refused
    }

    pub fn claim(&mut self) -> Option<ThreadSlot> {
        self.free.claim().map(ThreadSlot)
    }

    /// Fills in a slot that was claimed. False if the probes follow that thread already.
    pub fn follow(&mut self, thread: Thread) -> bool {
        self.maps.threads.write(thread.slot, thread);
        self.traced.insert(thread.host_tid, thread.slot, ONLY_IF_NEW).is_ok()
    }

    /// Gives up a slot, so that its thread can be followed afresh. An exit that the probes saw stands.
    pub fn replace(&mut self, slot: ThreadSlot, now: u64) {
        if self.state(slot).exit.is_none() {
            self.replaced.insert(slot.0);
            self.unfollow(slot, now);
        }
    }

    pub fn follows(&self, host_tid: u32) -> bool {
        self.traced.get(&host_tid, 0).is_ok()
    }

    /// 0 for none.
    pub fn account(&self, slot: ThreadSlot) -> u32 {
        self.maps.threads.get(slot.0, field!(Thread, account))
    }

    pub fn accounts(&self) -> BTreeSet<u32> {
        self.taken.iter().map(|&slot| self.account(ThreadSlot(slot))).collect()
    }
}

impl Threads for ThreadTable {
    fn take_new(&mut self) -> Vec<ThreadSlot> {
        let is_in_use = |slot| self.maps.threads.get(slot, field!(Thread, life)) != Life::Free;
        let new = std::iter::from_fn(|| self.free.next_taken(is_in_use));
        new.inspect(|&slot| _ = self.taken.insert(slot)).map(ThreadSlot).collect()
    }

    fn state(&self, slot: ThreadSlot) -> ThreadState {
        let (threads, accounts, at) = (&self.maps.threads, &self.maps.accounts, slot.0);
        let serves = accounts.get(self.account(slot), field!(Account, head.loop_slot));
        let exit = || {
            (threads.get(at, field!(Thread, exit_code)), threads.get(at, field!(Thread, exited_at)))
        };
        let has_exited = threads.get(at, field!(Thread, life)) == Life::Exited;
        let reason = || match threads.get(at, field!(Thread, is_oom_victim)) {
            0 => (threads.get(at, field!(Thread, is_out_of_heap)) != 0)
                .then_some(ExitReason::HeapLimit),
            _ => Some(ExitReason::OomKilled),
        };
        ThreadState {
            pid: Pid(threads.get(at, field!(Thread, pid))),
            tid: Tid(threads.get(at, field!(Thread, tid))),
            execs: threads.get(at, field!(Thread, execs)),
            serves: (serves != 0).then_some(LoopSlot(serves)),
            exit: has_exited.then(exit),
            reason: has_exited.then(reason).flatten(),
            is_replaced: self.replaced.contains(&at),
        }
    }

    fn activity(&self, slot: ThreadSlot) -> Activity {
        self.maps.threads.get(slot.0, field!(Thread, activity))
    }

    fn sampling(&self, slot: ThreadSlot) -> Sampling {
        self.maps.threads.get(slot.0, field!(Thread, sampling))
    }

    fn set_chance(&mut self, slot: ThreadSlot, chance: u32) {
        self.maps.threads.set(slot.0, field!(Thread, sampling.chance), chance);
    }

    fn has_run(&self, ThreadSlot(slot): ThreadSlot, switches: u64) -> bool {
        self.maps.threads.get(slot, field!(Thread, activity.counts.switches)) != switches
            || self.maps.threads.get(slot, field!(Thread, activity.running_since)) != 0
    }

    fn own_wait(&self, slot: ThreadSlot) -> OwnWait {
        self.maps.threads.get(slot.0, field!(Thread, own))
    }

    fn set_rules(&mut self, ThreadSlot(slot): ThreadSlot, rules: &Rules) {
        let threads = &self.maps.threads;
        if rules.own_fd != 0 {
            threads.set(slot, field!(Thread, rules.own_fd), rules.own_fd);
        }
        threads.set(slot, field!(Thread, rules.slack), rules.slack);
        threads.set(slot, field!(Thread, rules.v8_shared), rules.v8_shared);
        threads.set(slot, field!(Thread, rules.flags), rules.flags);
    }

    fn tell(&mut self, ThreadSlot(slot): ThreadSlot, hint: Hint) {
        let threads = &self.maps.threads;
        match hint {
            Hint::Phase(began, phase) => {
                threads.set(slot, field!(Thread, rules.phase), phase);
                threads.set(slot, field!(Thread, rules.phase_stretch), began);
            }
            Hint::LoopEnded(at) => threads.set(slot, field!(Thread, rules.closed_fd_stretch), at),
            Hint::Frames(list) => threads.set(slot, field!(Thread, sampling.frames), list),
            Hint::WantsStacks(on) => {
                threads.set(slot, field!(Thread, rules.wants_stacks), on.into())
            }
        }
    }

    fn unfollow(&mut self, ThreadSlot(slot): ThreadSlot, now: u64) {
        let threads = &self.maps.threads;
        if threads.get(slot, field!(Thread, life)) != Life::Traced {
            return;
        }
        let host_tid = threads.get(slot, field!(Thread, host_tid));
        if self.traced.get(&host_tid, 0).is_ok_and(|followed| followed == slot) {
            // It may have just exited, and the probes have let go of it.
            let _ = self.traced.remove(&host_tid);
        }
        threads.set(slot, field!(Thread, exited_at), now);
        threads.set(slot, field!(Thread, life), Life::Exited);
    }

    fn release(&mut self, ThreadSlot(slot): ThreadSlot) {
        self.maps.threads.write(slot, Thread::zeroed());
        self.taken.remove(&slot);
        self.replaced.remove(&slot);
        self.free.offer(slot);
    }
}
