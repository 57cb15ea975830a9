//! 64-bit Arm.

use loopscope_common::cpu::aarch64::Registers;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, Operand, ShiftStyle, SizeCode};

use super::{Condition, Cpu, Effect, Flow, Instruction, Instructions, Register, Sum, Target};

const FP: Register = Register(29);
const LINK: Register = Register(30);
const SP: Register = Register(31);

pub const CPU: Cpu = Cpu {
    machine: object::elf::EM_AARCH64,
    // Earlier compilers of BPF lack atomics with a result, or tail calls beside plain ones.
    oldest_linux: "6.0",
    decode,
    ends_in_call: |[.., a, b, c, d]| instruction([a, b, c, d], 0).is_call(),
    far_branches,
    code_address,
    saved_offset: Registers::offset_of,
    sp: SP,
    fp: FP,
    link: Some(LINK),
    return_column: LINK,
    vendor: gimli::Vendor::AArch64,
    parameters: [Register(0), Register(1), Register(2), Register(3)],
    result: Register(0),
    preserved: &{
        let (mut all, mut index) = ([FP; 11], 0);
        while index < 10 {
            all[index] = Register(19 + index as u16);
            index += 1;
        }
        all
    },
    // mov x8, 139; svc 0
    signal_return: (&[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4], [568, 560, 544]),
    v8_bytecode: [Register(20), Register(19)],
    v8_code_alignment: 32,
};

// SAFETY: it keeps to the calling convention, and changes nothing.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub extern "C" fn probed() {
    core::arch::naked_asm!("stp x29, x30, [sp, -16]!", "ldp x29, x30, [sp], 16", "ret")
}

/// A signature takes the bits above those that the kernel uses for addresses. All stacks lie in the
/// upper half of those, ours too.
fn code_address(word: u64) -> u64 {
    word & u64::MAX >> (&raw const word).addr().leading_zeros()
}

fn far_branches(code: &[u8]) -> Vec<(u64, u64)> {
    let branch =
        |it: Instruction| if let Flow::Branch(to, _) = it.flow { Some((it.end, to)) } else { None };
    decode(code, 0).filter_map(branch).collect()
}

fn decode(bytes: &[u8], address: u64) -> Instructions<'_> {
    // An import is reached by `adrp`, a load and a branch. These are the page, and the loaded word.
    let [mut page, mut import] = [None::<(Register, u64)>; 2];
    Box::new((0..).zip(bytes.as_chunks().0).map(move |(index, &word)| {
        let mut it = instruction(word, address.wrapping_add(4 * index));
        if let Flow::Call(target) | Flow::Jump(target) = &mut it.flow
            && let Some((register, slot)) = import
            && *target == Target::Register(register)
        {
            *target = Target::Import(slot);
        }
        let lasts =
            |(register, _): &(Register, u64)| it.flow == Flow::Next && !it.writes(*register);
        (page, import) = match (it.effects[0], page) {
            (Some(Effect::Set(into, Sum { base: None, offset, .. })), _) => {
                (Some((into, offset)), import.filter(lasts))
            }
            (Some(Effect::Load(into, at)), Some((base, start))) if at.base == Some(base) => {
                (None, Some((into, start.wrapping_add(at.offset))))
            }
            _ => (page.filter(lasts), import.filter(lasts)),
        };
        it
    }))
}

