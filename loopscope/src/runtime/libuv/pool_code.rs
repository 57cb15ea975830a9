//! What the search for the thread pool asks of a function's instructions.

use std::collections::BTreeSet;

use loopscope_common::pool::WORK_LINK;

use crate::cpu::{Effect, Flow, Register, Sum, Target};
use crate::runtime::code::{Function, Value};

/// The instructions that belong to a call are this near to it.
const NEAR: usize = 4;

/// `w->work(w)`, and an instruction on each side that runs exactly when it does.
pub struct WorkCall {
    pub before: u64,
    pub after: u64,
    pub return_address: u64,
    /// At both, this holds the address of the link in `w`.
    pub register: Register,
}

/// The 32-bit statics that it sets to a constant.
pub fn statics_set_to(function: &Function, constant: u64) -> BTreeSet<u64> {
    statics_stored(function, |bytes, _, value| (bytes, value) == (4, Value::Constant(constant)))
}

/// The statics that it sets from a 64-bit register.
pub fn pointers_stored(function: &Function) -> BTreeSet<u64> {
    statics_stored(function, |bytes, source, _| bytes == 8 && source.base.is_some())
}

fn statics_stored(function: &Function, wanted: impl Fn(u8, Sum, Value) -> bool) -> BTreeSet<u64> {
    let stores = function.effects().filter_map(|(effect, values)| {
        let Effect::Store { at, value: Some(source), bytes } = effect else { return None };
        let Value::Constant(address) = values.of(at) else { return None };
        wanted(bytes, source, values.of(source)).then_some(address)
    });
    stores.collect()
}

/// The first instruction that the kernel emulates, if the second argument lasts until then.
pub fn cheap_entry(function: &Function) -> u64 {
    let mut opening = function.code().iter().take_while(|it| {
        matches!(it.flow, Flow::Next | Flow::Branch(..)) && !it.writes(function.cpu.parameters[1])
    });
    let cheap = opening.find(|it| it.is_emulated && it.flow == Flow::Next);
    cheap.map_or(function.entry(), |it| it.address)
}

/// The function's one callback, if it is made through the link of a `struct uv__work`.
pub fn work_call(function: &Function) -> Option<WorkCall> {
    let (code, successors) = (function.code(), function.successors());
    let mut callbacks = function.calls().filter(|call| call.is_callback);
    let index = callbacks.next().filter(|_| callbacks.next().is_none())?.index;
    // Whether one instruction always leads to the next, and nothing else does.
    let is_straight = |from: &usize| {
        let ways_in = successors.iter().flatten().filter(|&&to| to == from + 1);
        successors[*from] == [from + 1] && ways_in.count() == 1
    };
    let earlier = |than: usize| (0..than).rev().take(NEAR).take_while(is_straight);
    let last_set = |register, than| {
        let at = earlier(than).find(|&at| code[at].writes(register))?;
        code[at].effects().find_map(|effect| match effect {
            Effect::Set(into, sum) | Effect::Load(into, sum) if into == register => {
                Some((at, sum, matches!(effect, Effect::Load(..))))
            }
            _ => None,
        })
    };

    let (mut since, pointer) = match code[index].target()? {
        Target::Memory(pointer) => (index, pointer?),
        Target::Register(it) => last_set(it, index).filter(|it| it.2).map(|it| (it.0, it.1))?,
        Target::Direct(_) | Target::Import(_) => return None,
    };
    let mut register = pointer.base.filter(|&it| pointer == Sum::of(it, -(WORK_LINK as i64)))?;
    // A load may move its base, which is then a copy.
    if code[since].writes(register) {
        let (at, copy, is_load) = last_set(register, since)?;
        (since, register) = (at, copy.base.filter(|&it| !is_load && copy == Sum::of(it, 0))?);
    }
    code[since..=index].iter().all(|it| !it.writes(register)).then_some(())?;

    let keeps_it = |at: &usize| !code[*at].writes(register);
    let is_cheap = |at: &usize| code[*at].is_call() && code[*at].is_emulated;
    let before = earlier(index).take_while(keeps_it).find(is_cheap);
    let later = (index..).take(NEAR).take_while(|it| is_straight(it) && keeps_it(it));
    let mut later = later.map(|from| from + 1);
    let after = later.clone().find(is_cheap).or_else(|| later.next())?;
    Some(WorkCall {
        before: code[before.unwrap_or(index)].address,
        after: code[after].address,
        return_address: code[index].end,
        register,
    })
}
