//! A function's control flow, the fields of its first argument that it touches, and its calls.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Value, Values};
use crate::cpu::{Condition, Cpu, Effect, Flow, Instruction, Target};
use crate::process::Elf;

const MAX_FUNCTION: u64 = 32 << 10;
const MAX_SWITCH_EDGES: usize = 4096;
const TABLE_BYTES: u64 = 4096;
/// A branch is this near to its test, and a call to the loading of its constant arguments.
const NEAR: usize = 8;

pub struct Call {
    pub index: usize,
    pub address: u64,
    pub return_address: u64,
    /// The callee of a direct call.
    pub target: Option<u64>,
    /// Through a pointer in a register or a struct, and not in the table of imports.
    pub is_callback: bool,
    pub arguments: [Value; 4],
}

/// A decoded function. Instructions are known by their index.
pub struct Function {
    pub cpu: &'static Cpu,
    code: Vec<Instruction>,
    successors: Vec<Vec<usize>>,
    /// Before each instruction; `None` where no path leads.
    values: Vec<Option<Values>>,
}

impl Function {
    pub fn named(elf: &Elf, name: &str) -> Option<Self> {
        Self::at(elf, elf.symbol(name)?.address)
    }

    /// Fails unless a function starts there and all of it decodes, with every jump landing on an
    /// instruction.
    pub fn at(elf: &Elf, address: u64) -> Option<Self> {
        let (cpu, range) = (elf.cpu()?, &bounds(elf, address)?);
        let len = range.end.checked_sub(range.start).filter(|&len| len <= MAX_FUNCTION)?;
        let code: Vec<_> = (cpu.decode)(&elf.read(range.start, len as usize)?, address).collect();
        if code.is_empty() || code.iter().any(|it| it.flow == Flow::Invalid) {
            return None;
        }
        let successors = successors(cpu, &code, range)?;
        let mut function = Self { cpu, successors, values: vec![None; code.len()], code };
        function.follow_values(elf);
        Some(function)
    }

    pub fn code(&self) -> &[Instruction] {
        &self.code
    }

    pub fn successors(&self) -> &[Vec<usize>] {
        &self.successors
    }

    /// The first instruction that does anything.
    pub fn entry(&self) -> u64 {
        self.code[self.past_padding(0).unwrap_or(0)].address
    }

    pub fn past_padding(&self, from: usize) -> Option<usize> {
        (from..self.code.len()).find(|&index| !self.code[index].is_padding)
    }

    pub fn returns(&self) -> impl Iterator<Item = u64> {
        self.code.iter().filter(|it| it.flow == Flow::Return).map(|it| it.address)
    }

    /// The result of a function that only returns a constant.
    pub fn constant_result(&self) -> Option<u64> {
        let (_, _, values) = self.reached().find(|(_, it, _)| it.flow == Flow::Return)?;
        match values.get(self.cpu.result) {
            Value::Constant(result) => Some(result),
            _ => None,
        }
    }

    /// Each effect of the code that can be reached, with the values before it.
    pub fn effects(&self) -> impl Iterator<Item = (Effect, &Values)> {
        self.reached().flat_map(|(_, it, values)| it.effects().map(move |effect| (effect, values)))
    }

    /// The offsets in the first argument that are read, written or pointed to.
    pub fn argument_fields(&self) -> BTreeSet<u64> {
        let field = |(effect, values): (Effect, &Values)| {
            let sum = if let Effect::Set(_, sum) = effect { sum } else { effect.address()? };
            if let Value::Argument(offset) = values.of(sum) { Some(offset) } else { None }
        };
        self.effects().filter_map(field).collect()
    }