fn instruction(bytes: [u8; 4], address: u64) -> Instruction {
    let word = u32::from_le_bytes(bytes);
    let mut decoded = Instruction {
        address,
        end: address.wrapping_add(4),
        flow: Flow::Next,
        // Hints: `nop`, `bti`, and those that sign and check the return address.
        is_padding: word & 0xffff_f01f == 0xd503_201f,
        is_emulated: false,
        effects: [None; 3],
        written: 0,
    };
    let Ok(it) = InstDecoder::default().decode(&mut U8Reader::new(&bytes)) else {
        // The decoder lacks the scalable vectors, whose few scalar results go to this register.
        let is_scalable = word >> 25 & 0xf == 0b0010;
        decoded.flow = if is_scalable { Flow::Next } else { Flow::Invalid };
        decoded.written = Register(word as u16 & 31).bit();
        return decoded;
    };
    decoded.flow = flow(&it, address);
    decoded.is_emulated = matches!(it.opcode, Opcode::ADR | Opcode::ADRP)
        || !matches!(decoded.flow, Flow::Next | Flow::Stop);
    match decoded.flow {
        Flow::Call(_) => decoded.written = CPU.changed_by_call(),
        Flow::Next if it.opcode == Opcode::SVC => decoded.written = CPU.result.bit(),
        // The class of loads and stores.
        Flow::Next if word >> 25 & 0b101 == 0b100 => transfer(&it, &mut decoded),
        Flow::Next => {
            let is_comparison = matches!(it.opcode, Opcode::CCMP | Opcode::CCMN);
            let into = register(it.operands[0]).filter(|_| !is_comparison);
            decoded.written = into.map_or(0, Register::bit);
            decoded.effects[0] = arithmetic(&it, address);
        }
        _ => {}
    }
    decoded
}

/// `None` for the zero register too.
fn register(operand: Operand) -> Option<Register> {
    match operand {
        Operand::Register(_, number @ 0..31) | Operand::RegisterOrSP(_, number @ 0..32) => {
            Some(Register(number))
        }
        _ => None,
    }
}

fn is_whole(operand: Operand) -> bool {
    matches!(operand, Operand::Register(SizeCode::X, _) | Operand::RegisterOrSP(SizeCode::X, _))
}

/// A number, or an unshifted register of any width.
fn value(operand: Operand) -> Option<Sum> {
    Some(match operand {
        Operand::Register(_, 31) | Operand::RegShift(_, _, _, 31) => Sum::constant(0),
        Operand::RegShift(ShiftStyle::LSL | ShiftStyle::UXTX, 0, _, number) => {
            Sum::of(Register(number), 0)
        }
        Operand::Immediate(number) => Sum::constant(number.into()),
        Operand::Imm64(number) => Sum::constant(number),
        Operand::ImmShift(number, by) => Sum::constant(u64::from(number).checked_shl(by.into())?),
        _ => Sum::of(register(operand)?, 0),
    })
}

fn flow(it: &a64::Instruction, address: u64) -> Flow {
    use Opcode::*;
    let to = it.operands.iter().find_map(|operand| match *operand {
        Operand::PCOffset(offset) => Some(address.wrapping_add_signed(offset)),
        _ => None,
    });
    let (to, first) = (to.unwrap_or(address), register(it.operands[0]));
    let indirect = first.map_or(Target::Memory(None), Target::Register);
    match it.opcode {
        B => Flow::Jump(Target::Direct(to)),
        BL => Flow::Call(Target::Direct(to)),
        BR | BRAA | BRAAZ | BRAB | BRABZ => Flow::Jump(indirect),
        BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ => Flow::Call(indirect),
        RET | RETAA | RETAB => Flow::Return,
        CBZ if is_whole(it.operands[0]) => Flow::Branch(to, Condition::Zero(first)),
        CBNZ if is_whole(it.operands[0]) => Flow::Branch(to, Condition::NotZero(first)),
        Bcc(0) => Flow::Branch(to, Condition::Zero(None)),
        Bcc(1) => Flow::Branch(to, Condition::NotZero(None)),
        Bcc(_) | CBZ | CBNZ | TBZ | TBNZ => Flow::Branch(to, Condition::Other),
        BRK | HLT | UDF => Flow::Stop,
        _ => Flow::Next,
    }
}

