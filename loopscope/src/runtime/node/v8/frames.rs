//! Walks a thread's machine frames and decides what each is: JavaScript, native, or V8's code
//! between calls.

use std::sync::Arc;

use loopscope_common::wire::SavedFrame;

use super::code::{Code, Site, Sites, Tier};
use super::function::{self, Function};
use super::heap::{Heap, Tagged};
use super::layout::Kind;
use super::script::{Place, Scripts};
use super::{known_functions, positions};
use crate::cpu::HOST;
use crate::process::Memory;
use crate::record::{Frame, Language};
use crate::stack::interpreter::{MAX_FRAMES, MachineFrame, Thread};
use crate::stack::native::return_address;
use crate::stack::{NativeFrame, package};

// Below the frame pointer.
/// A JavaScript frame's context, or an even number that marks another kind of frame.
pub const MARKER: u64 = 8;
pub const FUNCTION: u64 = 16;
pub const ARGUMENT_COUNT: u64 = 24;
pub const BYTECODE: u64 = 32;
pub const BYTECODE_OFFSET: u64 = 40;

/// The words that mark the frames of V8's own.
const MARKERS: std::ops::Range<u64> = 1..128;

pub const WEBASSEMBLY: &str = "(WebAssembly)";
pub const REGULAR_EXPRESSION: &str = "(regular expression)";

const MAX_ARGUMENTS: u64 = 1 << 16;
/// What encloses so many functions is kept.
const MOST_ENCLOSED: usize = 512;
/// How far above the stack pointer a builtin without a frame may have its return address.
const FRAMELESS_WORDS: usize = 8;

pub struct Step {
    pub frame: Frame,
    /// The index of its machine frame.
    pub depth: usize,
    pub is_top_level: bool,
}

#[derive(Default)]
pub struct Walk {
    /// Innermost first.
    pub steps: Vec<Step>,
    /// A frame is missing above the innermost one in the user's own code.
    pub is_partial: bool,
    /// A frame is missing anywhere.
    pub has_gap: bool,
}

impl Walk {
    pub fn through(thread: &Thread, heap: &Heap, scripts: &mut Scripts) -> Self {
        let mut walk = Self::default();
        let skipped = first_skipped(thread, heap);
        for (depth, machine) in thread.frames.iter().enumerate() {
            if walk.steps.len() > MAX_FRAMES {
                walk.has_gap = true;
                break;
            }
            if skipped.is_some_and(|fp| fp < machine.at.sp) {
                walk.note_gap();
            }
            let frame = Generated { thread, heap, machine, depth };
            let is_generated = frame.is_generated();
            let found = if is_generated { frame.identify() } else { Found::Native };
            // A builtin that has no frame of its own runs on top of its caller's.
            let is_shown = match machine.function() {
                Some(function) => !known_functions::is_call_glue(function),
                None => !is_generated,
            };
            if is_shown {
                walk.push(machine.to_native(), depth);
            }
            match found {
                Found::Named(name) if !is_shown && !name.is_empty() => {
                    let function = Some(name);
                    walk.push(Frame { function, address: None, ..machine.to_native() }, depth);
                }
                Found::Native | Found::Named(_) => {}
                Found::Missing => walk.note_gap(),
                Found::JavaScript(sites) => walk.push_sites(heap, scripts, &sites, depth),
            }
        }
        if skipped.is_some() {
            walk.note_gap();
        }
        walk
    }

    fn push(&mut self, frame: Frame, depth: usize) {
        self.steps.push(Step { frame, depth, is_top_level: false });
    }

    fn note_gap(&mut self) {
        self.has_gap = true;
        self.is_partial |=
            !self.steps.iter().any(|step| step.frame.file.as_deref().is_some_and(package::is_own));
    }

    fn push_sites(&mut self, heap: &Heap, scripts: &mut Scripts, found: &Sites, depth: usize) {
        if found.is_partial {
            self.note_gap();
        }
        for (index, site) in found.sites.iter().enumerate() {
            match step(heap, scripts, site, depth, index + 1 < found.sites.len()) {
                Some(step) => self.steps.push(step),
                None if function::builtin_name(heap, site.shared).is_some() => {}
                None => self.note_gap(),
            }
        }
    }
}

/// Whether a frame with this word at `MARKER` is one of V8's own.
pub fn is_marker(word: u64) -> bool {
    word.is_multiple_of(2) && MARKERS.contains(&word)
}

