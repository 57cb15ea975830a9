//! What a language runtime adds to a native stack.

use std::ops::Range;
use std::sync::Arc;

use super::capture::Capture;
use super::native::NativeName;
use super::profile::{ProfileStack, SharedFrames};
use super::request::{Connections, Lookup, Origin};
use super::survey::{FullPool, HeapReading, ListedHandle, Served, Survey};
use super::{NativeFrame, Stack};
use crate::process::{Elf, Memory, Modules};
use crate::record::{Frame, Language, Limit, RequestDetail, StackGroup};

/// The most frames that a stack keeps. The innermost stay.
pub const MAX_FRAMES: usize = 128;

/// Gives a number that is the same for all samples of one callback, and mostly differs for the next.
/// It is quick, and reads nothing but the capture.
pub type CallbackOf = fn(&Capture) -> Option<u64>;

pub trait Interpreter: Send {
    /// What its stacks cannot show, and why.
    fn limit(&self) -> Option<Limit>;

    /// Its binary, if that has so many symbols that the first stack would wait long for their index.
    fn large_binary(&self) -> Option<Arc<Elf>> {
        None
    }

    /// The binary that holds code which it has generated, if one does.
    fn generated_code(&self) -> Option<Arc<Elf>> {
        None
    }

    /// Whether its frames are in the heap, where they show the thread as it is when they are read.
    fn must_read_at_once(&self) -> bool {
        false
    }

    /// Where a V8 function keeps its SharedFunctionInfo, for the probe that saves it; else 0.
    fn v8_shared(&self) -> u32 {
        0
    }

    fn callback_of(&self) -> Option<CallbackOf> {
        None
    }

    /// Fills in `stack`, whose `native` frames are already there.
    fn interpret(&mut self, thread: &Thread, stack: &mut Stack);

    /// The same for a profile, from a sample that may be some time old. `None` if it has no quicker
    /// way than `interpret`.
    fn profile(&mut self, _: &Thread, _: &mut SharedFrames) -> Option<ProfileStack> {
        None
    }

    /// What the captured callback is for, while it still runs. `None` if that could not be read.
    fn origin(&mut self, _: &Thread, _: RequestDetail) -> Option<Origin> {
        None
    }

    /// The route of a profile's latest sample, or of the thread as it is now.
    fn look_up(&mut self, _: &Thread) -> Option<Lookup> {
        None
    }

    /// Those of the thread's loop, which must be in a callback. `uv_loop` is 0 if it has none.
    fn connections(&mut self, _: &Thread, _uv_loop: u64) -> Option<Connections> {
        None
    }

    /// What can be made out of a running thread with this stack, whose registers are not known.
    fn capture_running(&mut self, _: &Survey, _uv_loop: u64, _: &Range<u64>) -> Option<Capture> {
        None
    }

    /// `None` for a runtime without a limit on its heap.
    fn heap(&mut self, _: &Survey, _uv_loop: u64) -> Option<Result<HeapReading, Limit>> {
        None
    }

    /// Adds what it knows to a loop's handles, and its own timers to their list.
    fn describe_handles(&mut self, _: &Survey, _uv_loop: u64, _: &mut Vec<ListedHandle>) {}

    /// What is in flight on these fds, in any of these loops. `None` if it knows no HTTP server.
    fn served(
        &mut self,
        _: &Survey,
        _uv_loops: &[u64],
        _: &[u32],
        _: RequestDetail,
    ) -> Option<Served> {
        None
    }

    /// Each without its culprit.
    fn threads(&mut self, _: &Survey) -> Option<Vec<StackGroup>> {
        None
    }

    fn tasks(&mut self, _: &Survey) -> Option<Vec<StackGroup>> {
        None
    }

    /// The one with the most work waiting.
    fn full_pool(&mut self, _: &Survey) -> Option<FullPool> {
        None
    }
}

/// A thread at the instant of a capture.
pub struct Thread<'a> {
    /// The frames that were unwound from the capture alone, innermost first.
    pub frames: &'a [MachineFrame],
    pub capture: &'a Capture,
    pub modules: &'a Modules,
    /// The process as it is now, which is later.
    pub live: &'a dyn Memory,
}

pub struct MachineFrame {
    pub at: NativeFrame,
    /// `None` outside any binary.
    pub name: Option<Arc<NativeName>>,
    /// It has no unwind information, as is true of the code that a runtime generates.
    pub is_generated: bool,
}

impl MachineFrame {
    pub fn function(&self) -> Option<&str> {
        self.name.as_ref()?.function.as_deref()
    }

    pub fn to_native(&self) -> Frame {
        Frame {
            function: self.function().map(str::to_owned),
            module: self.name.as_ref().and_then(|name| name.module.clone()),
            address: Some(self.name.as_ref().map_or(self.at.pc, |name| name.address)),
            language: Language::Native,
            ..Frame::default()
        }
    }
}
