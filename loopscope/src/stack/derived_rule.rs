//! Works out how to get from a frame to its caller from the code itself, for a C library that has no
//! unwind tables and keeps no frame pointer, as musl is.
//!
//! The paths from the instruction are followed to a return, along with what they do to the stack and
//! frame pointers. A call may never return, and is then followed by unrelated code, so the paths with
//! the fewest calls decide. There is a rule only if those agree, and the unwinder takes a caller from
//! it only if a call ends at that address.

use std::collections::BTreeSet;

use super::frame_rule::{Address, FrameRule, ReturnAddress};
use crate::cpu::{Cpu, Effect, Flow, Instruction, Register, Sum, Target};
use crate::process::Elf;

const MOST_INSTRUCTIONS: usize = 4096;
/// So many instructions are read at a time, in the bytes that they may take.
const BLOCK: (usize, u64) = (16, 256);
const MOST_SAVED: usize = 4;

/// In terms of the registers at the instruction that the rule is for.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    /// A register plus an offset.
    Was(Register, i64),
    /// The word that lay there.
    At(Register, i64),
}

#[derive(Clone)]
struct Path {
    at: u64,
    /// The stack pointer, the frame pointer and the link register, where each is known.
    values: [Option<Value>; 3],
    /// Where the path itself has stored one of those.
    saved: Vec<(Value, Value)>,
    /// The last number that it put in a register, which is how a large frame's size may be given.
    constant: Option<(Register, u64)>,
    /// The stack pointer at its first call.
    called_at: Option<Value>,
    /// It has given up a part of the frame since its last branch or call.
    is_leaving: bool,
}

struct Search<'a> {
    cpu: &'a Cpu,
    elf: &'a Elf,
    seen: BTreeSet<u64>,
    /// The values on each path as it returns.
    returns: Vec<[Option<Value>; 3]>,
    /// The paths that have one call more than those being followed.
    later: Vec<Path>,
    /// Some path could not be followed to its end.
    is_cut: bool,
}

/// With `is_return`, `address` is where a call returns to.
pub fn at(elf: &Elf, address: u64, is_return: bool) -> Option<FrameRule> {
    let cpu = elf.cpu()?;
    let (code, [pc, sp, fp]) = cpu.signal_return;
    if elf.read(address, code.len()).is_some_and(|it| it == code) {
        let slot = |offset| Address::Register(cpu.sp, offset);
        let (pc, fp) = (ReturnAddress::Saved(slot(pc)), Some(slot(fp)));
        return Some(FrameRule::derived(Address::Word(cpu.sp, sp), pc, fp, true));
    }
    let values = [Some(cpu.sp), Some(cpu.fp), cpu.link.filter(|_| !is_return)];
    let values = values.map(|it| Some(Value::Was(it?, 0)));
    let called_at = values[0].filter(|_| is_return);
    let mut paths = vec![Path {
        at: address,
        values,
        saved: Vec::new(),
        constant: None,
        called_at,
        is_leaving: false,
    }];
    let (seen, returns, later) = Default::default();
    let mut search = Search { cpu, elf, seen, returns, later, is_cut: false };
    while let Some(path) = paths.pop() {
        search.follow(path, &mut paths);
        if paths.is_empty() && search.returns.is_empty() {
            paths.append(&mut search.later);
        }
    }
    match &search.returns[..] {
        [first, others @ ..] => search.rule(*first).filter(|_| others.iter().all(|it| it == first)),
        // A C library calls `main`, and a thread's function, through a pointer and never returns.
        [] if is_return && !search.is_cut && search.follows_indirect_call(address) => {
            Some(FrameRule::derived(Address::Register(cpu.sp, 0), ReturnAddress::None, None, false))
        }
        [] => None,
    }
}

