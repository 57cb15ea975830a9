//! What the samples of one stretch showed, gathered in bounded memory.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};

use loopscope_common::account::{Off, Phase};

use super::origins::Origins;
use crate::reader::Observation;
use crate::record::{Cause, Detail, Frame, Queue};
use crate::stack::Stack;

const MOST_FRAMES: usize = 4096;
const MOST_STACKS: usize = 1024;
const MOST_DETAILS: usize = 64;
/// A stall is saturated if it has at least this many callbacks, none of which is a stall itself or
/// a third of the whole.
pub const MANY_CALLBACKS: u32 = 5;

fn cause_of(observation: &Observation) -> Cause {
    let Observation { off, stack, is_retrying, has_new_child, .. } = observation;
    let is_forking = || stack.frames.iter().any(|it| it.function.as_deref() == Some("uv_spawn"));
    match *off {
        // libuv waits for the forked copy to exec, which spends the time undoing the copy.
        Off::Io if is_forking() => Cause::Cpu,
        Off::No | Off::Lock if stack.in_gc => Cause::Gc,
        Off::Lock | Off::Sleep if *is_retrying => Cause::Io,
        Off::Io | Off::Wait if stack.in_spawn || *has_new_child => Cause::ChildProcess,
        off => off.into(),
    }
}

/// Samples that are alike.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    /// As an index into `Off::ALL`.
    pub off: usize,
    pub queue: Option<Queue>,
    /// Its innermost frames are missing, so it cannot name a culprit by itself.
    pub is_partial: bool,
    /// It is in the same call into the runtime as the sample before it.
    pub continues_call: bool,
    /// Indices into `Evidence::frames`.
    pub frames: Vec<usize>,
}

impl Kind {
    /// Whether it can name a culprit.
    pub fn is_whole(&self) -> bool {
        !self.is_partial && !self.frames.is_empty()
    }
}

/// Samples in a row that were of one callback.
#[derive(Clone, Copy, Default)]
pub struct Runs {
    pub count: u32,
    pub longest: u64,
    /// The weight of the samples that could not tell.
    pub unknown: u64,
    current: Option<(u64, u64)>,
}

#[derive(Clone, Default)]
pub struct Evidence {
    pub samples: u32,
    pub frames: Vec<Frame>,
    /// The weight and the count of each.
    pub stacks: BTreeMap<Kind, (u64, u32)>,
    pub causes: [BTreeMap<Cause, u64>; Off::ALL.len()],
    pub details: BTreeMap<(Cause, Option<Detail>), u64>,
    pub runs: Runs,
    /// The same for the callbacks of a queue.
    pub tasks: Runs,
    /// What the fds were that callbacks began by reading.
    pub reads: BTreeMap<u32, Detail>,
    /// Its system calls were seen only from part way through.
    pub began_unwatched: bool,
    pub timer_due: Option<u64>,
    pub origins: Origins,
    phases: [u64; Phase::ALL.len()],
    index: HashMap<Frame, usize>,
    /// The call of the last sample outside a collection, and whether that continued it.
    last_call: (Option<u64>, bool),
}

impl Evidence {
    pub fn add(&mut self, mut observation: Observation) {
        let (weight, cause, off) =
            (observation.weight, cause_of(&observation), observation.off as usize);
        self.samples += 1;
        *self.causes[off].entry(cause).or_default() += weight;
        if let Some(phase) = observation.phase {
            self.phases[Phase::from(phase) as usize] += weight;
        }
        if let Some(detail) = observation.detail.as_mut().filter(|_| cause != Cause::ChildProcess) {
            detail.child = None;
        }
        let detail = (cause, observation.detail);
        if self.details.len() < MOST_DETAILS || self.details.contains_key(&detail) {
            *self.details.entry(detail).or_default() += weight;
        }
        self.runs.add(observation.stack.callback, weight);

        let Stack { frames, queue, is_partial, in_gc, task, call, .. } = observation.stack;
        if !in_gc {
            self.tasks.add(task, weight);
            self.last_call = (call, call.is_some() && call == self.last_call.0);
        }
        let frames: Option<Vec<_>> = frames.into_iter().map(|frame| self.intern(frame)).collect();
        let frames = frames.unwrap_or_default();
        let mut kind = Kind { off, queue, is_partial, continues_call: self.last_call.1, frames };
        if self.stacks.len() >= MOST_STACKS && !self.stacks.contains_key(&kind) {
            kind.frames.clear();
        }
        let (total, count) = self.stacks.entry(kind).or_default();
        (*total, *count) = (*total + weight, *count + 1);
    }

    /// Places within one native function count as one frame.
    fn intern(&mut self, frame: Frame) -> Option<usize> {
        let key =
            Frame { address: frame.address.filter(|_| frame.function.is_none()), ..frame.clone() };
        if self.frames.len() >= MOST_FRAMES {
            return self.index.get(&key).copied();
        }
        Some(*self.index.entry(key).or_insert_with(|| {
            self.frames.push(frame);
            self.frames.len() - 1
        }))
    }

    pub fn note_read(&mut self, fd: u32, describe: impl FnOnce() -> Detail) {
        if self.reads.len() < MOST_DETAILS {
            self.reads.entry(fd).or_insert_with(describe);
        }
    }

    pub fn note_timer(&mut self, due: Option<u64>) {
        self.timer_due = self.timer_due.into_iter().chain(due).min();
    }

    /// The phase that most of the stacks were in.
    pub fn phase(&self) -> Option<Phase> {
        heaviest(Phase::ALL.into_iter().zip(self.phases))
    }
}

impl Runs {
    /// Whether there were many, and none can have lasted this long.
    pub fn are_many_and_under(&self, short_ns: u64) -> bool {
        self.count >= MANY_CALLBACKS && self.longest + self.unknown / 2 < short_ns
    }

    /// Whether callbacks were told apart, and none was seen to last a good part of a stall.
    pub fn show_no_slow_callback(&self, threshold_ns: u64) -> bool {
        let is_sparse = self.count == 1 && self.longest == 0 && self.unknown > threshold_ns / 4;
        is_sparse || (self.count > 1 && self.longest < threshold_ns / 4)
    }

    fn add(&mut self, callback: Option<u64>, weight: u64) {
        let Some(callback) = callback else { return self.unknown += weight };
        // The first sample of a run shows only that the callback was there at that instant.
        let length = match self.current {
            Some((current, length)) if current == callback => length + weight,
            _ => {
                self.count += 1;
                0
            }
        };
        self.current = Some((callback, length));
        self.longest = self.longest.max(length);
    }
}

/// The item with the most weight, if any has some.
pub fn heaviest<T>(weighted: impl IntoIterator<Item = (T, impl Borrow<u64>)>) -> Option<T> {
    let (item, weight) = weighted.into_iter().max_by_key(|(_, weight)| *weight.borrow())?;
    (*weight.borrow() > 0).then_some(item)
}

/// The share of `total` that `part` has in `whole`.
pub fn share(total: u64, part: u64, whole: u64) -> u64 {
    (u128::from(total) * u128::from(part) / u128::from(whole.max(1))) as u64
}
