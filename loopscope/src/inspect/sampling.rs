//! Looks at each loop again and again for a moment, to tell whether it is frozen, busy or waiting.
//!
//! A loop is frozen if it is never in its own wait and shows no progress. Otherwise it is waiting if at
//! least half of the looks find it there.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use loopscope_common::account::Off;
use loopscope_common::call::WaitKind;
use rustix::time::{ClockId, clock_gettime};

use super::loops::{FoundLoop, position, wait_of};
use super::sources::Draft;
use crate::analysis::evidence::heaviest;
use crate::process::kernel::Task;
use crate::process::procfs::offspring::newest_child;
use crate::process::procfs::threads::{cpu_ticks, kernel_work, task};
use crate::process::sockets::Sockets;
use crate::reader::{Image, Program, detail};
use crate::record::{Activity, Cause, Detail, Language, LimitKind, LoopRef, Pid, Snapshot};
use crate::runtime::{LoopSign, libuv};
use crate::stack::Stack;
use crate::stack::survey::Survey;

const GAP: Duration = Duration::from_millis(4);
/// A loop that shows no progress for this long is frozen.
const FROZEN_AFTER: Duration = Duration::from_millis(250);
const LEAST_LOOKS: u32 = 12;
const MOST_STACKS: usize = 24;
/// libuv's clock may be a tick behind.
const CLOCK_SLACK: Duration = Duration::from_millis(10);

const NO_REGISTERS: &str = "Its thread was running, so the stack was rebuilt without registers: it names \
    functions and not the line that runs, may lack one that was inlined, and may end in one that has \
    just returned. `sudo loopscope attach` gives the line.";
const NO_STACK: &str = "No stack: its thread was running native code, which cannot be unwound without \
    registers. `sudo loopscope attach` gives one.";
const NO_PASSES: &str = "Its passes cannot be seen, so a loop that keeps making system calls counts as \
    busy, though it may be frozen. `sudo loopscope attach` tells them apart.";

struct Sample {
    stack: Stack,
    off: Off,
    detail: Option<Detail>,
}

struct Sampler<'a> {
    of: &'a FoundLoop,
    program: &'a Program,
    sockets: &'a Sockets,
    first_ticks: Option<u64>,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    looks: u32,
    waits: u32,
    /// A number that changes as the loop goes on, and whether it has.
    mark: Option<u64>,
    has_moved: bool,
    /// The last holding of the GIL that it was seen to wait for, and when it was first and last.
    locked_out: Option<(u64, Instant, Instant)>,
    has_gil_moved: bool,
    in_wait: Option<Sample>,
    at_work: Vec<Sample>,
    /// How many looks outside its wait found it in each way.
    offs: BTreeMap<Cause, u64>,
}

pub fn sample<'a>(
    image: &mut Image,
    program: &Program,
    sockets: &Sockets,
    loops: &'a [FoundLoop],
) -> Vec<Draft> {
    let sampler = |of: &'a FoundLoop| {
        let first_ticks = cpu_ticks(image.modules.pid(), of.thread.tid);
        Sampler { of, program, sockets, first_ticks, seen: Seen::default() }
    };
    let mut samplers: Vec<_> = loops.iter().map(sampler).collect();
    let began = Instant::now();
    while began.elapsed() < FROZEN_AFTER && !samplers.iter().all(|it| it.is_settled(image)) {
        samplers.iter_mut().for_each(|it| _ = it.look(image));
        std::thread::sleep(GAP);
    }
    let watched = began.elapsed();
    samplers.into_iter().map(|it| it.draft(image, watched)).collect()
}

