//! Loads and attaches the probes, and reads what they gather. The only code that knows aya.
//! Everything is held by file descriptors, so nothing outlives the process, however it ends.

mod btf;
mod files;
pub mod governor;
pub mod hazards;
pub mod host;
mod host_wide;
mod kernel;
mod links;
mod loops;
mod multi;
mod notices;
mod pool;
pub mod prices;
mod rings;
pub mod slots;
mod sync_io;
pub mod trial;
mod uprobes;

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use aya::maps::{HashMap, MapData, PerCpuArray, RingBuf};
use aya::programs::{Program, ProgramError, UProbe};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use loopscope_common::account::{Account, OwnStretches};
use loopscope_common::pool::MOST_POOLS;
use loopscope_common::thread::Thread;
use loopscope_common::wire::{CLOCK_PERIOD_NS, Config, Shared};
use rustix::time::{ClockId, clock_gettime};

use crate::failure::Failure;
use crate::record::{Limit, LimitKind};
use governor::Mode;
use hazards::Hazard;
pub use kernel::Task;
pub use links::Links;
pub use pool::PoolSlot;
pub use rings::Event;
use slots::{Mapped, Pool};
pub use uprobes::Point;

static OBJECT: &[u8] = aya::include_bytes_aligned!("probes.bpf.o");

/// The flag of a map's update that leaves an entry as it is.
const ONLY_IF_NEW: u64 = 1;

pub const CLOCK_PERIOD: Duration = Duration::from_nanos(CLOCK_PERIOD_NS);

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub threshold: Duration,
    pub sample_after: Duration,
    pub iterations: bool,
    pub own_stretches: bool,
    pub sync_io: bool,
    pub children: bool,
    pub is_light: bool,
    /// Many processes may stall at once, and none of their samples is to be lost.
    pub all_stacks: bool,
    /// They are for a whole host's processes.
    pub is_daemon: bool,
}

/// How many of each the maps hold. Setting up a slot takes time, so only the daemon has many.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub threads: u32,
    pub loops: u32,
    pub pools: u32,
}

impl Room {
    const TRACE: Self = Self { threads: 4096, loops: 2048, pools: MOST_POOLS };
    const DAEMON: Self = Self { threads: 8192, loops: 4096, pools: 512 };

