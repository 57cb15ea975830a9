//! What is read of a process that is in no stall: its handles, requests, threads and tasks.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use super::blocks::Blocks;
use crate::process::{Memory, Modules};
use crate::record::{Handle, Heap, HttpRequest};

/// Where a list has changed, it is taken up again at one of so many items before, and so often.
const MOST_STEPS_BACK: usize = 32;
const MOST_RETRIES: u32 = 1024;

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

    /// Visits the items of a list that leads back to its head, for as long as `visit` gives true, and
    /// returns whether it always did. `next` must give only an item that points back, so that no other
    /// circle is followed.
    pub fn follow<T>(
        &self,
        (list, memory): (List, &Blocks),
        head: T,
        address: fn(&T) -> u64,
        next: impl Fn(&T) -> Option<T>,
        mut visit: impl FnMut(&T) -> bool,
    ) -> bool {
        let (end, mut first, mut retries) = (address(&head), None, 0..MOST_RETRIES);
        // The last items, and one of them that has turned out to lead nowhere.
        let (mut passed, mut dead_end) = (VecDeque::from([head]), None);
        while let Some(last) = passed.back() {
            if !self.has_time_for(list) {
                return false;
            }
            memory.renew();
            let again = || {
                self.cut(list, Cut::Changed);
                memory.forget();
                retries.next().and_then(|_| next(last))
            };
            match next(last).or_else(again) {
                Some(head) if address(&head) == end => {
                    // What has been added at the front meanwhile broke no link. For each of many
                    // short lists, another read would cost too much.
                    if passed.len() > MOST_STEPS_BACK {
                        memory.forget();
                        if next(&head).map(|it| address(&it)) != first {
                            self.cut(list, Cut::Changed);
                        }
                    }
                    break;
                }
                Some(item) if Some(address(&item)) == dead_end => break,
                Some(item) if !visit(&item) => return false,
                Some(item) => {
                    first.get_or_insert(address(&item));
                    passed.drain(..passed.len().saturating_sub(MOST_STEPS_BACK));
                    passed.push_back(item);
                }
                None if retries.is_empty() => break,
                None => dead_end = passed.pop_back().map(|it| address(&it)),
            }
        }
        true
    }

    /// The same for a list of C, in which each link is a pointer to the next and one to the last.
    pub fn follow_links(&self, of: (List, &Blocks), head: u64, mut visit: impl FnMut(u64)) {
        let next =
            |&link: &u64| of.1.word(link).filter(|it| of.1.word(it.wrapping_add(8)) == Some(link));
        self.follow(
            of,
            head,
            |&it| it,
            next,
            |&link| {
                visit(link);
                true
            },
        );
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
    /// If any is unanswered: how many timers keep the loop alive and will fire once, or how many tasks
    /// wait with a time limit.
    pub timers: usize,
}

impl Served {
    /// No more are looked at.
    pub const MOST_TIMERS: usize = 4096;

    pub fn has_unanswered(&self) -> bool {
        self.connections.values().flatten().flatten().any(|it| !it.is_answering)
    }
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

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use super::*;
    use crate::process::{ElfCache, LiveMemory};
    use crate::record::Pid;

    #[test]
    fn a_list_that_grows_at_its_front_while_it_is_read_is_marked() {
        let pid = Pid(std::process::id());
        let modules = Modules::read(pid, &ElfCache::default()).unwrap();
        let live = LiveMemory::open(pid).unwrap();
        for added in [0, 1] {
            let survey = Survey::new(&modules, &live, Instant::now() + Duration::from_secs(600));
            // The head is 0. It leads to the highest item, and each of those to the one below.
            let (front, mut visited) = (Cell::new(100), 0);
            let next = |&item: &u64| Some(item.checked_sub(1).unwrap_or(front.get()));
            let visit = |_: &u64| {
                front.set(front.get() + added);
                visited += 1;
                true
            };
            assert!(survey.follow(
                (List::Timers, &Blocks::of_heap(&live)),
                0,
                |&it| it,
                next,
                visit
            ));
            assert_eq!((visited, survey.cuts().is_empty()), (100, added == 0));
        }
    }
}
