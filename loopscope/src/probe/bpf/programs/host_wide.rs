//! The probes that fire for every process on the host.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray, ProgramArray};
use aya::programs::RawTracePoint;
use loopscope_common::wire::{CLOCK_PERIOD_NS, Hits, Shared};

use super::clock::{Clock, Scope};
use super::{Programs, timing};
use crate::probe::bpf::maps::{Maps, field};
use crate::probe::hazards::Hazard;
use crate::probe::prices::Prices;
use crate::probe::{HostWide, Links, Options};
use crate::record::Tid;

/// A call that was seen to begin has this long to be seen to end, before its probe goes.
const LINGER_NS: u64 = 2_000_000;
/// Each program, and its tracepoint.
const NOTICES: [(&str, &str); 4] = [
    ("notice_task", "task_newtask"),
    ("notice_task", "sched_process_exec"),
    ("notice_task", "task_rename"),
    ("notice_move", "cgroup_attach_task"),
];

/// These close at once, so they need no thread.
type Link = Box<dyn Send>;

pub struct HostProbes {
    programs: Arc<Programs>,
    maps: Arc<Maps>,
    /// Those that every level has, and the profile's.
    _links: Vec<Link>,
    clocks: Vec<Clock>,
    calls: Vec<Link>,
    calls_ignored_at: Option<u64>,
    hits: PerCpuArray<MapData, [u64; 2]>,
    last_hits: Vec<Hits>,
    /// Each is timed once: as its probes are first attached, and as prices are first asked for.
    call_ns: Option<f64>,
    trap_ns: Option<Arc<OnceLock<f64>>>,
    finds_sync_io: bool,
    /// This kernel may crash as a clock is stopped.
    avoids_stopping_clocks: bool,
}

impl HostProbes {
    /// Attaches what every level has.
    pub fn attach(
        programs: &Arc<Programs>,
        maps: &Arc<Maps>,
        options: &Options,
        hazards: &[Hazard],
    ) -> Result<Self> {
        let lifecycle = ["sched_process_exit", "sched_process_exec", "task_newtask"];
        let mut _links = programs.tracepoints(&lifecycle)?;
        for (program, tracepoint) in NOTICES.into_iter().filter(|_| options.notices) {
            _links.push(programs.tracepoint(program, tracepoint)?);
        }
        _links.extend(programs.tracepoints(&["sched_wakeup", "sched_switch"])?);
        let first = match options.profile_period_ns {
            Some(CLOCK_PERIOD_NS) => {
                _links.push(programs.go_on_in("AFTER_TICK", "clock")?);
                "profile_tick"
            }
            _ => "clock",
        };
        let mut clocks = programs.clock_each_cpu(first, CLOCK_PERIOD_NS)?;
        if let Some(period_ns) = options.profile_period_ns {
            _links.push(programs.go_on_in("AFTER_SWITCH", "profile_sleep")?);
            if period_ns != CLOCK_PERIOD_NS {
                clocks.extend(programs.clock_each_cpu("profile_tick", period_ns)?);
            }
        }
        Ok(Self {
            programs: programs.clone(),
            maps: maps.clone(),
            _links,
            clocks,
            calls: Vec::new(),
            calls_ignored_at: None,
            hits: programs.take_map("HITS")?,
            last_hits: Vec::new(),
            call_ns: None,
            trap_ns: None,
            finds_sync_io: options.sync_io,
            avoids_stopping_clocks: hazards.contains(&Hazard::Hrtimer),
        })
    }
}

impl HostWide for HostProbes {
    fn see_calls(&mut self, wanted: bool, now: u64) -> Result<()> {
        if wanted {
            if self.calls.is_empty() {
                let plain_ns = self.call_ns.is_none().then(timing::call_ns);
                self.calls = self.programs.tracepoints(&["sys_exit", "sys_enter"])?;
                self.call_ns = self.call_ns.or_else(|| Some(timing::call_ns() - plain_ns?));
                if self.finds_sync_io {
                    self.calls.push(self.programs.tracepoint("sync_io", "sys_exit")?);
                }
            }
            self.calls_ignored_at = None;
        } else if now >= *self.calls_ignored_at.get_or_insert(now) + LINGER_NS {
            self.calls.clear();
        }
        if self.maps.shared.get(0, field!(Shared, sees_calls)) != u64::from(wanted) {
            self.maps.shared.set(0, field!(Shared, sees_calls), wanted.into());
        }
        Ok(())
    }

    fn clock_thread(&mut self, tid: Tid) -> Option<Links> {
        (!self.avoids_stopping_clocks).then_some(())?;
        let clock = Clock::start(&self.programs, "clock", Scope::Thread(tid), CLOCK_PERIOD_NS / 5);
        Some(Links(vec![Box::new(clock.ok()?)]))
    }

    fn prices(&mut self) -> Prices {
        let trap_ns = self.trap_ns.get_or_insert_with(|| {
            let (programs, timed) = (self.programs.clone(), Arc::new(OnceLock::new()));
            let shared = timed.clone();
            // Attaching a uprobe may wait. Without one, the usual price holds.
            let _ = std::thread::Builder::new()
                .spawn(move || programs.trap_ns().map(|ns| shared.set(ns)));
            timed
        });
        Prices::measured(self.call_ns, trap_ns.get().copied())
    }

    fn wake_at_exec(&mut self, wanted: bool) {
        self.maps.shared.set(0, field!(Shared, are_execs_quiet), (!wanted).into());
    }

    fn vary_clocks(&mut self) {
        self.clocks.iter().filter(|_| !self.avoids_stopping_clocks).for_each(Clock::vary);
    }

    fn take_hits(&mut self) -> Vec<Hits> {
        let Ok(all) = self.hits.get(&0, 0) else { return Vec::new() };
        let all = all.iter().map(|&words| bytemuck::cast(words)).collect();
        let before = std::mem::replace(&mut self.last_hits, all);
        let since = |(now, before): (&Hits, Hits)| Hits {
            calls: now.calls - before.calls,
            switches: now.switches - before.switches,
        };
        let before = before.into_iter().chain(std::iter::repeat(Hits::default()));
        self.last_hits.iter().zip(before).map(since).collect()
    }
}

impl Programs {
    /// Each program has the name of its tracepoint.
    fn tracepoints(&self, names: &[&str]) -> Result<Vec<Link>> {
        names.iter().map(|name| self.tracepoint(name, name)).collect()
    }

    fn tracepoint(&self, program: &str, name: &str) -> Result<Link> {
        self.with(program, |program| {
            let program: &mut RawTracePoint = program.try_into()?;
            let id = program.attach(name).context(name.to_owned())?;
            Ok(Box::new(program.take_link(id)?) as Link)
        })
    }

    fn clock_each_cpu(&self, program: &str, period_ns: u64) -> Result<Vec<Clock>> {
        let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?.into_iter();
        cpus.map(|cpu| Clock::start(self, program, Scope::Cpu(cpu), period_ns)).collect()
    }

    /// Puts a program where another looks for the one to hand over to.
    fn go_on_in(&self, array: &str, program: &str) -> Result<Link> {
        let mut array: ProgramArray<MapData> = self.take_map(array)?;
        self.with(program, |program| Ok(array.set(0, program.fd()?, 0)?))?;
        Ok(Box::new(array))
    }
}
