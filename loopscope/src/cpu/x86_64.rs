//! x86-64.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
};
use loopscope_common::cpu::x86_64::Registers;

use super::{Condition, Cpu, Effect, Flow, Instruction, Instructions, Register, Sum, Target};

const FP: Register = Register(6);
const SP: Register = Register(7);

pub const CPU: Cpu = Cpu {
    machine: object::elf::EM_X86_64,
    oldest_linux: "5.15",
    decode,
    ends_in_call,
    far_branches,
    code_address: |word| word,
    saved_offset: Registers::offset_of,
    sp: SP,
    fp: FP,
    link: None,
    return_column: Register(16),
    vendor: gimli::Vendor::Default,
    // rdi, rsi, rdx and rcx; rax; and rbx, rbp and r12 to r15.
    parameters: [Register(5), Register(4), Register(1), Register(2)],
    result: Register(0),
    preserved: &[Register(3), FP, Register(12), Register(13), Register(14), Register(15)],
    // mov rax, 15; syscall
    signal_return: (&[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05], [168, 160, 120]),
    v8_bytecode: [Register(12), Register(9)],
    v8_code_alignment: 64,
};

// SAFETY: it keeps to the calling convention, and changes nothing.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub extern "C" fn probed() {
    core::arch::naked_asm!("push rbp", "pop rbp", "ret")
}

/// Direct, by a register, or through memory.
fn ends_in_call(bytes: [u8; 8]) -> bool {
    matches!(
        bytes,
        [.., 0xe8, _, _, _, _]
            | [.., 0xff, 0x10..=0x13 | 0x16 | 0x17 | 0xd0..=0xd7]
            | [.., 0xff, 0x14 | 0x50..=0x57, _]
            | [.., 0xff, 0x54, _, _]
            | [.., 0xff, 0x15 | 0x90..=0x97, _, _, _, _]
            | [.., 0xff, 0x14 | 0x94, _, _, _, _, _]
    )
}

fn far_branches(code: &[u8]) -> Vec<(u64, u64)> {
    let branches = (6_u64..).zip(code.windows(6)).filter_map(|(end, bytes)| {
        let &[0x0f, 0x80..=0x8f, a, b, c, d] = bytes else { return None };
        Some((end, end.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())?))
    });
    branches.collect()
}

fn decode(bytes: &[u8], address: u64) -> Instructions<'_> {
    let mut info = InstructionInfoFactory::new();
    let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    Box::new(decoder.into_iter().map(move |it| {
        let flow = flow(&it);
        let is_padding =
            matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64 | Mnemonic::Int3);
        let used = info.info(&it).used_registers().iter();
        let written = used
            .filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead))
            .filter_map(|it| whole(it.register().full_register()))
            .fold(0, |mask, it| mask | it.bit());
        let [first, second] = if is_padding { [None; 2] } else { effects(&it) };
        Instruction {
            address: it.ip(),
            end: it.next_ip(),
            flow,
            is_padding,
            is_emulated: it.code() == Code::Push_r64
                || it.op0_kind() == OpKind::NearBranch64 && flow != Flow::Next,
            effects: [first, second, None],
            written: if matches!(flow, Flow::Call(_)) { CPU.changed_by_call() } else { written },
        }
    }))
}

/// `None` unless it is a general register, and all 64 bits of it.
fn whole(register: iced_x86::Register) -> Option<Register> {
    const BY_ENCODING: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| Register(BY_ENCODING[register.number()]))
}

/// The memory operand, unless it is scaled or in a segment.
fn memory(it: &iced_x86::Instruction) -> Option<Sum> {
    let is_plain = it.memory_index_scale() == 1 && !it.has_segment_prefix();
    (is_plain && it.op_kinds().any(|kind| kind == OpKind::Memory)).then_some(())?;
    if it.is_ip_rel_memory_operand() {
        return Some(Sum::constant(it.ip_rel_memory_address()));
    }
    let part = |register| match register {
        iced_x86::Register::None => Some(None),
        _ => whole(register).map(Some),
    };
    let (base, index) = (part(it.memory_base())?, part(it.memory_index())?);
    Some(Sum { base, index, offset: it.memory_displacement64() })
}

