//! How to get from a frame to its caller at one instruction, as `.eh_frame` describes it. Only the
//! stack, frame and instruction pointers are followed; the innermost frame has more.

use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location,
    RegisterRule, UnwindContext, UnwindExpression, Value,
};

use super::{NativeFrame, Registers};
use crate::cpu::{Cpu, HOST, Register};
use crate::process::{Elf, Memory};

const MAX_EXPRESSION_BYTES: usize = 64;
const MAX_EXPRESSION_STEPS: u32 = 64;

pub struct FrameRule {
    /// The canonical frame address, which is the caller's stack pointer.
    cfa: Address,
    pc: ReturnAddress,
    /// Where the caller's frame pointer is saved, if it has left its register.
    fp: Option<Address>,
    /// The caller was interrupted, so its `pc` is not a return address.
    pub is_signal_frame: bool,
    /// It was worked out from the code.
    pub is_derived: bool,
}

pub enum ReturnAddress {
    Saved(Address),
    InLink,
    /// This is the outermost frame.
    None,
}

pub enum Address {
    Register(Register, i64),
    /// The word that lies at a register plus an offset.
    Word(Register, i64),
    Cfa(i64),
    Expression(Box<[u8]>),
}

impl FrameRule {
    /// `None` where the file has no rule.
    pub fn at(elf: &Elf, address: u64) -> Option<Self> {
        let (cpu, entry) = (elf.cpu()?, elf.frame_entry(address)?);
        let (mut section, description) = (entry.section(), entry.description()?);
        section.set_vendor(cpu.vendor);
        let mut context = UnwindContext::new();
        let row = description
            .unwind_info_for_address(&section, &entry.bases, &mut context, address)
            .ok()?;
        let expression = |expression: &UnwindExpression<usize>| {
            let bytes = expression.get(&section).ok()?.0.slice();
            (bytes.len() <= MAX_EXPRESSION_BYTES).then(|| Address::Expression(bytes.into()))
        };
        let rule = |register: Register| row.register(gimli::Register(register.0));
        let saved = |register| match rule(register)? {
            RegisterRule::Offset(offset) => Some(Address::Cfa(offset)),
            RegisterRule::Expression(place) => expression(&place),
            _ => None,
        };
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Address::Register(Register(register.0), offset)
            }
            CfaRule::Expression(place) => expression(&place)?,
        };
        let pc = match (saved(cpu.return_column), rule(cpu.return_column)) {
            (Some(slot), _) => ReturnAddress::Saved(slot),
            (None, None | Some(RegisterRule::SameValue)) if cpu.link.is_some() => {
                ReturnAddress::InLink
            }
            (None, _) => ReturnAddress::None,
        };
        let is_signal_frame = description.is_signal_trampoline();
        Some(Self { cfa, pc, fp: saved(cpu.fp), is_signal_frame, is_derived: false })
    }

    pub fn derived(
        cfa: Address,
        pc: ReturnAddress,
        fp: Option<Address>,
        is_signal_frame: bool,
    ) -> Self {
        Self { cfa, pc, fp, is_signal_frame, is_derived: true }
    }

    pub fn is_outermost(&self) -> bool {
        matches!(self.pc, ReturnAddress::None)
    }

    pub fn returns_by_link(&self) -> bool {
        matches!(self.pc, ReturnAddress::InLink)
    }

    /// How far above the stack pointer the frame ends, and the caller's frame pointer is saved.
    pub fn sizes(&self, cpu: &Cpu) -> Option<(i64, Option<i64>)> {
        let Address::Register(base, size) = self.cfa else { return None };
        let fp = self.fp.as_ref().and_then(|slot| match *slot {
            Address::Cfa(offset) => size.checked_add(offset),
            Address::Register(same, offset) if same == base => Some(offset),
            _ => None,
        });
        (base == cpu.sp && !self.is_outermost()).then_some((size, fp))
    }

    /// `top` is given if this is the innermost frame.
    pub fn caller(
        &self,
        frame: NativeFrame,
        top: Option<&Registers>,
        stack: &dyn Memory,
    ) -> Option<NativeFrame> {
        let known = Known { frame, top, stack };
        let sp = known.resolve(&self.cfa, None)?;
        let pc = (HOST.code_address)(match &self.pc {
            ReturnAddress::Saved(slot) => stack.word(known.resolve(slot, Some(sp))?)?,
            ReturnAddress::InLink => top?.general(HOST.link?.0)?,
            ReturnAddress::None => return None,
        });
        let fp = match self.fp.as_ref().and_then(|slot| known.resolve(slot, Some(sp))) {
            // An epilogue's rules still name the slot after it was popped, where a copy of the stack
            // does not reach.
            Some(slot) if slot < frame.sp => stack.word(slot).unwrap_or(frame.fp),
            Some(slot) => stack.word(slot)?,
            None => frame.fp,
        };
        Some(NativeFrame { pc, sp, fp })
    }
}

/// The registers whose values are known in a frame, and its stack.
#[derive(Clone, Copy)]
struct Known<'a> {
    frame: NativeFrame,
    top: Option<&'a Registers>,
    stack: &'a dyn Memory,
}

impl Known<'_> {
    fn resolve(self, address: &Address, cfa: Option<u64>) -> Option<u64> {
        match *address {
            Address::Register(base, offset) => self.value_of(base)?.checked_add_signed(offset),
            Address::Word(base, offset) => {
                self.stack.word(self.value_of(base)?.checked_add_signed(offset)?)
            }
            Address::Cfa(offset) => cfa?.checked_add_signed(offset),
            Address::Expression(ref bytes) => evaluate(bytes, self, cfa),
        }
    }

    fn value_of(self, register: Register) -> Option<u64> {
        match register {
            _ if register == HOST.sp => Some(self.frame.sp),
            _ if register == HOST.fp => Some(self.frame.fp),
            _ if register == HOST.return_column && HOST.link.is_none() => Some(self.frame.pc),
            // Hand-written code, such as OpenSSL's, keeps its frame's address in another for a while.
            _ => self.top?.general(register.0),
        }
    }
}

/// Signal frames, import stubs and functions that realign their stack use DWARF expressions.
fn evaluate(bytes: &[u8], known: Known, cfa: Option<u64>) -> Option<u64> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 1 };
    let mut evaluation = Expression(EndianSlice::new(bytes, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => evaluation
                .resume_with_register(Value::Generic(known.value_of(Register(register.0))?)),
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(Value::Generic(known.stack.word(address)?))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
