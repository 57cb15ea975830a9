//! Whether one process can afford its marker, the uprobe that fires on each pass of a loop.

use crate::probe::prices::Prices;

/// The share of the budget over which it goes, where libuv's count can stand in for it and where
/// nothing can. It comes back at a third of that.
const SHARES: [f64; 2] = [0.2, 0.6];
/// How long it must have been affordable before it comes back, and how long it stays once a stretch
/// has needed it.
const CHEAP_FOR_NS: u64 = 1_000_000_000;
const HOLD_NS: u64 = 250_000_000;
/// It goes at once when it has cost this much more than its share.
const MOST_EXCESS_NS: f64 = 1.5e6;
/// A marker that is too dear shows that within this long.
const TRIAL_NS: u64 = 15_000_000;
/// Tries that end so may take this share of the budget. Each wait doubles for every such time that they
/// are ahead of it, up to this factor.
const TRIES_SHARE: f64 = 0.2;
const DOUBLING_NS: f64 = 400e6;
const MOST_FACTOR: f64 = 64.0;

#[derive(Default)]
pub struct MarkerBudget {
    /// When it was last found too dear, for as long as it is off for that.
    dear_at: Option<u64>,
    demanded_at: u64,
    returned_at: u64,
    /// Since it was attached: the passes and the time at the last look, and its cost beyond its share.
    metered: Option<(u64, u64, f64)>,
    /// The time for which the budget has yet to pay for tries.
    debt_ns: f64,
}

impl MarkerBudget {
    pub fn is_affordable(&self) -> bool {
        self.dear_at.is_none()
    }

    /// A long stretch needs it, whatever it costs. Returns whether it was off.
    pub fn demand(&mut self, now: u64) -> bool {
        self.demanded_at = now;
        self.dear_at.take().inspect(|_| self.returned_at = now).is_some()
    }

    /// Whether it has just come back, and is to be metered often.
    pub fn is_on_trial(&self, now: u64) -> bool {
        self.is_affordable() && now < self.returned_at + TRIAL_NS
    }

    /// How many times as long as usual a stretch has to run before it may demand it.
    pub fn patience(&self) -> f64 {
        (self.debt_ns / DOUBLING_NS).exp2().min(MOST_FACTOR)
    }

    /// Something else was attached in its place, at this cost.
    pub fn charge(&mut self, cost_ns: f64, budget: f64) {
        self.debt_ns = (self.debt_ns + cost_ns / budget).min(DOUBLING_NS * MOST_FACTOR.log2());
    }

    /// Takes the passes so far, or `None` while it is not attached. Returns whether it has to go at once.
    pub fn meter(
        &mut self,
        passes: Option<u64>,
        (prices, others): (Prices, u64),
        budget: f64,
        now: u64,
    ) -> bool {
        let (before, allowed) = (self.metered.take(), budget * SHARES[1]);
        let Some(passes) = passes.filter(|_| self.is_affordable() && budget.is_finite()) else {
            return false;
        };
        let (earlier, then, used_ns) = before.unwrap_or((passes, now, 0.0));
        let cost_ns = passes.saturating_sub(earlier).saturating_mul(prices.uprobe(others)) as f64;
        let used_ns = (used_ns + cost_ns - allowed * now.saturating_sub(then) as f64).max(0.0);
        self.metered = Some((passes, now, used_ns));
        if used_ns > MOST_EXCESS_NS {
            // What it cost before a spin was first noticed was no try.
            if now < self.returned_at + HOLD_NS {
                self.charge(used_ns + prices.marker() as f64, budget);
            }
            (self.dear_at, self.metered) = (Some(now), None);
        }
        !self.is_affordable()
    }

    /// `share` is what it cost in one of the governor's windows, or would have.
    pub fn end_window(
        &mut self,
        share: f64,
        is_counted: bool,
        budget: f64,
        window_ns: u64,
        now: u64,
    ) {
        let limit = budget * SHARES[usize::from(!is_counted)];
        let limit = if self.is_affordable() { limit } else { limit / 3.0 };
        if share > limit && now >= self.demanded_at + HOLD_NS {
            self.dear_at = Some(now);
        }
        let wait_ns = (CHEAP_FOR_NS as f64 * self.patience()) as u64;
        if self.dear_at.take_if(|at| now >= *at + wait_ns).is_some() {
            self.returned_at = now;
        }
        self.debt_ns = (self.debt_ns - TRIES_SHARE * window_ns as f64).max(0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// A loop that makes 250 passes in a millisecond. Without a marker, each 3 ms of it show a pass by
    /// this chance. Gives what the marker cost, and the longest that a stall had to run to get it.
    fn spin(chance: f64) -> (f64, u64) {
        let (mut marker, mut dice) = (MarkerBudget::default(), fastrand::Rng::with_seed(1));
        let (prices, mut passes, mut seen_at, mut longest_ns) = (Prices::default(), 0, 0, 0);
        for now in (1..20_000).map(|step| step * 3 * MS) {
            let (is_on, patience_ns) =
                (marker.is_affordable(), (12.5e6 * marker.patience()) as u64);
            passes += if is_on { 750 } else { 0 };
            if is_on || dice.f64() < chance {
                seen_at = now;
            } else if now - seen_at >= patience_ns {
                marker.demand(now);
            }
            marker.meter(marker.is_affordable().then_some(passes), (prices, 0), 0.01, now);
            if now % (99 * MS) == 0 {
                marker.end_window(0.0, false, 0.01, 99 * MS, now);
            }
            longest_ns = longest_ns.max(patience_ns);
        }
        ((passes * prices.uprobe(0)) as f64 / 60e9, longest_ns)
    }

    #[test]
    fn a_spin_gets_its_marker_only_as_often_as_the_budget_pays_for() {
        for (chance, most_ms) in [(0.4, 100), (0.05, 600)] {
            let (cost, patience_ns) = spin(chance);
            assert!(
                cost < 0.003 && patience_ns < most_ms * MS,
                "{cost}, {patience_ns} ns at {chance}"
            );
        }
    }
}
