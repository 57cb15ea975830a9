//! Knows a wait for the global interpreter lock by the address that is waited on.
//!
//! The lock begins with the switch interval, its last holder, whether it is held and how often it has
//! changed hands. Its condition variable and its mutex follow.

use loopscope_common::call::Family;
use loopscope_common::cpu::family;

use super::chain;
use super::heap::Heap;
use crate::stack::capture::Capture;

/// How far into the lock a thread that wants it may wait.
const WAITED_ON: std::ops::Range<u64> = 32..128;
/// In microseconds.
const INTERVALS: std::ops::RangeInclusive<u64> = 1..=3_600_000_000;

pub struct Gil {
    /// The state of the thread that holds it now.
    pub holder: Option<u64>,
    pub handovers: u64,
}

/// `None` unless the thread was waiting for it.
pub fn awaited_in(heap: &Heap, capture: &Capture) -> Option<Gil> {
    (capture.is_asleep && family(capture.saved.call()) == Family::Lock).then_some(())?;
    let futex = capture.saved.first_argument() & !7;
    WAITED_ON.step_by(8).find_map(|back| {
        let [interval, holder, is_held, handovers] =
            *heap.memory.words(futex.checked_sub(back)?, 32)?.as_array()?;
        let is_lock = INTERVALS.contains(&interval)
            && is_held as u32 <= 1
            && holder != 0
            && chain::threads(heap).any(|it| it == holder);
        is_lock.then(|| Gil { holder: (is_held as u32 == 1).then_some(holder), handovers })
    })
}
