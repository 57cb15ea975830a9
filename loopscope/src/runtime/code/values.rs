//! What the registers of a function hold, as far as that is the same on every path.

use crate::cpu::{Cpu, Effect, Instruction, Register, Sum};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Constant(u64),
    /// The function's first argument plus an offset.
    Argument(u64),
    /// The word at this offset in the first argument.
    Field(u64),
    /// The same once the field has been overwritten, or a word reached from that: a list that is
    /// being run, not just looked at.
    Taken(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Values {
    registers: [Value; 32],
    /// Where in its frame the function keeps a copy of its first argument.
    copy: Option<Sum>,
}

impl Values {
    pub(super) fn at_entry(cpu: &Cpu) -> Self {
        let mut registers = [Value::Unknown; 32];
        registers[usize::from(cpu.parameters[0].0)] = Value::Argument(0);
        Self { registers, copy: None }
    }

    pub fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register.0)]
    }

    pub fn of(&self, sum: Sum) -> Value {
        let part = |register: Option<_>| register.map_or(Value::Constant(0), |it| self.get(it));
        let plus = |a: u64, b: u64| a.wrapping_add(b).wrapping_add(sum.offset);
        match (part(sum.base), part(sum.index)) {
            (Value::Constant(a), Value::Constant(b)) => Value::Constant(plus(a, b)),
            (Value::Argument(a), Value::Constant(b)) | (Value::Constant(a), Value::Argument(b)) => {
                Value::Argument(plus(a, b))
            }
            (same, Value::Constant(0)) if sum.offset == 0 => same,
            _ => Value::Unknown,
        }
    }

    pub(super) fn common_with(&self, other: &Self) -> Self {
        let common = |n: usize| Some(self.registers[n]).filter(|&it| it == other.registers[n]);
        Self {
            registers: std::array::from_fn(|n| common(n).unwrap_or(Value::Unknown)),
            copy: self.copy.filter(|_| self.copy == other.copy),
        }
    }

    pub(super) fn after(&self, cpu: &Cpu, instruction: &Instruction) -> Self {
        let mut after = *self;
        for (number, value) in (0..).zip(&mut after.registers) {
            if instruction.writes(Register(number)) {
                *value = Value::Unknown;
            }
        }
        for effect in instruction.effects() {
            match effect {
                Effect::Store { at, value, .. } => after.store(cpu, self, at, value),
                _ if let Some((into, value)) = self.result_of(effect) => {
                    after.registers[usize::from(into.0)] = value;
                }
                _ => {}
            }
        }
        after.copy.take_if(|it| it.base.is_some_and(|base| instruction.writes(base)));
        after
    }

    fn result_of(&self, effect: Effect) -> Option<(Register, Value)> {
        Some(match effect {
            Effect::Set(into, sum) => (into, self.of(sum)),
            Effect::Insert { into, kept, bits } if let Value::Constant(before) = self.get(into) => {
                (into, Value::Constant(before & kept | bits))
            }
            Effect::Load(into, at) if self.copy == Some(at) => (into, Value::Argument(0)),
            Effect::Load(into, at) => match (self.of(at), self.get(at.base?)) {
                (Value::Argument(offset), _) => (into, Value::Field(offset)),
                (_, taken @ Value::Taken(_)) => (into, taken),
                _ => return None,
            },
            _ => return None,
        })
    }

    fn store(&mut self, cpu: &Cpu, before: &Self, at: Sum, value: Option<Sum>) {
        let is_in_frame = [Some(cpu.sp), Some(cpu.fp)].contains(&at.base) && at.index.is_none();
        if let Value::Argument(offset) = before.of(at) {
            let copies = self.registers.iter_mut().filter(|it| **it == Value::Field(offset));
            copies.for_each(|it| *it = Value::Taken(offset));
        } else if is_in_frame && value.is_some_and(|it| before.of(it) == Value::Argument(0)) {
            self.copy.get_or_insert(at);
        } else {
            self.copy.take_if(|it| *it == at);
        }
    }
}
