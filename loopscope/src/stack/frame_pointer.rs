//! Finds the frame pointer of a sleeping thread on x86-64, which procfs does not give.
//!
//! Frames are unwound without it until one needs it. That function's prologue says how large its frame
//! is at least, and the frame pointer is the first address from there on that leads to the root.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, Register};

use super::native::Unwinder;
use super::{NativeFrame, Registers};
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
            stack.word(fp.wrapping_add(8)).is_some_and(returns_to_code) && {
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
    let function = module.elf.function_at(address)?;
    let code = module
        .elf
        .read(function.start, (function.end - function.start).min(PROLOGUE_BYTES) as usize)?;
    let prologue = Decoder::new(64, &code, DecoderOptions::NONE)
        .into_iter()
        .skip_while(|it| (it.op0_register(), it.op1_register()) != (Register::RBP, Register::RSP))
        .take_while(|it| it.flow_control() == FlowControl::Next);
    let sizes = prologue.map(|it| match it.mnemonic() {
        Mnemonic::Push => 8,
        Mnemonic::Sub if it.op0_register() == Register::RSP => {
            it.try_immediate(1).ok().filter(|&size| size <= u32::MAX.into()).unwrap_or(0)
        }
        _ => 0,
    });
    Some(sizes.sum())
}
