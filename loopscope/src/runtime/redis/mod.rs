//! Redis and Valkey, whose main thread runs the `ae` loop.

use loopscope_common::thread::Rules;

use super::code::constant_of;
use super::{Facts, Library, MainLoop, Position, Runtime, ThreadAt};
use crate::process::{Memory, Modules};
use crate::record;

/// The function that runs every command.
const COMMAND: &str = "call";
/// How far around a stack pointer to look for a command's frame.
const STACK_SEARCHED: u64 = 128 << 10;

pub struct Redis;

impl Runtime for Redis {
    fn name(&self) -> record::Runtime {
        record::Runtime::Redis
    }

    fn recognises(&self, modules: &Modules) -> bool {
        ["RM_CreateCommand", "VM_CreateCommand"].iter().any(|it| modules.find_symbol(it).is_some())
    }

    fn facts(&self, modules: &Modules, _: &dyn Memory) -> Facts {
        let version = |function, prefix| {
            let [_, major, minor, patch] = constant_of(modules, function)?.to_be_bytes();
            Some(format!("{prefix}{major}.{minor}.{patch}"))
        };
        Facts {
            version: version("VM_GetServerVersion", "valkey-")
                .or_else(|| version("RM_GetServerVersion", "")),
            library: Some(Library { name: "ae", version: None }),
            main_loop: MainLoop::Yes,
            waits_only_if_asked: true,
            rules: Rules { flags: Rules::EXPECTS_LOOP, ..Rules::default() },
            ..Facts::default()
        }
    }

    fn position(&self, modules: &Modules, memory: &dyn Memory, thread: &ThreadAt) -> Position {
        let floor = thread.is_main.then(|| command_depth(modules, memory, thread.sp)).flatten();
        Position { floor, ..Position::default() }
    }
}

/// Where commands run on the main thread's stack, in which `sp` lies. A script past its busy limit
/// polls the loop's own fd from below there, so often that no stack sample could come first.
///
/// The thread may be running, so this looks for a return address and does not unwind. One that an
/// earlier command left behind marks the same depth.
fn command_depth(modules: &Modules, memory: &dyn Memory, sp: u64) -> Option<u64> {
    let program = modules.executable()?;
    let function = program.elf.symbol(COMMAND)?;
    let stack = modules.mapping_at(sp)?;
    let start = sp.saturating_sub(STACK_SEARCHED).max(stack.start) & !7;
    let end = sp.saturating_add(STACK_SEARCHED).min(stack.end);
    let outermost = memory.words(start, (end - start) as usize)?.iter().rposition(|word| {
        let linked = word.wrapping_sub(program.bias);
        (1..function.size).contains(&linked.wrapping_sub(function.address))
    })?;
    Some(start + 8 * outermost as u64)
}
