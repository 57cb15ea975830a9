//! Node: its version, and where it keeps each thread's loop.

pub(super) mod compatible;
pub mod source_map;
pub mod v8;

use std::sync::Arc;

use loopscope_common::thread::Rules;

use super::libuv::{UvLoop, find_loop};
use super::{Facts, LoopSign, Position, Runtime, ThreadAt};
use crate::process::{Elf, Memory, Modules};
use crate::record;

/// `node::Start`. Node's interface for addons proves nothing, as other runtimes offer it too.
const START: &str = "_ZN4node5StartEiPPc";
/// `node::per_process::metadata`, which begins with the `std::string` behind `process.versions.node`.
const METADATA: &str = "_ZN4node11per_process8metadataE";
/// A worker's loop is a local of the function at the root of its stack.
const WORKER_ROOT_SIZE: u64 = 64 << 10;

/// `node::OOMErrorHandler`, as Node 18 has it and as later ones do.
const OUT_OF_MEMORY: [&str; 2] =
    ["_ZN4node15OOMErrorHandlerEPKcb", "_ZN4node15OOMErrorHandlerEPKcRKN2v810OOMDetailsE"];

pub struct Node;

impl Runtime for Node {
    fn name(&self) -> record::Runtime {
        record::Runtime::Node
    }

    fn recognises(&self, modules: &Modules) -> bool {
        modules.find_symbol(START).is_some()
    }

    fn facts(&self, modules: &Modules, memory: &dyn Memory) -> Facts {
        let version = version(modules, memory);
        Facts {
            is_complete: version.is_some(),
            version,
            rules: Rules {
                flags: Rules::EXPECTS_LOOP | Rules::NAMED_LOOPS_ONLY,
                ..Rules::default()
            },
            main_fd: own_loop(modules, memory, None).map(|found| found.backend_fd as u32),
            loop_sign: LoopSign::Marked,
            has_scripts: true,
            ..Facts::default()
        }
    }

    fn position(&self, modules: &Modules, memory: &dyn Memory, thread: &ThreadAt) -> Position {
        let uv_loop = own_loop(modules, memory, (!thread.is_main).then_some(thread.sp));
        Position { uv_loop, ..Position::default() }
    }
}

/// The binary and the link-time address of the function that aborts a process whose memory has run out.
pub fn out_of_memory_handler(modules: &Modules) -> Option<(Arc<Elf>, u64)> {
    let (module, address) = OUT_OF_MEMORY.iter().find_map(|it| modules.find_symbol(it))?;
    Some((module.elf.clone(), address.wrapping_sub(module.bias)))
}

fn version(modules: &Modules, memory: &dyn Memory) -> Option<String> {
    let (_, string) = modules.find_symbol(METADATA)?;
    let len = memory.word(string.checked_add(8)?).filter(|len| (5..32).contains(len))?;
    let version = String::from_utf8(memory.bytes(memory.word(string)?, len as usize)?).ok()?;
    let is_plain =
        version.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    (is_plain && version.starts_with(|first: char| first.is_ascii_digit())).then_some(version)
}

/// The loop of the worker with this stack pointer, or else of the main thread.
fn own_loop(modules: &Modules, memory: &dyn Memory, worker_sp: Option<u64>) -> Option<UvLoop> {
    let range = match worker_sp {
        Some(sp) => {
            let top = modules.mapping_at(sp)?.end;
            top.saturating_sub(WORKER_ROOT_SIZE).max(sp)..top
        }
        None => {
            let (libuv, _) = modules.find_symbol("uv_run")?;
            let bss = libuv.elf.bss();
            bss.start.wrapping_add(libuv.bias)..bss.end.wrapping_add(libuv.bias)
        }
    };
    find_loop(memory, range)
}
