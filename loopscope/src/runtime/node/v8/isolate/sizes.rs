//! The size of the old generation, its limit, and what the last major collection left of it.

use std::collections::{BTreeMap, BTreeSet};

use super::{from, pointers_in};
use crate::process::{Elf, Memory};
use crate::record::Heap;
use crate::runtime::code::{field_of_getter, offsets_in};
use crate::runtime::libuv::mutex_growth;
use crate::stack::blocks::Blocks;
use crate::stack::survey::Survey;

// In a space.
const SPACE_HEAP: u64 = 8;
const SPACE_ID: u64 = 16;
const SPACE_COMMITTED: u64 = 24;
const MOST_SPACES: u32 = 16;
/// A space's `Size` and `SizeOfObjects` are among so many of its first methods.
const METHODS: usize = 8;
/// The heap has its array of spaces within this many bytes.
const SEARCHED_BYTES: u64 = 1024;
const PAGE_BYTES: u64 = 256 << 10;
const LIMITS: std::ops::Range<u64> = 1 << 20..1 << 44;

/// A function that reads the limit, and one that uses the size after a major collection.
const OF_LIMIT: [&str; 2] =
    ["_ZNK2v88internal4Heap11MaxReservedEv", "_ZN2v88internal4Heap11MaxReservedEv"];
const OF_LIVE: [&str; 2] =
    ["_ZNK2v88internal10HeapLimits19PromotedSinceLastGCEm", "_ZN2v88internal4Heap11MarkCompactEv"];

/// What no type tells.
struct Known {
    /// The ids of the young generation's two spaces.
    young: [u32; 2],
    /// Where the heap points to the object with the two figures, if it does not have them itself.
    /// That moves from one release to the next, so it serves only a stripped build.
    holder: Option<u64>,
    limit: u64,
    live: u64,
    /// How many mutexes lie before `live`.
    mutexes: u64,
}

impl Known {
    fn of(major: u32) -> Option<Self> {
        let (young, holder, limit, live, mutexes) = match major {
            10 => ([7, 6], None, 0xe0, 0xa18, 1),
            11 => ([1, 5], None, 0xe0, 0x9f0, 1),
            12 => ([1, 6], None, 0x48, 0x810, 2),
            13 => ([1, 7], None, 0x50, 0x850, 0),
            14 => ([1, 7], Some(0x7c8), 0x30, 0x48, 0),
            _ => return None,
        };
        Some(Self { young, holder, limit, live, mutexes })
    }
}

/// The addresses of the figures.
pub struct Sizes {
    heap: u64,
    /// Each space of the old generation, and the offset of its size.
    spaces: Vec<(u64, u64)>,
    limit: u64,
    live: Option<u64>,
}

impl Sizes {
    pub fn find(survey: &Survey, v8: &Elf, major: u32, heap: u64, uv_loop: u64) -> Option<Self> {
        let (memory, known) = (&Blocks::of_heap(survey.live), Known::of(major)?);
        let used_by = |names: &[&str]| names.iter().find_map(|it| offsets_in(v8, it));
        let of_limit = used_by(&OF_LIMIT);
        let holder_at = |at: u64| {
            let holder = memory.word(heap.checked_add(at)?)?;
            let limit = memory.word(holder.checked_add(known.limit)?)?;
            (memory.word(holder)? == heap && is_limit(&limit)).then_some(holder)
        };
        let holder = match known.holder {
            Some(at) => of_limit.clone().unwrap_or([at].into()).into_iter().find_map(holder_at)?,
            None => heap,
        };
        // A stripped build has only the checks on the values.
        let checked = |used: Option<BTreeSet<u64>>, offset| {
            used.is_none_or(|it| it.contains(&offset)).then(|| holder.wrapping_add(offset))
        };
        let size_of = |space| {
            let methods = memory.words(memory.word(space)?, 8 * METHODS)?.into_iter();
            let mut fields = (methods.filter_map(|it| survey.modules.at(it)))
                .filter_map(|(module, address)| field_of_getter(&module.elf, address));
            Some((space, fields.rfind(|&it| it != SPACE_COMMITTED)?))
        };
        let is_old = |(id, _): &(u32, u64)| *id != 0 && !known.young.contains(id);
        let spaces = spaces(memory, heap).into_iter().filter(is_old).map(|(_, it)| size_of(it));
        Some(Self {
            heap,
            spaces: spaces.collect::<Option<Vec<_>>>().filter(|it| it.len() >= 4)?,
            limit: checked(of_limit, known.limit)?,
            live: checked(
                used_by(&OF_LIVE),
                known.live + known.mutexes * mutex_growth(memory, uv_loop)?,
            ),
        })
    }

    pub fn read(&self, memory: &dyn Memory) -> Option<Heap> {
        let mut used_bytes = 0_u64;
        for &(space, size) in &self.spaces {
            let words = memory.words(space, size.checked_add(8)?.try_into().ok()?)?;
            let word = |offset: u64| words.get(offset as usize / 8).copied();
            // A collection changes the two at different moments.
            let most = word(SPACE_COMMITTED)?.saturating_add(64 * PAGE_BYTES);
            (word(SPACE_HEAP)? == self.heap && word(size)? <= most).then_some(())?;
            used_bytes = used_bytes.checked_add(word(size)?)?;
        }
        let limit_bytes = memory.word(self.limit).filter(is_limit)?;
        // It is 0 before the first such collection, and during one.
        let live_bytes = self.live.and_then(|at| memory.word(at));
        let live_bytes = live_bytes.filter(|it| (PAGE_BYTES..2 * limit_bytes).contains(it));
        Some(Heap { used_bytes, limit_bytes, live_bytes, ..Heap::default() })
    }
}

fn is_limit(bytes: &u64) -> bool {
    LIMITS.contains(bytes) && bytes.is_multiple_of(PAGE_BYTES)
}

/// By their ids. Each points back to the heap, which has them in an array at those indices.
fn spaces(memory: &dyn Memory, heap: u64) -> Vec<(u32, u64)> {
    let mut arrays = BTreeMap::<u64, Vec<_>>::new();
    for (at, space) in pointers_in(memory, from(heap, SEARCHED_BYTES)) {
        if memory.word(space + SPACE_HEAP) == Some(heap)
            && let Some(id) = memory.u32(space + SPACE_ID).filter(|&id| id < MOST_SPACES)
        {
            arrays.entry(at.wrapping_sub(8 * u64::from(id))).or_default().push((id, space));
        }
    }
    arrays.into_values().max_by_key(Vec::len).unwrap_or_default()
}
