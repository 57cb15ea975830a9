//! Finds the frame pointer and the link register of a sleeping thread, which procfs does not give.
//!
//! Frames are unwound without the frame pointer until one needs it. That function's prologue says how
//! large its frame is at least, and the frame pointer is the first address from there on that leads
//! to the root.

use super::native::{Unwinder, name, return_address};
use super::{NativeFrame, Registers};
use crate::cpu::{Effect, Flow, HOST, STUB_BYTES, Sum, Target, jump_of_stub};
use crate::process::{Memory, Modules};

const PROLOGUE_BYTES: u64 = 192;
/// Arguments, alignment and arrays whose size is not fixed may take this much more.
const MOST_EXTRA_BYTES: u64 = 32 << 10;
/// These bound the search for the link register.
const MOST_WORDS: usize = 2048;
const MOST_CALLERS: usize = 16;
const MOST_CALLS: usize = 16;
const FUNCTION_BYTES: u64 = 8192;
/// So much is read of a function whose end is not known.
const UNBOUNDED_BYTES: u64 = 256;

pub fn recovered(
    unwinder: &mut Unwinder,
    modules: &Modules,
    registers: Registers,
    stack: &dyn Memory,
) -> Registers {
    if unwinder.lacks_link(modules, &registers)
        && let Some(registers) = with_link(unwinder, modules, registers, stack)
    {
        return registers;
    }
    let frames = unwinder.unwind(modules, registers, stack);
    let needy = frames.last().filter(|it| it.fp == 0 && !is_rooted(unwinder, modules, &frames));
    let found = needy.and_then(|last| {
        let least = last.sp.checked_add(least_size(modules, last.pc)?)?;
        (least..least.checked_add(MOST_EXTRA_BYTES)?).step_by(8).find(|&fp| {
            let returns_to_code = |pc| modules.at(pc).is_some() || modules.may_be_compiled(pc);
            return_address(fp, stack).is_some_and(returns_to_code) && {
                let frames = unwinder.unwind(modules, Registers { fp, ..registers }, stack);
                is_rooted(unwinder, modules, &frames)
            }
        })
    });
    Registers { fp: found.unwrap_or(0), ..registers }
}

/// The caller has saved its own return address, and the call before that names it. The link is the
/// end of one of the caller's calls, from which unwinding gets to that very address and on to the root.
fn with_link(
    unwinder: &mut Unwinder,
    modules: &Modules,
    registers: Registers,
    stack: &dyn Memory,
) -> Option<Registers> {
    let code = |pc: u64, most| {
        let (module, address) = modules.at(pc)?;
        let left = module.elf.function_at(address).map_or(UNBOUNDED_BYTES, |it| it.end - address);
        Some(Vec::from_iter((HOST.decode)(&module.elf.code(address, left.min(most))?, pc)))
    };
    let callee = |pc: u64| {
        let Flow::Call(Target::Direct(entry)) = code(pc.checked_sub(4)?, 4)?.first()?.flow else {
            return None;
        };
        match jump_of_stub(code(entry, STUB_BYTES)?).and_then(|it| it.target()) {
            Some(Target::Import(slot)) => code(stack.word(slot)?, FUNCTION_BYTES),
            Some(Target::Direct(to)) => code(to, FUNCTION_BYTES),
            _ => code(entry, FUNCTION_BYTES),
        }
    };
    let words = (registers.sp..).step_by(8).take(MOST_WORDS).map_while(|at| stack.word(at));
    let callers = words.map(HOST.code_address).filter_map(|pc| Some((pc, callee(pc)?)));
    callers.take(MOST_CALLERS).find_map(|(pc, caller)| {
        caller.iter().filter(|it| it.is_call()).take(MOST_CALLS).find_map(|call| {
            let registers = registers.with(HOST.link?.0, call.end)?;
            let frames = unwinder.unwind(modules, registers, stack);
            (frames.get(2)?.pc == pc && is_rooted(unwinder, modules, &frames)).then_some(registers)
        })
    })
}

/// In some builds for Arm, nothing marks the program's first function as the outermost.
fn is_rooted(unwinder: &mut Unwinder, modules: &Modules, frames: &[NativeFrame]) -> bool {
    let starts_main = |it: &NativeFrame| {
        name(modules, it.pc, true).function.is_some_and(|it| it == "__libc_start_main")
    };
    let rule = frames.last().and_then(|it| unwinder.rule(modules, it.pc, frames.len() > 1));
    rule.is_some_and(|it| it.is_outermost()) || frames.iter().nth_back(1).is_some_and(starts_main)
}

/// From the stack pointer to the frame pointer, as the function that holds `pc` first sets them.
fn least_size(modules: &Modules, pc: u64) -> Option<u64> {
    let (module, address) = modules.at(pc.checked_sub(1)?)?;
    // Where the caller is in the link register, the frame pointer is the caller's.
    let Some(function) = module.elf.function_at(address) else { return HOST.link.and(Some(0)) };
    let code =
        module.elf.code(function.start, (function.end - function.start).min(PROLOGUE_BYTES))?;
    let sets = |effect| match effect {
        Effect::Set(into, Sum { base, index: None, offset }) if base == Some(HOST.sp) => {
            Some((into, offset.cast_signed()))
        }
        _ => None,
    };
    let sets_fp = |effect| sets(effect).is_some_and(|it| it.0 == HOST.fp);
    let prologue = (HOST.decode)(&code, function.start)
        .skip_while(|it| !it.effects().any(sets_fp))
        .take_while(|it| it.flow == Flow::Next);
    let sizes =
        prologue.flat_map(|it| it.effects()).filter_map(sets).map(|(into, by)| match into {
            _ if into == HOST.fp => by,
            _ if into == HOST.sp => by.saturating_neg(),
            _ => 0,
        });
    Some(sizes.filter_map(|it| u32::try_from(it).ok()).map(u64::from).sum())
}