impl Sampler<'_> {
    fn state(&self) -> Activity {
        match self.seen.waits {
            _ if self.seen.looks == 0 => Activity::Other,
            0 if !self.seen.has_moved || self.locked_out_for().is_some() => Activity::Frozen,
            waits if 2 * waits >= self.seen.looks => Activity::Waiting,
            _ => Activity::Busy,
        }
    }

    /// A thread that waits for the GIL wakes often, and then looks as if it ran. Where it is short of
    /// CPU, it does so at most looks.
    fn locked_out_for(&self) -> Option<Duration> {
        let (_, first, last) = self.seen.locked_out.filter(|_| !self.seen.has_gil_moved)?;
        Some(last - first).filter(|&it| it >= FROZEN_AFTER / 4)
    }

    fn is_settled(&self, image: &Image) -> bool {
        self.seen.looks >= LEAST_LOOKS
            && match self.state() {
                Activity::Waiting => self.seen.waits + 1 >= self.seen.looks,
                Activity::Frozen => {
                    self.program.facts.loop_sign == LoopSign::Marked
                        && self.since_poll(image) >= Some(FROZEN_AFTER)
                }
                _ => false,
            }
    }

    /// It could run at every look, and never did. So it may not even have left its wait.
    fn is_starved(&self, image: &Image) -> bool {
        self.seen.offs.keys().eq([&Cause::Cpu])
            && cpu_ticks(image.modules.pid(), self.of.thread.tid) == self.first_ticks
    }

    /// At least, by libuv's own clock. That is ours unless the process has a time namespace of its own.
    fn since_poll(&self, image: &Image) -> Option<Duration> {
        (!self.is_starved(image)).then_some(())?;
        let clock = |process: &str| fs::read_link(format!("/proc/{process}/ns/time")).ok();
        (clock("self") == clock(&image.modules.pid().to_string())).then_some(())?;
        let then = Duration::from_nanos(libuv::time_ns(&image.memory, self.of.uv_loop?.address)?);
        Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?.checked_sub(then + CLOCK_SLACK)
    }

    fn look(&mut self, image: &mut Image) -> Option<()> {
        let (pid, tid) = (image.modules.pid(), self.of.thread.tid);
        let task = task(pid, tid)?;
        self.seen.looks += 1;
        if self.is_in_own_wait(image, &task) {
            self.seen.waits += 1;
            self.seen.in_wait = self.seen.in_wait.take().or_else(|| self.take_sample(image, &task));
            return Some(());
        }
        *self.seen.offs.entry(task.off.into()).or_default() += 1;
        let reads_callbacks = self.program.facts.loop_sign == LoopSign::Frames;
        let sample = (reads_callbacks || self.seen.at_work.len() < MOST_STACKS)
            .then(|| self.take_sample(image, &task))
            .flatten();
        if let Some(stack) = sample.as_ref().map(|it| &it.stack).filter(|it| it.lock.is_some()) {
            let (now, same) =
                (Instant::now(), self.seen.locked_out.filter(|it| it.0 == stack.handovers));
            self.seen.has_gil_moved |= self.seen.locked_out.is_some() && same.is_none();
            self.seen.has_moved |= self.seen.has_gil_moved && self.of.uv_loop.is_none();
            self.seen.locked_out = Some((stack.handovers, same.map_or(now, |it| it.1), now));
        }
        let mark = match (self.of.uv_loop, sample.as_ref().map(|it| &it.stack)) {
            (Some(found), _) if self.counts_passes() => libuv::passes(&image.memory, found.address),
            (Some(found), _) => libuv::time_ns(&image.memory, found.address),
            (None, Some(stack)) if stack.library.is_some() => {
                self.seen.has_moved |= stack.callback.is_none() && !stack.is_partial;
                stack.callback
            }
            (None, None) if reads_callbacks => None,
            (None, _) => kernel_work(pid, tid),
        };
        self.seen.has_moved |= mark.zip(self.seen.mark).is_some_and(|(now, before)| now != before);
        self.seen.mark = mark.or(self.seen.mark);
        let has_room = |it: &Sample| {
            self.seen.at_work.iter().filter(|kept| kept.off == it.off).count() < MOST_STACKS
        };
        self.seen.at_work.extend(sample.filter(has_room));
        Some(())
    }

    fn counts_passes(&self) -> bool {
        self.program.libuv.as_ref().is_some_and(|it| it.layout.version >= Some((1, 45, 0)))
    }

    fn is_in_own_wait(&self, image: &Image, task: &Task) -> bool {
        wait_of(task).is_some_and(|wait| match self.of.uv_loop {
            Some(own) => {
                (wait.site.kind, wait.site.fd.cast_signed()) == (WaitKind::Epoll, own.backend_fd)
            }
            None => {
                position(image, self.of.thread.tid, task).floor.is_none_or(|it| wait.site.sp > it)
            }
        })
    }

    /// `None` if a thread that slept has woken meanwhile.
    fn take_sample(&self, image: &mut Image, at: &Task) -> Option<Sample> {
        let (Image { stacks, modules, memory, .. }, tid) = (image, self.of.thread.tid);
        let capture = match at.off {
            Off::No => {
                let (survey, uv_loop) =
                    (Survey::new(modules, memory, Instant::now()), self.of.uv_loop);
                let uv_loop = uv_loop.map_or(0, |it| it.address);
                stacks.interpreter()?.capture_running(&survey, uv_loop, &self.of.thread.stack)?
            }
            _ => stacks.capture_asleep(modules, at.registers, memory)?,
        };
        let has_slept = || {
            at.off == Off::No
                || task(modules.pid(), tid).is_some_and(|later| at.slept_until(&later))
        };
        has_slept().then_some(())?;
        let stack = stacks.read(modules, &capture, memory);
        (!stacks.must_read_at_once() || has_slept()).then_some(())?;
        let of_fd = |fd| detail::of_file(tid, fd, || Some(self.sockets.all.get(&fd)?.0.clone()));
        let mut detail = detail::of_call(memory, &at.registers, of_fd);
        if let Some(detail) = &mut detail {
            detail.lock = stack.lock;
            detail.child = stack
                .in_spawn
                .then(|| newest_child(modules.pid(), tid))
                .flatten()
                .map(|it| it.name);
        }
        Some(Sample { stack, off: at.off, detail })
    }

    fn draft(mut self, image: &Image, watched: Duration) -> Draft {
        let (pid, state): (Pid, _) = (image.modules.pid(), self.state());
        let of = LoopRef { pid, tid: self.of.thread.tid, ..LoopRef::default() };
        let mut snapshot =
            Snapshot { of, name: self.of.name.clone(), state, ..Snapshot::default() };
        let mut cause = match (self.locked_out_for().is_some(), self.is_starved(image)) {
            (true, _) => Some(Cause::Lock),
            (_, true) => Some(Cause::Preempted),
            _ => heaviest(&self.seen.offs).copied(),
        };
        let mut samples = match state {
            Activity::Waiting => Vec::from_iter(self.seen.in_wait.take()),
            _ => std::mem::take(&mut self.seen.at_work),
        };
        samples.retain(|it| {
            !it.stack.frames.is_empty()
                && (state != Activity::Frozen || Some(it.off.into()) == cause)
        });
        if state == Activity::Frozen {
            let seen = self.locked_out_for().filter(|_| self.seen.has_moved).unwrap_or(watched);
            let frozen = self.since_poll(image).unwrap_or_default().max(seen);
            snapshot.detail = samples.first().and_then(|it| it.detail.clone());
            cause =
                samples.iter().any(|it| it.stack.in_spawn).then_some(Cause::ChildProcess).or(cause);
            (snapshot.frozen_ns, snapshot.cause) = (Some(frozen.as_nanos() as u64), cause);
        }
        let is_at_work = matches!(state, Activity::Frozen | Activity::Busy);
        let is_rebuilt = |it: &Sample| {
            it.off == Off::No
                && it.stack.frames.iter().any(|it| it.language == Language::Javascript)
        };
        let sees_passes =
            self.of.uv_loop.is_some() || samples.iter().any(|it| it.stack.library.is_some());
        let limits = [
            (samples.iter().any(is_rebuilt), NO_REGISTERS),
            (is_at_work && samples.is_empty() && cause == Some(Cause::Cpu), NO_STACK),
            (state == Activity::Busy && self.seen.waits == 0 && !sees_passes, NO_PASSES),
        ];
        snapshot.limits.0.extend(
            limits.into_iter().filter(|it| it.0).map(|it| LimitKind::Inexact.because(it.1)),
        );
        Draft { snapshot, stacks: samples.into_iter().map(|it| it.stack.frames).collect() }
    }
}
