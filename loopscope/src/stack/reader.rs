//! One process's stack reader: native frames, with its interpreter's frames among them.

use super::NativeFrame;
use super::capture::Capture;
use super::native::{self, Unwinder};
use crate::process::{LiveMemory, Modules};
use crate::record::{Frame, Language, Queue};

/// What one capture showed.
#[derive(Clone, Debug, Default)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// The machine's frames, unnamed and all of them.
    pub native: Vec<NativeFrame>,
    /// Its innermost frames are missing, so it cannot name a culprit.
    pub is_partial: bool,
    /// The garbage collector is running, or is waited for.
    pub in_gc: bool,
    /// The runtime is running a child process to its end.
    pub in_spawn: bool,
    pub queue: Option<Queue>,
    /// The same for all samples of one callback of the loop, and different for the next.
    pub callback: Option<u64>,
}

#[derive(Default)]
pub struct Reader {
    unwinder: Unwinder,
}

impl Reader {
    pub fn new(_modules: &Modules, _memory: &LiveMemory) -> Self {
        Self::default()
    }

    /// What its stacks cannot show, and why: one sentence each.
    pub fn limits(&self) -> Vec<String> {
        Vec::new()
    }

    /// Where a V8 function keeps its SharedFunctionInfo, for the probe that saves it; else 0.
    pub fn v8_shared(&self) -> u32 {
        0
    }

    pub fn read(&mut self, modules: &Modules, capture: &Capture, memory: &LiveMemory) -> Stack {
        let native = self.unwinder.unwind(modules, capture.registers(), &capture.over(memory));
        let frames = native.iter().enumerate().map(|(depth, frame)| {
            let name = native::name(modules, frame.pc, depth > 0);
            let (function, module, address) = (name.function, name.module, Some(name.address));
            Frame { function, module, address, language: Language::Native, ..Frame::default() }
        });
        Stack { frames: frames.collect(), native, ..Stack::default() }
    }
}