    /// The constants that it puts in registers, among them every address that it passes on.
    pub fn constants(&self) -> BTreeSet<u64> {
        let constant = |(effect, values): (Effect, &Values)| match effect {
            Effect::Set(_, sum) if let Value::Constant(it) = values.of(sum) => Some(it),
            _ => None,
        };
        self.effects().filter_map(constant).collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = Call> {
        self.reached().filter_map(|(index, instruction, values)| {
            let Flow::Call(target) = instruction.flow else { return None };
            Some(Call {
                index,
                address: instruction.address,
                return_address: instruction.end,
                target: if let Target::Direct(target) = target { Some(target) } else { None },
                is_callback: matches!(target, Target::Register(_) | Target::Memory(_)),
                arguments: self.cpu.parameters.map(|it| values.get(it)),
            })
        })
    }

    /// The targets of direct calls and jumps, outside the function.
    pub fn callees(&self) -> BTreeSet<u64> {
        let outside = |it: &Instruction| match it.target()? {
            Target::Direct(target) => index_of(&self.code, target).is_none().then_some(target),
            _ => None,
        };
        self.code.iter().filter_map(outside).collect()
    }

    /// Each branch on whether `value` is 0, with the instruction that it leads to when it is not.
    pub fn branches_on(&self, value: Value) -> impl Iterator<Item = (usize, usize)> {
        self.reached().filter_map(move |(index, branch, values)| {
            let (tested, not_zero) = match branch.flow {
                Flow::Branch(_, Condition::Zero(tested)) => (tested, index + 1),
                Flow::Branch(to, Condition::NotZero(tested)) => (tested, index_of(&self.code, to)?),
                _ => return None,
            };
            let tested = tested.or_else(|| {
                let earlier = self.code[..index].iter().rev().take(NEAR);
                let mut firsts = earlier.map(|it| it.effects().next());
                match firsts.find(|it| !matches!(it, Some(Effect::Store { .. })))?? {
                    Effect::Test(register) => Some(register),
                    _ => None,
                }
            })?;
            // The kernel refuses to probe the long no-ops that align a loop.
            (values.get(tested) == value).then_some((index, self.past_padding(not_zero)?))
        })
    }

    fn reached(&self) -> impl Iterator<Item = (usize, &Instruction, &Values)> {
        let all = self.code.iter().zip(&self.values).enumerate();
        all.filter_map(|(index, (it, values))| Some((index, it, values.as_ref()?)))
    }

    /// Where a `switch` leads, if it adds a table's address to one of that table's 32-bit entries.
    fn jump_table(&self, elf: &Elf, jump: usize, values: &Values) -> Vec<usize> {
        let table = self.code[..jump].last().and_then(|it| match it.effects().next()? {
            Effect::Set(_, sum) if let Value::Constant(table) = values.get(sum.index?) => {
                Some(table)
            }
            _ => None,
        });
        let (Some(table), Some(bytes)) = (table, table.and_then(|it| elf.code(it, TABLE_BYTES)))
        else {
            return Vec::new();
        };
        let target = |entry: &[u8; 4]| table.wrapping_add_signed(i32::from_le_bytes(*entry).into());
        bytes.as_chunks().0.iter().map_while(|it| index_of(&self.code, target(it))).collect()
    }

    /// Ends because a register's value at an instruction can only change to `Unknown`.
    fn follow_values(&mut self, elf: &Elf) {
        let all_cases = self.successors.clone();
        self.values[0] = Some(Values::at_entry(self.cpu));
        let mut work = BTreeSet::from([0]);
        while let Some(index) = work.pop_first() {
            let Some(before) = self.values[index] else { continue };
            let after = before.after(self.cpu, &self.code[index]);
            if matches!(self.code[index].flow, Flow::Jump(Target::Register(_))) {
                let listed = self.jump_table(elf, index, &before);
                self.successors[index].clone_from(&all_cases[index]);
                self.successors[index].retain(|it| listed.is_empty() || listed.contains(it));
            }
            for &next in &self.successors[index] {
                let joined =
                    Some(self.values[next].map_or(after, |known| known.common_with(&after)));
                if self.values[next] != joined {
                    self.values[next] = joined;
                    work.insert(next);
                }
            }
        }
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

fn successors(cpu: &Cpu, code: &[Instruction], range: &Range<u64>) -> Option<Vec<Vec<usize>>> {
    let mut successors = vec![Vec::new(); code.len()];
    let mut is_target = vec![false; code.len()];
    let mut switches = Vec::new();
    for (index, instruction) in code.iter().enumerate() {
        let (falls_through, to) = match instruction.flow {
            Flow::Next => (true, None),
            Flow::Call(_) => (!sets_up_failed_assertion(cpu, &code[..index]), None),
            Flow::Branch(to, _) => (true, Some(to)),
            Flow::Jump(Target::Direct(to)) => (false, Some(to)),
            Flow::Jump(Target::Register(_) | Target::Memory(_)) => {
                switches.push(index);
                (false, None)
            }
            Flow::Jump(Target::Import(_)) | Flow::Return | Flow::Stop | Flow::Invalid => {
                (false, None)
            }
        };
        if falls_through && index + 1 < code.len() {
            successors[index].push(index + 1);
        }
        if let Some(to) = to.filter(|to| range.contains(to)) {
            let target = index_of(code, to)?;
            successors[index].push(target);
            is_target[target] = true;
        }
    }

    // The cases of a `switch` are the code that nothing else leads to.
    let (mut cases, mut has_way_in) = (Vec::new(), true);
    for (index, instruction) in code.iter().enumerate() {
        has_way_in |= is_target[index];
        if !has_way_in && !instruction.is_padding {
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

/// Whether the code ends by loading four constant arguments, as for `__assert_fail`: three texts and
/// a line. That call does not return, and what follows it may belong to any other part of the
/// function.
fn sets_up_failed_assertion(cpu: &Cpu, code: &[Instruction]) -> bool {
    let len = code.iter().rev().take(2 * NEAR).take_while(|it| it.flow == Flow::Next).count();
    let last = code[code.len() - len..].iter();
    let values = last.fold(Values::at_entry(cpu), |values, it| values.after(cpu, it));
    cpu.parameters.iter().all(|&it| matches!(values.get(it), Value::Constant(1..)))
}

fn index_of(code: &[Instruction], address: u64) -> Option<usize> {
    code.binary_search_by_key(&address, |it| it.address).ok()
}
