//! Loads the programs, and attaches them.

mod clock;
mod host_wide;
mod multi;
mod timing;
mod uprobes;

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, anyhow};
use aya::maps::Map;
use aya::programs::{Program, UProbe};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use loopscope_common::wire::{CLOCK_PERIOD_NS, Config};
use self_cell::{MutBorrow, self_cell};

pub use self::host_wide::HostProbes;
use self::multi::MultiUprobes;
use super::kernel::btf::Layout;
use crate::locked;
use crate::probe::Options;
use crate::probe::hazards::Hazard;

static OBJECT: &[u8] = cfg_select! {
    target_arch = "x86_64" => aya::include_bytes_aligned!("../objects/x86_64.bpf.o"),
    target_arch = "aarch64" => aya::include_bytes_aligned!("../objects/aarch64.bpf.o"),
};

/// For all loops together, at one time.
const MOST_SYNC_STACKS: u32 = 32_768;
/// Room for about a thousand first calls.
const FIRST_CALLS_SIZE: u32 = 32 << 20;

type ByName<'a> = HashMap<&'a str, Mutex<&'a mut Program>>;

self_cell! {
    /// Each has a lock of its own, as attaching a uprobe may wait for its process.
    struct Loaded {
        owner: MutBorrow<Ebpf>,
        #[not_covariant]
        dependent: ByName,
    }
}

/// Only `load` makes one, so its maps hold the types that `loopscope-ebpf` declares.
pub struct Programs {
    loaded: Loaded,
    maps: Mutex<HashMap<String, Map>>,
    /// `None` where each uprobe has to be a perf event.
    pub multi: Option<MultiUprobes>,
}

impl Programs {
    fn new(mut ebpf: Ebpf, multi: Option<MultiUprobes>) -> Self {
        let names: Vec<_> = ebpf.maps().map(|(name, _)| name.to_owned()).collect();
        let maps = names.into_iter().filter_map(|it| ebpf.take_map(&it).map(|map| (it, map)));
        let maps = Mutex::new(maps.collect());
        let loaded = Loaded::new(MutBorrow::new(ebpf), |ebpf| {
            ebpf.borrow_mut().programs_mut().map(|(name, it)| (name, Mutex::new(it))).collect()
        });
        Self { loaded, maps, multi }
    }

    /// Each map can be taken once.
    pub fn take_map<M: TryFrom<Map, Error: Into<anyhow::Error>>>(&self, name: &str) -> Result<M> {
        let map = locked(&self.maps).remove(name);
        map.with_context(|| format!("the probes lack {name}"))?.try_into().map_err(Into::into)
    }

    /// No other thread uses that program meanwhile.
    pub fn with<T>(&self, name: &str, work: impl FnOnce(&mut Program) -> Result<T>) -> Result<T> {
        self.loaded.with_dependent(|_, programs| {
            work(&mut locked(programs.get(name).context("the probes lack a program")?))
        })
    }
}

pub fn load(
    options: &Options,
    hazards: &[Hazard],
    meanwhile: impl FnOnce(),
) -> Result<(Programs, Layout)> {
    // Both read the kernel's BTF, which is a good part of the time to attach.
    let layout = thread::spawn(Layout::read);
    let mut loader = EbpfLoader::new();
    loader.btf(None);
    let layout = layout.join().map_err(|_| anyhow!("cannot read the kernel's BTF"))??;
    meanwhile();
    let config = Config {
        threshold_ns: options.threshold.as_nanos() as u64,
        sample_after_ns: options.sample_after.as_nanos() as u64,
        profile_period_ns: options.profile_period_ns.unwrap_or(0),
        iterations: options.iterations.into(),
        children: options.children.into(),
        own_stretches: options.own_stretches.into(),
        guards_ticks: hazards.contains(&Hazard::Usercopy).into(),
        offsets: layout.probes,
        socket_words: layout.socket_words.unwrap_or_default(),
    };
    let room = options.room;
    let sync_stacks = if options.sync_io { MOST_SYNC_STACKS } else { 1 };
    let profile_bytes = match options.profile_period_ns {
        None => 4096,
        Some(period_ns) if options.all_stacks || period_ns < CLOCK_PERIOD_NS => 8 << 20,
        Some(_) => 2 << 20,
    };
    let mut ebpf = loader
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
        .map_max_entries("PROFILE_SAMPLES", profile_bytes)
        .map_max_entries("NOTICES", if options.notices { 256 << 10 } else { 4096 })
        .map_max_entries("OWN_STRETCHES", if options.own_stretches { room.loops } else { 1 })
        .map_max_entries("SYNC_CALLS", sync_stacks)
        .map_max_entries("SYNC_GROUPS", sync_stacks)
        .map_max_entries("FIRST_CALLS", if options.sync_io { FIRST_CALLS_SIZE } else { 4096 })
        .load(OBJECT)?;
    let multi = MultiUprobes::load(OBJECT, &ebpf).ok();
    // The verifier is most of the time to attach, and takes programs side by side.
    thread::scope(|scope| {
        let load = |name: &str, program: &mut Program| {
            match program {
                _ if name == "sync_io" && !options.sync_io => Ok(()),
                _ if name.starts_with("notice_") && !options.notices => Ok(()),
                _ if name.starts_with("profile_") && options.profile_period_ns.is_none() => Ok(()),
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
    Ok((Programs::new(ebpf, multi), layout))
}
