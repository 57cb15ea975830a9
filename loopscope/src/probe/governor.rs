//! Decides which probes can be afforded. It reads no clock and attaches nothing: it is told what
//! each window of time cost, and its own time is the sum of those windows.

use loopscope_common::activity::Counts;

use super::prices::Prices;
use crate::record::Level;

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;
/// `full` ends once it has overspent by what the budget allows in this long.
const OVERSPEND_NS: f64 = SECOND as f64;
/// Routine bursts get this share of the budget.
const BURST_SHARE: f64 = 0.1;
const ROUTINE_NS: u64 = 40 * MS;
const LOOK_NS: u64 = 100 * MS;
/// A look at a spin is shorter where `full` would cost more than the budget allows in this long.
const LOOK_ALLOWANCE_NS: f64 = (SECOND / 2) as f64;
const SHORTEST_LOOK_NS: u64 = 20 * MS;
/// Each window ends with a look at every thread, and the daemon has thousands.
const LONG_WINDOW_NS: u64 = 250 * MS;
const FOLLOW_NS: u64 = 250 * MS;
const GAP_NS: std::ops::Range<u64> = SECOND..60 * SECOND;
/// Bursts in a row that must fit half of the budget before `full` is tried again. The number doubles
/// each time that it does not last.
const CHEAP_BURSTS: std::ops::Range<u32> = 2..64;
const LASTING_NS: u64 = 60 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Full,
    Light,
    /// A moment of `full`. One that was asked for has the system calls alone.
    Burst {
        has_phases: bool,
    },
}

impl Mode {
    pub fn sees_calls(self) -> bool {
        self != Self::Light
    }

    pub fn has_phases(self) -> bool {
        matches!(self, Self::Full | Self::Burst { has_phases: true })
    }
}

/// Whether any thread looks as if it polls in vain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    #[default]
    None,
    Lasting,
    New,
}

/// Where the clock has lately found one thread. A server that does its job spends more time sending
/// than asking for input; one that polls in vain hardly sends at all.
#[derive(Default)]
pub struct Ticks {
    polling: f64,
    sending: f64,
    is_suspect: bool,
}

impl Ticks {
    pub fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    pub fn add(&mut self, counts: &Counts, window_ns: u64) -> Suspicion {
        let kept = (-(window_ns as f64) / (3 * SECOND) as f64).exp();
        self.polling = self.polling * kept + counts.polling_ticks as f64;
        self.sending = self.sending * kept + counts.sending_ticks as f64;
        let was_suspect = self.is_suspect;
        let (least, ratio) = if was_suspect { (1.0, 2.0) } else { (3.0, 4.0) };
        self.is_suspect = self.polling >= least + ratio * self.sending;
        match (was_suspect, self.is_suspect) {
            (_, false) => Suspicion::None,
            (true, true) => Suspicion::Lasting,
            (false, true) => Suspicion::New,
        }
    }
}

#[derive(Default)]
pub struct Governor {
    level: Level,
    pub budget: f64,
    /// What it costs to attach and detach the next routine burst, or the one that is on.
    pub burst_price_ns: u64,
    stays_light: bool,
    mode: Mode,
    now: u64,
    /// When the mode began, and what it has cost.
    since: u64,
    spent_ns: f64,
    burst_ns: u64,
    overspent_ns: f64,
    /// What `full` cost when it was last on.
    full_overhead: f64,
    routine_due: u64,
    cheap: u32,
    cheap_needed: u32,
    /// The last burst that was asked for, and how long a lasting suspicion waits after it.
    asked_at: Option<u64>,
    look_gap_ns: u64,
    has_new_suspect: bool,
    wants_to_follow: bool,
}

impl Governor {
    pub fn new(level: Level, budget: f64) -> Self {
        Self {
            level,
            budget,
            burst_price_ns: Prices::default().burst(0),
            mode: if level == Level::Light { Mode::Light } else { Mode::Full },
            cheap_needed: CHEAP_BURSTS.start,
            look_gap_ns: GAP_NS.start,
            ..Self::default()
        }
    }

