//! One process's stack reader: native frames, with its interpreter's frames among them.

use crate::process::{LiveMemory, Memory, Modules};
use crate::record::{Frame, Limit, Runtime};
use crate::runtime::node::v8::V8;
use crate::runtime::python::cpython::CPython;
use crate::runtime::recognise::recognise;
use crate::stack::blocks::Blocks;
use crate::stack::capture::Capture;
use crate::stack::interpreter::{Interpreter, MAX_FRAMES, MachineFrame, Thread};
use crate::stack::native::{Names, Unwinder};
use crate::stack::perf_map::PerfMap;
use crate::stack::{NativeFrame, Stack};

/// Of a deeper stack, `Stack::native` keeps this many frames at each end.
const NATIVE_ENDS: usize = 512;

#[derive(Default)]
pub struct Reader {
    unwinder: Unwinder,
    names: Names,
    interpreter: Option<Box<dyn Interpreter>>,
    v8_shared: u32,
}

impl Reader {
    pub fn new(modules: &Modules, _memory: &LiveMemory) -> Self {
        let runtime = recognise(modules);
        if runtime == Runtime::Jvm
            && let Some(map) = PerfMap::of(modules.pid())
        {
            return Self { interpreter: Some(Box::new(map)), ..Self::default() };
        }
        let Some(v8) = (runtime != Runtime::Deno).then(|| V8::find(modules)).flatten() else {
            let interpreter = CPython::find(modules).map(|python| Box::new(python) as _);
            return Self { interpreter, ..Self::default() };
        };
        Self { v8_shared: v8.shared_offset(), interpreter: Some(Box::new(v8)), ..Self::default() }
    }

    /// What its stacks cannot show, and why.
    pub fn limit(&self) -> Option<Limit> {
        self.interpreter.as_ref()?.limit()
    }

    /// Where a V8 function keeps its SharedFunctionInfo, for the probe that saves it; else 0.
    pub fn v8_shared(&self) -> u32 {
        self.v8_shared
    }

    /// The text that a frame's `loaded` names, for as long as it is kept.
    pub fn loaded_text(&self, loaded: u64) -> Option<&str> {
        self.interpreter.as_ref()?.loaded_text(loaded)
    }

    /// Whether a capture must be read while the thread is still doing what it was.
    pub fn must_read_at_once(&self) -> bool {
        self.interpreter.as_ref().is_some_and(|interpreter| interpreter.must_read_at_once())
    }

    /// The native frames of a capture that had to be read at once, and was not.
    pub fn read_late(&mut self, modules: &Modules, capture: &Capture) -> Stack {
        let interpreter = self.interpreter.take();
        let stack = self.read(modules, capture, capture);
        self.interpreter = interpreter;
        Stack { is_partial: true, ..stack }
    }

    pub fn read(&mut self, modules: &Modules, capture: &Capture, memory: &dyn Memory) -> Stack {
        let mut native = self.unwind_capture(modules, capture);
        let frames = self.name(modules, &native);
        let is_whole = frames.len() == native.len() && self.unwinder.is_whole(modules, &native);

        self.unwinder.resume(modules, &mut native, &capture.over(&Blocks::of_stack(memory)));
        if native.len() > 2 * NATIVE_ENDS {
            native.drain(NATIVE_ENDS..native.len() - NATIVE_ENDS);
            native.shrink_to_fit();
        }
        let mut stack = Stack { native, ..Stack::default() };
        match &mut self.interpreter {
            Some(interpreter) => interpreter
                .interpret(&Thread { frames: &frames, capture, modules, live: memory }, &mut stack),
            None => stack.frames = frames.iter().map(MachineFrame::to_native).collect(),
        }
        // Frames that are read at once come from the heap, wherever the capture ends.
        if stack.frames.len() > MAX_FRAMES || !(is_whole || self.must_read_at_once()) {
            stack.frames.truncate(MAX_FRAMES);
            Frame::mark_cut(&mut stack.frames);
        }
        stack
    }

    pub fn name(&mut self, modules: &Modules, native: &[NativeFrame]) -> Vec<MachineFrame> {
        let frames = native.iter().take(NATIVE_ENDS).enumerate().map(|(depth, &at)| MachineFrame {
            at,
            name: self.names.get(modules, at.pc, depth > 0),
            is_generated: !self.unwinder.has_rule(modules, at.pc, depth > 0),
        });
        frames.collect()
    }

    /// Unwinds by captured memory alone. Where native frames outgrow the copy of the stack, it goes
    /// on from the next frame that the probe saved.
    pub fn unwind_capture(&mut self, modules: &Modules, capture: &Capture) -> Vec<NativeFrame> {
        let mut frames = self.unwinder.unwind(modules, capture.registers(), capture);
        // A frame pointer may be any number in code that keeps none. Compiled JavaScript is in no
        // binary, so there it must have led the probe to a further frame.
        let is_plausible = |caller: NativeFrame| {
            modules.at(caller.pc).is_some() || capture.frames.iter().any(|it| it.fp == caller.fp)
        };
        for saved in &capture.frames {
            if frames.last().is_some_and(|last| last.sp <= saved.fp)
                && let Some(caller) = crate::stack::native::caller_of(saved.fp, capture)
                && is_plausible(caller)
            {
                frames.push(caller);
                self.unwinder.resume(modules, &mut frames, capture);
            }
        }
        frames
    }
}
