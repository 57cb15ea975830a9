//! The probes that fire for every process on the host. They keep data on traced threads alone.

use anyhow::{Context, Result, ensure};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{PerfEvent, RawTracePoint};
use loopscope_common::wire::{Hits, Shared};

use super::hazards::Hazard;
use super::links::Link;
use super::slots::field;
use super::{CLOCK_PERIOD, Links, Probes};
use crate::failure::Failure;
use crate::record::Tid;

/// A call that was seen to begin has this long to be seen to end, before its probe goes.
const LINGER_NS: u64 = 2_000_000;

/// These close at once, so they need no thread.
#[derive(Default)]
pub struct HostWide {
    lifecycle: Vec<Link>,
    scheduler_and_clock: Vec<Link>,
    calls: Vec<Link>,
    calls_ignored_at: Option<u64>,
    hits: Vec<Hits>,
    finds_sync_io: bool,
}

impl HostWide {
    pub fn new(finds_sync_io: bool) -> Self {
        Self { finds_sync_io, ..Self::default() }
    }
}

impl Probes {
    /// Each program has the name of its tracepoint.
    fn tracepoints(&mut self, names: &[&str]) -> Result<Vec<Link>> {
        names.iter().map(|name| self.tracepoint(name, name)).collect()
    }

    fn tracepoint(&mut self, program: &str, name: &str) -> Result<Link> {
        let program = self.program::<RawTracePoint>(program)?;
        let id = program.attach(name).context(name.to_owned())?;
        Ok(Box::new(program.take_link(id)?))
    }

    fn clock(&mut self, event: SoftwareEvent, scope: PerfEventScope, faster: u64) -> Result<Link> {
        let program = self.program::<PerfEvent>("clock")?;
        let period = SamplePolicy::Period(CLOCK_PERIOD.as_nanos() as u64 / faster);
        let attached = program.attach(PerfEventConfig::Software(event), scope, period, false);
        let id = attached.map_err(|error| {
            Failure::Trace(format!(
                "the sampling clock was refused ({}); allow perf_event_open in the seccomp profile, \
                 or add CAP_SYS_ADMIN if kernel.perf_event_paranoid is over 2",
                anyhow::Error::from(error).root_cause()
            ))
        })?;
        Ok(Box::new(program.take_link(id)?))
    }

    /// Attaches what every level has.
    pub fn attach_base(&mut self) -> Result<()> {
        if self.host_wide.lifecycle.is_empty() {
            self.host_wide.lifecycle =
                self.tracepoints(&["sched_process_exit", "sched_process_exec", "task_newtask"])?;
        }
        let mut links = self.tracepoints(&["sched_wakeup", "sched_switch"])?;
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
            links.push(self.clock(
                SoftwareEvent::CpuClock,
                PerfEventScope::AllProcessesOneCpu { cpu },
                1,
            )?);
        }
        self.host_wide.scheduler_and_clock = links;
        Ok(())
    }

    /// Leaves only the probes that fire when a thread starts or ends.
    pub fn detach_base(&mut self) {
        self.shared.set(0, field!(Shared, sees_calls), 0);
        self.host_wide.calls.clear();
        self.host_wide.scheduler_and_clock.clear();
    }

    /// Attaches the system call probes, or lets them go. The second takes two calls of this, a
    /// moment apart.
    pub fn see_calls(&mut self, wanted: bool) -> Result<()> {
        let now = self.now();
        if wanted {
            if self.host_wide.calls.is_empty() {
                self.host_wide.calls = self.tracepoints(&["sys_exit", "sys_enter"])?;
                if self.host_wide.finds_sync_io {
                    let link = self.tracepoint("sync_io", "sys_exit")?;
                    self.host_wide.calls.push(link);
                }
            }
            self.host_wide.calls_ignored_at = None;
        } else if now >= *self.host_wide.calls_ignored_at.get_or_insert(now) + LINGER_NS {
            self.host_wide.calls.clear();
        }
        if self.shared.get(0, field!(Shared, sees_calls)) != u64::from(wanted) {
            self.shared.set(0, field!(Shared, sees_calls), wanted.into());
        }
        Ok(())
    }

    /// Runs the clock faster on one thread, while that has a CPU.
    pub fn clock_thread(&mut self, tid: Tid) -> Result<Links> {
        ensure!(!self.hazards.contains(&Hazard::Hrtimer), "this kernel may crash as it is closed");
        let scope = PerfEventScope::OneProcess { pid: tid.0, cpu: None };
        Ok(Links(vec![self.clock(SoftwareEvent::TaskClock, scope, 5)?]))
    }

    /// The hits on each CPU since the last call.
    pub fn take_hits(&mut self) -> Vec<Hits> {
        let Ok(all) = self.hits.get(&0, 0) else { return Vec::new() };
        let all: Vec<Hits> = all.iter().map(|&words| bytemuck::cast(words)).collect();
        let before = std::mem::replace(&mut self.host_wide.hits, all.clone());
        let since = |(now, before): (Hits, Hits)| Hits {
            calls: now.calls - before.calls,
            switches: now.switches - before.switches,
        };
        all.into_iter()
            .zip(before.into_iter().chain(std::iter::repeat(Hits::default())))
            .map(since)
            .collect()
    }
}