    /// One that never goes to `full`, however little that would cost.
    pub fn staying_light(level: Level, budget: f64) -> Self {
        let routine_due = GAP_NS.start;
        Self { stays_light: true, mode: Mode::Light, routine_due, ..Self::new(level, budget) }
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// How long the next window may be.
    pub fn window_ns(&self) -> u64 {
        match self.mode {
            Mode::Burst { .. } => {
                (self.since + self.burst_ns).saturating_sub(self.now).min(LOOK_NS)
            }
            _ if self.wants_to_follow => 0,
            _ if self.stays_light => LONG_WINDOW_NS,
            _ => LOOK_NS,
        }
    }

    fn may_ask(&self, gap_ns: u64) -> bool {
        self.asked_at.is_none_or(|at| self.now >= at + gap_ns)
    }

    /// Asks for a burst now, to see what a long stretch is doing. Returns whether there will be one.
    pub fn follow(&mut self) -> bool {
        self.wants_to_follow |= self.mode == Mode::Light && self.may_ask(GAP_NS.start);
        self.wants_to_follow
    }

    /// `overhead` is the share of the window that the probes took from whoever paid most.
    pub fn observe(&mut self, window_ns: u64, overhead: f64, suspicion: Suspicion) {
        self.now += window_ns;
        self.spent_ns += overhead * window_ns as f64;
        self.has_new_suspect |= suspicion == Suspicion::New;
        let age_ns = self.now - self.since;
        if self.mode.sees_calls() {
            self.full_overhead = overhead;
        }
        match self.mode {
            Mode::Full => {
                self.overspent_ns =
                    (self.overspent_ns + (overhead - self.budget) * window_ns as f64).max(0.0);
                self.has_new_suspect = false;
                if self.level == Level::Auto && self.overspent_ns > self.budget * OVERSPEND_NS {
                    let was_brief = self.since != 0 && age_ns < LASTING_NS;
                    self.cheap_needed = if was_brief {
                        CHEAP_BURSTS.end.min(self.cheap_needed * 2)
                    } else {
                        CHEAP_BURSTS.start
                    };
                    (self.cheap, self.overspent_ns) = (0, 0.0);
                    self.plan_routine(overhead);
                    self.enter(Mode::Light, 0);
                }
            }
            Mode::Burst { has_phases } if age_ns >= self.burst_ns => {
                let overhead = self.spent_ns / age_ns.max(1) as f64;
                if has_phases {
                    self.cheap =
                        if overhead < self.budget / 2.0 { self.cheap.saturating_add(1) } else { 0 };
                    self.plan_routine(overhead);
                }
                let is_cheap = self.cheap >= self.cheap_needed && !self.stays_light;
                self.enter(if is_cheap { Mode::Full } else { Mode::Light }, 0);
            }
            Mode::Burst { .. } => {}
            Mode::Light => self.consider_burst(suspicion),
        }
    }

    fn consider_burst(&mut self, suspicion: Suspicion) {
        if self.has_new_suspect {
            self.look_gap_ns = GAP_NS.start;
        }
        let wants_a_look = suspicion != Suspicion::None && self.may_ask(self.look_gap_ns);
        if self.wants_to_follow || wants_a_look {
            let look_ns = (self.budget * LOOK_ALLOWANCE_NS / self.full_overhead) as u64;
            self.enter(
                Mode::Burst { has_phases: false },
                if self.wants_to_follow {
                    FOLLOW_NS
                } else {
                    look_ns.clamp(SHORTEST_LOOK_NS, LOOK_NS)
                },
            );
            (self.asked_at, self.has_new_suspect, self.wants_to_follow) =
                (Some(self.now), false, false);
            self.look_gap_ns = (self.look_gap_ns * 4).min(GAP_NS.end / 2);
        } else if self.level == Level::Auto && self.now >= self.routine_due {
            self.enter(Mode::Burst { has_phases: true }, ROUTINE_NS);
        }
    }

    fn plan_routine(&mut self, full_overhead: f64) {
        let cost_ns = full_overhead.min(1.0) * ROUTINE_NS as f64 + self.burst_price_ns as f64;
        self.routine_due = self.now
            + ((cost_ns / (self.budget * BURST_SHARE)) as u64).clamp(GAP_NS.start, GAP_NS.end);
    }

    fn enter(&mut self, mode: Mode, burst_ns: u64) {
        (self.mode, self.since, self.spent_ns, self.burst_ns) = (mode, self.now, 0.0, burst_ns);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Runs for `seconds` with `light` free and `full` at the given cost. Returns each window.
    fn run(
        level: Level,
        seconds: u64,
        suspicion: Suspicion,
        full: impl Fn(u64) -> f64,
    ) -> Vec<(Mode, u64, f64)> {
        drive(Governor::new(level, 0.01), seconds, suspicion, full)
    }

    fn drive(
        mut governor: Governor,
        seconds: u64,
        suspicion: Suspicion,
        full: impl Fn(u64) -> f64,
    ) -> Vec<(Mode, u64, f64)> {
        let mut windows = Vec::new();
        while governor.now < seconds * SECOND {
            let (mode, window_ns) = (governor.mode(), governor.window_ns());
            let overhead = if mode.sees_calls() { full(governor.now) } else { 0.0 };
            governor.observe(window_ns, overhead, suspicion);
            windows.push((mode, window_ns, overhead));
        }
        windows
    }

    fn returns_to_full(windows: &[(Mode, u64, f64)]) -> usize {
        windows.windows(2).filter(|pair| pair[0].0 != Mode::Full && pair[1].0 == Mode::Full).count()
    }

    #[test]
    fn full_stays_while_it_fits_or_was_asked_for() {
        for (level, cost) in [(Level::Auto, 0.009), (Level::Full, 0.5)] {
            assert!(
                run(level, 100, Suspicion::New, |_| cost)
                    .iter()
                    .all(|window| window.0 == Mode::Full)
            );
        }
    }

    #[test]
    fn light_has_bursts_only_on_suspicion() {
        assert!(
            run(Level::Light, 100, Suspicion::None, |_| 0.0)
                .iter()
                .all(|window| window.0 == Mode::Light)
        );
        let bursts = run(Level::Light, 100, Suspicion::Lasting, |_| 0.0)
            .iter()
            .filter(|window| window.0.sees_calls())
            .count();
        assert_eq!(bursts, 5);
    }

    #[test]
    fn full_comes_back_when_the_load_has_gone() {
        let windows =
            run(Level::Auto, 30, Suspicion::None, |now| if now < 5 * SECOND { 0.1 } else { 0.001 });
        assert_eq!((returns_to_full(&windows), windows.last().unwrap().0), (1, Mode::Full));
    }

    #[test]
    fn the_daemon_stays_light_and_spaces_its_bursts_by_their_price() {
        let bursts = |burst_price_ns| {
            let governor =
                Governor { burst_price_ns, ..Governor::staying_light(Level::Auto, 0.01) };
            let windows = drive(governor, 100, Suspicion::None, |_| 0.0);
            assert!(windows.iter().all(|window| window.0 != Mode::Full));
            windows.iter().filter(|window| window.0.has_phases()).count()
        };
        // A tenth of the budget is 100 ms in all.
        assert_eq!([bursts(10 * MS), bursts(20 * MS)], [10, 5]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]
        #[test]
        fn load_that_comes_and_goes_neither_breaks_the_budget_nor_flaps(period in 1..30u64, cost in 0.02..1.0f64) {
            let full = |now: u64| if (now / SECOND / period).is_multiple_of(2) { cost } else { 0.001 };
            let windows = run(Level::Auto, 600, Suspicion::None, full);
            let spent_ns: f64 = windows.iter().map(|&(_, window_ns, overhead)| overhead * window_ns as f64).sum();
            prop_assert!(spent_ns < 0.01 * (600 * SECOND) as f64);
            prop_assert!(returns_to_full(&windows) <= 6);
        }
    }
}
