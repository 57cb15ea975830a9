//! Finds what lies behind a loop: Node's Environment, and V8's isolate.
//!
//! ```text
//! uv loop → a check handle, which lies in the Environment ─┬→ Isolate, with its Heap → spaces
//!                                                          └→ Realm → `processTimers` → timer lists
//! ```
//!
//! Offsets differ from build to build, so each object is known by its vtable or by what points back.

pub mod handles;
pub mod running;
mod sizes;
pub mod timers;

use std::ops::Range;

use self::sizes::Sizes;
use crate::process::{Elf, Memory};
use crate::record::{HandleKind, Heap};
use crate::runtime::code::{Function, Value};
use crate::runtime::libuv::first_handles;
use crate::stack::blocks::Blocks;
use crate::stack::survey::Survey;

const ENVIRONMENT: &str = "_ZTVN4node11EnvironmentE";
/// From a vtable's symbol to its first method, which is what an object points to.
const FIRST_METHOD: u64 = 16;
/// No Environment and no Realm is larger.
const OBJECT_BYTES: u64 = 4096;
/// The Environment points to its isolate, and the heap does too, within this many bytes.
const HEAD_BYTES: u64 = 512;
/// Most of its calls are to methods of the heap, which lies in the isolate.
const HEAP_STATISTICS: &str = "_ZN2v87Isolate17GetHeapStatisticsEPNS_14HeapStatisticsE";
const HEAP_OFFSETS: Range<u64> = 0x4000..0x40000;

pub struct Isolate {
    pub uv_loop: u64,
    environment: u64,
    address: u64,
    heap: u64,
    /// Found at the first use.
    sizes: Option<Sizes>,
}

/// The words in a range of addresses that may be pointers, as far as that can be read.
fn pointers_in(memory: &dyn Memory, range: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    let words = range.step_by(8).map_while(|at| Some((at, memory.word(at)?)));
    words.filter(|&(_, word)| word % 8 == 0 && (1 << 16..1 << 56).contains(&word))
}

fn from(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len)
}

fn vtable(survey: &Survey, name: &str) -> Option<u64> {
    survey.modules.find_symbol(name)?.1.checked_add(FIRST_METHOD)
}

fn heap_offset(v8: &Elf) -> Option<u64> {
    let receivers =
        Vec::from_iter(Function::named(v8, HEAP_STATISTICS)?.calls().filter_map(|call| {
            let Value::Argument(offset) = call.arguments[0] else { return None };
            HEAP_OFFSETS.contains(&offset).then_some(offset)
        }));
    receivers
        .iter()
        .copied()
        .max_by_key(|offset| receivers.iter().filter(|&it| it == offset).count())
}

impl Isolate {
    pub fn of(survey: &Survey, v8: &Elf, uv_loop: u64) -> Option<Self> {
        let (memory, wanted) = (&Blocks::of_stack(survey.live), vtable(survey, ENVIRONMENT)?);
        let environment = first_handles(memory, uv_loop, HandleKind::Check).find_map(|handle| {
            let mut before = (0..OBJECT_BYTES).step_by(8).map(|back| handle.wrapping_sub(back));
            before.find(|&at| memory.word(at) == Some(wanted))
        })?;
        let heap_offset = heap_offset(v8)?;
        let (_, address) =
            pointers_in(memory, from(environment, HEAD_BYTES)).find(|&(_, it)| {
                pointers_in(memory, from(it + heap_offset, HEAD_BYTES)).any(|(_, back)| back == it)
            })?;
        Some(Self { uv_loop, environment, address, heap: address + heap_offset, sizes: None })
    }

    /// `None` if the offsets do not check out.
    pub fn heap(&mut self, survey: &Survey, v8: &Elf, major: u32) -> Option<Heap> {
        let known = self.sizes.as_ref().and_then(|it| it.read(survey.live));
        known.or_else(|| {
            self.sizes
                .insert(Sizes::find(survey, v8, major, self.heap, self.uv_loop)?)
                .read(survey.live)
        })
    }

    /// A worker's loop may be where that of an earlier one was.
    pub fn is_still_there(&self, survey: &Survey) -> bool {
        first_handles(survey.live, self.uv_loop, HandleKind::Check).any(|it| self.owns(it))
    }

    /// Whether a handle is one of those that Node keeps for itself.
    fn owns(&self, handle: u64) -> bool {
        from(self.environment, OBJECT_BYTES / 2).contains(&handle)
    }
}