/// Whether a frame has a context and a count of arguments, as that of a script's function does.
fn may_be_scripts(slot: impl Fn(u64) -> Option<u64>) -> bool {
    slot(MARKER).is_some_and(|context| Tagged(context).is_object())
        && slot(ARGUMENT_COUNT).is_some_and(|count| count <= MAX_ARGUMENTS)
}

/// The innermost frame of a script's function that the probe saved and unwinding did not reach.
fn first_skipped(thread: &Thread, heap: &Heap) -> Option<u64> {
    let is_reached = |fp| thread.frames.iter().any(|it| it.is_generated && it.at.fp == fp);
    // What lies inside a native frame that was unwound by its tables is left from an earlier call.
    let is_left_over = |fp| {
        let Some([inner, outer]) = thread.frames.array_windows().find(|[_, it]| fp < it.at.sp)
        else {
            return false;
        };
        let leads_there =
            |it: &SavedFrame| return_address(it.fp, thread.capture) == Some(outer.at.pc);
        !inner.is_generated && !thread.capture.frames.iter().any(leads_there)
    };
    let skipped = thread.capture.frames.iter().find(|saved| {
        let slot = |below| thread.capture.word(saved.fp.checked_sub(below)?);
        !is_reached(saved.fp)
            && saved.fp.saturating_sub(ARGUMENT_COUNT) >= thread.capture.saved.sp
            && may_be_scripts(slot)
            && !is_left_over(saved.fp)
            && function::script_of(heap, Tagged(saved.shared)).is_some()
    });
    skipped.map(|saved| saved.fp)
}

pub fn step(
    heap: &Heap,
    scripts: &mut Scripts,
    site: &Site,
    depth: usize,
    inlined: bool,
) -> Option<Step> {
    let function = Function::read(heap, site.shared)?;
    let Function { name, script, extent, id } = &function;
    // Deno has a function's positions worked out only once an error needs them. Until then, all of
    // its optimised code has that of its start.
    let position = site.position.filter(|it| !heap.layout.is_denos || it != extent.start());
    let positions = [position, site.since, Some(*extent.start())];
    let positions = positions.map(|position| position.filter(|it| extent.contains(it)));
    let place = scripts.place(heap, *script, positions)?;
    let [here, since, _] = place.lines_and_columns;
    let is_known = site.since.is_none() || since.unzip().0 == here.unzip().0;
    let has_rare_lines = heap.layout.is_denos;
    let mut frame =
        Frame { inlined, has_rare_lines, ..frame_at(name, place, here.filter(|_| is_known)) };
    if name.is_empty() && frame.file.as_deref().is_some_and(package::is_own) {
        frame.enclosing = enclosing(heap, scripts, &function, &frame);
    }
    Some(Step { frame, depth, is_top_level: *id == 0 })
}

/// The last position of `place` is where the function begins.
fn frame_at(name: &str, place: Place, at: Option<(u32, u32)>) -> Frame {
    let Place { file, lines_and_columns: [.., defined_at], loaded } = place;
    let (function, (line, column)) = (Some(function::or_anonymous(name.into())), at.unzip());
    let language = Language::Javascript;
    Frame { function, file, line, column, language, defined_at, loaded, ..Frame::default() }
}

/// See `Frame::enclosing`.
fn enclosing(
    heap: &Heap,
    scripts: &mut Scripts,
    function: &Function,
    frame: &Frame,
) -> Option<Arc<[Frame]>> {
    let key = (frame.file.clone()?, frame.loaded.clone(), function.extent.clone());
    if let Some(known) = scripts.enclosing.get(&key) {
        return known.clone();
    }
    let at_its_end = |outer: Function| {
        let (start, end) = outer.extent.into_inner();
        let place = scripts.place(heap, outer.script, [end.checked_sub(1), None, Some(start)])?;
        let end = place.lines_and_columns[0];
        Some(frame_at(&outer.name, place, end))
    };
    let frames: Arc<[_]> = function.enclosing(heap).into_iter().map_while(at_its_end).collect();
    let frames = Some(frames).filter(|frames| !frames.is_empty());
    if scripts.enclosing.len() >= MOST_ENCLOSED {
        scripts.enclosing.clear();
    }
    scripts.enclosing.insert(key, frames.clone());
    frames
}

