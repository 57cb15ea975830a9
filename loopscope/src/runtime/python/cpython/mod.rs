//! Reads Python frames out of a running CPython 3.10 to 3.15.
//!
//! The objects that it reads:
//!
//! ```text
//! _PyRuntime → interpreters → thread states → frame → previous frame → ...
//!                                               ├→ instruction
//!                                               └→ code ─┬→ name, file
//!                                                        └→ line table
//! ```
//!
//! None of them is in a stall's capture, so they must be read at once, and show the thread as it is
//! then. For a profile the probe copies the frames.
//! A chain counts only if every frame has a code object that holds its instruction.
//!
//! Limits:
//! - Other versions, and free-threaded builds, give native frames.
//! - 3.10 keeps no qualified names.
//! - In a thread that runs, the native frames are a moment older than the Python frames.

mod chain;
#[cfg(any(fuzzing, test))]
#[path = "../../../../../fuzz/targets/internal/cpython.rs"]
pub mod fuzz;
mod gil;
mod heap;
mod known_functions;
mod layout;
mod lines;
mod objects;
mod profile;
mod requests;
#[cfg(test)]
mod tests;
mod version;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use self::chain::Link;
use self::gil::Gil;
use self::heap::{Heap, Roots};
use self::layout::{InFile, Layout};
use self::profile::Profiler;
use self::requests::stacks::{Group, Stacks};
use self::requests::{Namer, Parameters, Running, pools, uvicorn};
use self::version::Version;
use crate::process::{Elf, Memory, Module, Modules};
use crate::record::{Frame, Limit, LimitKind, Lock, RequestDetail, StackGroup};
use crate::runtime::{Library, Position};
use crate::stack::blocks::Blocks;
use crate::stack::capture::Capture;
use crate::stack::interpreter::{Interpreter, MachineFrame, Thread};
use crate::stack::profile::{GIL, ProfileStack, SharedFrames};
use crate::stack::request::{Connections, Lookup, Origin};
use crate::stack::survey::{Cut, FullPool, List, Served, Survey};
use crate::stack::{NativeFrame, Registers, Stack};

const ASYNCIO: &str = "asyncio";
pub const UVLOOP: &str = "uvloop";

const EVALUATE: &str = "_PyEval_EvalFrameDefault";
/// How often to start over with a chain that changes while it is being read.
const TRIES: usize = 24;
/// Fewer of them search all threads, as a thread may have no state at all.
const SEARCHES: usize = 6;
const THREADS_REMEMBERED: usize = 8;
/// A callback's wait may come from this much higher up the next time.
const NESTED_DRIFT: u64 = 128;

pub struct CPython {
    elf: Arc<Elf>,
    pub version: Version,
    is_stripped: bool,
    /// Or what keeps this build from being read.
    build: Result<(Layout, Roots), &'static str>,
    /// The runtime addresses of the interpreter's function, and of its cold part.
    evaluate: Vec<Range<u64>>,
    /// The states of the threads that were read last.
    recent: Vec<u64>,
    profiler: Profiler,
    parameters: Parameters,
}

impl CPython {
    pub fn find(modules: &Modules) -> Option<Self> {
        let (module, runtime) = modules.find_symbol("_PyRuntime")?;
        let version = Version::of(&module.elf)?;
        let address = |name| code_of(module, name).map(|range| range.start);
        let roots = || {
            Some(Roots {
                runtime,
                code_type: address("PyCode_Type")?,
                string_type: address("PyUnicode_Type")?,
                bytes_type: address("PyBytes_Type")?,
            })
        };
        let build = Layout::of(&InFile(&module.elf), version, runtime.wrapping_sub(module.bias))
            .and_then(|layout| Ok((layout, roots().ok_or("hides its symbols")?)));
        let parts = [EVALUATE, "_PyEval_EvalFrameDefault.cold"];
        let evaluate = parts.iter().filter_map(|name| code_of(module, name)).collect();
        let collectors = ["gc_collect_main", "gc_collect_main.lto_priv.0", "_PyGC_Collect"];
        let is_stripped = collectors.iter().all(|name| module.elf.symbol(name).is_none());
        let elf = module.elf.clone();
        Some(Self {
            elf,
            version,
            is_stripped,
            build,
            evaluate,
            recent: Vec::new(),
            profiler: Profiler::default(),
            parameters: Parameters::default(),
        })
    }

