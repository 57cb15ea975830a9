//! Reads constants and offsets out of the machine code of functions, as those cannot be called.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Register};

use crate::process::{Elf, Modules};

const MAX_SIZE: u64 = 32;
const MAX_SEARCHED: u64 = 4096;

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

/// The offsets from a register that an instruction of a function reads, writes or computes, in order.
pub fn offsets_in(elf: &Elf, function: &str) -> Option<Vec<u64>> {
    let symbol = elf.symbol(function)?;
    let code = elf.read(symbol.address, symbol.size.min(MAX_SEARCHED) as usize)?;
    let is_field = |it: &Instruction| {
        ![Register::None, Register::RIP, Register::RSP, Register::RBP].contains(&it.memory_base())
    };
    let decoder = Decoder::new(64, &code, DecoderOptions::NONE);
    Some(decoder.into_iter().filter(is_field).map(|it| it.memory_displacement64()).collect())
}

/// The offset of the word that the method at a runtime address returns, if it does no more than that.
pub fn field_of_getter(modules: &Modules, method: u64) -> Option<u64> {
    let (module, address) = modules.at(method)?;
    let code = module.elf.read(address, MAX_SIZE as usize)?;
    let decoder = Decoder::new(64, &code, DecoderOptions::NONE);
    let mut body = decoder
        .into_iter()
        .filter(|it| it.code() != Code::Endbr64 && it.op0_register() != Register::RBP);
    let (load, end) = (body.next()?, body.next()?);
    let is_getter = (load.code(), load.op0_register()) == (Code::Mov_r64_rm64, Register::RAX)
        && (load.memory_base(), load.memory_index()) == (Register::RDI, Register::None)
        && end.flow_control() == FlowControl::Return;
    is_getter.then(|| load.memory_displacement64())
}
