//! Turns a thread's registers and stack into named frames.

mod blocks;
pub mod capture;
pub mod cpython;
pub mod excerpt;
mod frame_rule;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod interpreter;
pub mod native;
pub mod package;
mod perf_map;
pub mod reader;
pub mod source_map;
mod v8;

/// The registers that stack readers need, at the instant of a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// Hand-written code, such as OpenSSL's, keeps its frame's address in one of these for a while.
    pub ax: u64,
    pub si: u64,
    pub di: u64,
    pub r11: u64,
    /// In V8's interpreter, the bytecode offset.
    pub r9: u64,
    /// In V8's interpreter, the bytecode array.
    pub r12: u64,
    /// In V8's generated code, a pointer into the isolate.
    pub r13: u64,
}

/// The instruction, stack and frame pointers as they are in one frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NativeFrame {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}
