//! A traced process: what it runs, and which uprobes it has.

mod limits;

use std::path::PathBuf;
use std::sync::Arc;

use bytemuck::Zeroable;
use loopscope_common::thread::Rules;

use super::gear::{Gear, anchors};
use super::image::Image;
use super::members::Threads;
use super::pool::PoolWatch;
use crate::probe::governor::Mode;
use crate::probe::hazards::Hazard;
use crate::probe::{Links, Probes};
use crate::process::errand::{self, Subject};
use crate::process::identity::describe::describe;
use crate::process::procfs::status::may_have_shadow_stack;
use crate::process::{Elf, ElfCache, Handle};
use crate::reader::excerpt::Excerpts;
use crate::record::{self, Limit, LimitKind, Pid, Runtime, Tid};
use crate::runtime::node::source_map::SourceMaps;
use crate::runtime::{self, libuv};
use crate::stack::package::package_of;

/// A new program is looked at again and again, ever less often, while its libraries are mapped.
const FIRST_PAUSE_NS: u64 = 1_000_000;
const SETTLED_NS: u64 = 250_000_000;

pub struct Libuv {
    pub elf: Arc<Elf>,
    pub layout: libuv::Layout,
    /// Those that stay on at every level.
    pub uprobes: Result<Links, String>,
    pub pool: Result<PoolWatch, String>,
    /// It counts its passes, and the clock may read that count.
    pub counts_passes: bool,
}

pub struct Target {
    pub pid: Pid,
    /// `None` for a descendant that was gone before the agent came to it.
    pub handle: Option<Handle>,
    /// The user named it, so it is shown even if it has no loop.
    pub is_named: bool,
    /// The daemon has let go of it, and it lives on.
    pub is_released: bool,
    pub name: String,
    pub identity: Option<record::Identity>,
    pub image: Option<Image>,
    pub libuv: Option<Libuv>,
    pub gear: Gear,
    pub threads: Threads,
    /// Since when the probes have been telling this runtime's loops from its other waits.
    pub ruled_since: Option<u64>,
    pub limits: Vec<Limit>,
    /// When to search it for a loop that hung before the trace.
    pub search_due: Option<u64>,
    /// The last `process` Record that was written.
    pub announced: Option<record::Process>,
    /// The status and time of the last thread to exit.
    pub exit: Option<(i32, u64)>,
    source_maps: SourceMaps,
    excerpts: Excerpts,
    execed_at: u64,
    looked_at: u64,
    next_look: Option<u64>,
    /// It was given up on, and has not been looked at since.
    is_silent: bool,
}

impl Target {
    pub fn new(pid: Pid, handle: Option<Handle>, is_named: bool, source_maps: &[PathBuf]) -> Self {
        Self {
            pid,
            handle,
            is_named,
            name: String::new(),
            identity: None,
            is_released: false,
            image: None,
            libuv: None,
            gear: Gear::default(),
            threads: Threads::default(),
            ruled_since: None,
            limits: Vec::new(),
            search_due: None,
            announced: None,
            exit: None,
            source_maps: SourceMaps::new(pid, source_maps),
            excerpts: Excerpts::new(pid),
            execed_at: 0,
            looked_at: 0,
            next_look: None,
            is_silent: false,
        }
    }

    /// Forgets the program. Its uprobes stay, as the next one may use the same libuv.
    pub fn execed(&mut self, now: u64) {
        (self.image, self.ruled_since) = (None, None);
        // What was lost stays lost, and a process that could not be held is never looked at.
        self.limits.retain(|limit| match limit.kind {
            LimitKind::Unreadable => self.handle.is_none(),
            kind => matches!(kind, LimitKind::ThreadsUntraced | LimitKind::StallsMissed),
        });
        self.search_due = None;
        self.threads.have_changed = true;
        if self.libuv.is_none() {
            self.gear.reset();
        }
        (self.execed_at, self.next_look) = (now, Some(now));
    }

    /// Asks for another look, unless there has just been one.
    pub fn look_again(&mut self, now: u64) {
        if now > self.looked_at + SETTLED_NS
            || self.next_look.is_some()
            || self.ruled_since.is_none() && self.runtime() == Runtime::Node
        {
            self.next_look = Some(now);
        }
    }

    pub fn next_look(&self) -> Option<u64> {
        self.next_look
    }

    /// Finds out what the process runs, and probes its libuv.
    pub fn look(&mut self, probes: &mut Probes, cache: &mut ElfCache, now: u64) {
        errand::contain(Subject::Process(self.pid), || self.look_at_program(probes, cache, now));
    }

