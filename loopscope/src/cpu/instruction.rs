//! An instruction of any CPU, as far as the analyses of machine code need it.

/// A general register, by its number in DWARF. That is below 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u16);

impl Register {
    pub(super) fn bit(self) -> u32 {
        1 << self.0
    }
}

/// Up to two whole registers and a number, added with wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum {
    pub base: Option<Register>,
    pub index: Option<Register>,
    pub offset: u64,
}

impl Sum {
    pub fn constant(offset: u64) -> Self {
        Self { base: None, index: None, offset }
    }

    pub fn of(base: Register, offset: i64) -> Self {
        Self { base: Some(base), index: None, offset: offset.cast_unsigned() }
    }
}

/// All effects of one instruction read the registers as they were before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Set(Register, Sum),
    /// Keeps the bits of `kept`, and sets those of `bits`.
    Insert {
        into: Register,
        kept: u64,
        bits: u64,
    },
    /// Of a whole word.
    Load(Register, Sum),
    Store {
        at: Sum,
        value: Option<Sum>,
        bytes: u8,
    },
    /// Any other use of memory.
    Access(Sum),
    /// Compares a register with 0, for a later branch.
    Test(Register),
}

impl Effect {
    pub fn address(&self) -> Option<Sum> {
        match *self {
            Self::Load(_, at) | Self::Store { at, .. } | Self::Access(at) => Some(at),
            Self::Set(..) | Self::Insert { .. } | Self::Test(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Direct(u64),
    /// The word at a fixed address, as in the table of imports.
    Import(u64),
    Register(Register),
    Memory(Option<Sum>),
}

/// A register is named if the branch itself tests it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Zero(Option<Register>),
    NotZero(Option<Register>),
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call(Target),
    Jump(Target),
    Branch(u64, Condition),
    Return,
    /// A trap.
    Stop,
    /// The bytes are no instruction.
    Invalid,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    /// That of the next one.
    pub end: u64,
    pub flow: Flow,
    /// It does nothing that an analysis follows, and the kernel may refuse a uprobe on it.
    pub is_padding: bool,
    /// For a uprobe the kernel emulates it. Any other is single-stepped, at twice the cost.
    pub is_emulated: bool,
    pub(super) effects: [Option<Effect>; 3],
    /// The registers that it may change, with or without an effect that says how.
    pub(super) written: u32,
}

impl Instruction {
    pub fn effects(&self) -> impl Iterator<Item = Effect> + use<> {
        self.effects.into_iter().flatten()
    }

    pub fn writes(&self, register: Register) -> bool {
        self.written & register.bit() != 0
    }

    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call(_))
    }

    /// Of a call or a jump.
    pub fn target(&self) -> Option<Target> {
        match self.flow {
            Flow::Call(target) | Flow::Jump(target) => Some(target),
            _ => None,
        }
    }
}
