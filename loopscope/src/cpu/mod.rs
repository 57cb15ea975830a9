//! All that the agent knows of each CPU: its instructions, and how functions use its registers.
//! What the kernel knows is in `loopscope_common::cpu`.
//!
//! A file's code is read by the CPU that it is for, so either's binaries can be tested on any host.

mod aarch64;
mod instruction;
mod x86_64;

pub use instruction::{Condition, Effect, Flow, Instruction, Register, Sum, Target};

cfg_select! {
    target_arch = "x86_64" => { use x86_64 as host; }
    target_arch = "aarch64" => { use aarch64 as host; }
}

/// It begins as the functions do that get uprobes in a target, and does nothing.
pub use host::probed;

/// That of every process that can be traced.
pub const HOST: &Cpu = &host::CPU;

/// A stub, as that of an import, has jumped on within so many bytes.
pub const STUB_BYTES: u64 = 24;

/// The jump of the stub that begins with these instructions, if it is one.
pub fn jump_of_stub(code: impl IntoIterator<Item = Instruction>) -> Option<Instruction> {
    code.into_iter().find(|it| it.flow != Flow::Next).filter(|it| matches!(it.flow, Flow::Jump(_)))
}

pub type Instructions<'a> = Box<dyn Iterator<Item = Instruction> + 'a>;

pub struct Cpu {
    /// Its `EM_*` number.
    machine: u16,
    /// The first Linux that can run the probes.
    pub oldest_linux: &'static str,
    /// The bytes, and the address of the first.
    pub decode: fn(&[u8], u64) -> Instructions,
    /// Whether these bytes may end in a call.
    pub ends_in_call: fn([u8; 8]) -> bool,
    /// The end and the target of each far conditional branch in code that has data mixed in, as
    /// offsets. Some may be no instructions.
    pub far_branches: fn(&[u8]) -> Vec<(u64, u64)>,
    /// A return address as it is stored, without its signature.
    pub code_address: fn(u64) -> u64,
    /// Where a register is among those that a probe is given.
    pub saved_offset: fn(u16) -> Option<u8>,
    pub sp: Register,
    pub fp: Register,
    /// Holds the return address at a function's entry, if the stack does not. On such a CPU, a
    /// function that calls another also points `fp` at where it has saved the two.
    pub link: Option<Register>,
    /// Stands for the return address in unwind tables.
    pub return_column: Register,
    pub vendor: gimli::Vendor,
    pub parameters: [Register; 4],
    pub result: Register,
    /// A call leaves these as they were.
    pub preserved: &'static [Register],
    /// The code that a signal handler returns to, and where the interrupted thread's pc, sp and fp
    /// then are above the stack pointer.
    pub signal_return: (&'static [u8], [i64; 3]),
    /// Where V8's interpreter keeps the bytecode array, and its offset in that.
    pub v8_bytecode: [Register; 2],
    /// Compiled JavaScript starts at a multiple of this.
    pub v8_code_alignment: u64,
}

impl Cpu {
    pub fn of(machine: u16) -> Option<&'static Self> {
        [&x86_64::CPU, &aarch64::CPU].into_iter().find(|cpu| cpu.machine == machine)
    }

    /// The registers that a call may change, as a mask.
    fn changed_by_call(&self) -> u32 {
        self.preserved.iter().fold(!self.sp.bit(), |mask, it| mask & !it.bit())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_decode_to_instructions_that_name_what_they_set(bytes: [u8; 32], at: u64) {
            for cpu in [&x86_64::CPU, &aarch64::CPU] {
                let mut next = at;
                for it in (cpu.decode)(&bytes, at) {
                    prop_assert_eq!(std::mem::replace(&mut next, it.end), it.address);
                    for effect in it.effects() {
                        if let Effect::Set(into, _) | Effect::Load(into, _) = effect {
                            prop_assert!(it.writes(into), "{it:?}");
                        }
                    }
                }
            }
        }
    }
}