    /// Where the thread that has this part of a C stack is now. The floor holds only if it waits.
    pub fn position(&mut self, memory: &dyn Memory, stack: &Range<u64>) -> Option<Position> {
        let links = self.frames_on(memory, stack)?;
        if known_functions::asyncio_loop(&links).is_none() {
            let caller = Some(known_functions::caller(&links));
            return Some(Position { caller, ..Position::default() });
        }
        let library = Some(Library { name: ASYNCIO, version: None });
        let callback = known_functions::asyncio_callback(&links);
        let floor = callback.map(|_| stack.start.saturating_add(NESTED_DRIFT));
        Some(Position { library, floor, ..Position::default() })
    }

    fn frames_on(&mut self, memory: &dyn Memory, stack: &Range<u64>) -> Option<Vec<Link>> {
        let (layout, roots) = self.build.as_ref().ok()?;
        let (mut thread, blocks) = (None, Blocks::of_heap(memory));
        let heap = Heap { layout, roots: *roots, memory: &blocks };
        let links = (0..TRIES).find_map(|tries| {
            blocks.forget();
            if thread.is_none() && tries < SEARCHES {
                thread = chain::thread_on(&heap, stack, &self.recent);
            }
            chain::frames_of(&heap, thread?)
        });
        remember(&mut self.recent, thread?);
        links
    }

    /// Reads a thread as it is now. `None` unless its outer frames stay as they are meanwhile.
    fn read_running<T>(
        &mut self,
        live: &dyn Memory,
        c_stack: Range<u64>,
        read: impl FnOnce(&mut Running) -> Option<T>,
    ) -> Option<T> {
        let ((layout, roots), blocks) = (self.build.as_ref().ok()?, Blocks::of_objects(live));
        let heap = &Heap { layout, roots: *roots, memory: &blocks };
        let state = chain::thread_on(heap, &c_stack, &self.recent)?;
        remember(&mut self.recent, state);
        let frames_now = || {
            (0..SEARCHES).find_map(|_| {
                blocks.forget();
                chain::raw_frames_of(heap, state)
            })
        };
        let (frames, names, parameters) = (frames_now()?, &mut self.profiler, &mut self.parameters);
        names.set_time(Instant::now());
        let mut running =
            Running { heap, state, c_stack, frames, namer: Namer { heap, names, parameters } };
        read(&mut running).filter(|_| frames_now().is_some_and(|now| running.is_still_in(&now)))
    }

    fn with_stacks<T>(
        &mut self,
        survey: &Survey,
        read: impl FnOnce(&mut Stacks) -> Option<T>,
    ) -> Option<T> {
        let ((layout, roots), blocks) = (self.build.as_ref().ok()?, &Blocks::of_heap(survey.live));
        let heap = &Heap { layout, roots: *roots, memory: blocks };
        self.profiler.set_time(Instant::now());
        let namer = Namer { heap, names: &mut self.profiler, parameters: &mut self.parameters };
        read(&mut Stacks { survey, blocks, namer })
    }

    /// If the thread waits for the GIL, makes its stack that of the holder.
    fn blame_gil_holder(&self, thread: &Thread, stack: &mut Stack) -> Option<()> {
        let ((layout, roots), blocks) = (self.build.as_ref().ok()?, Blocks::of_heap(thread.live));
        let heap = Heap { layout, roots: *roots, memory: &blocks };
        let Gil { holder, handovers } = gil::awaited_in(&heap, thread.capture)?;
        let holder = holder.filter(|it| self.recent.first() != Some(it))?;
        let links = (0..SEARCHES).find_map(|_| {
            blocks.forget();
            chain::frames_of(&heap, holder)
        });
        stack.frames = links.into_iter().flatten().map(|it| it.frame).collect();
        (stack.lock, stack.handovers) = (Some(Lock::Gil), handovers);
        (stack.callback, stack.in_gc) = (Some(holder), false);
        Some(())
    }

    fn evaluates(&self, frame: &NativeFrame) -> bool {
        self.evaluate.iter().any(|code| code.contains(&frame.pc))
    }

    fn owns(&self, thread: &Thread, frame: &MachineFrame) -> bool {
        thread.modules.at(frame.at.pc).is_some_and(|(it, _)| Arc::ptr_eq(&it.elf, &self.elf))
    }

