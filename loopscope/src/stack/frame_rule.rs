//! How to get from a frame to its caller at one x86-64 instruction, as `.eh_frame` describes it.
//! Only the stack, frame and instruction pointers are followed; the innermost frame has more.

use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location,
    Register, RegisterRule, UnwindContext, UnwindExpression, Value, X86_64,
};

use super::{NativeFrame, Registers};
use crate::process::{Elf, Memory};

const MAX_EXPRESSION_BYTES: usize = 64;
const MAX_EXPRESSION_STEPS: u32 = 64;

pub struct FrameRule {
    /// The canonical frame address, which is the caller's stack pointer.
    cfa: Address,
    /// Where the return address is saved. The outermost frame has none.
    pc: Option<Address>,
    /// Where the caller's frame pointer is saved, if it has left its register.
    fp: Option<Address>,
    /// The caller was interrupted, so its `pc` is not a return address.
    pub is_signal_frame: bool,
}

enum Address {
    Register(Register, i64),
    Cfa(i64),
    Expression(Box<[u8]>),
}

impl FrameRule {
    /// `None` where the file has no rule.
    pub fn at(elf: &Elf, address: u64) -> Option<Self> {
        let entry = elf.frame_entry(address)?;
        let (section, description) = (entry.section(), entry.description()?);
        let mut context = UnwindContext::new();
        let row = description
            .unwind_info_for_address(&section, &entry.bases, &mut context, address)
            .ok()?;
        let expression = |expression: &UnwindExpression<usize>| {
            let bytes = expression.get(&section).ok()?.0.slice();
            (bytes.len() <= MAX_EXPRESSION_BYTES).then(|| Address::Expression(bytes.into()))
        };
        let saved = |register| match row.register(register)? {
            RegisterRule::Offset(offset) => Some(Address::Cfa(offset)),
            RegisterRule::Expression(place) => expression(&place),
            _ => None,
        };
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Address::Register(register, offset),
            CfaRule::Expression(place) => expression(&place)?,
        };
        Some(Self {
            cfa,
            pc: saved(X86_64::RA),
            fp: saved(X86_64::RBP),
            is_signal_frame: description.is_signal_trampoline(),
        })
    }

    pub fn is_outermost(&self) -> bool {
        self.pc.is_none()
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
        let pc = stack.word(known.resolve(self.pc.as_ref()?, Some(sp))?)?;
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
            Address::Cfa(offset) => cfa?.checked_add_signed(offset),
            Address::Expression(ref bytes) => evaluate(bytes, self, cfa),
        }
    }

    fn value_of(self, register: Register) -> Option<u64> {
        Some(match register {
            X86_64::RSP => self.frame.sp,
            X86_64::RBP => self.frame.fp,
            X86_64::RA => self.frame.pc,
            // Hand-written code, such as OpenSSL's, keeps its frame's address in one of these for a while.
            X86_64::RAX => self.top?.ax,
            X86_64::RSI => self.top?.si,
            X86_64::RDI => self.top?.di,
            X86_64::R9 => self.top?.r9,
            X86_64::R11 => self.top?.r11,
            _ => return None,
        })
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
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(known.value_of(register)?))
            }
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