fn arithmetic(it: &a64::Instruction, address: u64) -> Option<Effect> {
    let [first, second, third, _] = it.operands;
    if it.opcode == Opcode::SUBS && is_whole(second) && value(third) == Some(Sum::constant(0)) {
        return register(second).map(Effect::Test);
    }
    let (into, width) =
        (register(first)?, if is_whole(first) { u64::MAX } else { u32::MAX.into() });
    let sum = match (it.opcode, second) {
        (Opcode::ADR, Operand::PCOffset(by)) => Sum::constant(address.wrapping_add_signed(by)),
        (Opcode::ADRP, Operand::PCOffset(by)) => {
            Sum::constant((address & !0xfff).wrapping_add_signed(by))
        }
        (Opcode::MOVZ, _) => value(second)?,
        (Opcode::MOVN, _) => Sum::constant(!value(second)?.offset & width),
        (Opcode::MOVK, Operand::ImmShift(_, by)) => {
            let kept = !0xffff_u64.checked_shl(by.into())? & width;
            return Some(Effect::Insert { into, kept, bits: value(second)?.offset });
        }
        (Opcode::ORR, Operand::Register(_, 31)) => value(third)?,
        (Opcode::ADD, _) => {
            let more = value(third)?;
            Sum { base: Some(register(second)?), index: more.base, offset: more.offset }
        }
        (Opcode::SUB, _) => {
            let less = value(third).filter(|it| it.base.is_none())?.offset;
            Sum::of(register(second)?, less.cast_signed().wrapping_neg())
        }
        _ => return None,
    };
    (is_whole(first) || sum.base.is_none()).then_some(Effect::Set(into, sum))
}

/// A load or a store, of one register or of two.
fn transfer(it: &a64::Instruction, decoded: &mut Instruction) {
    use Opcode::*;
    let place = it.operands.iter().find_map(|operand| match *operand {
        Operand::RegPreIndex(base, by, moves) => {
            let at = Sum::of(Register(base), by.into());
            Some((at, moves.then_some(at)))
        }
        Operand::RegPostIndex(base, by) => {
            Some((Sum::of(Register(base), 0), Some(Sum::of(Register(base), by.into()))))
        }
        Operand::RegPostIndexReg(base, by) => {
            let at = Sum::of(Register(base), 0);
            Some((at, Some(Sum { index: Some(Register(by)), ..at })))
        }
        Operand::RegRegOffset(base, index @ 0..31, SizeCode::X, _, 0) => {
            Some((Sum { index: Some(Register(index)), ..Sum::of(Register(base), 0) }, None))
        }
        _ => None,
    });
    let is_store = matches!(it.opcode, STR | STUR | STP);
    let only_stores = is_store || matches!(it.opcode, STRB | STRH | STURB | STURH | STLR);
    let count = if matches!(it.opcode, STP | LDP) { 2 } else { 1 };
    // The rarer kinds, such as atomics, are taken to write each register that they name.
    let loaded = it.operands.into_iter().filter_map(register).filter(|_| !only_stores);
    decoded.written = loaded.fold(0, |mask, it| mask | it.bit());
    let Some((start, moved)) = place else { return };
    for (index, operand) in it.operands.into_iter().take(count).enumerate() {
        let bytes = if is_whole(operand) { 8 } else { 4 };
        let at = Sum { offset: start.offset.wrapping_add(index as u64 * bytes), ..start };
        decoded.effects[index] = match (register(operand), value(operand)) {
            (_, value @ Some(_)) if is_store => {
                Some(Effect::Store { at, value, bytes: bytes as u8 })
            }
            (Some(into), _)
                if bytes == 8 && matches!(it.opcode, LDR | LDUR | LDP | LDAR | LDAPR) =>
            {
                Some(Effect::Load(into, at))
            }
            (None, None) if index > 0 => None,
            _ => Some(Effect::Access(at)),
        };
    }
    if let Some(moved @ Sum { base: Some(base), .. }) = moved {
        decoded.written |= base.bit();
        decoded.effects[2] = Some(Effect::Set(base, moved));
    }
}
