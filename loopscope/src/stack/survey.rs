//! What is read of a process that is in no stall: its handles, requests, threads and tasks.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::process::{Memory, Modules};
use crate::record::{Handle, Heap, HttpRequest};

/// One reading. The process goes on meanwhile, so a list may change or lead in a circle.
pub struct Survey<'a> {
    pub modules: &'a Modules,
    pub live: &'a dyn Memory,
    deadline: Instant,
    cut: RefCell<BTreeSet<(List, Cut)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum List {
    Handles,
    Timers,
    Requests,
    Threads,
    Tasks,
}

/// Why a list is not whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    Changed,
    TooLong,
    NotFound,
}

impl<'a> Survey<'a> {
    pub fn new(modules: &'a Modules, live: &'a dyn Memory, deadline: Instant) -> Self {
        Self { modules, live, deadline, cut: RefCell::default() }
    }

    pub fn cut(&self, list: List, why: Cut) {
        self.cut.borrow_mut().insert((list, why));
    }

    /// Asked before each item of a list, which is cut if the answer is no.
    pub fn has_time_for(&self, list: List) -> bool {
        Instant::now() < self.deadline || {
            self.cut(list, Cut::TooLong);
            false
        }
    }

    pub fn cuts(&self) -> BTreeSet<(List, Cut)> {
        self.cut.borrow().clone()
    }
}

/// A handle of libuv.
pub struct ListedHandle {
    pub address: u64,
    /// What the program has tied to it.
    pub data: u64,
    pub handle: Handle,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct InFlight {
    /// Only its route, and perhaps its path.
    pub request: Option<HttpRequest>,
    /// Its reply has begun, or its client has yet to send all of it.
    pub is_answering: bool,
}

/// What a runtime's HTTP servers say of some connections.
#[derive(Debug, Default)]
pub struct Served {
    /// By fd. One that is idle, or has become a WebSocket, has none. One that is no HTTP server's has
    /// `None`, and one that was not read is left out.
    pub connections: BTreeMap<u32, Option<Vec<InFlight>>>,
    /// How many timers keep the loop alive and will fire once.
    pub timers: usize,
}

impl Served {
    /// No more are looked at.
    pub const MOST_TIMERS: usize = 4096;
}

/// A pool of an interpreter's threads that has work waiting, and no thread free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FullPool {
    pub library: &'static str,
    pub size: u32,
    pub queued: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct HeapReading {
    pub heap: Heap,
    /// Samples can tell when the collector runs.
    pub knows_collector: bool,
}
