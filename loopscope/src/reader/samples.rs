//! Takes and names the stacks of a process.

use std::sync::Arc;
use std::time::Duration;

use loopscope_common::account::{Off, Stretch};
use loopscope_common::sync_io::FirstCall;
use loopscope_common::wire::{self, CLOCK_PERIOD_NS, sample_gap};

use super::image::Image;
use super::{Reader, Request, detail};
use crate::process::kernel::{Kernel, Task, ThreadSlot};
use crate::process::procfs::offspring::newest_child;
use crate::process::{LiveMemory, Memory};
use crate::record::{Detail, Frame, Language, Phase, Pid, Tid};
use crate::runtime::libuv::next_timer_ns;
use crate::stack::Stack;
use crate::stack::capture::Capture;

/// A child's start is known only to the clock tick.
const CHILD_AGE_SLACK: Duration = Duration::from_millis(20);

/// What one sample showed.
pub struct Observation {
    pub off: Off,
    /// The time that it stands for, compared with others of the same `off`.
    pub weight: u64,
    pub stack: Stack,
    pub phase: Option<Phase>,
    pub detail: Option<Detail>,
    /// The thread sleeps after a send that found no room.
    pub is_retrying: bool,
    /// It has started a child in this stretch.
    pub has_new_child: bool,
}

impl Observation {
    pub fn of(off: Off) -> Self {
        let (stack, phase, detail) = (Stack::default(), None, None);
        Self { off, weight: 1, stack, phase, detail, is_retrying: false, has_new_child: false }
    }
}

/// A sample whose frames may have no names yet. Most long stretches end short of the threshold, and
/// theirs never get any.
pub struct Sample {
    pub capture: Arc<Capture>,
    pub observation: Observation,
    /// If its stack was read at once: when, and the stretch as it was then.
    pub read_at: Option<(u64, Stretch)>,
    pub needs_names: bool,
}

/// Names a stretch.
#[derive(Clone, Copy)]
pub struct StretchRef {
    pub thread: ThreadSlot,
    pub began: u64,
}

/// A thread that is asleep in a stretch.
pub struct Sleeper {
    pub tid: Tid,
    pub weight: u64,
}

/// What the process showed at one moment of a stretch.
pub struct Glance {
    pub sample: Option<Sample>,
    /// When its loop's next timer is due.
    pub timer_due: Option<u64>,
}

impl Sample {
    /// From the clock, of a running thread.
    pub fn running(sample: &wire::Sample) -> Self {
        let began = Some(sample.head.stretch).filter(|&began| began != 0);
        let age = began.map_or(0, |began| sample.head.time.saturating_sub(began));
        let observation = Observation {
            weight: sample_gap(age).max(CLOCK_PERIOD_NS),
            detail: detail::name_of_call(&sample.head.registers),
            ..Observation::of(Off::No)
        };
        Self {
            capture: Capture::from_sample(sample).into(),
            observation,
            read_at: None,
            needs_names: true,
        }
    }

    /// It will show its callback, and no frames.
    pub fn left_unnamed(mut self, callback: Option<u64>) -> Self {
        (self.observation.stack.callback, self.needs_names) = (callback, false);
        self
    }

    pub(super) fn into_stack(self, image: &mut Image) -> Stack {
        if self.needs_names { image.stack(&self.capture) } else { self.observation.stack }
    }
}

impl Reader {
    /// Samples a thread if it sleeps, and reads the timers of `uv_loop` if that is not 0. A sleep may
    /// end before the first stack of a large binary has been named, so this waits for no naming.
    pub fn glance(
        &self,
        of: StretchRef,
        tid: Tid,
        sleeper: Option<Sleeper>,
        uv_loop: u64,
    ) -> Request<Glance> {
        self.has_asked.set(true);
        self.copies.ask(move |(pid, kernel)| {
            // Its stretch is checked afterwards, so the id was still the thread's own.
            let memory = &LiveMemory::open(Pid(tid.0)).ok()?;
            let copy = sleeper.and_then(|it| copy_asleep(*pid, memory, &**kernel, of, &it));
            let timer_due = timer_due(memory, &**kernel, of, uv_loop);
            Some(Glance { sample: copy.map(|(sample, _)| sample), timer_due })
        })
    }

    /// The same for a thread whose frames are in the heap.
    pub fn glance_at_once(
        &self,
        of: StretchRef,
        sleeper: Option<Sleeper>,
        uv_loop: u64,
    ) -> Request<Glance> {
        self.ask(move |image, kernel| {
            let sample = sleeper.and_then(|sleeper| asleep(image, kernel, of, &sleeper));
            Some(Glance { sample, timer_due: timer_due(&image.memory, kernel, of, uv_loop) })
        })
    }

    /// For a running thread whose frames are in the heap.
    pub fn read_at_once(&self, of: StretchRef, mut sample: Sample) -> Request<Glance> {
        self.ask(move |image, kernel| {
            read_at_once(image, kernel, of, &mut sample, |stretch| !stretch.off.is_voluntary());
            Some(Glance { sample: Some(sample), timer_due: None })
        })
    }

    /// Names the frames of samples. With `are_first`, libraries that have been loaded lately are
    /// looked for.
    pub fn read(
        &self,
        samples: Vec<Sample>,
        is_startup: bool,
        are_first: bool,
    ) -> Request<Vec<Observation>> {
        self.ask(move |image, _| {
            if are_first {
                image.modules.refresh();
            }
            let read = |Sample { capture, mut observation, needs_names, .. }| {
                if needs_names {
                    observation.stack = image.stack(&capture);
                }
                observation.phase = image.phase_of(&observation.stack.native, is_startup);
                observation
            };
            Some(samples.into_iter().map(read).collect())
        })
    }

