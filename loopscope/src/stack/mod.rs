//! Turns a thread's registers and stack into named frames.

pub mod blocks;
pub mod capture;
mod derived_rule;
mod frame_pointer;
mod frame_rule;
#[cfg(any(fuzzing, test))]
#[path = "../../../fuzz/targets/internal/stack.rs"]
pub mod fuzz;
pub mod interpreter;
pub mod native;
pub mod package;
pub mod profile;
pub mod reader;
pub mod request;
pub mod survey;
pub mod telling;

pub use loopscope_common::cpu::Registers;

use crate::record::{Frame, Lock, Queue};

/// What one capture showed.
#[derive(Clone, Debug, Default)]
pub struct Stack {
    /// Innermost first. They end where the capture does, and the last is then marked as cut.
    pub frames: Vec<Frame>,
    /// The machine's frames, unnamed. Those beyond the capture are read from the live stack, and
    /// the middle of a very deep stack is left out.
    pub native: Vec<NativeFrame>,
    /// A frame is missing that may have been the culprit, so this stack must blame no other.
    pub is_partial: bool,
    /// The garbage collector is running, or is waited for.
    pub in_gc: bool,
    /// The runtime is running a child process to its end.
    pub in_spawn: bool,
    /// The thread waits for this lock, and `frames` are those of its holder.
    pub lock: Option<Lock>,
    /// How often that has changed hands.
    pub handovers: u64,
    pub queue: Option<Queue>,
    /// The same for all samples of one callback of the loop, and different for the next.
    pub callback: Option<u64>,
    /// The same for one callback of `queue`.
    pub task: Option<u64>,
    /// The same for one call from a script into the runtime.
    pub call: Option<u64>,
    /// The loop that the thread is inside, where a thread can also be outside any.
    pub library: Option<&'static str>,
}

/// The instruction, stack and frame pointers as they are in one frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NativeFrame {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}
