//! The pipeline: from what the probes gathered to Records, one tick at a time. It never waits for a
//! process. What has to be read from one is asked of its reader, and taken up when the answer comes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal::Journal;
use super::levels::Levels;
use super::processes::{Processes, budget};
use super::schedule::Schedule;
use super::{Settings, Sink, heap};
use crate::failure::Failure;
use crate::probe::{Backend, Lost};
use crate::process::{ElfCache, Handle};
use crate::reader::{Libuv, Readers, Wake};
use crate::record::Limit;

/// What every part of the tracer works with.
pub struct Context {
    pub backend: Box<dyn Backend>,
    pub journal: Journal,
    pub levels: Levels,
    pub readers: Readers,
    pub schedule: Schedule,
    pub settings: Settings,
    /// Each thread that is being sampled for waste holds a copy.
    pub waste_samplers: Arc<()>,
}

impl Context {
    pub fn now(&self) -> u64 {
        self.readers.kernel.now()
    }

    /// All that the probes, the tracer and the outputs have lost.
    pub fn lost(&self) -> Lost {
        self.journal.add_losses(self.backend.lost())
    }
}

pub struct Tracer {
    pub(super) cx: Context,
    pub(super) processes: Processes,
}

impl Tracer {
    pub fn new(
        backend: Box<dyn Backend>,
        sink: Box<dyn Sink>,
        settings: &Settings,
        binaries: &ElfCache,
        wake: Wake,
    ) -> Self {
        let (kernel, settings) = (backend.kernel().clone(), settings.clone());
        let (journal, levels) =
            (Journal::begin(sink, &settings, &kernel), Levels::new(&settings, kernel.now()));
        let readers = Readers {
            kernel,
            binaries: binaries.clone(),
            map_folders: settings.source_maps.clone().into(),
            gives_source_lines: settings.source,
            wake,
        };
        let schedule = Schedule::new(&settings);
        let cx = Context {
            backend,
            journal,
            levels,
            readers,
            schedule,
            settings,
            waste_samplers: Arc::default(),
        };
        Self { cx, processes: Processes::default() }
    }

    /// Does what is due, and says how long until there is more; `None` once the time is up.
    pub fn tick(&mut self) -> Option<Duration> {
        let Self { cx, processes } = self;
        processes.observe(cx, false);
        processes.remove_ended(cx);

        let now = cx.now();
        if !cx.schedule.has_started() && !processes.is_adopting() {
            cx.schedule.start(now);
        }
        if cx.schedule.is_over(now) {
            return None;
        }
        let is_interval_due = cx.schedule.take_interval(now);
        if is_interval_due {
            processes.end_quiet(now);
        }
        if is_interval_due || now >= cx.levels.window_due() {
            processes.survey(cx);
            budget::govern(cx, processes);
        }
        budget::switch_calls(cx, processes);
        if cx.settings.profile_hz.is_some() && cx.schedule.take_clock_change(now) {
            cx.backend.host_wide().vary_clocks();
        }
        if is_interval_due {
            processes.write_intervals(cx);
            cx.levels.end_interval();
            free_memory(cx, now);
        }
        Some(cx.schedule.pause(processes.rest(), cx.levels.window_due(), cx.now()))
    }

    /// Takes up what readers have answered. Returns whether that calls for a tick.
    pub fn take_answers(&mut self) -> bool {
        self.processes.take_answers(&mut self.cx)
    }

    /// Begins to take on a process that is running already.
    pub fn adopt(&mut self, handle: Handle, limit: Option<Limit>) {
        let pid = handle.pid();
        self.processes.adopt(&mut self.cx, handle, true);
        if let Some((process, limit)) = self.processes.get_mut(pid).zip(limit) {
            process.target.status.limit(limit.kind, limit.text);
        }
    }

    /// Takes on a command that has not execed yet, so that its uprobes are in place from its first
    /// instruction.
    pub fn adopt_before_exec(
        &mut self,
        handle: Handle,
        name: String,
        libuv: Option<Arc<Libuv>>,
    ) -> Result<(), Failure> {
        self.processes.adopt_before_exec(&mut self.cx, handle, name, libuv);
        self.wait_for_answers();
        match self.processes.take_refused().is_empty() {
            true => Ok(()),
            false => {
                Err(Failure::Trace("the command was ended before it could start; try again".into()))
            }
        }
    }

    /// For the start and the end of a trace alone. Each reader's deadline bounds it.
    pub fn wait_for_answers(&mut self) {
        self.take_answers();
        while self.processes.awaits_answers() {
            std::thread::sleep(Duration::from_micros(500));
            self.take_answers();
        }
    }

    /// Writes the last Records, and gives the processes that are left.
    pub fn finish(mut self, target_ended: bool) -> Result<Vec<Handle>, Failure> {
        self.cx.journal.begin_ending();
        // Loops that were found in the first pass may wait for their readers until the second.
        for is_last in [false, true] {
            self.processes.observe(&mut self.cx, is_last);
            self.wait_for_answers();
        }
        // What has just ended is marked, then removed, and then has its last Records.
        for _ in 0..3 {
            self.processes.remove_ended(&mut self.cx);
            self.wait_for_answers();
        }
        self.processes.survey(&mut self.cx);
        self.processes.write_intervals(&mut self.cx);
        self.wait_for_answers();
        let left = self.processes.write_summaries(&mut self.cx);
        // The screen may stay up after the trace, and the probes should not.
        let Context { journal, backend, readers, .. } = self.cx;
        drop((backend, readers));
        journal.finish(target_ended).map(|()| left)
    }
}

fn free_memory(cx: &mut Context, now: u64) {
    if cx.settings.policy.shares_binaries {
        cx.readers.binaries.close_unused(Instant::now());
    }
    if cx.schedule.take_trim(now) {
        heap::return_free_memory();
    }
}