    fn look_at_program(&mut self, probes: &mut Probes, cache: &mut ElfCache, now: u64) {
        let age = now.saturating_sub(self.execed_at);
        self.next_look = (age < SETTLED_NS).then(|| now + FIRST_PAUSE_NS.max(age / 4));
        self.looked_at = now;
        let Some(handle) = &self.handle else { return };
        let name = describe(self.pid);
        if self.name.is_empty() {
            self.name.clone_from(&name);
        }
        let image = match self.image.take() {
            Some(image) => Ok(image.refreshed(cache)),
            None => Image::open(self.pid, cache).inspect(|_| self.name = name),
        };
        // While the pidfd shows it alive, the pid has been this process's all along.
        let is_alive = handle.is_alive();
        match image {
            Ok(image) if is_alive || self.announced.is_some() => {
                self.image = Some(image);
                self.limits.retain(|it| it.kind != LimitKind::Unreadable || age >= SETTLED_NS);
            }
            Err(error) => self.limit_for(&error, is_alive),
            _ => {}
        }
        for hazard in if self.image.is_some() { &probes.hazards[..] } else { &[] } {
            self.limit(LimitKind::KernelHazard, hazard.sentence());
        }
        // Uprobes last through an exec, and through the start of the C library.
        if self.has_phases() && may_have_shadow_stack(self.pid) {
            self.libuv = None;
        }
        let Some(image) = self.image.as_ref().filter(|_| is_alive && self.answers()) else {
            return;
        };
        let is_known = image.profile.runtime == Runtime::Node && image.profile.version.is_some();
        let libuv = image.modules.iter().find(|module| libuv::is_in(&module.elf));
        match libuv.map(|module| module.elf.clone()) {
            Some(elf) => {
                self.probe_libuv(probes, &elf);
                self.next_look = self.next_look.filter(|_| !is_known);
            }
            None if self.next_look.is_none() && self.libuv.take().is_some() => self.gear.reset(),
            None => {}
        }
    }

    pub fn probe_libuv(&mut self, probes: &mut Probes, elf: &Arc<Elf>) {
        if self.libuv.as_ref().is_some_and(|libuv| Arc::ptr_eq(&libuv.elf, elf)) {
            return;
        }
        self.libuv = libuv::Layout::of(elf).map(|layout| {
            let points = anchors(&layout);
            let uprobes =
                probes.attach_uprobes(self.pid, elf, &points).map_err(|error| format!("{error:#}"));
            let pool = PoolWatch::start(probes, self.pid, elf);
            let counts_passes =
                layout.version >= Some((1, 45, 0)) && !probes.hazards.contains(&Hazard::Usercopy);
            Libuv { elf: elf.clone(), layout, uprobes, pool, counts_passes }
        });
        self.gear.reset();
        // In the daemon it gets no more until its loop is known, or its turn has come.
        if !probes.takes_turns() {
            let mode = probes.mode;
            self.equip(probes, mode.has_phases(), (mode != Mode::Full).then_some(&[]));
        }
    }

    /// Applies source maps, and says whose code each frame is. False if a map was not ready.
    pub fn place(&mut self, frames: &mut [record::Frame]) -> bool {
        let text = |loaded| self.image.as_ref()?.reader.loaded_text(loaded);
        let apply = || self.source_maps.apply(frames, text);
        let is_mapped = errand::contain(Subject::Process(self.pid), apply).unwrap_or(true);
        for frame in frames {
            frame.package = frame.file.as_deref().and_then(package_of);
        }
        is_mapped
    }

    /// The source lines around a frame.
    pub fn excerpt(&mut self, frame: &record::Frame) -> Option<record::Source> {
        errand::contain(Subject::Process(self.pid), || self.excerpts.around(frame))?
    }

    pub fn runtime(&self) -> Runtime {
        self.image.as_ref().map_or(Runtime::Native, |image| image.profile.runtime)
    }

    /// What runs the epoll loop of the thread with this name, whose wait is called at `sp`.
    pub fn library(&self, thread: &str, sp: u64) -> Option<runtime::Library> {
        let image = self.image.as_ref()?;
        image.profile.library_of(&image.modules, &image.memory, thread, sp)
    }

    pub fn must_read_at_once(&self) -> bool {
        self.image.as_ref().is_some_and(|image| image.reader.must_read_at_once())
    }

    pub fn has_phases(&self) -> bool {
        self.libuv.as_ref().is_some_and(|libuv| libuv.uprobes.is_ok())
    }

    /// Whether its runtime is known for good, or at least as well as it will be.
    pub fn is_settled(&self) -> bool {
        self.next_look.is_none() && (self.image.is_some() || !self.limits.is_empty())
    }

    /// What the probes should know of each of its threads.
    pub fn rules(&self) -> Rules {
        let mut rules = self.image.as_ref().map_or(Rules::zeroed(), |image| image.profile.rules);
        rules.v8_shared = self.image.as_ref().map_or(0, |image| image.reader.v8_shared());
        if !self.has_phases() {
            // It is the uprobes that name a loop.
            rules.flags &= !Rules::NAMED_LOOPS_ONLY;
        }
        if self.libuv.as_ref().is_some_and(|libuv| libuv.layout.timers_first) {
            rules.flags |= Rules::TIMERS_FIRST;
        }
        rules.flags |=
            self.gear.flags() | if self.counts_passes() { Rules::COUNTS_PASSES } else { 0 };
        rules
    }

    /// The loop that Node runs on a thread whose stack pointer is `sp`.
    pub fn node_loop(&self, tid: Tid, sp: u64) -> Option<libuv::UvLoop> {
        let image = self.image.as_ref().filter(|image| image.profile.runtime == Runtime::Node)?;
        let worker_sp = (tid != self.pid.main_thread()).then_some(sp);
        image.ask(move |modules, memory| runtime::node::own_loop(modules, memory, worker_sp))?
    }
}
