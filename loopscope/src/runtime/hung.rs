//! Signs that a thread is inside an epoll loop, though it has not been seen to wait.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use loopscope_common::account::Off;

use super::jvm::is_nettys;
use super::markers::EPOLL_WAITS;
use crate::cpu::{Flow, HOST, Instruction, STUB_BYTES, Target, jump_of_stub};
use crate::process::kernel::Task;
use crate::process::{Memory, Modules};
use crate::record::Tid;
use crate::stack::native::name;

/// Functions that run a loop, and call its wait through a pointer or from far down.
const RUNNERS: [&str; 3] = ["event_base_loop", "ev_run", "uv_run"];
/// Parts of the names of those in which tokio polls a task, on a thread that also drives its I/O.
const TOKIO_RUNNERS: [&str; 3] =
    ["worker::Context>::run_task", "worker::Context::run_task", "current_thread::CoreGuard"];
/// As the kernel cuts them.
const TOKIO_THREADS: [&str; 2] = ["tokio-runtime-w", "tokio-rt-worker"];

const STACK_SEARCHED: u64 = 256 << 10;
const MOST_CALLERS: usize = 1024;
/// In all, with each read counted as at least a wrapper.
const MOST_DECODED: u64 = 4 << 20;
const LONGEST_FUNCTION: u64 = 64 << 10;
/// A longer function is no mere wrapper of a wait.
const LONGEST_WRAPPER: u64 = 512;

/// A thread that has no loop.
pub struct Candidate {
    pub tid: Tid,
    pub name: String,
    pub task: Task,
}

/// A process with an epoll fd that no thread waits on.
pub struct Search<'a> {
    pub modules: &'a Modules,
    pub memory: &'a dyn Memory,
    pub threads: Vec<Candidate>,
    /// It has a loop that runs.
    pub has_loop: bool,
    /// The fd watches a listening socket.
    pub has_port: bool,
}

/// The threads that seem to be inside loops, the likeliest first.
#[derive(Default)]
pub struct Found {
    pub threads: Vec<Tid>,
    pub each_has_a_loop: bool,
}

impl Search<'_> {
    pub fn by_stack(&self) -> Option<Found> {
        let mut code = Code::new(self.modules, self.memory);
        let is_inside = |it: &&Candidate| code.is_inside_loop(it.task.registers.sp) == Some(true);
        let threads: Vec<_> = self.threads.iter().filter(is_inside).map(|it| it.tid).collect();
        (!threads.is_empty()).then_some(Found { threads, each_has_a_loop: true })
    }

    /// Those that are named as a library names its loops' threads. It may name others so too.
    pub fn by_name(&self) -> Found {
        let is_named = |it: &&Candidate| TOKIO_THREADS.contains(&&*it.name) || is_nettys(&it.name);
        let mut named: Vec<_> = self.threads.iter().filter(is_named).collect();
        // Workers without work sleep on a lock, all at one depth of their stacks.
        let depth = |it: &&Candidate| {
            let sp = it.task.registers.sp;
            self.modules.mapping_at(sp).map_or(0, |stack| stack.end - sp)
        };
        let idle_depth = named.iter().filter(|it| it.task.off == Off::Lock).map(depth).min();
        named.retain(|it| {
            it.task.off != Off::Lock || (!self.has_loop && Some(depth(it)) > idle_depth)
        });
        named.sort_by_key(|it| (it.task.off == Off::Lock, it.tid));
        Found { threads: named.iter().map(|it| it.tid).collect(), each_has_a_loop: false }
    }

    pub fn main_thread(&self) -> Found {
        let tids = self.threads.iter().map(|it| it.tid);
        let threads = tids.filter(|&tid| tid == self.modules.pid().main_thread()).collect();
        Found { threads, each_has_a_loop: false }
    }
}

/// The code that a process's stacks lead to. A bounded amount of it is read.
struct Code<'a> {
    modules: &'a Modules,
    memory: &'a dyn Memory,
    /// The addresses of `EPOLL_WAITS`.
    waits: Vec<u64>,
    /// The words that were looked into, as threads have many callers in common.
    in_loop: BTreeMap<u64, bool>,
    bytes_left: Cell<u64>,
}

/// A function's instructions by their addresses.
type Body = BTreeMap<u64, Instruction>;

impl<'a> Code<'a> {
    fn new(modules: &'a Modules, memory: &'a dyn Memory) -> Self {
        let waits = EPOLL_WAITS.iter().filter_map(|it| Some(modules.find_symbol(it)?.1)).collect();
        Self { modules, memory, waits, in_loop: BTreeMap::new(), bytes_left: MOST_DECODED.into() }
    }

