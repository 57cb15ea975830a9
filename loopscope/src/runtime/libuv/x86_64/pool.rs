//! What the search for the thread pool asks of a function's instructions.

use std::collections::BTreeSet;
use std::mem::offset_of;

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use loopscope_common::pool::WORK_LINK;
use loopscope_common::x86_64::Registers;

use super::Function;

pub const SECOND_ARGUMENT: u8 = offset_of!(Registers, si) as u8;

/// `w->work(w)`, and an instruction on each side that runs exactly when it does.
pub struct WorkCall {
    pub before: u64,
    pub after: u64,
    pub return_address: u64,
    /// At both, this register (an offset in `Registers`) holds the address of the link in `w`.
    pub register: u8,
}

impl Function {
    /// The targets of direct calls and jumps, outside the function.
    pub fn callees(&self) -> BTreeSet<u64> {
        let direct = self.code.iter().filter(|it| it.is_call_near() || it.is_jmp_short_or_near());
        let targets = direct.map(Instruction::near_branch_target);
        targets.filter(|&target| super::index_of(&self.code, target).is_none()).collect()
    }

    /// The constants that it loads into registers, among them every address that it passes on.
    pub fn references(&self) -> BTreeSet<u64> {
        self.code.iter().filter_map(super::loaded_constant).collect()
    }

    /// The 32-bit statics that it sets to a constant.
    pub fn statics_set_to(&self, value: u64) -> BTreeSet<u64> {
        self.stores(|it| it.memory_size().size() == 4 && it.try_immediate(1).ok() == Some(value))
    }

    /// The statics that it sets from a 64-bit register.
    pub fn pointers_stored(&self) -> BTreeSet<u64> {
        self.stores(|it| it.op1_register().is_gpr64())
    }

    fn stores(&self, wanted: impl Fn(&Instruction) -> bool) -> BTreeSet<u64> {
        let stores = self.code.iter().filter(|it| {
            it.mnemonic() == Mnemonic::Mov
                && it.op0_kind() == OpKind::Memory
                && it.is_ip_rel_memory_operand()
        });
        stores.filter(|it| wanted(it)).map(Instruction::ip_rel_memory_address).collect()
    }

    /// The first `push`, which the kernel emulates, if the second argument lasts until then.
    pub fn cheap_entry(&self) -> u64 {
        let mut opening = self.code.iter().take_while(|it| {
            matches!(it.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
                && !writes(it, Register::RSI)
        });
        opening.find(|it| it.mnemonic() == Mnemonic::Push).map_or(self.entry(), Instruction::ip)
    }

    /// The function's one callback, if it is made through the link of a `struct uv__work`.
    pub fn work_call(&self) -> Option<WorkCall> {
        let mut callbacks = self.calls().filter(|call| call.is_callback);
        let index = callbacks.next().filter(|_| callbacks.next().is_none())?.index;
        let call = &self.code[index];
        let (base, displacement) = (call.memory_base(), call.memory_displacement64());
        if displacement != WORK_LINK.wrapping_neg() || call.memory_index() != Register::None {
            return None;
        }
        let register = kept_across_calls(base)?;
        // Whether one instruction always leads to the next, nothing else does, and `base` lasts.
        let leads_on = |from: &usize| {
            let ways_in = self.successors.iter().flatten().filter(|&&to| to == from + 1);
            self.successors[*from] == [from + 1]
                && ways_in.count() == 1
                && !writes(&self.code[*from], base)
        };
        // The kernel emulates a direct call, and has to single-step most other instructions.
        let is_direct_call = |at: &usize| self.code[*at].is_call_near();
        let before = (0..index).rev().take(4).take_while(leads_on).find(is_direct_call);
        let mut later = (index..).take(4).take_while(leads_on).map(|from| from + 1);
        let after = later.clone().find(is_direct_call).or_else(|| later.next())?;
        Some(WorkCall {
            before: self.address(before.unwrap_or(index)),
            after: self.address(after),
            return_address: call.next_ip(),
            register,
        })
    }
}

fn kept_across_calls(register: Register) -> Option<u8> {
    let offset = match register {
        Register::RBX => offset_of!(Registers, bx),
        Register::RBP => offset_of!(Registers, fp),
        Register::R12 => offset_of!(Registers, r12),
        Register::R13 => offset_of!(Registers, r13),
        Register::R14 => offset_of!(Registers, r14),
        Register::R15 => offset_of!(Registers, r15),
        _ => return None,
    };
    Some(offset as u8)
}

fn writes(instruction: &Instruction, register: Register) -> bool {
    InstructionInfoFactory::new().info(instruction).used_registers().iter().any(|used| {
        used.register().full_register() == register
            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
    })
}
