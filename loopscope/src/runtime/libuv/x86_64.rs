//! Reads x86-64 functions that take a loop as their first argument: their control flow, the
//! fields of the loop that they touch, and the calls that they make.

mod pool;

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::fields;
use crate::process::Elf;
pub use pool::{SECOND_ARGUMENT, WorkCall};

const MAX_FUNCTION: u64 = 32 << 10;
const MAX_SWITCH_EDGES: usize = 4096;
const POLLOUT: u64 = 4;
const CALLER_SAVED: [Register; 9] = {
    use Register::*;
    [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11]
};

/// What a register holds on every path to an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Value {
    Unknown,
    Constant(u64),
    /// The loop's address plus an offset.
    Loop(u64),
    /// `loop->closing_handles`.
    ClosingList,
    /// The same once the field has been cleared: the list is about to be run, not just looked at.
    TakenClosingList,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Values([Value; 16]);

pub struct Call {
    pub index: usize,
    pub address: u64,
    pub return_address: u64,
    /// The callee of a direct call.
    pub target: Option<u64>,
    pub passes_loop: bool,
    /// Through a pointer in a register or a struct, and not in the table of imports.
    pub is_callback: bool,
    /// Of the form `f(loop, watcher, POLLOUT)`, as only the pending phase makes.
    pub runs_pending_watcher: bool,
}

/// A decoded function. Instructions are known by their index.
pub struct Function {
    code: Vec<Instruction>,
    successors: Vec<Vec<usize>>,
    /// Before each instruction; `None` where no path leads.
    values: Vec<Option<Values>>,
}

impl Function {
    /// Fails unless a function starts there and all of it decodes, with every jump landing on an
    /// instruction.
    pub fn at(elf: &Elf, address: u64) -> Option<Self> {
        let range = &bounds(elf, address)?;
        let len =
            range.end.checked_sub(range.start).filter(|len| (1..=MAX_FUNCTION).contains(len))?;
        let bytes = elf.read(range.start, len as usize)?;
        let code: Vec<_> =
            Decoder::with_ip(64, &bytes, range.start, DecoderOptions::NONE).into_iter().collect();
        if elf.machine() != object::elf::EM_X86_64 || code.iter().any(Instruction::is_invalid) {
            return None;
        }
        let mut function =
            Self { successors: successors(&code, range)?, values: vec![None; code.len()], code };
        function.follow_values();
        Some(function)
    }

    pub fn address(&self, index: usize) -> u64 {
        self.code[index].ip()
    }

    pub fn successors(&self) -> &[Vec<usize>] {
        &self.successors
    }

    /// The first instruction that does anything. The kernel emulates a probed `push`, but has to
    /// single-step an `endbr64`, or refuses it.
    pub fn entry(&self) -> u64 {
        self.address(self.past_padding(0).unwrap_or(0))
    }

    pub fn past_padding(&self, from: usize) -> Option<usize> {
        (from..self.code.len()).find(|&index| !is_padding(&self.code[index]))
    }

    pub fn returns(&self) -> impl Iterator<Item = u64> {
        self.code.iter().filter(|it| it.mnemonic() == Mnemonic::Ret).map(Instruction::ip)
    }

    /// The result of a function that only returns a constant.
    pub fn constant_result(&self) -> Option<u64> {
        let (_, _, values) = self.reached().find(|(_, it, _)| it.mnemonic() == Mnemonic::Ret)?;
        match values.get(Register::RAX) {
            Value::Constant(result) => Some(result),
            _ => None,
        }
    }

