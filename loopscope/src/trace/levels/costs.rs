//! What tracing costs one process, and which of its uprobes it can afford.

use loopscope_common::activity::Counts;

use super::Uprobes;
use super::marker::MarkerBudget;
use super::rate::SampleCost;
use crate::probe::prices::{self, Prices};
use crate::record::Pid;
use crate::trace::Settings;

const POOL_SHARE: f64 = 0.3;
/// A marker that misses this many of the loop's waits is in a function that the loop does not use.
const MISSES: u64 = 8;

/// A quiet process has a CPU for less than this part of the time.
const QUIET_PART: u64 = 100;
/// A process that has run for less since its last turn has nothing new to show.
const LEAST_CPU_NS: u64 = 1_000_000;

#[derive(Default)]
pub struct Costs {
    /// What its threads have done in the governor's current window.
    usage: Counts,
    pub of_sample: SampleCost,
    /// The CPU time that it has used since its last turn at the phase uprobes.
    pub unsampled_ns: u64,
    /// How many other traced processes have their uprobes in the same file.
    pub others: u64,
    pub marker: MarkerBudget,
    marker_misses: u64,
    has_marker_hit: bool,
    /// When its last window ended, if it may have been left out of those since.
    quiet_since: Option<u64>,
}

/// What one window cost.
pub struct Window {
    /// The share of the process's time that tracing took.
    pub share: f64,
    /// The part of that which no level is without.
    pub least_share: f64,
    pub is_pool_dear: bool,
    /// It is one of many, and has used next to no CPU.
    pub is_quiet: bool,
    /// Something has changed that bears on the marker.
    pub is_stale: bool,
}

impl Costs {
    pub fn add(&mut self, counts: Counts) {
        self.usage = self.usage.plus(counts);
    }

    pub fn is_marker_unused(&self) -> bool {
        !self.has_marker_hit && self.marker_misses >= MISSES
    }

    /// Ends a window of the governor's, in which the loops made so many passes and the thread pool's
    /// uprobes had so many hits.
    pub fn end_window(
        &mut self,
        (settings, prices): (&Settings, Prices),
        uprobes: &Uprobes,
        [passes, pool_hits]: [u64; 2],
        window_ns: u64,
        now: u64,
    ) -> Window {
        let before = (self.marker.is_affordable(), self.is_marker_unused());
        let (usage, others) = (std::mem::take(&mut self.usage), self.others);
        let window_ns = self.quiet_since.map_or(window_ns, |since| now - since);
        let is_quiet = settings.takes_turns() && usage.cpu_ns < window_ns / QUIET_PART;
        self.quiet_since = is_quiet.then_some(now);
        let budget = settings.budget();
        self.of_sample.add(&usage);
        let share = |hits: u64| prices::share(hits * prices.uprobe(others), &usage, window_ns);
        self.unsampled_ns += usage.cpu_ns;
        self.has_marker_hit |= usage.marker_hits > 0;
        if uprobes.has_marker() {
            self.marker_misses += usage.unseen_waits + usage.waiting_ticks;
        }
        // Without a marker, sleeps are the passes that are known of.
        let of_marker = share(passes.max(usage.unseen_waits));
        self.marker.end_window(of_marker, uprobes.counts_passes(), budget, window_ns, now);

        // Where they take turns, no other process has phase uprobes while this one has.
        let others = [if settings.takes_turns() { 0 } else { others }, others];
        Window {
            share: prices::share(prices.target_ns(&usage, pool_hits, others), &usage, window_ns),
            least_share: prices::share(prices.least_ns(&usage), &usage, window_ns),
            is_pool_dear: share(pool_hits) > budget * POOL_SHARE,
            is_quiet,
            is_stale: (self.marker.is_affordable(), self.is_marker_unused()) != before,
        }
    }
}

/// Takes each process with the CPU time that it has used since its last turn. So every busy one
/// comes round, and the busiest most often.
pub fn next_turn(candidates: impl Iterator<Item = (Pid, u64)>) -> Option<Pid> {
    let busy = candidates.filter(|&(_, cpu_ns)| cpu_ns >= LEAST_CPU_NS);
    busy.max_by_key(|&(_, cpu_ns)| cpu_ns).map(|(pid, _)| pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_busy_process_gets_turns_and_an_idle_one_none() {
        let rates = [0, 2_000_000, 20_000_000, 900_000_000];
        let (mut used, mut turns) = ([0; 4], [0; 4]);
        for _ in 0..1000 {
            used.iter_mut().zip(rates).for_each(|(used, rate)| *used += rate);
            let Pid(chosen) = next_turn((0..).map(Pid).zip(used)).unwrap();
            used[chosen as usize] = 0;
            turns[chosen as usize] += 1;
        }
        assert!(turns[0] == 0 && turns.is_sorted_by(|a, b| a < b), "{turns:?}");
    }
}
