//! What the probes cost the programs that hit them, in nanoseconds a hit.
//!
//! The kernel's own statistics miss the trap of a uprobe, the slow path of a system call and the
//! caches that both disturb. So these are set to agree with `cargo xtask bench`.

use loopscope_common::activity::Counts;
use loopscope_common::wire::{CLOCK_PERIOD_NS, Hits};

/// Paid by every process.
const CALL: u64 = 300;
const SWITCH: u64 = 150;
const TICK: u64 = 6_000;
/// Paid on top of that by a traced thread.
const TRACED_CALL: u64 = 200;
const TRACED_SWITCH: u64 = 900;
const SAMPLE: u64 = 10_000;
const UPROBE: u64 = 1_800;
/// A hit is offered to every process that has a uprobe at that place in that file.
const SHARED_UPROBE: u64 = 50;
/// Attaching and detaching, once: the kernel patches code and interrupts every CPU.
const BURST: u64 = 2_000_000;
/// For each phase uprobe, the kernel also visits every process that has the file mapped.
const SHARED_BURST: u64 = 30_000;

/// One hit, where so many other traced processes run the same file.
pub fn uprobe(others: u64) -> u64 {
    UPROBE + others * SHARED_UPROBE
}

/// One burst, on the same terms.
pub fn burst(others: u64) -> u64 {
    BURST + others * SHARED_BURST
}

/// The share of one CPU that the host-wide probes took.
pub fn host(hits: Hits, window_ns: u64) -> f64 {
    let ticks = TICK as f64 / CLOCK_PERIOD_NS as f64;
    ticks + (hits.calls * CALL + hits.switches * SWITCH) as f64 / window_ns.max(1) as f64
}

/// The share of a process's time that `cost_ns` is, for each CPU that the process kept busy.
pub fn share(cost_ns: u64, counts: &Counts, window_ns: u64) -> f64 {
    cost_ns as f64 / window_ns.max(counts.cpu_ns).max(1) as f64
}

/// The profile's probes time themselves. The caches that they disturb cost about half as much again.
pub fn profile_ns(counts: &Counts) -> u64 {
    counts.profile_ns * 3 / 2
}

/// What a process paid for being traced. `others` is as for `uprobe`: for its phase uprobes, and
/// for the rest.
pub fn target_ns(counts: &Counts, pool_hits: u64, others: [u64; 2]) -> u64 {
    (counts.waits + counts.receives + counts.sends) * TRACED_CALL
        + counts.switches * TRACED_SWITCH
        + counts.samples * SAMPLE
        + profile_ns(counts)
        + counts.phase_hits * uprobe(others[0])
        + (counts.marker_hits + pool_hits) * uprobe(others[1])
}