    /// The offsets in the loop that are read, written or pointed to.
    pub fn loop_fields(&self) -> BTreeSet<u64> {
        self.reached().filter_map(|(_, it, values)| values.loop_field(it)).collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = Call> {
        let calls = self.reached().filter(|(_, it, _)| it.mnemonic() == Mnemonic::Call);
        calls.map(|(index, instruction, values)| {
            let target = instruction.is_call_near().then(|| instruction.near_branch_target());
            let passes_loop = values.get(Register::RDI) == Value::Loop(0);
            Call {
                index,
                address: instruction.ip(),
                return_address: instruction.next_ip(),
                target,
                passes_loop,
                is_callback: target.is_none() && !instruction.is_ip_rel_memory_operand(),
                runs_pending_watcher: passes_loop
                    && values.get(Register::RDX) == Value::Constant(POLLOUT),
            }
        })
    }

    /// Each branch on the list of closing handles just taken from the loop, with the instruction
    /// that it leads to when the list is not empty.
    pub fn closing_branches(&self) -> impl Iterator<Item = (usize, usize)> {
        self.reached().filter_map(|(index, branch, values)| {
            let not_empty = match branch.mnemonic() {
                Mnemonic::Je => index + 1,
                Mnemonic::Jne => index_of(&self.code, branch.near_branch_target())?,
                _ => return None,
            };
            let is_store = |earlier: &&Instruction| {
                earlier.mnemonic() == Mnemonic::Mov && earlier.op0_kind() == OpKind::Memory
            };
            let test =
                self.code[..index].iter().rev().take(4).find(|earlier| !is_store(earlier))?;
            let tests_list = test.mnemonic() == Mnemonic::Test
                && test.op0_register() == test.op1_register()
                && values.get(test.op0_register()) == Value::TakenClosingList;
            // The kernel refuses to probe the long no-ops that align a loop.
            tests_list.then_some((index, self.past_padding(not_empty)?))
        })
    }

    fn reached(&self) -> impl Iterator<Item = (usize, &Instruction, &Values)> {
        let all = self.code.iter().zip(&self.values).enumerate();
        all.filter_map(|(index, (it, values))| Some((index, it, values.as_ref()?)))
    }

    /// Ends because a register's value at an instruction can only change to `Unknown`.
    fn follow_values(&mut self) {
        let mut at_entry = Values([Value::Unknown; 16]);
        at_entry.set(Register::RDI, Value::Loop(0));
        self.values[0] = Some(at_entry);
        let (mut work, mut info) = (vec![0], InstructionInfoFactory::new());
        while let Some(index) = work.pop() {
            let Some(before) = self.values[index] else { continue };
            let after = before.after(&self.code[index], &mut info);
            for &next in &self.successors[index] {
                let joined =
                    Some(self.values[next].map_or(after, |known| known.common_with(&after)));
                if self.values[next] != joined {
                    self.values[next] = joined;
                    work.push(next);
                }
            }
        }
    }
}

impl Values {
    fn get(&self, register: Register) -> Value {
        if register.is_gpr64() { self.0[register.number()] } else { Value::Unknown }
    }

    fn set(&mut self, register: Register, value: Value) {
        if register.is_gpr() {
            self.0[register.full_register().number()] = value;
        }
    }

    fn common_with(&self, other: &Self) -> Self {
        let common = |n: usize| if self.0[n] == other.0[n] { self.0[n] } else { Value::Unknown };
        Self(std::array::from_fn(common))
    }

    fn loop_field(&self, instruction: &Instruction) -> Option<u64> {
        let Value::Loop(offset) = self.get(instruction.memory_base()) else { return None };
        let is_plain = instruction.memory_index() == Register::None && !is_padding(instruction);
        is_plain.then(|| offset.wrapping_add(instruction.memory_displacement64()))
    }

