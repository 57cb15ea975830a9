//! Reads constants and offsets out of the machine code of functions, as those cannot be called.

mod function;
mod values;

use std::collections::BTreeSet;

pub use self::function::{Call, Function, bounds};
pub use self::values::{Value, Values};
use crate::cpu::Flow;
use crate::process::{Elf, Modules};

const GETTER_BYTES: u64 = 32;

/// What a function returns, if all that it does is return a 32-bit constant.
pub fn constant_of(modules: &Modules, function: &str) -> Option<u32> {
    let elf = &modules.find_symbol(function)?.0.elf;
    Function::named(elf, function)?.constant_result()?.try_into().ok()
}

/// The offsets of the fields that a function reads or writes, in whichever object. `None` without
/// such a symbol, and empty if it cannot be decoded.
pub fn offsets_in(elf: &Elf, function: &str) -> Option<BTreeSet<u64>> {
    let Some(function) = Function::at(elf, elf.symbol(function)?.address) else {
        return Some(BTreeSet::new());
    };
    let addresses =
        function.code().iter().flat_map(|it| it.effects()).filter_map(|it| it.address());
    let on_stack = [Some(function.cpu.sp), Some(function.cpu.fp), None];
    let offsets = addresses.filter(|it| !on_stack.contains(&it.base)).map(|it| it.offset);
    Some(offsets.chain(function.argument_fields()).collect())
}

/// The offset of the word that the method at a link-time address returns, if it has no branch.
pub fn field_of_getter(elf: &Elf, method: u64) -> Option<u64> {
    let (cpu, code) = (elf.cpu()?, elf.code(method, GETTER_BYTES)?);
    let mut values = Values::at_entry(cpu);
    let end = (cpu.decode)(&code, method).find(|it| {
        values = values.after(cpu, it);
        it.flow != Flow::Next
    });
    let Value::Field(offset) = values.get(cpu.result) else { return None };
    (end?.flow == Flow::Return).then_some(offset)
}
