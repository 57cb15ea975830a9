//! The real probes. Everything is held by file descriptors, so nothing outlives the process, however
//! it ends.

mod kernel;
mod maps;
mod programs;
pub mod trial;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use loopscope_common::account::Off;

use self::kernel::LiveKernel;
use self::maps::{LoopTable, Maps, PoolTable, Rings, ThreadTable};
use self::programs::{HostProbes, Programs};
use super::first_state::{self, Arrival};
use super::hazards::{self, Hazard};
use super::*;
use crate::failure::Failure;
use crate::process::Handle;
use crate::process::kernel::Kernel;
use crate::record::Pid;

pub struct Bpf {
    room: Room,
    hazards: Vec<Hazard>,
    maps: Arc<Maps>,
    kernel: Arc<dyn Kernel>,
    programs: Arc<Programs>,
    host_wide: HostProbes,
    threads: ThreadTable,
    loops: LoopTable,
    pools: PoolTable,
    /// The counts of synchronous I/O, by stack.
    sync_calls: HashMap<MapData, u64, u64>,
    sync_groups: HashMap<MapData, u64, [u64; 2]>,
    rings: Rings,
}

impl Bpf {
    /// Loads the probes and attaches those that are not tied to a process. They keep nothing until
    /// a thread is handed to them. `meanwhile` is called once the kernel's BTF, which takes much
    /// memory, has been read and dropped.
    pub fn start(options: Options, meanwhile: impl FnOnce()) -> Result<Self, Failure> {
        let hazards = hazards::present()?;
        if hazards.contains(&Hazard::Ringbuf) {
            return Err(Failure::Trace(Hazard::Ringbuf.sentence()));
        }
        Self::load(options, hazards, meanwhile).map_err(trial::explain)
    }

    fn load(options: Options, hazards: Vec<Hazard>, meanwhile: impl FnOnce()) -> Result<Self> {
        let (programs, layout) = programs::load(&options, &hazards, meanwhile)?;
        let programs = Arc::new(programs);
        let maps = Arc::new(Maps::take(&programs, &options)?);
        let kernel: Arc<dyn Kernel> = Arc::new(LiveKernel::new(&programs, &maps, layout)?);
        let mut probes = Self {
            room: options.room,
            threads: ThreadTable::take(&programs, &maps)?,
            loops: LoopTable::take(&programs, &maps, &kernel)?,
            pools: PoolTable::new(&maps),
            sync_calls: programs.take_map("SYNC_CALLS")?,
            sync_groups: programs.take_map("SYNC_GROUPS")?,
            rings: Rings::take(&programs)?,
            host_wide: HostProbes::attach(&programs, &maps, &options, &hazards)?,
            hazards,
            programs,
            kernel,
            maps,
        };
        probes.host_wide.see_calls(options.sees_calls, probes.kernel.now())?;
        Ok(probes)
    }

    /// Becomes readable when there is something that should not wait for the next tick.
    pub fn alert(&self) -> std::io::Result<OwnedFd> {
        self.rings.as_fd().try_clone_to_owned()
    }
}

impl Backend for Bpf {
    fn kernel(&self) -> &Arc<dyn Kernel> {
        &self.kernel
    }

    fn uprobes(&self) -> Arc<dyn Uprobes> {
        self.programs.clone()
    }

    fn threads(&mut self) -> &mut dyn Threads {
        &mut self.threads
    }

    fn loops(&mut self) -> &mut dyn Loops {
        &mut self.loops
    }

    fn host_wide(&mut self) -> &mut dyn HostWide {
        &mut self.host_wide
    }

    fn room(&self) -> Room {
        self.room
    }

    fn hazards(&self) -> &[Hazard] {
        &self.hazards
    }

    fn lost(&self) -> Lost {
        let shared = self.maps.shared.read(0);
        let slots = shared.lost_slots + self.threads.refused() + self.loops.refused();
        let (stalls, samples) = (shared.lost_events, shared.lost_samples);
        let all = slots + stalls + samples + shared.lost_iterations + shared.lost_sync_calls;
        Lost { all, slots, stalls, samples, notices: shared.lost_notices }
    }

    fn messages(&mut self) -> Vec<Message> {
        self.rings.messages()
    }

    fn notices(&mut self) -> Vec<Pid> {
        self.rings.notices()
    }

    fn follow(&mut self, arrival: &Arrival, process: &Handle) -> Followed {
        let (tid, task, claim) = (arrival.start.tid, &arrival.start.task, arrival.claim);
        let replaces = claim.and_then(|it| it.replaces);
        if !process.has_thread(tid) {
            return Followed::Gone;
        } else if replaces.is_none() && self.threads.follows(task.host_tid) {
            return Followed::Yes;
        }
        let Some(slot) = self.threads.claim() else { return Followed::NoRoom };
        if let Some(earlier) = replaces {
            self.threads.replace(earlier, self.kernel.now());
            self.loops.close_account(self.threads.account(earlier));
        }
        let (mut thread, head) = first_state::of(arrival, slot, self.kernel.now());
        let is_sure_of_fd =
            head.is_some_and(|it| it.site.sp != 0) || claim.is_none_or(|it| it.is_sure);
        thread.account =
            head.and_then(|it| self.loops.open_account(it, is_sure_of_fd)).unwrap_or(0);
        let is_new = self.threads.follow(thread);
        let later = self.kernel.task(tid).filter(|it| !it.is_exiting && process.has_thread(tid));
        let has_edges =
            self.threads.account(slot) != thread.account || self.loops.has_edges(thread.account);
        let has_stayed = later.is_some_and(|later| {
            task.slept_until(&later) || (task.off == Off::No && later.off == Off::No)
        });
        if is_new && later.is_some() && (has_stayed || has_edges || arrival.is_last_try) {
            return Followed::Yes;
        }
        self.threads.replace(slot, self.kernel.now());
        self.loops.close_account(self.threads.account(slot));
        if later.is_some() { Followed::Moved } else { Followed::Gone }
    }

    fn tidy(&mut self) {
        self.loops.release_accounts(|| self.threads.accounts());
    }

    fn open_pool(&mut self, pid: Pid, size_offset: u64) -> Option<Box<dyn PoolCounts>> {
        self.pools.open(pid, size_offset)
    }

    fn sync_calls(&self, key: u64) -> u64 {
        self.sync_calls.get(&key, 0).unwrap_or(0)
    }

    fn forget_sync_calls(&mut self, key: u64, group: u64) {
        // The stacks of a group share an entry, so it may be gone.
        let _ = (self.sync_calls.remove(&key), self.sync_groups.remove(&group));
    }
}