    /// The stack of a system call. If the probe saw script frames in it, it has no frames without those.
    ///
    /// A module loader sends stacks faster than they can be read, and they are lost when the process
    /// ends. So the first of each group goes before any repeat, and start-up comes after the rest.
    pub fn call_stack(&self, call: &FirstCall) -> Request<Stack> {
        let (capture, has_script) = (Capture::from_sample(&call.sample), call.has_script != 0);
        let rank = call.rank.saturating_mul(2).saturating_add((call.is_startup != 0).into());
        let is_script = |frame: &Frame| frame.language != Language::Native && frame.file.is_some();
        self.has_asked.set(true);
        self.memory.ask_in_spare_time(rank, move |view| {
            let image = view.image.as_mut().filter(|image| !image.stacks.must_read_at_once())?;
            // The names of scripts go with the thread's memory, but a wait is told by native frames.
            let is_wait = capture.saved.wait(|_| false).is_some();
            (!has_script || is_wait || image.memory.word(capture.saved.sp).is_some())
                .then_some(())?;
            let mut stack = image.stack(&capture);
            if !stack.frames.iter().any(is_script) && image.ends_unmapped(&stack) {
                image.modules.refresh();
                stack = image.stack(&capture);
            }
            stack.in_spawn |=
                stack.frames.iter().any(|it| it.function.as_deref() == Some("spawnSync"));
            if has_script && !stack.frames.iter().any(is_script) {
                stack.frames.clear();
            }
            Some(stack)
        })
    }
}

fn timer_due(
    memory: &dyn Memory,
    kernel: &dyn Kernel,
    of: StretchRef,
    uv_loop: u64,
) -> Option<u64> {
    (uv_loop != 0).then(|| next_timer_ns(memory, uv_loop))?.filter(|_| of.is_open(kernel))
}

fn has_slept(kernel: &dyn Kernel, tid: Tid, since: &Task) -> bool {
    kernel.task(tid).is_some_and(|later| since.slept_until(&later))
}

/// A sleeping thread's sample, with the frames that are in the heap.
pub(super) fn asleep(
    image: &mut Image,
    kernel: &dyn Kernel,
    of: StretchRef,
    sleeper: &Sleeper,
) -> Option<Sample> {
    let (mut sample, task) = copy_asleep(image.modules.pid(), &image.memory, kernel, of, sleeper)?;
    if image.stacks.must_read_at_once() {
        read_at_once(image, kernel, of, &mut sample, |_| has_slept(kernel, sleeper.tid, &task));
        let Observation { detail, stack, .. } = &mut sample.observation;
        detail.iter_mut().for_each(|it| it.lock = stack.lock);
    }
    Some(sample)
}

/// `None` unless the thread stays asleep in that stretch while its stack is copied.
fn copy_asleep(
    pid: Pid,
    memory: &dyn Memory,
    kernel: &dyn Kernel,
    of: StretchRef,
    sleeper: &Sleeper,
) -> Option<(Sample, Task)> {
    let Sleeper { tid, weight } = *sleeper;
    let task = kernel.task(tid).filter(|task| task.off.is_voluntary())?;
    let now = kernel.now();
    let stretch = Some(kernel.stretch(of.thread, now)).filter(|it| it.began == of.began)?;
    let capture = Capture::from_memory(task.registers, memory)?.into();
    let mut observation = Observation { weight, ..Observation::of(task.off) };
    let of_fd = |fd| detail::of_fd(kernel, tid, fd);
    let mut about = detail::of_call(memory, &task.registers, of_fd).unwrap_or_default();
    if let Some(fd) = stretch.callbacks.full_fd.checked_sub(1)
        && matches!(task.off, Off::Lock | Off::Sleep)
    {
        observation.is_retrying = true;
        about = Detail { syscall: Some("write".into()), ..of_fd(fd) };
    }
    has_slept(kernel, tid, &task).then_some(())?;
    if matches!(task.off, Off::Child | Off::Wait)
        || (task.off == Off::Io && about.fd_type.as_deref() == Some("pipe"))
    {
        let child = newest_child(pid, tid);
        let age = Duration::from_nanos(now.saturating_sub(of.began));
        observation.has_new_child =
            child.as_ref().is_some_and(|it| it.age <= age + CHILD_AGE_SLACK);
        about.child = child.map(|child| child.name);
    }
    observation.detail = Some(about).filter(|about| *about != Detail::default());
    Some((Sample { capture, observation, read_at: None, needs_names: true }, task))
}

/// Reads frames that are not in the capture. They count only if, before and after the read, the
/// stretch is open and the thread `is_unchanged`.
fn read_at_once(
    image: &mut Image,
    kernel: &dyn Kernel,
    of: StretchRef,
    sample: &mut Sample,
    is_unchanged: impl Fn(&Stretch) -> bool,
) {
    let is_current = |stretch: &Stretch| stretch.began == of.began && is_unchanged(stretch);
    let now = kernel.now();
    let before = kernel.stretch(of.thread, now);
    let stack = is_current(&before).then(|| image.stack(&sample.capture));
    let stack = stack.filter(|_| is_current(&kernel.stretch(of.thread, kernel.now())));
    let stack = stack.unwrap_or_else(|| image.stacks.read_late(&image.modules, &sample.capture));
    // It may have imported an extension, or started this thread, since the map was read.
    if image.ends_unmapped(&stack) && image.refreshed_for.replace(of.began) != Some(of.began) {
        image.modules.refresh();
    }
    (sample.observation.stack, sample.read_at) = (stack, Some((now, before)));
    sample.needs_names = false;
}
