//! Finds the threads that run loops.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use loopscope_common::call::{Wait, WaitKind};

use crate::process::Handle;
use crate::process::kernel::Task;
use crate::process::procfs::epoll::own_epoll_fds;
use crate::process::procfs::threads::{address_on_stack, task};
use crate::reader::{Image, Program};
use crate::record::Tid;
use crate::runtime::hung::{Candidate, Search};
use crate::runtime::libuv::UvLoop;
use crate::runtime::{Caller, LoopSign, MainLoop, Position, ThreadAt};

/// The stack pointer of a thread that runs is not known, and is taken to be this deep.
const ASSUMED_DEPTH: u64 = 256 << 10;
/// Threads that are not reached by then are taken to run no loop.
const LONGEST_SEARCH: Duration = Duration::from_millis(150);
const MOST_LOOPS: usize = 256;

/// A thread as it was when it was first looked at.
#[derive(Clone)]
pub struct Thread {
    pub tid: Tid,
    pub task: Task,
    /// The whole of its mapping.
    pub stack: Range<u64>,
}

pub struct FoundLoop {
    pub thread: Thread,
    pub name: String,
    pub uv_loop: Option<UvLoop>,
}

impl Thread {
    fn read(image: &Image, tid: Tid) -> Option<Self> {
        let pid = image.modules.pid();
        let mut task = task(pid, tid).filter(|it| !it.is_exiting)?;
        let address =
            if task.is_on_cpu { address_on_stack(pid, tid) } else { Some(task.registers.sp) };
        let stack = address.and_then(|it| image.modules.mapping_at(it)).unwrap_or_default();
        if task.is_on_cpu {
            task.registers.sp = stack.end.saturating_sub(ASSUMED_DEPTH).max(stack.start);
        }
        Some(Self { tid, task, stack })
    }

    /// The main thread first, and then those that are likeliest to run loops.
    pub fn all(process: &Handle, image: &Image) -> Vec<Self> {
        let mut all: Vec<_> =
            process.threads().into_iter().filter_map(|it| Self::read(image, it)).collect();
        all.sort_by_key(|it| {
            (it.tid != process.pid().main_thread(), wait_of(&it.task).is_none(), !it.task.is_on_cpu)
        });
        all
    }
}

/// `poll` on one fd is how a blocking socket gets its timeout.
pub fn wait_of(task: &Task) -> Option<Wait> {
    task.wait().filter(|it| !it.is_lone_poll())
}

pub fn position(image: &Image, tid: Tid, task: &Task) -> Position {
    let (is_main, sp) = (tid == image.modules.pid().main_thread(), task.registers.sp);
    let at = ThreadAt { is_main, sp, is_waiting: task.wait().is_some() };
    image.runtime.position(&image.modules, &image.memory, &at)
}

pub fn find(process: &Handle, image: &Image, program: &Program) -> Vec<FoundLoop> {
    let (began, pid, facts) = (Instant::now(), process.pid(), &program.facts);
    let (mut found, mut others) = (Vec::new(), Vec::new());
    for thread in Thread::all(process, image) {
        let is_reached = found.len() < MOST_LOOPS && began.elapsed() < LONGEST_SEARCH;
        if !is_reached && thread.tid != pid.main_thread() {
            break;
        }
        let Position { uv_loop, library, caller, .. } = position(image, thread.tid, &thread.task);
        let is_loop = match facts.loop_sign {
            LoopSign::Marked => uv_loop.is_some(),
            _ => {
                library.is_some()
                    || (wait_of(&thread.task).is_some() && caller != Some(Caller::StandardLibrary))
            }
        };
        if is_loop {
            found.push(named(process, program, thread, uv_loop));
        } else {
            others.push(thread);
        }
    }
    if facts.loop_sign != LoopSign::Marked {
        let inside = inside_loops(process, image, program, &found, &others);
        others.retain(|it| inside.contains(&it.tid));
        found.extend(others.into_iter().map(|it| named(process, program, it, None)));
    }
    found.sort_by_key(|it| (it.thread.tid != pid.main_thread(), it.thread.tid));
    found
}

/// A loop that is at work leaves an epoll fd that no thread waits on.
fn inside_loops(
    process: &Handle,
    image: &Image,
    program: &Program,
    found: &[FoundLoop],
    others: &[Thread],
) -> Vec<Tid> {
    let waits = found.iter().filter_map(|it| wait_of(&it.thread.task));
    let served: BTreeSet<_> =
        waits.filter(|it| it.site.kind == WaitKind::Epoll).map(|it| it.site.fd).collect();
    let at_work = found.iter().filter(|it| wait_of(&it.thread.task).is_none()).count();
    let unserved = own_epoll_fds(process.pid())
        .filter(|fd| !served.contains(fd))
        .count()
        .saturating_sub(at_work);
    let candidate = |&Thread { tid, task, .. }: &Thread| Candidate {
        tid,
        name: process.thread_name(tid).unwrap_or_default(),
        task,
    };
    let (modules, memory, has_loop) = (&image.modules, &image.memory, !found.is_empty());
    let search = || Search {
        modules,
        memory,
        threads: others.iter().map(candidate).collect(),
        has_loop,
        has_port: false,
    };
    let mut threads = match program.facts.main_loop {
        _ if unserved == 0 => return Vec::new(),
        MainLoop::Yes => search().main_thread(),
        MainLoop::IfAlone if others.len() == 1 && !has_loop => search().main_thread(),
        _ => image.runtime.hung_threads(&search()),
    }
    .threads;
    threads.truncate(unserved);
    threads
}

pub fn main_thread(process: &Handle, image: &Image) -> Option<FoundLoop> {
    let thread = Thread::read(image, process.pid().main_thread())?;
    Some(FoundLoop { thread, name: "main".into(), uv_loop: None })
}

fn named(
    process: &Handle,
    program: &Program,
    thread: Thread,
    uv_loop: Option<UvLoop>,
) -> FoundLoop {
    let name = match (thread.tid == process.pid().main_thread(), program.facts.loop_sign) {
        (true, _) => "main".into(),
        (_, LoopSign::Marked) => "worker".into(),
        _ => process.thread_name(thread.tid).unwrap_or("thread".into()),
    };
    FoundLoop { thread, name, uv_loop }
}
