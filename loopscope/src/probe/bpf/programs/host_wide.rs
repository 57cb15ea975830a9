//! The probes that fire for every process on the host.

use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{PerfEvent, RawTracePoint};
use loopscope_common::wire::{CLOCK_PERIOD_NS, Hits, Shared};

use super::Programs;
use crate::failure::Failure;
use crate::probe::bpf::maps::{Maps, field};
use crate::probe::hazards::Hazard;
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
    /// Those that fire when a thread starts or ends, and the notices.
    _lifecycle: Vec<Link>,
    scheduler_and_clock: Vec<Link>,
    calls: Vec<Link>,
    calls_ignored_at: Option<u64>,
    hits: PerCpuArray<MapData, [u64; 2]>,
    last_hits: Vec<Hits>,
    finds_sync_io: bool,
    /// This kernel may crash as a thread's clock is closed.
    avoids_thread_clocks: bool,
}

impl HostProbes {
    /// Attaches what every level has.
    pub fn attach(
        programs: &Arc<Programs>,
        maps: &Arc<Maps>,
        options: &Options,
        hazards: &[Hazard],
    ) -> Result<Self> {
        let mut _lifecycle =
            programs.tracepoints(&["sched_process_exit", "sched_process_exec", "task_newtask"])?;
        for (program, tracepoint) in NOTICES.into_iter().filter(|_| options.notices) {
            _lifecycle.push(programs.tracepoint(program, tracepoint)?);
        }
        let mut probes = Self {
            programs: programs.clone(),
            maps: maps.clone(),
            _lifecycle,
            scheduler_and_clock: Vec::new(),
            calls: Vec::new(),
            calls_ignored_at: None,
            hits: programs.take_map("HITS")?,
            last_hits: Vec::new(),
            finds_sync_io: options.sync_io,
            avoids_thread_clocks: hazards.contains(&Hazard::Hrtimer),
        };
        probes.set_running(true).map(|()| probes)
    }
}

impl HostWide for HostProbes {
    fn set_running(&mut self, wanted: bool) -> Result<()> {
        if !wanted {
            self.maps.shared.set(0, field!(Shared, sees_calls), 0);
            self.calls.clear();
            self.scheduler_and_clock.clear();
            return Ok(());
        }
        let mut links = self.programs.tracepoints(&["sched_wakeup", "sched_switch"])?;
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            let scope = PerfEventScope::AllProcessesOneCpu { cpu };
            links.push(self.programs.clock(SoftwareEvent::CpuClock, scope, 1)?);
        }
        self.scheduler_and_clock = links;
        Ok(())
    }

    fn see_calls(&mut self, wanted: bool, now: u64) -> Result<()> {
        if wanted {
            if self.calls.is_empty() {
                self.calls = self.programs.tracepoints(&["sys_exit", "sys_enter"])?;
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
        (!self.avoids_thread_clocks).then_some(())?;
        let scope = PerfEventScope::OneProcess { pid: tid.0, cpu: None };
        Some(Links(vec![self.programs.clock(SoftwareEvent::TaskClock, scope, 5).ok()?]))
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

    fn clock(&self, event: SoftwareEvent, scope: PerfEventScope, faster: u64) -> Result<Link> {
        self.with("clock", |program| {
            let program: &mut PerfEvent = program.try_into()?;
            let period = SamplePolicy::Period(CLOCK_PERIOD_NS / faster);
            let attached = program.attach(PerfEventConfig::Software(event), scope, period, false);
            let id = attached.map_err(|error| {
                Failure::Trace(format!(
                    "the sampling clock was refused ({}); allow perf_event_open in the seccomp profile, \
                     or add CAP_SYS_ADMIN if kernel.perf_event_paranoid is over 2",
                    anyhow::Error::from(error).root_cause()
                ))
            })?;
            Ok(Box::new(program.take_link(id)?) as Link)
        })
    }
}
