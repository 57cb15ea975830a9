//! Reads JavaScript frames out of a running V8, as Node 18 to 26 and Deno build it.
//!
//! The objects that it reads:
//!
//! ```text
//! frame ─ fp-16 → JSFunction → SharedFunctionInfo ─┬→ ScopeInfo: name, start and end
//!   │                           ↑                  ├→ Script: name, source, list of functions
//!   ├─ fp-32, fp-40: bytecode and offset           └→ BytecodeArray → position table
//!   │                           │
//!   └─ pc → InstructionStream → Code ─┬→ baseline: bytecode, table from pc to bytecode offset
//!                                     ├→ TurboFan: position table, inlined functions
//!                                     └→ Maglev: deoptimisation points
//! ```
//!
//! The heap is read after the capture, while the collector moves it. So a function must be listed
//! by its script, its code or bytecode must be the frame's, and a position must lie inside it.
//! What fails a check is left out.
//!
//! Limits:
//! - Deno has no tables of positions until an error needs them, so it seldom has lines.
//! - Only the V8 versions in `layout.rs`, without pointer compression. Others give native frames.
//! - Between calls, Maglev code has a line only if the checks on both sides of the pc agree on it.
//! - Without `.symtab`, builtins have no names. From Node 24, baseline code then has no lines, and
//!   the collector and the microtask queue are not recognised.
//! - WebAssembly and regular expressions are shown as such, without a name or a position.
//! - Frames beyond the capture are not shown.
//! - While V8 deoptimises a frame, that frame and its return address are off the stack. Such a stack
//!   is partial, and mostly ends there.

mod callback;
mod code;
mod deopt;
mod frames;
mod function;
#[cfg(any(fuzzing, test))]
#[path = "../../../../../fuzz/targets/internal/v8.rs"]
pub mod fuzz;
mod heap;
mod isolate;
mod knowledge;
mod known_functions;
mod layout;
mod learning;
mod loaded;
mod positions;
mod profile;
mod requests;
mod script;
#[cfg(test)]
pub mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::frames::Walk;
use self::heap::{Heap, Objects, Shapes};
use self::isolate::Isolate;
use self::isolate::handles::Describer;
use self::isolate::timers::Timers;
use self::knowledge::Knowledge;
use self::layout::Version;
use self::profile::Profiler;
use self::script::Scripts;
use crate::process::{Elf, Modules};
use crate::record::{Limit, LimitKind, RequestDetail};
use crate::stack::Stack;
use crate::stack::blocks::Blocks;
use crate::stack::capture::Capture;
use crate::stack::interpreter::{CallbackOf, Interpreter, MachineFrame, Thread};
use crate::stack::profile::{ProfileStack, SharedFrames};
use crate::stack::request::{Connections, Lookup, Origin};
use crate::stack::survey::{Cut, HeapReading, List, ListedHandle, Served, Survey};

/// Together, longer than most collections of the young generation.
const WAITS_FOR_COLLECTOR: [Duration; 3] =
    [Duration::from_millis(1), Duration::from_millis(3), Duration::from_millis(9)];

const MOST_ISOLATES: usize = 64;
const NO_HEAP: &str =
    "No heap figures: the sizes of V8's heap are not where they are expected in this build.";
const STRIPPED: &str = "This Node is stripped, so garbage collection and microtasks are not \
    recognised and baseline code has no lines; a build with symbols has them.";
const EARLY_MAGLEV: &str = "Code from this Node's Maglev compiler has no lines, and may have no \
    culprit; Node 22.9 and later do not have this limit.";

pub struct V8 {
    elf: Arc<Elf>,
    version: Version,
    knowledge: Knowledge,
    met_early_maglev: bool,
    scripts: Scripts,
    shapes: Shapes,
    profiler: Profiler,
    /// Those of the loops that were last asked about, the latest last.
    isolates: Vec<Isolate>,
}

impl V8 {
    pub fn find(modules: &Modules) -> Option<Self> {
        let (elf, version) = modules
            .iter()
            .find_map(|module| Some((module.elf.clone(), Version::of(&module.elf)?)))?;
        Some(Self::new(Knowledge::of_node(&elf, version), elf, version))
    }

