//! Holds each stall back until no later Record can correct it.

use std::collections::VecDeque;

use jiff::Timestamp;

use crate::record::{Frame, LoopId, Record, Stall};

/// How many ended stalls can still be corrected.
const ENDED_KEPT: usize = 32;
/// The same with those that go on, of which a loop has one unless its end was lost.
const MOST_KEPT: usize = 4096;
const MOST_BYTES: usize = 32 << 20;

pub struct TimedStall {
    pub time: Timestamp,
    pub offset_ns: u64,
    pub stall: Stall,
}

#[derive(Clone)]
struct Entry<T> {
    id: (LoopId, u64),
    ongoing: bool,
    bytes: usize,
    kept: T,
}

/// `T` is what is kept of each stall.
#[derive(Clone)]
pub struct FinalStalls<T = TimedStall> {
    /// The oldest first.
    pending: VecDeque<Entry<T>>,
}

impl<T> Default for FinalStalls<T> {
    fn default() -> Self {
        Self { pending: VecDeque::new() }
    }
}

impl<T> FinalStalls<T> {
    /// Replaces what is kept of a stall, which takes `bytes`. Gives those that are now final.
    pub fn keep(&mut self, stall: &Stall, kept: T, bytes: usize) -> Vec<T> {
        let (id, pending) = ((stall.of.id, stall.id), &mut self.pending);
        pending.retain(|known| known.id != id);
        pending.push_back(Entry { id, ongoing: stall.ongoing, bytes, kept });
        let mut done = Vec::new();
        while pending.len() > MOST_KEPT
            || pending.iter().map(|it| it.bytes).sum::<usize>() > MOST_BYTES
            || pending.iter().filter(|it| !it.ongoing).count() > ENDED_KEPT
        {
            let oldest = pending.iter().position(|it| !it.ongoing).unwrap_or(0);
            done.extend(pending.remove(oldest).map(|it| it.kept));
        }
        done
    }

    pub fn pending(&self) -> impl Iterator<Item = &T> {
        self.pending.iter().map(|it| &it.kept)
    }
}

impl FinalStalls {
    /// Gives the stalls that are now final.
    pub fn note(&mut self, record: &Record, stall: &Stall) -> Vec<TimedStall> {
        let Record { time, offset_ns, .. } = *record;
        self.keep(stall, TimedStall { time, offset_ns, stall: stall.clone() }, stack_bytes(stall))
    }

    /// All that are left, the earliest first.
    pub fn rest(&mut self) -> Vec<TimedStall> {
        let mut rest: Vec<_> = self.pending.drain(..).map(|it| it.kept).collect();
        rest.sort_by_key(|it| (it.offset_ns, it.stall.of.id, it.stall.id));
        rest
    }
}

fn frame_bytes(Frame { function, name, file, module, package, .. }: &Frame) -> usize {
    let texts = [function, name, file, module, package].into_iter().flatten();
    size_of::<Frame>() + texts.map(String::len).sum::<usize>()
}

/// Of what a group keeps of its worst stall.
pub fn culprit_bytes(stall: &Stall) -> usize {
    let texts = stall.source.iter().flat_map(|it| &it.lines).chain(&stall.page);
    let texts: usize = texts.map(|it| size_of::<String>() + it.len()).sum();
    texts + stall.culprit.as_ref().map_or(0, frame_bytes)
}

fn stack_bytes(stall: &Stall) -> usize {
    let stacks = stall
        .stacks
        .iter()
        .flatten()
        .map(|it| &it.stack)
        .chain(&stall.stack)
        .chain(&stall.async_stack);
    stacks.flatten().map(frame_bytes).sum::<usize>() + culprit_bytes(stall)
}