    /// Whether a return address above `sp` leads into a loop. The thread may be running, so its
    /// stack is searched and not unwound.
    fn is_inside_loop(&mut self, sp: u64) -> Option<bool> {
        let modules = self.modules;
        let end = modules.mapping_at(sp)?.end.min(sp.saturating_add(STACK_SEARCHED));
        let words = self.memory.words(sp & !7, (end - sp) as usize)?.into_iter().rev();
        let words = words.map(HOST.code_address);
        Some(words.filter(|&word| modules.at(word).is_some()).take(MOST_CALLERS).any(|pc| {
            let known = self.in_loop.get(&pc).copied();
            let is_in_loop = known.unwrap_or_else(|| self.is_in_loop(pc) == Some(true));
            *self.in_loop.entry(pc).or_insert(is_in_loop)
        }))
    }

    /// Whether the function goes from the return address `pc` to a wait, and from there to `pc`.
    fn is_in_loop(&self, pc: u64) -> Option<bool> {
        let body = self.function_at(pc, LONGEST_FUNCTION)?;
        body.range(..pc).next_back().filter(|(_, it)| it.end == pc && it.is_call())?;
        let function = name(self.modules, pc, true).function.unwrap_or_default();
        if RUNNERS.contains(&&*function) || TOKIO_RUNNERS.iter().any(|it| function.contains(it)) {
            return Some(true);
        }
        let mut calls = reachable(&body, pc).into_iter().filter(|at| body[at].is_call());
        let is_wait = |at| self.leads_to_wait(&body[&at], 2);
        Some(calls.any(|at| is_wait(at) && reachable(&body, at).contains(&pc)))
    }

    /// Whether a call or a jump gets to a wait, through an import's stub or `depth` wrappers.
    fn leads_to_wait(&self, branch: &Instruction, depth: u32) -> bool {
        let target = match branch.target() {
            Some(Target::Direct(target)) => target,
            Some(Target::Import(slot)) => self.memory.word(slot).unwrap_or(0),
            _ => return false,
        };
        let in_wrapper = || {
            // All stubs of a binary make up one function, and one that was never called leads there.
            let body = match jump_of_stub(self.decode(target, STUB_BYTES)?.into_values()) {
                Some(jump) => Body::from([(jump.address, jump)]),
                None => self
                    .function_at(target, LONGEST_WRAPPER)
                    .filter(|body| body.keys().next() == Some(&target))?,
            };
            let stays = |it: &&Instruction| matches!(it.flow, Flow::Jump(Target::Direct(to)) if body.contains_key(&to));
            Some(body.values().filter(|it| !stays(it)).any(|it| self.leads_to_wait(it, depth - 1)))
        };
        self.waits.contains(&target) || (depth > 0 && in_wrapper() == Some(true))
    }

    fn function_at(&self, pc: u64, longest: u64) -> Option<Body> {
        let (module, address) = self.modules.at(pc)?;
        let range = module.elf.function_at(address).filter(|it| it.end - it.start <= longest)?;
        self.decode(pc.wrapping_sub(address - range.start), range.end - range.start)
    }

    /// From the file, as the memory may hold the breakpoints of uprobes.
    fn decode(&self, pc: u64, len: u64) -> Option<Body> {
        let (module, address) = self.modules.at(pc)?;
        self.bytes_left.set(self.bytes_left.get().checked_sub(len.max(LONGEST_WRAPPER))?);
        let code = module.elf.code(address, len)?;
        Some((module.elf.cpu()?.decode)(&code, pc).map(|it| (it.address, it)).collect())
    }
}

/// The instructions that can follow the one at `from`, and that one. A jump table may lead to any.
fn reachable(body: &Body, from: u64) -> BTreeSet<u64> {
    let (mut found, mut next) = (BTreeSet::new(), vec![from]);
    while let Some(at) = next.pop() {
        let Some(it) = body.get(&at).filter(|_| found.insert(at)) else { continue };
        match it.flow {
            Flow::Jump(Target::Register(_) | Target::Memory(_)) => {
                return body.keys().copied().collect();
            }
            Flow::Jump(Target::Import(_)) | Flow::Return | Flow::Stop | Flow::Invalid => {}
            Flow::Jump(Target::Direct(to)) => next.push(to),
            Flow::Branch(to, _) => next.extend([to, it.end]),
            Flow::Next | Flow::Call(_) => next.push(it.end),
        }
    }
    found
}
