//! One process's stack reader: native frames, with its interpreter's frames among them.

use std::sync::Arc;

use super::blocks::Blocks;
use super::capture::Capture;
use super::interpreter::{CallbackOf, Interpreter, MAX_FRAMES, MachineFrame, Thread};
use super::native::{Names, Unwinder};
use super::package::is_runtime;
use super::profile::{ProfileStack, SharedFrames, UNKNOWN};
use super::{NativeFrame, Registers, Stack, frame_pointer};
use crate::process::{Elf, Memory, Modules};
use crate::record::{Frame, Language, Limit};

/// Of a deeper stack, `Stack::native` keeps this many frames at each end.
const NATIVE_ENDS: usize = 512;

#[derive(Default)]
pub struct StackReader {
    unwinder: Unwinder,
    names: Names,
    shared: SharedFrames,
    interpreter: Option<Box<dyn Interpreter>>,
}

impl StackReader {
    pub fn new(interpreter: Option<Box<dyn Interpreter>>) -> Self {
        let unwinder = Unwinder::new(interpreter.as_ref().and_then(|it| it.generated_code()));
        Self { interpreter, unwinder, ..Self::default() }
    }

    /// What its stacks cannot show, and why.
    pub fn limit(&self) -> Option<Limit> {
        self.interpreter.as_ref()?.limit()
    }

    pub fn large_binary(&self) -> Option<Arc<Elf>> {
        self.interpreter.as_ref()?.large_binary()
    }

    pub fn v8_shared(&self) -> u32 {
        self.interpreter.as_ref().map_or(0, |interpreter| interpreter.v8_shared())
    }

    pub fn callback_of(&self) -> Option<CallbackOf> {
        self.interpreter.as_ref()?.callback_of()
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
        // The missing caller may be the culprit, unless scripts are.
        if self.interpreter.is_none() && self.unwinder.lacks_link(modules, &capture.saved) {
            native.truncate(1);
        }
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

    pub fn interpreter(&mut self) -> Option<&mut (dyn Interpreter + 'static)> {
        self.interpreter.as_deref_mut()
    }

    /// For a sleeping thread whose registers come from procfs.
    pub fn capture_asleep(
        &mut self,
        modules: &Modules,
        registers: Registers,
        live: &dyn Memory,
    ) -> Option<Capture> {
        let stack = Blocks::of_stack(live);
        let registers = frame_pointer::recovered(&mut self.unwinder, modules, registers, &stack);
        Capture::from_memory(registers, live)
    }

    /// Asks the interpreter, if there is one, about a captured thread.
    pub fn ask<T>(
        &mut self,
        modules: &Modules,
        capture: &Capture,
        live: &dyn Memory,
        question: impl FnOnce(&mut dyn Interpreter, &Thread) -> Option<T>,
    ) -> Option<T> {
        // A native program's stack is not worth unwinding for this.
        self.interpreter.as_ref()?;
        let native = self.unwind_capture(modules, capture);
        let frames = self.name(modules, &native);
        question(
            self.interpreter.as_deref_mut()?,
            &Thread { frames: &frames, capture, modules, live },
        )
    }

    /// A sample of the profile's own probes.
    pub fn profile(
        &mut self,
        modules: &Modules,
        capture: &Capture,
        live: &dyn Memory,
    ) -> ProfileStack {
        let native = self.unwind_capture(modules, capture);
        let mut stack = self.profile_of(modules, &native, capture, live);
        let is_runtimes = |frame: &Arc<Frame>| {
            frame.language == Language::Native || frame.file.as_deref().is_some_and(is_runtime)
        };
        let may_lack_scripts =
            self.interpreter.is_some() && !stack.is_void && stack.frames.iter().all(is_runtimes);
        // A wait in a nested loop, as that of `execSync`, can fill the probe's copy by itself.
        let is_deep_wait = capture.is_asleep && capture.fills_sample();
        if is_deep_wait && may_lack_scripts && !self.unwinder.is_whole(modules, &native) {
            if let Some(longer) = capture.longer(live) {
                let native = self.unwind_capture(modules, &longer);
                return self.profile_of(modules, &native, &longer, live);
            }
            stack.frames.push(UNKNOWN.clone());
        }
        stack
    }

    fn profile_of(
        &mut self,
        modules: &Modules,
        native: &[NativeFrame],
        capture: &Capture,
        live: &dyn Memory,
    ) -> ProfileStack {
        let frames = self.name(modules, native);
        let thread = Thread { frames: &frames, capture, modules, live };
        let mut stack = Stack::default();
        if let Some(interpreter) = &mut self.interpreter {
            if let Some(quick) = interpreter.profile(&thread, &mut self.shared) {
                return quick;
            }
            interpreter.interpret(&thread, &mut stack);
        }
        let mut stack = self.shared.of_stack(stack);
        if self.interpreter.is_none() {
            stack.frames = frames.iter().map(|it| self.shared.native(it)).collect();
        }
        ProfileStack { is_cut: !self.unwinder.is_whole(modules, native), ..stack }
    }

    pub fn for_profile(&mut self, stack: Stack) -> ProfileStack {
        self.shared.of_stack(stack)
    }

    pub fn name(&mut self, modules: &Modules, native: &[NativeFrame]) -> Vec<MachineFrame> {
        let frames = native.iter().take(NATIVE_ENDS).enumerate().map(|(depth, &at)| {
            let name = self.names.get(modules, at.pc, depth > 0);
            let is_generated = self.unwinder.is_generated(modules, at.pc, depth > 0);
            MachineFrame { at, name, is_generated }
        });
        frames.collect()
    }

    /// Unwinds by captured memory alone. Where native frames outgrow the copy of the stack, it goes
    /// on from the next frame that the probe saved.
    pub fn unwind_capture(&mut self, modules: &Modules, capture: &Capture) -> Vec<NativeFrame> {
        let mut frames = self.unwinder.unwind(modules, capture.saved, capture);
        // A frame pointer may be any number in code that keeps none. Compiled JavaScript is in no
        // binary, so there it must have led the probe to a further frame.
        let is_plausible = |caller: NativeFrame| {
            modules.at(caller.pc).is_some() || capture.saved_frame(caller.fp).is_some()
        };
        for saved in &capture.frames {
            if frames.last().is_some_and(|last| last.sp <= saved.fp)
                && let Some(caller) = self.unwinder.caller_of(modules, saved.fp, capture)
                && is_plausible(caller)
            {
                frames.push(caller);
                self.unwinder.resume(modules, &mut frames, capture);
            }
        }
        frames
    }
}
