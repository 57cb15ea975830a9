//! Signs that a thread is inside an epoll loop, though it has not been seen to wait.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use super::jvm::is_nettys;
use crate::process::{Memory, Modules};
use crate::stack::native::name;

/// Functions that run a loop, and call its wait through a pointer or from far down.
const RUNNERS: [&str; 3] = ["event_base_loop", "ev_run", "uv_run"];
/// Parts of the names of those in which tokio polls a task, on a thread that also drives its I/O.
const TOKIO_RUNNERS: [&str; 3] =
    ["worker::Context>::run_task", "worker::Context::run_task", "current_thread::CoreGuard"];
/// As the kernel cuts them.
const TOKIO_THREADS: [&str; 2] = ["tokio-runtime-w", "tokio-rt-worker"];
const WAITS: [&str; 3] = ["epoll_wait", "epoll_pwait", "epoll_pwait2"];

const STACK_SEARCHED: u64 = 256 << 10;
const MOST_CALLERS: usize = 1024;
/// In all, with each read counted as at least a wrapper.
const MOST_DECODED: u64 = 4 << 20;
const LONGEST_FUNCTION: u64 = 64 << 10;
/// A longer function is no mere wrapper of a wait.
const LONGEST_WRAPPER: u64 = 512;

/// Whether a library names its loops' threads so. It may give other threads that name too.
pub fn is_named_like_a_loop(thread: &str) -> bool {
    TOKIO_THREADS.contains(&thread) || is_nettys(thread)
}

/// gevent swaps the main thread's stack between greenlets, so its loop leaves no frame there.
pub fn has_gevent(modules: &Modules) -> bool {
    modules.iter().any(|module| module.path.contains("/gevent/"))
}

/// A search of one process's stacks. It reads a bounded amount of code.
pub struct Search<'a> {
    modules: &'a Modules,
    memory: &'a dyn Memory,
    /// The addresses of `WAITS`.
    waits: Vec<u64>,
    /// The words that were looked into, as threads have many callers in common.
    verdicts: BTreeMap<u64, bool>,
    bytes_left: Cell<u64>,
}

/// A function's instructions by their addresses.
type Body = BTreeMap<u64, Instruction>;

impl<'a> Search<'a> {
    pub fn new(modules: &'a Modules, memory: &'a dyn Memory) -> Self {
        let waits = WAITS.iter().filter_map(|wait| Some(modules.find_symbol(wait)?.1)).collect();
        Self { modules, memory, waits, verdicts: BTreeMap::new(), bytes_left: MOST_DECODED.into() }
    }

    /// Whether a return address above `sp` leads into a loop. The thread may be running, so its
    /// stack is searched and not unwound.
    pub fn is_inside_loop(&mut self, sp: u64) -> Option<bool> {
        let modules = self.modules;
        let end = modules.mapping_at(sp)?.end.min(sp.saturating_add(STACK_SEARCHED));
        let stack = self.memory.bytes(sp & !7, (end - sp) as usize)?;
        let words = stack.as_chunks().0.iter().rev().map(|&word| u64::from_ne_bytes(word));
        Some(words.filter(|&word| modules.at(word).is_some()).take(MOST_CALLERS).any(|pc| {
            let known = self.verdicts.get(&pc).copied();
            let verdict = known.unwrap_or_else(|| self.is_in_loop(pc) == Some(true));
            *self.verdicts.entry(pc).or_insert(verdict)
        }))
    }

    /// Whether the function goes from the return address `pc` to a wait, and from there to `pc`.
    fn is_in_loop(&self, pc: u64) -> Option<bool> {
        let body = self.function_at(pc, LONGEST_FUNCTION)?;
        body.range(..pc).next_back().filter(|(_, it)| it.next_ip() == pc && is_call(it))?;
        let function = name(self.modules, pc, true).function.unwrap_or_default();
        if RUNNERS.contains(&&*function) || TOKIO_RUNNERS.iter().any(|it| function.contains(it)) {
            return Some(true);
        }
        let mut calls = reachable(&body, pc).into_iter().filter(|at| is_call(&body[at]));
        Some(
            calls.any(|at| self.leads_to_wait(&body[&at], 2) && reachable(&body, at).contains(&pc)),
        )
    }

    /// Whether a call or a jump gets to a wait, through an import's stub or `depth` wrappers.
    fn leads_to_wait(&self, branch: &Instruction, depth: u32) -> bool {
        let target = match branch.is_ip_rel_memory_operand() {
            true => self.memory.word(branch.ip_rel_memory_address()).unwrap_or(0),
            false => branch.near_branch_target(),
        };
        let in_wrapper = || {
            // All stubs of a binary make up one function, and one that was never called leads there.
            let first = self
                .decode(target, 16)?
                .into_values()
                .find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
            let body = match first.mnemonic() {
                Mnemonic::Jmp => Body::from([(target, first)]),
                _ => self
                    .function_at(target, LONGEST_WRAPPER)
                    .filter(|body| body.keys().next() == Some(&target))?,
            };
            let leaves = |it: &&Instruction| {
                is_call(it)
                    || it.mnemonic() == Mnemonic::Jmp
                        && !body.contains_key(&it.near_branch_target())
            };
            Some(body.values().filter(leaves).any(|it| self.leads_to_wait(it, depth - 1)))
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
        let code = module.elf.read(address, len as usize)?;
        let decoder = Decoder::with_ip(64, &code, pc, DecoderOptions::NONE);
        Some(decoder.into_iter().map(|it| (it.ip(), it)).collect())
    }
}

fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

/// The instructions that can follow the one at `from`, and that one. A jump table may lead to any.
fn reachable(body: &Body, from: u64) -> BTreeSet<u64> {
    let (mut found, mut next) = (BTreeSet::new(), vec![from]);
    while let Some(at) = next.pop() {
        let Some(it) = body.get(&at).filter(|_| found.insert(at)) else { continue };
        match it.flow_control() {
            FlowControl::IndirectBranch if !it.is_ip_rel_memory_operand() => {
                return body.keys().copied().collect();
            }
            FlowControl::Return | FlowControl::Exception | FlowControl::IndirectBranch => {}
            FlowControl::UnconditionalBranch => next.push(it.near_branch_target()),
            FlowControl::ConditionalBranch => next.extend([it.near_branch_target(), it.next_ip()]),
            _ => next.push(it.next_ip()),
        }
    }
    found
}