    fn does_work(&self, thread: &Thread, frame: &MachineFrame) -> bool {
        !self.owns(thread, frame)
            || frame.function().is_some_and(|name| !known_functions::is_call_glue(name))
    }

    /// Puts the frames of each call of the interpreter in that call's place, counting from the
    /// outermost. Of the interpreter's own functions, only those that do the innermost work stay.
    fn merge(&self, thread: &Thread, places: &[usize], calls: &[&[Link]]) -> Vec<Frame> {
        let native =
            |depths: Range<usize>| thread.frames.iter().take(depths.end).skip(depths.start);
        let mut frames = Vec::new();
        // If a thread that runs has entered or left a call since the capture, its work is another.
        if places.len() == calls.len() || thread.capture.is_asleep {
            let innermost = native(0..places.first().copied().unwrap_or(0));
            frames.extend(
                innermost.filter(|it| self.does_work(thread, it)).map(MachineFrame::to_native),
            );
        }
        for (index, call) in calls.iter().enumerate() {
            frames.extend(call.iter().map(|link| link.frame.clone()));
            if let Some(place) = (places.len() + index).checked_sub(calls.len())
                && let Some(&[inner, outer]) = places.get(place..place + 2)
            {
                let between = native(inner..outer).filter(|frame| !self.owns(thread, frame));
                frames.extend(between.map(MachineFrame::to_native));
            }
        }
        frames
    }
}

impl Interpreter for CPython {
    fn limit(&self) -> Option<Limit> {
        let version = self.version;
        match self.build {
            Err(reason) => Some(LimitKind::NoScriptFrames.because(format!(
                "Stacks have native frames only, as this Python {version} {reason}."
            ))),
            Ok(_) => self.is_stripped.then(|| LimitKind::PartialStacks.because(
                "This Python is stripped, so garbage collection counts as cpu; a build with symbols tells them apart.",
            )),
        }
    }

    fn must_read_at_once(&self) -> bool {
        self.build.is_ok()
    }

    fn interpret(&mut self, thread: &Thread, stack: &mut Stack) {
        let native = &stack.native;
        let places: Vec<_> = (0..native.len()).filter(|&at| self.evaluates(&native[at])).collect();
        let uv_run = uvloop_run(thread.modules)
            .and_then(|run| native.iter().rposition(|frame| run.contains(&frame.pc)));
        let extent = native.first().zip(native.last()).map(|(inner, outer)| inner.sp..outer.sp);
        let extent = extent.or_else(|| c_stack_of(thread));
        let links = extent.and_then(|extent| self.frames_on(thread.live, &extent));

        let mut functions = thread.frames.iter().filter_map(MachineFrame::function);
        stack.in_gc = functions.any(known_functions::is_collector);
        stack.library = uv_run.map(|_| UVLOOP);
        let Some(mut links) = links.filter(|links| !links.is_empty()) else {
            stack.frames = thread.frames.iter().map(MachineFrame::to_native).collect();
            stack.is_partial = self.build.is_ok();
            return;
        };
        let calls: Vec<_> = links.split_inclusive(|link| link.is_entry).collect();
        let mut launchers = 0;
        if let Some(uv_run) = uv_run {
            let outside = places.iter().filter(|&&place| place > uv_run).count();
            let callback = calls.iter().rev().nth(outside).and_then(|call| call.last());
            stack.callback = callback.map(known_functions::fingerprint);
            launchers = calls.iter().rev().take(outside).map(|call| call.len()).sum();
        } else if let Some(depth) = known_functions::asyncio_loop(&links) {
            stack.library = Some(ASYNCIO);
            stack.callback = known_functions::asyncio_callback(&links);
            launchers = links.len() - depth - 1;
        }
        links.iter_mut().rev().take(launchers).for_each(|link| link.frame.runs_loop = true);
        let calls: Vec<_> = links.split_inclusive(|link| link.is_entry).collect();
        stack.frames = self.merge(thread, &places, &calls);
        stack.in_spawn = known_functions::is_spawn(&links);
        let is_in_c = stack.frames.first().is_some_and(|it| it.file.is_none());
        if let (Ok((layout, _)), true) = (&self.build, is_in_c && !thread.capture.is_asleep) {
            stack.call = known_functions::fingerprint_of_call(thread.live, layout, &links);
        }
        self.blame_gil_holder(thread, stack);
    }

