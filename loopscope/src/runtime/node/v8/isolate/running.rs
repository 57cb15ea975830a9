//! Finds the JavaScript frames of a running thread without its registers.
//!
//! The isolate points into the entry frame through which native code last called JavaScript. Each
//! frame inside that holds its caller's frame pointer, so the longest chain of them is the stack.
//! Its innermost frames may be of calls that have just returned. While JavaScript is calling native
//! code the isolate points to the innermost frame too, and the stack is exact.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::ops::Range;

use loopscope_common::wire::SavedFrame;

use super::super::callback::{ENTRY_LAST_EXIT, ENTRY_MARKERS};
use super::super::code::{Code, Tier};
use super::super::frames::{FUNCTION, MARKER, is_marker};
use super::super::function::script_of;
use super::super::heap::{Heap, Tagged};
use super::super::layout::Kind;
use super::Isolate;
use crate::process::Memory;
use crate::stack::Registers;
use crate::stack::capture::Capture;
use crate::stack::native::return_address;
use crate::stack::survey::Survey;

/// The isolate's words on its thread lie within this many bytes.
const ISOLATE_BYTES: usize = 0x5000;
/// From the handler in an entry frame to that frame's pointer.
const HANDLER_BYTES: u64 = 160;
/// V8 lets a main thread use no more of its stack.
const STACK_BYTES: u64 = 1 << 20;
const MOST_CHECKED: usize = 16;
/// In no binary, so it is taken for compiled code that cannot be found.
const UNKNOWN_PC: u64 = 4096;

/// The top of a stack at one moment.
struct StackCopy {
    base: u64,
    bytes: Vec<u8>,
}

impl Memory for StackCopy {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let from = usize::try_from(address.checked_sub(self.base)?).ok()?;
        into.copy_from_slice(self.bytes.get(from..)?.get(..into.len())?);
        Some(())
    }
}

struct Search<'a> {
    survey: &'a Survey<'a>,
    heap: &'a Heap<'a>,
    stack: StackCopy,
}

/// `None` if the thread is not in JavaScript, or has left it meanwhile.
pub fn capture(
    survey: &Survey,
    heap: &Heap,
    isolate: &Isolate,
    of: &Range<u64>,
) -> Option<Capture> {
    let base = of.end.saturating_sub(STACK_BYTES).max(of.start);
    let marks = || {
        let words = survey.live.words(isolate.address, ISOLATE_BYTES)?.into_iter();
        Some(BTreeSet::from_iter(words.filter(|it| (base..of.end).contains(it) && it % 8 == 0)))
    };
    let (before, bytes) = (marks()?, survey.live.bytes(base, (of.end - base) as usize)?);
    let (marks, search) =
        (&before & &marks()?, Search { survey, heap, stack: StackCopy { base, bytes } });

    let is_live = |&fp: &u64| {
        search.is_entry(fp) && search.outward(fp).last().is_some_and(|root| marks.contains(&root))
    };
    let entry = marks.iter().find_map(|&it| (it..it + HANDLER_BYTES).step_by(8).find(is_live))?;
    let is_exit = |&fp: &u64| search.is_v8s_own(fp) && search.outward(fp).any(|it| it == entry);
    let exit = marks.range(..entry).copied().find(is_exit);
    let (fp, shared) = exit.map(|fp| (fp, Tagged(0))).or_else(|| search.innermost_under(entry))?;

    let sp = fp.checked_sub(SavedFrame::BELOW)?;
    let registers = Registers { pc: UNKNOWN_PC, sp, fp, ..Registers::outside_call() };
    let mut capture = Capture::from_memory(registers, &search.stack)?;
    let words = search.stack.words(sp, size_of::<[u64; 8]>())?.try_into().ok()?;
    (capture.frames, capture.is_asleep) = (vec![SavedFrame { fp, words, shared: shared.0 }], false);
    Some(capture)
}

impl Search<'_> {
    fn slot(&self, fp: u64, below: u64) -> Option<u64> {
        self.stack.word(fp.checked_sub(below)?)
    }

    fn is_entry(&self, fp: u64) -> bool {
        self.slot(fp, MARKER).is_some_and(|it| ENTRY_MARKERS.contains(&it))
            && return_address(fp, &self.stack)
                .is_some_and(|pc| self.survey.modules.at(pc).is_some())
    }

    fn is_v8s_own(&self, fp: u64) -> bool {
        self.slot(fp, MARKER).is_some_and(is_marker) && !self.is_entry(fp)
    }

    /// The frame pointer of the frame that V8 has next to this one.
    fn caller(&self, fp: u64) -> Option<u64> {
        let link =
            if self.is_entry(fp) { self.slot(fp, ENTRY_LAST_EXIT) } else { self.stack.word(fp) };
        let caller = link.filter(|&it| it > fp && it - self.stack.base < STACK_BYTES)?;
        let (modules, pc) = (self.survey.modules, return_address(fp, &self.stack)?);
        (modules.may_be_compiled(pc) || modules.at(pc).is_some()).then_some(caller)
    }

    fn outward(&self, fp: u64) -> impl Iterator<Item = u64> {
        successors(Some(fp), |&it| self.caller(it))
    }

    /// That of a function's frame.
    fn shared(&self, fp: u64) -> Option<Tagged> {
        self.slot(fp, MARKER).filter(|&context| Tagged(context).is_object())?;
        let function = self.heap.moved(Tagged(self.slot(fp, FUNCTION)?));
        self.heap
            .field(self.heap.expect(function, Kind::Function)?, self.heap.layout.function_shared)
    }

    /// The innermost frame of a script's function on the longest chain.
    fn innermost_under(&self, entry: u64) -> Option<(u64, Tagged)> {
        // For each frame: the most functions that lie under it, and the frame that they begin with.
        let mut longest = BTreeMap::<u64, (u32, u64)>::new();
        for fp in (self.stack.base..entry).step_by(8) {
            let Some(caller) = self.stack.word(fp).filter(|&it| it > fp && it <= entry) else {
                continue;
            };
            let is_function = self.caller(fp) == Some(caller) && self.shared(fp).is_some();
            if is_function || (self.is_v8s_own(fp) && self.caller(fp).is_some()) {
                let count = longest.get(&fp).map_or(0, |it| it.0) + u32::from(is_function);
                let known = longest.entry(caller).or_default();
                *known = (count, fp).max(*known);
            }
        }
        let mut chain = Vec::from_iter(successors(Some(entry), |it| Some(longest.get(it)?.1)));
        let checked = chain.len().saturating_sub(MOST_CHECKED).max(1)..chain.len();
        if let Some(left_over) =
            checked.into_iter().find(|&at| !self.may_call(chain[at - 1], chain[at]))
        {
            chain.truncate(left_over);
        }
        let in_script =
            |fp| Some((fp, self.shared(fp).filter(|&it| script_of(self.heap, it).is_some())?));
        chain.into_iter().rev().find_map(in_script)
    }

    /// Not if the callee would return into the compiled code of another function.
    fn may_call(&self, caller: u64, callee: u64) -> bool {
        let pc = return_address(callee, &self.stack)
            .filter(|&pc| self.survey.modules.may_be_compiled(pc));
        let code =
            pc.and_then(|pc| Code::around(self.heap, pc)).filter(|it| it.tier != Tier::Other);
        code.zip(self.shared(caller))
            .is_none_or(|(code, shared)| code.belongs_to(self.heap, shared))
    }
}