impl Search<'_> {
    /// Follows one block of a path, and adds where it goes on to `paths`.
    fn follow(&mut self, mut path: Path, paths: &mut Vec<Path>) {
        let code = self.elf.code(path.at, BLOCK.1).filter(|_| self.seen.len() < MOST_INSTRUCTIONS);
        let Some(code) = code else { return self.is_cut = true };
        let mut is_empty = true;
        for it in (self.cpu.decode)(&code, path.at).take(BLOCK.0) {
            is_empty = false;
            if !self.seen.insert(it.address) {
                return;
            }
            match it.flow {
                Flow::Return => return self.returned(&path),
                Flow::Jump(Target::Direct(to)) => {
                    return paths.push(Path { at: to, is_leaving: false, ..path });
                }
                // A call in place of a return; or else a `switch`, whose cases are not known.
                Flow::Jump(target) if path.is_leaving || matches!(target, Target::Import(_)) => {
                    return self.returned(&path);
                }
                Flow::Jump(_) | Flow::Invalid => return self.is_cut = true,
                Flow::Stop => return,
                Flow::Branch(to, _) => {
                    path.is_leaving = false;
                    paths.push(Path { at: to, ..path.clone() });
                }
                Flow::Call(_) | Flow::Next => {}
            }
            path.step(self.cpu, &it);
            if it.is_call() {
                return self.later.push(Path {
                    called_at: path.called_at.or(path.values[0]),
                    is_leaving: false,
                    ..path
                });
            }
        }
        if is_empty { self.is_cut = true } else { paths.push(path) }
    }

    /// A function has a frame while it makes a call. So a return that gives up none is that of the
    /// function which lies after a call that never returns.
    fn returned(&mut self, path: &Path) {
        let Some(Value::Was(base, now)) = path.values[0] else { return self.is_cut = true };
        // No function returns below the stack pointer that it had, either.
        let least = match path.called_at {
            Some(Value::Was(same, then)) if same == base => then.saturating_add(1).max(0),
            _ => 0,
        };
        if now >= least {
            self.returns.push(path.values);
        }
    }

    fn rule(&self, [sp, fp, link]: [Option<Value>; 3]) -> Option<FrameRule> {
        let Value::Was(base, offset) = sp? else { return None };
        let (offset, pc) = match (self.cpu.link, link) {
            (None, _) => (offset.checked_add(8)?, ReturnAddress::Saved(Address::Cfa(-8))),
            (_, Some(Value::At(base, at))) => {
                (offset, ReturnAddress::Saved(Address::Register(base, at)))
            }
            (Some(own), link) => {
                (link == Some(Value::Was(own, 0))).then_some((offset, ReturnAddress::InLink))?
            }
        };
        let fp = match fp? {
            Value::At(base, at) => Some(Address::Register(base, at)),
            same => (same == Value::Was(self.cpu.fp, 0)).then_some(None)?,
        };
        Some(FrameRule::derived(Address::Register(base, offset), pc, fp, false))
    }

    fn follows_indirect_call(&self, address: u64) -> bool {
        let call_of = |len: u64| {
            let (start, code) = (
                address.checked_sub(len)?,
                self.elf.read(address.checked_sub(len)?, len as usize)?,
            );
            let last = (self.cpu.decode)(&code, start).next().filter(|it| it.end == address)?;
            last.target().filter(|_| last.is_call())
        };
        let calls = Vec::from_iter((2..=7).filter_map(call_of));
        !calls.is_empty() && !calls.iter().any(|it| matches!(it, Target::Direct(_)))
    }
}

