//! Learns the numbers of V8's types from live objects, for a build that does not describe itself, as
//! Deno's does not. The numbers change with each release of V8, and the fields seldom do.
//!
//! An object is taken for what it is only where a chain of fields leads back to it.

use rustc_hash::FxHashSet;

use super::frames::Generated;
use super::heap::{Heap, Tagged};
use super::layout::{Kind, Layout};
use super::{code, function};
use crate::process::Memory;
use crate::stack::blocks::Blocks;
use crate::stack::interpreter::Thread;

const BYTECODE_WRAPPER: u64 = 16;
const MOST_TRIED: usize = 4096;

#[derive(Default)]
pub struct Learner {
    /// The compiled code that had nothing more to show, by the pc in it.
    tried: FxHashSet<u64>,
}

/// Objects, each with what it has been shown to be.
type Lesson = Vec<(Tagged, Kind)>;

impl Learner {
    /// Adds to `layout` what it lacks, and the frames of this thread show.
    pub fn learn(&mut self, layout: &mut Layout, thread: &Thread) {
        if layout.knows(Kind::Wrapper) && layout.knows(Kind::Bytecode) {
            return;
        }
        if self.tried.len() >= MOST_TRIED {
            self.tried.clear();
        }
        let heap = &Heap::new(layout, Blocks::of_heap(thread.live));
        let mut lesson = Lesson::new();
        for (depth, machine) in thread.frames.iter().enumerate() {
            let frame = Generated { thread, heap, machine, depth };
            if !layout.knows(Kind::Bytecode) {
                lesson.extend(
                    frame.candidates().find_map(|it| of_function(heap, it)).unwrap_or_default(),
                );
            }
            let pc = machine.at.pc;
            if thread.modules.may_be_compiled(pc) && self.tried.insert(pc) {
                lesson.extend(of_code(heap, pc).into_iter().flatten());
            }
        }
        let typed = lesson.into_iter().filter_map(|(it, kind)| Some((heap.type_number(it)?, kind)));
        Vec::from_iter(typed).into_iter().for_each(|(number, kind)| layout.learn(number, kind));
    }
}

/// A script lists its functions by their numbers.
fn of_function(heap: &Heap, shared: Tagged) -> Option<Lesson> {
    let layout = heap.layout;
    let (script, id) =
        (heap.field(shared, layout.shared_script)?, heap.u32(shared, layout.shared_id)?);
    let list = heap.field(script, layout.script_functions)?;
    (heap.unchecked_element(list, id.into())? == shared).then_some(())?;
    let mut data = heap.field(shared, function::SHARED_DATA)?;
    if instructions_of(heap, data).is_some() {
        data = heap.field(data, layout.code_data)?;
    }
    // Only a function that has bytecode is sure to have its ScopeInfo.
    (heap.field(heap.field(data, BYTECODE_WRAPPER)?, 8)? == data).then_some(())?;
    Some(vec![
        (heap.field(shared, 0)?, Kind::Map),
        (shared, Kind::Shared),
        (script, Kind::Script),
        (list, Kind::Elements),
        (heap.field(shared, layout.shared_name)?, Kind::ScopeInfo),
        (data, Kind::Bytecode),
        // Its table of exception handlers.
        (heap.field(data, layout.bytecode_positions + 8)?, Kind::Bytes),
    ])
}

/// A Code and its instructions point to each other.
fn instructions_of(heap: &Heap, code: Tagged) -> Option<Tagged> {
    let instructions = heap.field(code, code::CODE_INSTRUCTIONS)?;
    (heap.field(instructions, code::INSTRUCTIONS_CODE)? == code).then_some(instructions)
}

fn of_code(heap: &Heap, pc: u64) -> Option<Lesson> {
    let layout = heap.layout;
    let (header, code) = code::headers_before(heap, pc).find_map(|(_, header)| {
        let code =
            heap.type_number(header).and_then(|_| heap.field(header, code::INSTRUCTIONS_CODE))?;
        (instructions_of(heap, code)? == header).then_some((header, code))
    })?;
    let mut lesson =
        vec![(heap.field(code, 0)?, Kind::Map), (header, Kind::Instructions), (code, Kind::Code)];
    let optimised = || {
        let kind = u64::from(heap.memory.u32(code.at(layout.code_flags))? & 15);
        let data = heap.field(code, layout.code_data).filter(|_| kind > layout.baseline_kind)?;
        let wrapper = heap.unchecked_element(data, layout.deopt_inlinings - 1)?;
        of_function(heap, heap.field(wrapper, 8)?)?;
        let literals = heap.unchecked_element(data, layout.deopt_literals)?;
        Some([(data, Kind::Elements), (literals, Kind::Elements), (wrapper, Kind::Wrapper)])
    };
    lesson.extend(optimised().into_iter().flatten());
    Some(lesson)
}
