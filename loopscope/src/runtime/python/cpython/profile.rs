//! Names the frames that the probe has copied for a profile, and tells the probe where to find them.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use loopscope_common::profile::{FrameList, LinkedFrame};
use rustc_hash::FxHashMap;

use super::chain::{self, RawFrame};
use super::heap::Heap;
use super::known_functions::runs_asyncio_loop;
use super::uvloop_run;
use crate::record::Frame;
use crate::stack::interpreter::Thread;
use crate::stack::profile::{KnownObjects, ProfileStack, UNKNOWN};

const MOST_CODES: usize = 7168;
const MOST_INSTRUCTIONS: usize = 128;
const MOST_THREADS: usize = 64;
/// Between two searches for one thread's state. As one may miss a thread that runs, a few that fail
/// follow each other at once.
const SEARCH_GAP: Duration = Duration::from_millis(500);
const QUICK_SEARCHES: u32 = 8;
/// How much of a C stack is searched for uvloop's frame.
const MOST_STACK_BYTES: u64 = 256 << 10;

pub struct Profiler {
    /// By code object, its frame at each instruction.
    codes: KnownObjects<u64, FxHashMap<u64, Arc<Frame>>>,
    threads: Vec<KnownThread>,
}

struct KnownThread {
    c_stack: Range<u64>,
    searched_at: Instant,
    failures: u32,
    list: Option<FrameList>,
    /// The address of the frame that has called uvloop, and its instruction.
    launcher: Option<(u64, u64)>,
}

impl Default for Profiler {
    fn default() -> Self {
        Self { codes: KnownObjects::new(MOST_CODES), threads: Vec::new() }
    }
}

impl Profiler {
    /// Names those of a thread's frames that are inside its loop, and tells whether it is in one.
    pub fn inside_loop(
        &mut self,
        heap: &Heap,
        sp: u64,
        all: &[RawFrame],
    ) -> (Vec<Arc<Frame>>, bool) {
        let launcher =
            self.threads.iter().find(|it| it.c_stack.contains(&sp)).and_then(|it| it.launcher);
        let inside = all.iter().position(|it| launcher == Some((it.address, it.instruction)));
        let mut frames = Vec::with_capacity(all.len());
        let copied = all[..inside.unwrap_or(all.len())].iter().enumerate();
        for (depth, raw) in copied.filter(|(_, it)| !chain::is_shim(heap.layout, it.owner)) {
            match self.frame(heap, raw) {
                Some(frame) if chain::is_trampoline(&frame) => {}
                Some(frame) => frames.push(frame),
                // It may have been half pushed or half popped.
                None if depth == 0 => {}
                None => frames.push(UNKNOWN.clone()),
            }
        }
        let asyncio = frames.iter().position(|frame| runs_asyncio_loop(frame));
        frames.truncate(asyncio.map_or(usize::MAX, |depth| depth + 1));
        (frames, inside.or(asyncio).is_some())
    }

    pub fn set_time(&mut self, now: Instant) {
        self.codes.set_time(now);
    }

    /// The Python frames of a sample.
    pub fn stack(&mut self, thread: &Thread, heap: &Heap) -> ProfileStack {
        let now = Instant::now();
        self.set_time(now);
        let raw = |it: &LinkedFrame| RawFrame::of(heap.layout, it.address, |at| Some(word(it, at)));
        let linked: Vec<_> = thread.capture.linked.iter().flatten().filter_map(raw).collect();
        let (mut frames, is_in_loop) = self.inside_loop(heap, thread.capture.saved.sp, &linked);
        let is_cut = !is_in_loop && linked.last().is_some_and(|it| it.previous != 0);
        let frame_list = (!is_in_loop && !is_cut).then(|| self.search(thread, heap, now)).flatten();
        if linked.is_empty() {
            frames.push(UNKNOWN.clone());
        }
        let is_void =
            thread.capture.linked.is_none() && thread.capture.has_stack() && frame_list.is_some();
        ProfileStack { frames, is_cut, frame_list, is_void, in_gc: false }
    }

    pub fn frame(&mut self, heap: &Heap, raw: &RawFrame) -> Option<Arc<Frame>> {
        let RawFrame { code, instruction, .. } = *raw;
        let known = self.codes.get(code, || heap.stamp(code), || Some(FxHashMap::default()))?;
        if !known.contains_key(&instruction) {
            if known.len() >= MOST_INSTRUCTIONS {
                known.clear();
            }
            known.insert(instruction, heap.frame(code, instruction)?.into());
        }
        known.get(&instruction).cloned()
    }

    /// Finds the thread's list of frames by its C stack, and in it the frame that has called uvloop.
    fn search(&mut self, thread: &Thread, heap: &Heap, now: Instant) -> Option<FrameList> {
        let sp = thread.capture.saved.sp;
        let known = self.threads.iter().find(|it| it.c_stack.contains(&sp));
        let failures = known.map_or(0, |it| it.failures);
        let is_recent = |it: &&KnownThread| now < it.searched_at + SEARCH_GAP;
        if let Some(known) = known.filter(is_recent)
            && !(1..QUICK_SEARCHES).contains(&failures)
        {
            return known.list;
        }
        let (layout, c_stack) = (heap.layout, thread.modules.mapping_at(sp)?);
        let state = chain::thread_on(heap, &c_stack, &[]);
        let list = state.map(|state| FrameList {
            first: state.wrapping_add(layout.frame),
            holder: layout.frame_in_cframe.map_or(0, |offset| offset as u32 + 1),
            caller: layout.previous as u32,
        });
        let launcher = state.and_then(|state| uvloop_launcher(thread, heap, state, &c_stack));
        let launcher = launcher.or(known.and_then(|it| it.launcher));
        self.threads.retain(|it| !c_stack.contains(&(it.c_stack.end - 1)));
        self.threads.truncate(MOST_THREADS - 1);
        let failures = if list.is_some() { 0 } else { failures.saturating_add(1) };
        self.threads.insert(0, KnownThread { c_stack, searched_at: now, failures, list, launcher });
        list
    }
}

/// The outer part of a stack stays as it is while the loop runs, so it can be read late. The calls of
/// the interpreter that lie above the return into `uv_run` are those that started the loop.
fn uvloop_launcher(
    thread: &Thread,
    heap: &Heap,
    state: u64,
    c_stack: &Range<u64>,
) -> Option<(u64, u64)> {
    let (run, from) = (uvloop_run(thread.modules)?, thread.capture.saved.sp & !7);
    let words = thread.live.words(from, (c_stack.end - from).min(MOST_STACK_BYTES) as usize)?;
    let outside = from + 8 * words.iter().rposition(|word| run.contains(word))? as u64..c_stack.end;
    let calls = chain::marks(heap, state).filter(|mark| outside.contains(mark)).count();
    let links = chain::frames_of(heap, state)?;
    let call = links.split_inclusive(|link| link.is_entry).rev().take(calls).last()?;
    let address = call.first()?.address;
    Some((address, RawFrame::at(heap, address)?.instruction))
}

/// The word at an offset in the copy, or as much of it as that has.
fn word(copy: &LinkedFrame, offset: u64) -> u64 {
    let bytes = bytemuck::bytes_of(&copy.words).iter().skip(offset as usize).take(8);
    bytes.rfold(0, |word, &byte| word << 8 | u64::from(byte))
}