impl Path {
    fn step(&mut self, cpu: &Cpu, instruction: &Instruction) {
        let followed = [Some(cpu.sp), Some(cpu.fp), cpu.link];
        let index = |register| followed.iter().position(|&it| it == Some(register));
        let (before, constant) = (self.values, self.constant);
        let of = |sum: Sum| {
            let more = match sum.index {
                Some(index) => constant.filter(|it| it.0 == index)?.1,
                None => 0,
            };
            match (before[index(sum.base?)?]?, sum.offset.wrapping_add(more).cast_signed()) {
                (Value::Was(base, offset), more) => {
                    Some(Value::Was(base, offset.checked_add(more)?))
                }
                (same, more) => (more == 0).then_some(same),
            }
        };
        self.constant.take_if(|it| instruction.writes(it.0));
        for (value, register) in self.values.iter_mut().zip(followed) {
            value.take_if(|_| register.is_some_and(|it| instruction.writes(it)));
        }
        for effect in instruction.effects() {
            match effect {
                Effect::Set(into, sum) if let Some(into) = index(into) => {
                    self.values[into] = of(sum)
                }
                Effect::Set(into, Sum { base: None, index: None, offset }) => {
                    self.constant = Some((into, offset))
                }
                Effect::Load(into, at) if let Some(into) = index(into) => {
                    self.values[into] = of(at).and_then(|at| self.word(at));
                }
                Effect::Store { at, value: Some(value), bytes: 8 }
                    if self.saved.len() < MOST_SAVED =>
                {
                    self.saved.extend(of(at).zip(of(value)));
                }
                _ => {}
            }
        }
        if instruction.writes(cpu.sp) {
            self.is_leaving = !matches!(
                (before[0], self.values[0]),
                (Some(Value::Was(_, then)), Some(Value::Was(_, now))) if now < then
            );
        }
        self.at = instruction.end;
    }

    fn word(&self, at: Value) -> Option<Value> {
        let Value::Was(base, offset) = at else { return None };
        let saved = self.saved.iter().rfind(|it| it.0 == at);
        Some(saved.map_or(Value::At(base, offset), |it| it.1))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::iter::successors;
    use std::ops::Range;

    use super::*;
    use crate::process::fixtures::{arm_libc, output_of};

    /// At each return address in a file's functions, and at some other instructions: how
    /// often the rule is that of the file's own tables, is absent, and is another.
    fn compared_with_tables(elf: &Elf) -> [usize; 3] {
        let (cpu, mut counts) = (elf.cpu().unwrap(), [0; 3]);
        // They begin with `abort`, and have at most some padding between them.
        let next = |it: &Range<u64>| (it.end..it.end + 64).find_map(|at| elf.function_at(at));
        let first = elf.function_at(elf.symbol("abort").unwrap().address);
        for Range { start, end } in successors(first, next) {
            let code = elf.read(start, (end - start) as usize).unwrap();
            for (index, it) in (cpu.decode)(&code, start).enumerate() {
                let is_return = it.is_call();
                let is_chosen = is_return || index % 31 == 0 && !it.is_padding;
                let expected = is_chosen.then(|| FrameRule::at(elf, it.address)?.sizes(cpu));
                let Some(expected) = expected.flatten() else { continue };
                let found = at(elf, if is_return { it.end } else { it.address }, is_return);
                let outcome = match found.and_then(|it| it.sizes(cpu)) {
                    // An epilogue's tables still name the slot of a register that it has restored.
                    Some((size, fp)) if size == expected.0 && (fp == expected.1 || !is_return) => 0,
                    None => 1,
                    Some(_) => 2,
                };
                counts[outcome] += 1;
            }
        }
        counts
    }

    #[test]
    fn the_rules_are_those_of_glibcs_own_tables_in_the_builds_for_arm_and_here() {
        let own = output_of("cc", &["-print-file-name=libc.so.6"]);
        for path in [own.trim().into(), arm_libc()] {
            let elf = Elf::open(File::open(&path).unwrap()).unwrap();
            let [same, absent, other] = compared_with_tables(&elf);
            let figures = format!("{path:?}: {same} the same, {absent} absent, {other} other");
            eprintln!("{figures}");
            // Most that are absent lie on the way to an `abort`.
            assert!(same > 5000 && absent * 6 < same && other * 1000 < same, "{figures}");
        }
    }
}
