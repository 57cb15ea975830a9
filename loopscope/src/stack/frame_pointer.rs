//! Finds the frame pointer of a sleeping thread, which procfs does not give.
//!
//! Frames are unwound without it until one needs it. That function's prologue says how large its frame
//! is at least, and the frame pointer is the first address from there on that leads to the root.

use super::native::{Unwinder, return_address};
use super::{NativeFrame, Registers};
use crate::cpu::{Effect, Flow, HOST, Sum};
use crate::process::{Memory, Modules};

const PROLOGUE_BYTES: u64 = 192;
/// Arguments, alignment and arrays whose size is not fixed may take this much more.
const MOST_EXTRA_BYTES: u64 = 32 << 10;

pub fn recovered(
    unwinder: &mut Unwinder,
    modules: &Modules,
    registers: Registers,
    stack: &dyn Memory,
) -> Registers {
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

fn is_rooted(unwinder: &mut Unwinder, modules: &Modules, frames: &[NativeFrame]) -> bool {
    frames
        .last()
        .and_then(|it| unwinder.rule(modules, it.pc, true))
        .is_some_and(|it| it.is_outermost())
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
