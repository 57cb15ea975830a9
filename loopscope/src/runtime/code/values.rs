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
pub struct Values([Value; 32]);

impl Values {
    pub(super) fn at_entry(cpu: &Cpu) -> Self {
        let mut values = Self([Value::Unknown; 32]);
        values.0[usize::from(cpu.parameters[0].0)] = Value::Argument(0);
        values
    }

    pub fn get(&self, register: Register) -> Value {
        self.0[usize::from(register.0)]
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
        let common = |n: usize| if self.0[n] == other.0[n] { self.0[n] } else { Value::Unknown };
        Self(std::array::from_fn(common))
    }

    pub(super) fn after(&self, instruction: &Instruction) -> Self {
        let kept =
            |n| if instruction.writes(Register(n as u16)) { Value::Unknown } else { self.0[n] };
        let mut after = std::array::from_fn(kept);
        for effect in instruction.effects() {
            let (into, value) = match effect {
                Effect::Set(into, sum) => (into, self.of(sum)),
                Effect::Insert { into, kept, bits } => match self.get(into) {
                    Value::Constant(before) => (into, Value::Constant(before & kept | bits)),
                    _ => continue,
                },
                Effect::Load(into, at) => match (self.of(at), at.base.map(|it| self.get(it))) {
                    (Value::Argument(offset), _) => (into, Value::Field(offset)),
                    (_, Some(taken @ Value::Taken(_))) => (into, taken),
                    _ => continue,
                },
                Effect::Store { at, .. } if let Value::Argument(offset) = self.of(at) => {
                    let taken =
                        |it| if it == Value::Field(offset) { Value::Taken(offset) } else { it };
                    after = after.map(taken);
                    continue;
                }
                _ => continue,
            };
            after[usize::from(into.0)] = value;
        }
        Self(after)
    }
}