    fn profile(&mut self, thread: &Thread, shared: &mut SharedFrames) -> Option<ProfileStack> {
        let ((layout, roots), blocks) = (self.build.as_ref().ok()?, Blocks::of_heap(thread.live));
        let heap = Heap { layout, roots: *roots, memory: &blocks };
        let stack = self.profiler.stack(thread, &heap);
        if gil::awaited_in(&heap, thread.capture).is_some() {
            return Some(ProfileStack { frames: vec![GIL.clone()], is_cut: false, ..stack });
        }
        let native = thread.frames.iter().take_while(|frame| !self.evaluates(&frame.at));
        let native: Vec<_> = native.filter(|frame| self.does_work(thread, frame)).collect();
        let mut functions = thread.frames.iter().filter_map(MachineFrame::function);
        let in_gc = functions.any(known_functions::is_collector);
        Some(ProfileStack { frames: shared.on_top_of(stack.frames, &native), in_gc, ..stack })
    }

    fn origin(&mut self, thread: &Thread, detail: RequestDetail) -> Option<Origin> {
        self.read_running(thread.live, c_stack_of(thread)?, |it| it.origin(detail))
    }

    /// The objects of a sample may have been freed, so this takes a new one.
    fn look_up(&mut self, thread: &Thread) -> Option<Lookup> {
        self.read_running(thread.live, c_stack_of(thread)?, |it| {
            let (frames, _) =
                it.namer.names.inside_loop(it.heap, thread.capture.saved.sp, &it.frames);
            (!frames.is_empty()).then_some(Lookup { frames, route: it.route()? })
        })
    }

    fn connections(&mut self, thread: &Thread, _: u64) -> Option<Connections> {
        self.read_running(thread.live, c_stack_of(thread)?, |it| {
            uvicorn::connections(it.heap, &it.calls()?)
        })
    }

    /// Its frames are found by the bounds of its stack alone.
    fn capture_running(&mut self, survey: &Survey, _: u64, stack: &Range<u64>) -> Option<Capture> {
        let registers = Registers { sp: stack.end.checked_sub(8)?, ..Registers::outside_call() };
        Capture::from_memory(registers, survey.live)
    }

    fn served(
        &mut self,
        survey: &Survey,
        _: &[u64],
        fds: &[u32],
        detail: RequestDetail,
    ) -> Option<Served> {
        self.with_stacks(survey, |stacks| uvicorn::served(stacks, fds, detail))
    }

    fn threads(&mut self, survey: &Survey) -> Option<Vec<StackGroup>> {
        self.with_stacks(survey, |stacks| {
            Some(stacks.threads().iter().map(Group::record).collect())
        })
    }

    fn tasks(&mut self, survey: &Survey) -> Option<Vec<StackGroup>> {
        self.with_stacks(survey, |stacks| {
            let threads = stacks.threads();
            let tasks = stacks.tasks(&threads);
            let runs_asyncio = |it: &Group| {
                it.has("run", "/asyncio/runners.py")
                    || it.has("run_forever", "/asyncio/base_events.py")
            };
            if tasks.is_none() && threads.iter().any(runs_asyncio) {
                survey.cut(List::Tasks, Cut::NotFound);
            }
            Some(tasks?.iter().map(Group::record).collect())
        })
    }

    fn full_pool(&mut self, survey: &Survey) -> Option<FullPool> {
        self.with_stacks(survey, pools::full)
    }
}

fn c_stack_of(thread: &Thread) -> Option<Range<u64>> {
    thread.modules.mapping_at(thread.capture.saved.sp)
}

fn remember(recent: &mut Vec<u64>, state: u64) {
    recent.retain(|&other| other != state);
    recent.insert(0, state);
    recent.truncate(THREADS_REMEMBERED);
}

/// The runtime addresses of the `uv_run` that uvloop uses, if uvloop is loaded.
pub fn uvloop_run(modules: &Modules) -> Option<Range<u64>> {
    let uvloop = modules.iter().find(|module| module.path.contains("/uvloop/loop."))?;
    // Distributions link it against their own libuv.
    code_of(uvloop, "uv_run").or_else(|| code_of(modules.find_symbol("uv_run")?.0, "uv_run"))
}

fn code_of(module: &Module, name: &str) -> Option<Range<u64>> {
    let symbol = module.elf.symbol(name)?;
    let start = symbol.address.wrapping_add(module.bias);
    Some(start..start.checked_add(symbol.size)?)
}