enum Found {
    Native,
    /// Not JavaScript, and V8 has this name for it.
    Named(String),
    JavaScript(Sites),
    /// It may be JavaScript, but fails a check.
    Missing,
}

/// A machine frame whose pc is in a builtin or in compiled JavaScript.
pub struct Generated<'a> {
    pub thread: &'a Thread<'a>,
    pub heap: &'a Heap<'a>,
    pub machine: &'a MachineFrame,
    pub depth: usize,
}

impl Generated<'_> {
    /// In Deno's binary nothing has unwind tables or names, so a builtin is known by its frame.
    pub fn is_generated(&self) -> bool {
        let slot = |below| self.slot(below).map(|it| it.0);
        self.machine.is_generated
            && (!self.heap.layout.is_denos
                || self.machine.name.is_none()
                || (may_be_scripts(slot) && self.slot(FUNCTION).is_some_and(Tagged::is_object))
                || slot(MARKER).is_some_and(is_marker))
    }

    fn identify(&self) -> Found {
        let (layout, is_compiled) = (self.heap.layout, self.machine.name.is_none());
        let is_top = self.depth == 0;
        let Some(marker) = self.slot(MARKER) else { return Found::Missing };
        let is_regexp = Some(marker.0) == layout.regexp_marker;
        if Some(marker.0) == layout.wasm_marker {
            return Found::Named(WEBASSEMBLY.into());
        }
        let builtin = self.machine.function();
        if is_top && builtin.is_some_and(known_functions::builds_frames) {
            return Found::Missing;
        }
        if !marker.is_object() && !is_regexp {
            // A function that has yet to build its frame runs on its caller's.
            return if is_top && is_compiled { Found::Missing } else { Found::Native };
        }
        let code = (is_compiled && !self.is_pc_in_stack())
            .then(|| Code::around(self.heap, self.machine.at.pc))
            .flatten();
        let is_stub = code.as_ref().is_some_and(|code| code.tier == Tier::Other);
        // A stub that has no frame yet runs on that of a function, which must not vanish with it.
        let is_scripts = |shared| function::script_of(self.heap, shared).is_some();
        if is_stub && !is_regexp && self.saved_shared().is_some_and(is_scripts) {
            return Found::Missing;
        }
        if is_regexp || is_stub && layout.regexp_marker.is_none() {
            return Found::Named(REGULAR_EXPRESSION.into());
        }
        // The way into WebAssembly has a JavaScript frame, but no source.
        if is_stub || builtin.is_some_and(|name| name.contains("JSToWasm")) {
            return Found::Native;
        }
        let found = self.candidates().find_map(|shared| self.confirm(shared, code.as_ref()));
        found.or_else(|| self.unconfirmed(is_compiled)).unwrap_or(Found::Missing)
    }

    /// A word of the frame, as it was captured. What lies below the stack pointer is left over.
    pub fn slot(&self, below: u64) -> Option<Tagged> {
        let NativeFrame { sp, fp, .. } = self.machine.at;
        self.thread.capture.word(fp.checked_sub(below).filter(|&at| at >= sp)?).map(Tagged)
    }

    pub fn saved_shared(&self) -> Option<Tagged> {
        self.slot(FUNCTION)?;
        Some(Tagged(self.thread.capture.saved_frame(self.machine.at.fp)?.shared))
    }

    /// What the frame's SharedFunctionInfo may be. A closure may have moved since the capture, and
    /// another may be in its place; if its frame is still on the stack, that has the new address.
    pub fn candidates(&self) -> impl Iterator<Item = Tagged> {
        let shared = |function| self.heap.field(function, self.heap.layout.function_shared);
        let then = std::iter::once_with(move || shared(self.slot(FUNCTION)?));
        let now = std::iter::once_with(move || {
            self.slot(FUNCTION)?;
            shared(Tagged(self.heap.memory.word(self.machine.at.fp - FUNCTION)?))
        });
        self.saved_shared().into_iter().chain(then.chain(now).flatten())
    }

    /// The frame as a call of `shared`, if its code or bytecode confirms it.
    fn confirm(&self, shared: Tagged, code: Option<&Code>) -> Option<Found> {
        let (heap, pc) = (self.heap, self.machine.at.pc);
        let sites = match code {
            Some(code) => code
                .belongs_to(heap, shared)
                .then(|| code.sites(heap, shared, pc, self.depth > 0))?,
            None => {
                let bytecode = function::bytecode_of(heap, shared)?;
                self.under_builtin(shared).or_else(|| {
                    (self.slot(BYTECODE)? == bytecode)
                        .then(|| Site::new(shared, self.interpreted_position(bytecode)).into())
                })?
            }
        };
        Some(Found::JavaScript(sites))
    }

    /// Compiled code that has called a builtin without a frame is known by the return address.
    fn under_builtin(&self, shared: Tagged) -> Option<Sites> {
        self.possible_returns().filter(|&pc| self.follows_call(pc)).find_map(|pc| {
            let code = Code::around(self.heap, pc)?;
            code.belongs_to(self.heap, shared).then(|| code.sites(self.heap, shared, pc, true))
        })
    }

    /// Code that keeps no frame pointer can lead the walk to a word that is no return address.
    pub fn is_pc_in_stack(&self) -> bool {
        let stack = self.thread.modules.mapping_at(self.thread.capture.saved.sp);
        stack.is_some_and(|it| it.contains(&self.machine.at.pc))
    }

    /// The words that may be such a return address. A search for code around any other would be long,
    /// and could run off the end of the stack.
    pub fn possible_returns(&self) -> impl Iterator<Item = u64> {
        let is_interpreter = self.machine.function().is_some_and(known_functions::is_interpreter);
        let NativeFrame { sp, fp, .. } = self.machine.at;
        let addresses = (sp..fp).step_by(8).take(if is_interpreter { 0 } else { FRAMELESS_WORDS });
        let words = addresses.filter_map(|address| self.thread.capture.word(address));
        let link = HOST.link.filter(|_| self.depth == 0 && !is_interpreter);
        let link = link.and_then(|it| self.thread.capture.saved.general(it.0));
        let words = link.into_iter().chain(words);
        words.filter(|&pc| Tagged(pc).smi().is_none() && self.thread.modules.may_be_compiled(pc))
    }

    pub fn follows_call(&self, pc: u64) -> bool {
        let before = pc.checked_sub(8).and_then(|at| self.heap.memory.word(at));
        before.map(u64::to_le_bytes).is_some_and(HOST.ends_in_call)
    }

    /// The frame's offset is brought up to date only for calls. A bytecode handler that is running
    /// has it in a register.
    pub fn interpreted_position(&self, bytecode: Tagged) -> Option<u64> {
        let position = |offset: i64| {
            let offset = offset.checked_sub(self.heap.layout.bytecode_data.cast_signed() - 1)?;
            positions::in_bytecode(self.heap, bytecode, offset)
        };
        let saved = self.slot(BYTECODE_OFFSET)?.smi()?;
        let (top, registers) = (self.thread.frames.first()?, &self.thread.capture.saved);
        // A handler runs on its function's frame, or on one of its own just above. Any other frame
        // is in a call.
        let top_marker = Generated { machine: top, depth: 0, ..*self }.slot(MARKER);
        let is_running =
            self.depth == 0 || self.depth == 1 && !top_marker.is_some_and(Tagged::is_object);
        let may_be_handler = is_running
            && top.is_generated
            && top.function().is_none_or(known_functions::is_handler);
        let [array, offset] = HOST.v8_bytecode.map(|it| registers.general(it.0));
        if may_be_handler
            && top.name.is_some()
            && array == Some(bytecode.0)
            && let Some(position) = offset.and_then(|it| position(it.cast_signed()))
        {
            return Some(position);
        }
        let is_stale = may_be_handler && (self.depth == 0 || top.function().is_some());
        position(saved.into()).filter(|_| !is_stale)
    }

    /// With no code or bytecode to confirm it, only a builtin or what the probe saved at the time
    /// can be trusted.
    fn unconfirmed(&self, is_compiled: bool) -> Option<Found> {
        let heap = self.heap;
        let builtin = self.saved_shared().or_else(|| {
            let function = heap.expect(self.slot(FUNCTION)?, Kind::Function)?;
            heap.field(function, heap.layout.function_shared)
        });
        if !is_compiled && let Some(name) = builtin.and_then(|it| function::builtin_name(heap, it))
        {
            return Some(Found::Named(name));
        }
        // Optimised code may have been running a function that was inlined.
        let site = Site::new(self.saved_shared()?, None);
        Some(Found::JavaScript(Sites { is_partial: true, ..site.into() }))
    }
}
