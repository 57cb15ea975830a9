//! Reads a constant out of the machine code of a function, as the function cannot be called.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Register};

use crate::process::Modules;

const MAX_SIZE: u64 = 32;

/// What a function returns, if all that it does is return a 32-bit constant.
pub fn constant_of(modules: &Modules, function: &str) -> Option<u32> {
    let elf = &modules.find_symbol(function)?.0.elf;
    let symbol = elf.symbol(function).filter(|symbol| symbol.size <= MAX_SIZE)?;
    let code = elf.read(symbol.address, symbol.size as usize)?;
    let straight = Decoder::new(64, &code, DecoderOptions::NONE)
        .into_iter()
        .take_while(|instruction| instruction.flow_control() == FlowControl::Next);
    let last = straight.filter(|it| it.op0_register() == Register::EAX).last()?;
    (last.code() == Code::Mov_r32_imm32).then(|| last.immediate32())
}
