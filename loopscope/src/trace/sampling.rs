//! Takes the stacks of a long stretch, and reads them once it has become a stall.

use std::sync::Arc;
use std::time::Duration;

use loopscope_common::account::{Head, Off, Phase};
use loopscope_common::thread::Thread;
use loopscope_common::wire::{Sample, sample_gap};

use super::detail;
use super::image::Image;
use super::target::Target;
use crate::analysis::evidence::{Evidence, Observation};
use crate::probe::slots::field;
use crate::probe::{CLOCK_PERIOD, Probes, Task};
use crate::process::procfs::offspring::newest_child;
use crate::record::{Detail, Tid};
use crate::stack::capture::Capture;
use crate::stack::{NativeFrame, Stack};

/// A child's start is known only to the clock tick.
const CHILD_AGE_SLACK: Duration = Duration::from_millis(20);
/// How often samples are fetched while a stretch is open whose stacks must be read at once.
pub const AT_ONCE: Duration = Duration::from_millis(3);

/// A sample whose frames have no names yet. Most long stretches end short of the threshold, and
/// theirs never get any.
pub struct Unread {
    capture: Capture,
    observation: Observation,
    /// The sleeping thread, as it was when it was captured.
    sleeper: Option<Task>,
    has_stack: bool,
}

impl Unread {
    /// From the clock, of a running thread.
    pub fn running(sample: &Sample) -> Self {
        let began = Some(sample.head.stretch).filter(|&began| began != 0);
        let age = began.map_or(0, |began| sample.head.time.saturating_sub(began));
        let observation = Observation {
            weight: sample_gap(age).max(CLOCK_PERIOD.as_nanos() as u64),
            detail: detail::name_of_call(&sample.head.registers),
            ..Observation::of(Off::No)
        };
        Self { capture: Capture::from_sample(sample), observation, sleeper: None, has_stack: false }
    }

    /// Of a thread that is asleep in a stretch, if it stays asleep while its stack is copied.
    pub fn asleep(
        probes: &Probes,
        target: &Target,
        head: &Head,
        age_ns: u64,
        weight: u64,
    ) -> Option<Self> {
        let tid = holder(probes, head);
        let task = probes.task(tid).filter(|task| task.off.is_voluntary())?;
        let (image, registers) = (target.image.as_ref()?, task.registers);
        let capture = image.ask(move |_, memory| Capture::from_memory(registers, memory))??;
        let memory = &image.memory;
        let mut observation = Observation { weight, ..Observation::of(task.off) };
        let mut about = detail::of_call(probes, memory, tid, &task.registers).unwrap_or_default();
        if let Some(fd) = head.stretch.callbacks.full_fd.checked_sub(1)
            && matches!(task.off, Off::Lock | Off::Sleep)
        {
            observation.is_retrying = true;
            about = Detail { syscall: Some("write".into()), ..detail::of_fd(probes, tid, fd) };
        }
        let began = probes.head(head.slot).stretch.began;
        if !task.slept_until(&probes.task(tid)?) || began != head.stretch.began {
            return None;
        }
        if matches!(task.off, Off::Child | Off::Wait)
            || (task.off == Off::Io && about.fd_type.as_deref() == Some("pipe"))
        {
            let child = newest_child(target.pid, tid);
            observation.has_new_child = child
                .as_ref()
                .is_some_and(|child| child.age <= Duration::from_nanos(age_ns) + CHILD_AGE_SLACK);
            about.child = child.map(|child| child.name);
        }
        observation.detail = Some(about).filter(|about| *about != Detail::default());
        Some(Self { capture, observation, sleeper: Some(task), has_stack: false })
    }

    /// Reads frames that are not in the capture. They count only if, before and after the read, the
    /// stretch that began at `began` is open, and the thread still runs or has not run at all.
    pub fn read_at_once(
        &mut self,
        probes: &Probes,
        image: &mut Image,
        slot: u32,
        began: u64,
    ) -> &mut Stack {
        let is_current = || {
            let head = probes.head(slot);
            head.stretch.began == began
                && self.sleeper.as_ref().map_or(!head.stretch.off.is_voluntary(), |sleeper| {
                    probes.task(holder(probes, &head)).is_some_and(|now| sleeper.slept_until(&now))
                })
        };
        let stack = is_current().then(|| image.stack(&self.capture));
        let stack = stack.filter(|_| is_current());
        self.observation.stack = stack.unwrap_or_else(|| image.late_stack(&self.capture));
        self.has_stack = true;
        &mut self.observation.stack
    }

    pub fn read(mut self, target: &mut Target, is_startup: bool, evidence: &mut Evidence) {
        let Some(image) = &mut target.image else { return };
        if !self.has_stack {
            self.observation.stack = image.stack(&self.capture);
        }
        self.observation.phase = phase_of(target, &self.observation.stack.native, is_startup);
        evidence.add(self.observation);
    }
}

pub fn holder(probes: &Probes, head: &Head) -> Tid {
    Tid(probes.threads.slots.get(head.holder, field!(Thread, tid)))
}

fn phase_of(target: &Target, frames: &[NativeFrame], is_startup: bool) -> Option<Phase> {
    let (image, libuv) = (target.image.as_ref()?, target.libuv.as_ref()?);
    // The outermost `uv_run` is the loop's own.
    let in_run = frames.iter().rev().find_map(|frame| {
        let (module, address) = image.modules.at(frame.pc)?;
        (Arc::ptr_eq(&module.elf, &libuv.elf) && libuv.layout.run.contains(&address))
            .then_some(address)
    });
    match in_run.and_then(|address| libuv.layout.phase_of_return(address)).map(Phase::from) {
        // Before its first poll a loop can only have run timers. Any other `uv_run` is nested.
        Some(phase) if !is_startup || phase == Phase::Timers => Some(phase),
        _ => is_startup.then_some(Phase::Outside),
    }
}