    /// For when it is used up.
    pub fn limit(self) -> Limit {
        let Self { threads, loops, .. } = self;
        LimitKind::ThreadsUntraced.because(format!(
            "Some threads are not traced: there is room for {threads}, of which {loops} in loops; trace fewer processes."
        ))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Lost {
    pub all: u64,
    /// Parts of that: threads and loops, the ends of stalls, and stack samples.
    pub slots: u64,
    pub stalls: u64,
    pub samples: u64,
}

pub struct Probes {
    pub threads: Pool<Thread>,
    pub accounts: Pool<Account>,
    /// By the slot of their loop.
    others: BTreeMap<u32, loops::Others>,
    /// By the slot of their account, if they were asked for.
    own_stretches: Option<Mapped<OwnStretches>>,
    pub sync_calls: sync_io::SyncCalls,
    pub pools: pool::Pools,
    /// What a process that is found now should get.
    pub mode: Mode,
    is_daemon: bool,
    pub room: Room,
    pub hazards: Vec<Hazard>,
    host_wide: host_wide::HostWide,
    hits: PerCpuArray<MapData, [u64; 2]>,
    ebpf: Ebpf,
    layout: btf::Layout,
    vantage: kernel::Vantage,
    shared: Mapped<Shared>,
    traced: HashMap<MapData, u32, u32>,
    waited_on: HashMap<MapData, [u32; 2], u32>,
    events: RingBuf<MapData>,
    samples: RingBuf<MapData>,
    notices: notices::Notices,
    /// `None` where each uprobe has to be a perf event.
    multi: Option<multi::MultiUprobes>,
}

impl Probes {
    /// Loads the probes and attaches those that are not tied to a process. They keep nothing until
    /// a thread is handed to them.
    pub fn start(options: Options) -> Result<Self, Failure> {
        let hazards = hazards::present()?;
        if hazards.contains(&Hazard::Ringbuf) {
            return Err(Failure::Trace(Hazard::Ringbuf.sentence()));
        }
        let started = Self::load(options, hazards).and_then(|mut probes| {
            probes.attach_base()?;
            if options.is_daemon {
                probes.attach_notices()?;
            }
            probes.see_calls(probes.mode.sees_calls())?;
            Ok(probes)
        });
        started.map_err(trial::explain)
    }

    fn load(options: Options, hazards: Vec<Hazard>) -> Result<Self> {
        // Both read the kernel's BTF, which is a good part of the time to attach.
        let layout = thread::spawn(btf::Layout::read);
        let mut loader = EbpfLoader::new();
        let layout = layout.join().map_err(|_| anyhow!("cannot read the kernel's BTF"))??;
        let config = Config {
            threshold_ns: options.threshold.as_nanos() as u64,
            sample_after_ns: options.sample_after.as_nanos() as u64,
            iterations: options.iterations.into(),
            children: options.children.into(),
            own_stretches: options.own_stretches.into(),
            guards_ticks: hazards.contains(&Hazard::Usercopy).into(),
            offsets: layout.probes,
        };
        let room = if options.is_daemon { Room::DAEMON } else { Room::TRACE };
        let sync_stacks = if options.sync_io { sync_io::MOST_STACKS } else { 1 };
        let mut ebpf = loader
            .btf(None)
            // The reason for a refusal is in any log. The whole walk can take minutes to print.
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("CONFIG", bytemuck::bytes_of(&config), true)
            .map_max_entries("TRACED", room.threads)
            .map_max_entries("THREADS", room.threads)
            .map_max_entries("FREE_THREADS", room.threads)
            .map_max_entries("WORKERS", room.threads)
            .map_max_entries("POOLS", room.pools)
            .map_max_entries("ACCOUNTS", room.loops)
            .map_max_entries("FREE_ACCOUNTS", room.loops)
            .map_max_entries("WAITED_ON", room.loops)
            .map_max_entries("EVENTS", if options.iterations { 4 << 20 } else { 256 << 10 })
            .map_max_entries("SAMPLES", if options.all_stacks { 16 << 20 } else { 2 << 20 })
            .map_max_entries("NOTICES", if options.is_daemon { 256 << 10 } else { 4096 })
            .map_max_entries("OWN_STRETCHES", if options.own_stretches { room.loops } else { 1 })
            .map_max_entries("SYNC_CALLS", sync_stacks)
            .map_max_entries("SYNC_GROUPS", sync_stacks)
            .map_max_entries("FIRST_CALLS", if options.sync_io { sync_io::RING_SIZE } else { 4096 })
            .load(OBJECT)?;
        let multi = multi::MultiUprobes::load(OBJECT, &ebpf).ok();
        // The verifier is the rest of it, and takes programs side by side.
        thread::scope(|scope| {
            let load = |name: &str, program: &mut Program| {
                match program {
                    _ if name == "sync_io" && !options.sync_io => Ok(()),
                    _ if name.starts_with("notice_") && !options.is_daemon => Ok(()),
                    Program::RawTracePoint(program) => program.load(),
                    Program::PerfEvent(program) => program.load(),
                    Program::UProbe(program) if multi.is_none() => UProbe::load(program),
                    _ => Ok(()),
                }
                .with_context(|| name.to_owned())
            };
            let loads: Vec<_> = ebpf
                .programs_mut()
                .map(|(name, program)| scope.spawn(move || load(name, program)))
                .collect();
            loads
                .into_iter()
                .try_for_each(|load| load.join().map_err(|_| anyhow!("cannot load a probe"))?)
        })?;
        let mut take = |name| ebpf.take_map(name).context("the probes lack a map");
        let mut probes = Self {
            traced: take("TRACED")?.try_into()?,
            waited_on: take("WAITED_ON")?.try_into()?,
            hits: take("HITS")?.try_into()?,
            mode: if options.is_light { Mode::Light } else { Mode::Full },
            is_daemon: options.is_daemon,
            room,
            hazards,
            others: BTreeMap::new(),
            host_wide: host_wide::HostWide::new(options.sync_io),
            events: take("EVENTS")?.try_into()?,
            samples: take("SAMPLES")?.try_into()?,
            notices: notices::Notices::new(take("NOTICES")?.try_into()?),
            shared: Mapped::take(&mut ebpf, "SHARED", 1)?,
            threads: Pool::take(&mut ebpf, "THREADS", room.threads)?,
            accounts: Pool::take(&mut ebpf, "ACCOUNTS", room.loops)?,
            own_stretches: (options.own_stretches)
                .then(|| Mapped::take(&mut ebpf, "OWN_STRETCHES", room.loops))
                .transpose()?,
            sync_calls: sync_io::SyncCalls::take(&mut ebpf)?,
            pools: pool::Pools::take(&mut ebpf, room)?,
            ebpf,
            layout,
            vantage: kernel::Vantage::default(),
            multi,
        };
        probes.locate_self()?;
        if options.is_daemon {
            probes.threads.slots.map_all();
            probes.accounts.slots.map_all();
            probes.pools.map_all();
        }
        Ok(probes)
    }

    fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        Ok(self.ebpf.program_mut(name).context("the probes lack a program")?.try_into()?)
    }

    /// Whether only one process at a time has the phase uprobes.
    pub fn takes_turns(&self) -> bool {
        self.is_daemon && self.mode != Mode::Full
    }

    /// The time on the probes' clock.
    pub fn now(&self) -> u64 {
        let time = clock_gettime(ClockId::Monotonic);
        (time.tv_sec * 1_000_000_000 + time.tv_nsec).wrapping_add(self.vantage.clock_offset) as u64
    }

    /// What the probes had no room for.
    pub fn lost(&self) -> Lost {
        let shared = self.shared.read(0);
        let slots = shared.lost_slots + self.threads.refused + self.accounts.refused;
        let (stalls, samples) = (shared.lost_events, shared.lost_samples);
        let all = slots + stalls + samples + shared.lost_iterations + shared.lost_sync_calls;
        Lost { all, slots, stalls, samples }
    }

    /// Has the probes follow a thread whose slot is filled in. False if they do already.
    pub fn follow(&mut self, thread: &Thread) -> bool {
        self.traced.insert(thread.host_tid, thread.slot, ONLY_IF_NEW).is_ok()
    }

    pub fn follows(&self, host_tid: u32) -> bool {
        self.traced.get(&host_tid, 0).is_ok()
    }

    pub fn unfollow(&mut self, host_tid: u32) {
        // It may have exited, and the probes have let go of it.
        let _ = self.traced.remove(&host_tid);
    }
}