    /// `None` if its version cannot be found.
    pub fn in_deno(elf: &Arc<Elf>) -> Option<Self> {
        let version = Version::in_text(elf)?;
        Some(Self::new(Knowledge::of_deno(version), elf.clone(), version))
    }

    fn new(knowledge: Knowledge, elf: Arc<Elf>, version: Version) -> Self {
        let (met_early_maglev, scripts, shapes, profiler, isolates) = Default::default();
        Self { elf, version, knowledge, met_early_maglev, scripts, shapes, profiler, isolates }
    }

    fn with_objects<T>(
        &mut self,
        thread: &Thread,
        read: impl FnOnce(Objects, &mut Scripts, &mut Profiler) -> Option<T>,
    ) -> Option<T> {
        let layout = self.knowledge.layout()?;
        let heap = Heap::new(layout, Blocks::of_objects(thread.live));
        self.shapes.set_time(Instant::now());
        read(Objects::new(&heap, &self.shapes)?, &mut self.scripts, &mut self.profiler)
    }

    /// The same for long lists, whose objects mostly lie side by side, with the isolate of a loop.
    fn with_lists<T>(
        &mut self,
        survey: &Survey,
        uv_loop: u64,
        read: impl FnOnce(Objects, &mut Scripts, Option<&Isolate>) -> Option<T>,
    ) -> Option<T> {
        let is_found = self.isolate(survey, uv_loop).is_some();
        let layout = self.knowledge.layout()?;
        let heap = Heap::new(layout, Blocks::new(survey.live, 2048));
        self.shapes.set_time(Instant::now());
        let isolate = self.isolates.last().filter(|_| is_found);
        read(Objects::new(&heap, &self.shapes)?, &mut self.scripts, isolate)
    }

    fn isolate(&mut self, survey: &Survey, uv_loop: u64) -> Option<&mut Isolate> {
        let known = self.isolates.extract_if(.., |it| it.uv_loop == uv_loop).next();
        let known = known.filter(|it| it.is_still_there(survey));
        let isolate = known.or_else(|| Isolate::of(survey, &self.elf, uv_loop))?;
        if self.isolates.len() >= MOST_ISOLATES {
            self.isolates.remove(0);
        }
        self.isolates.push(isolate);
        self.isolates.last_mut()
    }

    fn is_stripped(&self) -> bool {
        self.version.major >= 13 && self.elf.symbol(layout::BYTECODE_SIZES).is_none()
    }
}

impl Interpreter for V8 {
    fn limit(&self) -> Option<Limit> {
        let partial = match self.met_early_maglev {
            true => Some(EARLY_MAGLEV),
            false => self.is_stripped().then_some(STRIPPED),
        };
        self.knowledge.limit().or(partial.map(|why| LimitKind::PartialStacks.because(why)))
    }

    fn large_binary(&self) -> Option<Arc<Elf>> {
        Some(self.elf.clone())
    }

    fn generated_code(&self) -> Option<Arc<Elf>> {
        Some(self.elf.clone())
    }

    fn v8_shared(&self) -> u32 {
        self.knowledge.shared_offset().unwrap_or(0)
    }

    fn callback_of(&self) -> Option<CallbackOf> {
        self.knowledge.shared_offset().and(Some(callback::quick_fingerprint))
    }

    fn interpret(&mut self, thread: &Thread, stack: &mut Stack) {
        let functions = || thread.frames.iter().filter_map(MachineFrame::function);
        stack.in_gc = functions().any(known_functions::is_collector);
        stack.in_spawn = functions().any(known_functions::is_spawn);
        let Some(layout) = self.knowledge.layout_for(thread) else {
            stack.frames = thread.frames.iter().map(MachineFrame::to_native).collect();
            return;
        };
        let heap = Heap::new(layout, Blocks::of_heap(thread.live));
        let walk = settled_walk(thread, &heap, &mut self.scripts);
        self.met_early_maglev |= heap.met_early_maglev.get();
        stack.queue = known_functions::queue(thread, &walk);
        // The collector is rewriting the words that tell callbacks apart.
        if !stack.in_gc {
            stack.callback = callback::fingerprint(thread, &walk, &stack.native);
            stack.task =
                stack.queue.and_then(|it| callback::of_task(thread, &walk, it, self.version.major));
            stack.call = callback::of_call(thread, &walk);
        }
        stack.is_partial = walk.is_partial;
        stack.frames = walk.steps.into_iter().map(|step| step.frame).collect();
    }

