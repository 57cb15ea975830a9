//! Knows a wait for the global interpreter lock by the address that is waited on, and finds its holder.
//!
//! The lock begins with the switch interval, its last holder and whether it is held. Its condition
//! variable and its mutex follow.

use super::chain;
use super::heap::Heap;

/// How far into the lock a thread that wants it may wait.
const WAITED_ON: std::ops::Range<u64> = 32..128;
/// In microseconds.
const INTERVALS: std::ops::RangeInclusive<u64> = 1..=3_600_000_000;

/// The state of the thread that holds it, if the futex at this address is the lock's.
pub fn holder(heap: &Heap, futex: u64) -> Option<u64> {
    WAITED_ON.step_by(8).find_map(|back| {
        let [interval, holder, is_held] =
            *heap.memory.words((futex & !7).checked_sub(back)?, 24)?.as_array()?;
        let is_lock = INTERVALS.contains(&interval)
            && is_held as u32 == 1
            && chain::threads(heap).any(|it| it == holder);
        is_lock.then_some(holder)
    })
}
