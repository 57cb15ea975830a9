//! The closed sets of words in a Record. Each reads a word from a later version as `Other`.

use std::borrow::Cow;

use loopscope_common::account::Off;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

macro_rules! terms {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, strum::Display)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name {
            $($(#[$note])* $variant,)*
            #[default]
            #[serde(other)]
            Other,
        }

        impl $name {
            /// All but `Other`, in the order in which they are shown.
            pub const KNOWN: &[Self] = &[$(Self::$variant),*];
        }

        /// Any string is valid, so the known words are only examples.
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "examples": Self::KNOWN})
            }
        }
    };
}

terms! {
    Runtime { Node, Bun, Deno, Python, Nginx, Redis, Jvm, Native, }
}

terms! {
    FrameKind {
        Collector,
        /// A wait for Python's global interpreter lock.
        Gil,
        /// A frame that could not be read.
        Unknown,
        /// The outermost frames, which were left out.
        Cut,
    }
}

terms! {
    /// What a limit is about.
    LimitKind {
        /// The process or its binaries could not be read.
        Unreadable,
        /// They did not answer in time.
        Unresponsive,
        ThreadsUntraced,
        CallsMissed,
        StallsMissed,
        /// An epoll fd has a listening socket, and no thread waits on it.
        UnservedWait,
        /// A thread's waits for more work were not counted as stalls.
        ParkedThread,
        NoLibuv,
        UprobesRefused,
        MergedPhase,
        NoPool,
        PoolGaps,
        PoolBypassed,
        NoScriptFrames,
        PartialStacks,
        SourceMaps,
        /// Its code is minified, and was built without source maps.
        Minified,
        /// Processes that it has started have loops, and are not traced.
        UntracedChildren,
        /// Less is done, as this kernel has a fault that the probes could set off.
        KernelHazard,
        /// The probes that no level is without cost more than the budget.
        OverBudget,
        NoHeap,
        /// Sockets cannot be read, or not with their times.
        NoSockets,
        /// A list changed while it was read, or was too long.
        ListCut,
        /// It was seen without probes.
        Inexact,
    }
}

terms! {
    /// How a thread waits for I/O.
    Model { Blocking, BusyPoll, Select, Poll, Epoll, IoUring, }
}

terms! {
    /// The part of a libuv iteration that is running.
    Phase {
        Timers,
        Pending,
        Idle,
        Prepare,
        /// I/O callbacks, without the wait.
        Poll,
        Check,
        Closing,
        /// Not in `uv_run`: top-level code, or the way out.
        Outside,
        /// No probe or stack told which phase this time belongs to.
        Unknown,
    }
}

terms! {
    /// What a thread pool is asked to do.
    WorkKind { Fs, Dns, Crypto, Zlib, }
}

terms! {
    LoopState { Starting, Running, Ended, }
}

terms! {
    /// Which probes were attached.
    Level { Full, Light, Auto, }
}

terms! {
    /// What a stalled thread was doing.
    Cause { Cpu, Gc, Io, ChildProcess, Lock, Sleep, PageFault, Preempted, Throttled, Stopped, }
}

impl From<Off> for Cause {
    fn from(off: Off) -> Self {
        match off {
            Off::No => Self::Cpu,
            Off::Preempted => Self::Preempted,
            Off::Throttled => Self::Throttled,
            Off::Stopped => Self::Stopped,
            Off::PageFault => Self::PageFault,
            Off::Io | Off::Wait => Self::Io,
            Off::Lock => Self::Lock,
            Off::Sleep => Self::Sleep,
            Off::Child => Self::ChildProcess,
        }
    }
}

impl Cause {
    /// The thread was kept off the CPU, which says nothing of its code.
    pub fn is_held(self) -> bool {
        Off::HELD.map(Self::from).contains(&self)
    }
}

terms! {
    /// What a stall's samples show much of its own time to have gone to.
    SpentOn {
        /// A collection took nearly all of it, so the culprit only set that off.
        Collection,
        /// A collection that the culprit asked for.
        RequestedCollection,
        /// Another thread held Python's global interpreter lock.
        Gil,
        /// A framework's rendering of a page.
        Rendering,
        Modules,
        Spawn,
        AtomicsWait,
        Crypto,
        Compression,
        Files,
        /// Calls of a parser or serialiser that each outlasted several samples.
        LargeJson,
        /// The same of a regular expression.
        LongMatch,
        /// Many callbacks of its `queue`, none of them long.
        Queue,
        Json,
        Regex,
        /// A native module of Node or Python.
        Addon,
        /// None of these, in one callback.
        Computation,
    }
}

terms! {
    Queue { NextTick, Microtask, }
}

terms! {
    Language { Javascript, Python, Java, Native, }
}

terms! {
    WasteKind {
        /// Empty polls that never block.
        ZeroTimeout,
        /// Retrying a non-blocking call.
        Eagain,
        /// The same with short sleeps.
        SleepPoll,
        /// An fd reports ready, and nothing is consumed.
        ReadyUnserved,
        /// A large `select` or `poll` set with few ready.
        Scan,
    }
}

terms! {
    /// What a loop is doing at one look.
    Activity { Frozen, Busy, Waiting, }
}

terms! {
    /// Most are libuv's own types.
    HandleKind {
        Tcp, Udp, Pipe, Tty, Timer, Immediate, Process, Signal, FsEvent, FsPoll, Poll, Async, Check,
        Idle, Prepare,
        /// In the thread pool, or waiting for it.
        Work,
        /// A connect, a write or a shutdown that has not finished.
        Request,
    }
}

terms! {
    /// A sign that unanswered requests are stuck.
    StuckSign { SilentUpstream, FullPool, RepliesStopped, GrowingBacklog, }
}

terms! {
    ExitReason { HeapLimit, OomKilled, }
}

terms! {
    Lock {
        /// Python's global interpreter lock.
        Gil,
    }
}
