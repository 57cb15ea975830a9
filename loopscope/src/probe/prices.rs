//! What the probes cost the programs that hit them, in nanoseconds a hit.
//!
//! The kernel's own statistics miss the trap of a uprobe, the slow path of a system call and the
//! caches that both disturb. So the agent times its own hits of two probes, and each price is a multiple
//! of one of those times. The multiples are set to agree with `cargo xtask bench`.

use loopscope_common::activity::Counts;
use loopscope_common::wire::{CLOCK_PERIOD_NS, Hits};

/// In thirds of what the probes add to a system call: what every process pays, and what a traced thread pays on top of that.
const CALL: f64 = 3.0;
const SWITCH: f64 = 1.5;
const TRACED_CALL: f64 = 2.0;
const TRACED_SWITCH: f64 = 9.0;
const SAMPLE: f64 = 100.0;
/// A process that starts, execs and ends; and being read by the agent, which takes its locks.
const PROCESS: f64 = 50.0;
const READ_PROCESS: f64 = 1000.0;

/// In traps.
const TICK: f64 = 5.0;
const UPROBE: f64 = 1.1;
/// A hit is offered to every process that has a uprobe at that place in that file.
const SHARED_UPROBE: f64 = 0.03;
/// Attaching and detaching a burst's probes, or one marker: the kernel patches code and interrupts CPUs.
const BURST: f64 = 1400.0;
const MARKER: f64 = 300.0;
/// For each phase uprobe, the kernel also visits every process that has the file mapped.
const SHARED_BURST: f64 = 20.0;

/// What the probes usually add to a system call in a tight loop, and what a uprobe usually takes.
const USUAL_CALL_NS: f64 = 100.0;
const USUAL_TRAP_NS: f64 = 1500.0;
/// What cold caches add to a call, beyond its time in a tight loop. It is much the same on every host.
const COLD_CALL_NS: f64 = 200.0;
/// A time that is further than this factor from the usual was disturbed.
const MOST_FACTOR: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prices {
    /// The two units: a third of what the probes add to a system call, and what a uprobe takes.
    unit_ns: f64,
    trap_ns: f64,
}

/// Until the host's own are known.
impl Default for Prices {
    fn default() -> Self {
        Self::measured(None, None)
    }
}

impl Prices {
    pub fn measured(call_ns: Option<f64>, trap_ns: Option<f64>) -> Self {
        let near = |ns: Option<f64>, usual: f64| {
            ns.map_or(usual, |ns| ns.clamp(usual / MOST_FACTOR, usual * MOST_FACTOR))
        };
        let unit_ns = (near(call_ns, USUAL_CALL_NS) + COLD_CALL_NS) / CALL;
        Self { unit_ns, trap_ns: near(trap_ns, USUAL_TRAP_NS) }
    }

    /// One hit, where so many other traced processes run the same file.
    pub fn uprobe(self, others: u64) -> u64 {
        (self.trap_ns * (UPROBE + others as f64 * SHARED_UPROBE)) as u64
    }

    /// One burst, on the same terms.
    pub fn burst(self, others: u64) -> u64 {
        (self.trap_ns * (BURST + others as f64 * SHARED_BURST)) as u64
    }

    /// Attaching and detaching one marker.
    pub fn marker(self) -> u64 {
        (self.trap_ns * MARKER) as u64
    }

    /// New processes, of which some were read.
    pub fn processes(self, all: u64, read: u64) -> u64 {
        (self.unit_ns * (all as f64 * PROCESS + read as f64 * READ_PROCESS)) as u64
    }

    /// The share of one CPU that the host-wide probes took.
    pub fn host(self, hits: Hits, window_ns: u64) -> f64 {
        let calls = hits.calls as f64 * CALL + hits.switches as f64 * SWITCH;
        self.trap_ns * TICK / CLOCK_PERIOD_NS as f64
            + self.unit_ns * calls / window_ns.max(1) as f64
    }

    /// What a process paid for the probes that every level has.
    pub fn least_ns(self, counts: &Counts) -> u64 {
        (self.unit_ns * (counts.switches as f64 * TRACED_SWITCH + counts.samples as f64 * SAMPLE))
            as u64
    }

    /// What it paid in all. `others` is as for `uprobe`: for its phase uprobes, and for the rest.
    pub fn target_ns(self, counts: &Counts, pool_hits: u64, others: [u64; 2]) -> u64 {
        (self.unit_ns * (counts.waits + counts.receives + counts.sends) as f64 * TRACED_CALL) as u64
            + self.least_ns(counts)
            + profile_ns(counts)
            + counts.phase_hits * self.uprobe(others[0])
            + (counts.marker_hits + pool_hits) * self.uprobe(others[1])
    }
}

/// The profile's probes time themselves. A quarter is added for the caches that they disturb.
pub fn profile_ns(counts: &Counts) -> u64 {
    counts.profile_ns * 5 / 4
}

/// The share of a process's time that `cost_ns` is, for each CPU that the process kept busy.
pub fn share(cost_ns: u64, counts: &Counts, window_ns: u64) -> f64 {
    cost_ns as f64 / window_ns.max(counts.cpu_ns).max(1) as f64
}