fn flow(it: &iced_x86::Instruction) -> Flow {
    let target = || match whole(it.op0_register()) {
        Some(register) => Target::Register(register),
        None if it.op0_kind() == OpKind::NearBranch64 => Target::Direct(it.near_branch_target()),
        None if it.is_ip_rel_memory_operand() => Target::Import(it.ip_rel_memory_address()),
        None => Target::Memory(memory(it)),
    };
    match (it.flow_control(), it.mnemonic()) {
        _ if it.is_invalid() => Flow::Invalid,
        (_, Mnemonic::Call) => Flow::Call(target()),
        (_, Mnemonic::Jmp) => Flow::Jump(target()),
        (_, Mnemonic::Ret) => Flow::Return,
        (_, Mnemonic::Je) => Flow::Branch(it.near_branch_target(), Condition::Zero(None)),
        (_, Mnemonic::Jne) => Flow::Branch(it.near_branch_target(), Condition::NotZero(None)),
        (FlowControl::ConditionalBranch, _) => {
            Flow::Branch(it.near_branch_target(), Condition::Other)
        }
        (FlowControl::Return | FlowControl::Exception | FlowControl::Interrupt, _)
        | (_, Mnemonic::Hlt) => Flow::Stop,
        _ => Flow::Next,
    }
}

fn effects(it: &iced_x86::Instruction) -> [Option<Effect>; 2] {
    let (into, from) = (whole(it.op0_register()), whole(it.op1_register()));
    let (at, number) = (memory(it), it.try_immediate(1).ok());
    let value = |register: iced_x86::Register| Some(Sum::of(whole(register.full_register())?, 0));
    let move_sp = |by| Some(Effect::Set(SP, Sum::of(SP, by)));
    let effect = match it.mnemonic() {
        Mnemonic::Push => {
            let value = value(it.op0_register());
            return [Some(Effect::Store { at: Sum::of(SP, -8), value, bytes: 8 }), move_sp(-8)];
        }
        Mnemonic::Pop if into != Some(SP) => {
            return [into.map(|into| Effect::Load(into, Sum::of(SP, 0))), move_sp(8)];
        }
        Mnemonic::Leave => {
            return [Some(Effect::Load(FP, Sum::of(FP, 0))), Some(Effect::Set(SP, Sum::of(FP, 8)))];
        }
        Mnemonic::Mov if it.op0_kind() == OpKind::Memory => {
            let value = number.map(Sum::constant).or_else(|| value(it.op1_register()));
            at.map(|at| Effect::Store { at, value, bytes: it.memory_size().size() as u8 })
        }
        // A 32-bit number clears the upper half.
        Mnemonic::Mov if number.is_some() && it.op0_register().size() >= 4 => {
            let into = whole(it.op0_register().full_register());
            into.zip(number).map(|(into, number)| Effect::Set(into, Sum::constant(number)))
        }
        Mnemonic::Mov => into.and_then(|into| match from {
            Some(from) => Some(Effect::Set(into, Sum::of(from, 0))),
            None => Some(Effect::Load(into, at?)),
        }),
        Mnemonic::Lea => return [into.zip(at).map(|(into, at)| Effect::Set(into, at)), None],
        Mnemonic::Add if from.is_some() => {
            into.map(|into| Effect::Set(into, Sum { index: from, ..Sum::of(into, 0) }))
        }
        Mnemonic::Add | Mnemonic::Sub => into.zip(number).map(|(into, number)| {
            let offset =
                if it.mnemonic() == Mnemonic::Add { number } else { number.wrapping_neg() };
            Effect::Set(into, Sum::of(into, offset.cast_signed()))
        }),
        Mnemonic::Test if into == from => into.map(Effect::Test),
        _ => None,
    };
    [effect.or(at.map(Effect::Access)), None]
}
