//! The probes' maps, read as threads, loops, pools and messages.

mod loops;
mod pool;
mod rings;
mod slots;
mod threads;

use anyhow::Result;
use loopscope_common::account::{Account, Head, OwnStretches};
use loopscope_common::pool::{Pool, Worker};
use loopscope_common::thread::{Rules, Thread};
use loopscope_common::wire::Shared;

pub use self::loops::LoopTable;
pub use self::pool::PoolTable;
pub use self::rings::Rings;
use self::slots::Mapped;
pub(super) use self::slots::{Field, field};
pub use self::threads::ThreadTable;
use super::programs::Programs;
use crate::probe::{Options, Room};

/// The flag of a map's update that leaves an entry as it is.
const ONLY_IF_NEW: u64 = 1;

/// The arrays, which any thread may read.
pub struct Maps {
    pub shared: Mapped<Shared>,
    threads: Mapped<Thread>,
    accounts: Mapped<Account>,
    /// By the slot of their account. It has slot 0 alone unless they were asked for.
    own_stretches: Mapped<OwnStretches>,
    pools: Mapped<Pool>,
    /// By the slot of their thread.
    workers: Mapped<Worker>,
}

impl Maps {
    pub fn take(programs: &Programs, options: &Options) -> Result<Self> {
        let Room { threads, loops, pools } = options.room;
        let maps = Self {
            shared: Mapped::take(programs, 1)?,
            threads: Mapped::take(programs, threads)?,
            accounts: Mapped::take(programs, loops)?,
            own_stretches: Mapped::take(programs, if options.own_stretches { loops } else { 1 })?,
            pools: Mapped::take(programs, pools)?,
            workers: Mapped::take(programs, threads)?,
        };
        if options.room == Room::HOST {
            maps.threads.map_all();
            maps.accounts.map_all();
            maps.pools.map_all();
            maps.workers.map_all();
        }
        Ok(maps)
    }

    /// The head of the account that a thread has now.
    pub fn head_of_thread(&self, thread: u32) -> Head {
        self.head(self.threads.get(thread, field!(Thread, account)))
    }

    pub fn rules_of(&self, head: &Head) -> Rules {
        self.threads.get(head.holder, field!(Thread, rules))
    }

    fn head(&self, account: u32) -> Head {
        self.between_edges(account, || self.accounts.get(account, field!(Account, head)))
    }

    /// A probe that was preempted half way is not waited for: its fields are off by one edge at
    /// most, and the next read makes up for it.
    fn between_edges<T>(&self, slot: u32, read: impl Fn() -> T) -> T {
        let sequence = || self.accounts.get(slot, field!(Account, sequence));
        for _ in 0..100 {
            let before = sequence();
            let copy = read();
            if before % 2 == 0 && before == sequence() {
                return copy;
            }
        }
        read()
    }
}