    fn profile(&mut self, thread: &Thread, shared: &mut SharedFrames) -> Option<ProfileStack> {
        let layout = self.knowledge.layout_for(thread)?;
        let heap = Heap::new(layout, Blocks::of_heap(thread.live));
        let stack = self.profiler.stack(thread, &heap, &mut self.scripts, shared);
        self.met_early_maglev |= heap.met_early_maglev.get();
        Some(stack)
    }

    fn origin(&mut self, thread: &Thread, detail: RequestDetail) -> Option<Origin> {
        self.with_objects(thread, |objects, scripts, _| {
            requests::origin(objects, thread, scripts, detail)
        })
    }

    fn look_up(&mut self, thread: &Thread) -> Option<Lookup> {
        self.with_objects(thread, |objects, scripts, profiler| {
            let (route, function) = requests::route(objects, thread)?;
            let frames = match function {
                Some(shared) => vec![profiler.function(objects.heap, scripts, shared)?],
                None => Vec::new(),
            };
            Some(Lookup { frames, route })
        })
    }

    fn connections(&mut self, thread: &Thread, uv_loop: u64) -> Option<Connections> {
        self.with_objects(thread, |objects, _, _| requests::connections::of_loop(objects, uv_loop))
    }

    fn capture_running(
        &mut self,
        survey: &Survey,
        uv_loop: u64,
        stack: &Range<u64>,
    ) -> Option<Capture> {
        self.with_lists(survey, uv_loop, |objects, _, isolate| {
            isolate::running::capture(survey, objects.heap, isolate?, stack)
        })
    }

    fn heap(&mut self, survey: &Survey, uv_loop: u64) -> Option<Result<HeapReading, Limit>> {
        let (elf, version, knows_collector) = (self.elf.clone(), self.version, !self.is_stripped());
        let isolate = version.is_known().then(|| self.isolate(survey, uv_loop)).flatten();
        let heap = isolate.and_then(|it| it.heap(survey, &elf, version.major));
        let reading = heap.map(|heap| HeapReading { heap, knows_collector });
        Some(reading.ok_or_else(|| LimitKind::NoHeap.because(NO_HEAP)))
    }

    fn describe_handles(&mut self, survey: &Survey, uv_loop: u64, all: &mut Vec<ListedHandle>) {
        let described = self.with_lists(survey, uv_loop, |objects, scripts, isolate| {
            isolate.map(|it| Describer::new(objects, scripts).describe(survey, it, all))
        });
        described.unwrap_or_else(|| survey.cut(List::Timers, Cut::NotFound));
    }

    fn served(
        &mut self,
        survey: &Survey,
        uv_loops: &[u64],
        fds: &[u32],
        detail: RequestDetail,
    ) -> Option<Served> {
        self.with_lists(survey, *uv_loops.first()?, |objects, _, isolate| {
            let mut served = requests::connections::served(survey, objects, uv_loops, fds, detail);
            let timers = isolate
                .filter(|_| served.has_unanswered())
                .and_then(|it| Timers::of(survey, objects, it));
            served.timers = timers.map_or(0, |it| it.count_pending(survey));
            Some(served)
        })
    }
}

/// An object that was being moved is in its new place by the second try. The pointers to a name or
/// a source may be updated only as the collection ends, so that is waited for.
fn settled_walk(thread: &Thread, heap: &Heap, scripts: &mut Scripts) -> Walk {
    let mut read = || {
        heap.memory.forget();
        (Walk::through(thread, heap, scripts), heap.met_moved_string.take())
    };
    let mut last = Some(read()).filter(|(walk, _)| !walk.is_partial).unwrap_or_else(&mut read);
    for wait in WAITS_FOR_COLLECTOR {
        let (_, true) = last else { break };
        std::thread::sleep(wait);
        last = read();
    }
    last.0
}
