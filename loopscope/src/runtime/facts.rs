//! What a runtime tells the tracer of a process and its threads, in terms that hold for any runtime.

use loopscope_common::thread::Rules;

use super::libuv::UvLoop;
use crate::record::Limit;

#[derive(Clone, Default)]
pub struct Facts {
    pub version: Option<String>,
    /// What the probes need to know about it.
    pub rules: Rules,
    /// What runs its epoll loops, where that is the same for all of them.
    pub library: Option<Library>,
    pub main_loop: MainLoop,
    /// The epoll fd of the main thread's loop, where its memory tells.
    pub main_fd: Option<u32>,
    pub loop_sign: LoopSign,
    /// The user's code is in scripts, and not in native frames.
    pub has_scripts: bool,
    /// An idle one leaves a request unanswered only where its client has asked it to wait.
    pub waits_only_if_asked: bool,
    /// A later look would find no more.
    pub is_complete: bool,
    pub limit: Option<Limit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    pub name: &'static str,
    pub version: Option<String>,
}

/// Whether an epoll fd in the process means that its main thread is a loop, waiting or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MainLoop {
    #[default]
    No,
    /// If there is no other thread that the fd could belong to.
    IfAlone,
    Yes,
}

/// What tells that a thread runs a loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoopSign {
    /// Its waits.
    #[default]
    Waits,
    /// The same, and `Runtime::library` has to say whose loop it is.
    WaitsOfAnyLibrary,
    /// A libuv loop that the runtime marks as its own. Its other threads are helpers, however they
    /// wait, and the loops beside the main one are workers.
    Marked,
    /// Its script frames, as a thread leaves its loop and comes back, and also waits outside it.
    Frames,
}

/// A thread whose stack pointer is `sp`, or was a moment ago.
pub struct ThreadAt {
    pub is_main: bool,
    pub sp: u64,
    pub is_waiting: bool,
}

/// Where a thread is with regard to a loop.
#[derive(Clone, Debug, Default)]
pub struct Position {
    /// The libuv loop that it runs.
    pub uv_loop: Option<UvLoop>,
    /// The library whose loop it is inside.
    pub library: Option<Library>,
    /// Whose its innermost frames are, if they show no loop.
    pub caller: Option<Caller>,
    /// Waits at this depth of its stack or below are inside a callback.
    pub floor: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    StandardLibrary,
    /// The program or a package.
    Program,
}