    fn after(&self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> Self {
        let mut after = *self;
        for used in info.info(instruction).used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                after.set(used.register(), Value::Unknown);
            }
        }
        let (into, field) = (instruction.op0_register(), self.loop_field(instruction));
        let is_closing_list = field == Some(fields::CLOSING_HANDLES);
        let value = match instruction.mnemonic() {
            Mnemonic::Call => {
                CALLER_SAVED.into_iter().for_each(|register| after.set(register, Value::Unknown));
                None
            }
            Mnemonic::Mov if is_closing_list && instruction.op0_kind() == OpKind::Memory => {
                after.0 = after.0.map(|value| {
                    if value == Value::ClosingList { Value::TakenClosingList } else { value }
                });
                None
            }
            Mnemonic::Mov if is_closing_list => Some(Value::ClosingList),
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Register => {
                Some(self.get(instruction.op1_register()))
            }
            Mnemonic::Lea if field.is_some() => field.map(Value::Loop),
            Mnemonic::Add => match (self.get(into), instruction.try_immediate(1).ok()) {
                (Value::Loop(offset), Some(more)) => Some(Value::Loop(offset.wrapping_add(more))),
                _ => None,
            },
            _ => loaded_constant(instruction).map(Value::Constant),
        };
        if let Some(value) = value.filter(|value| {
            into.is_gpr64() || into.is_gpr32() && matches!(value, Value::Constant(_))
        }) {
            after.set(into, value);
        }
        after
    }
}

/// The bounds of the function that starts at `address`.
pub fn bounds(elf: &Elf, address: u64) -> Option<Range<u64>> {
    let by_symbol = || {
        let (_, symbol) = elf.symbol_at(address)?;
        Some(symbol.address..symbol.address.saturating_add(symbol.size))
    };
    elf.function_at(address).or_else(by_symbol).filter(|function| function.start == address)
}

fn successors(code: &[Instruction], range: &Range<u64>) -> Option<Vec<Vec<usize>>> {
    let mut successors = vec![Vec::new(); code.len()];
    let mut is_target = vec![false; code.len()];
    let mut switches = Vec::new();
    for (index, instruction) in code.iter().enumerate() {
        let (falls_through, jumps) = match instruction.flow_control() {
            FlowControl::ConditionalBranch => (true, true),
            FlowControl::UnconditionalBranch => (false, true),
            FlowControl::IndirectBranch => {
                switches.extend((!instruction.is_ip_rel_memory_operand()).then_some(index));
                (false, false)
            }
            FlowControl::Return | FlowControl::Exception | FlowControl::Interrupt => (false, false),
            FlowControl::Call | FlowControl::IndirectCall => {
                (!sets_up_failed_assertion(&code[..index]), false)
            }
            _ => (true, false),
        };
        if falls_through && index + 1 < code.len() {
            successors[index].push(index + 1);
        }
        if jumps && range.contains(&instruction.near_branch_target()) {
            let target = index_of(code, instruction.near_branch_target())?;
            successors[index].push(target);
            is_target[target] = true;
        }
    }

    // The cases of a `switch` are the code that nothing else leads to.
    let (mut cases, mut has_way_in) = (Vec::new(), true);
    for (index, instruction) in code.iter().enumerate() {
        has_way_in |= is_target[index];
        if !has_way_in && !is_padding(instruction) {
            cases.push(index);
            has_way_in = true;
        }
        has_way_in &= successors[index].contains(&(index + 1));
    }
    if switches.len() * cases.len() > MAX_SWITCH_EDGES {
        return None;
    }
    switches.into_iter().for_each(|switch| successors[switch].clone_from(&cases));
    Some(successors)
}

/// Whether the code ends by loading four constant arguments, as for `__assert_fail`. That call does
/// not return, and what follows it may belong to any other part of the function.
fn sets_up_failed_assertion(code: &[Instruction]) -> bool {
    let Some(last) = code.last_chunk::<4>() else { return false };
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX].iter().all(|&argument| {
        let mut loads = last.iter().filter(|it| loaded_constant(it).is_some());
        loads.any(|load| load.op0_register().full_register() == argument)
    })
}

/// The number or address that an instruction puts in a register.
fn loaded_constant(load: &Instruction) -> Option<u64> {
    match load.mnemonic() {
        Mnemonic::Lea if load.is_ip_rel_memory_operand() => Some(load.ip_rel_memory_address()),
        Mnemonic::Mov if load.op0_kind() == OpKind::Register => load.try_immediate(1).ok(),
        _ => None,
    }
}

fn index_of(code: &[Instruction], address: u64) -> Option<usize> {
    code.binary_search_by_key(&address, Instruction::ip).ok()
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64 | Mnemonic::Int3)
}
