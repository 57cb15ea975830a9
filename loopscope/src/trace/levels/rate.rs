//! How often busy time is sampled: as often as was asked for, and as the target and the agent can afford.

use loopscope_common::activity::Counts;
use loopscope_common::profile::CERTAIN;

use crate::probe::prices;
use crate::record::Level;
use crate::trace::Settings;

/// The samples may take what the probes that no level is without leave of this share of the budget,
/// within these bounds. The rest is for bursts.
const SHARE_WITH_LEAST: f64 = 0.85;
const SHARES: std::ops::Range<f64> = 0.1..0.5;
/// The share of a core that naming them may take, for all processes together: below `full`, and at it.
const NAMING_SHARES: [f64; 2] = [0.009, 0.1];
/// Naming may run ahead of that by this much, as every frame is new at first: where someone waits for
/// the first answer, and in the daemon.
const CREDITS_NS: [f64; 2] = [400e6, 100e6];
/// No rate falls below this part of what was asked for.
const LEAST_PART: f64 = 0.02;
/// How many samples the mean cost of one rests on.
const SAMPLES_AVERAGED: f64 = 100.0;

/// What naming has cost the agent.
#[derive(Default)]
pub struct Naming {
    overspent_ns: f64,
}

impl Naming {
    pub fn spend(&mut self, ns: u64) {
        self.overspent_ns += ns as f64;
    }

    pub fn end_window(&mut self, settings: &Settings, window_ns: u64) {
        let share = NAMING_SHARES[usize::from(settings.level == Level::Full)];
        self.overspent_ns =
            (self.overspent_ns - share * window_ns as f64).clamp(0.0, credit_ns(settings));
    }

    /// The rate falls once half of the credit is gone.
    fn part(&self, settings: &Settings) -> f64 {
        2.0 * (1.0 - self.overspent_ns / credit_ns(settings))
    }
}

fn credit_ns(settings: &Settings) -> f64 {
    CREDITS_NS[usize::from(settings.policy.is_open_ended)]
}

/// What a sample has cost one process of late.
#[derive(Default)]
pub struct SampleCost {
    samples: f64,
    ns: f64,
}

impl SampleCost {
    pub fn add(&mut self, counts: &Counts) {
        let kept = (-(counts.profile_samples as f64) / SAMPLES_AVERAGED).exp();
        self.samples = self.samples * kept + counts.profile_samples as f64;
        self.ns = self.ns * kept + prices::profile_ns(counts) as f64;
    }

    /// The chance with which each tick is to sample that process's busy loops.
    pub fn chance(&self, settings: &Settings, naming: &Naming, least_share: f64) -> u32 {
        let Some((hz, period_ns)) = settings.profile_hz.zip(settings.profile_period_ns()) else {
            return 0;
        };
        let share = f64::from(hz) * self.ns / self.samples.max(SAMPLES_AVERAGED / 10.0) / 1e9;
        let room =
            (SHARE_WITH_LEAST - least_share / settings.budget()).clamp(SHARES.start, SHARES.end);
        let part =
            (settings.budget() * room / share).min(naming.part(settings)).clamp(LEAST_PART, 1.0);
        let chance = f64::from(hz) * part * period_ns as f64 / 1e9 * f64::from(CERTAIN);
        (chance.ceil() as u32).min(CERTAIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// The samples a second that a loop which is always busy ends up with, where each takes so long
    /// in the probe and so long to name.
    fn rate(level: Level, probe_ns: u64, naming_ns: u64) -> u64 {
        let settings =
            Settings { profile_hz: Some(200), overhead: 0.01, level, ..Settings::default() };
        let (mut cost, mut naming, mut samples) = (SampleCost::default(), Naming::default(), 0);
        for _ in 0..300 {
            let ticks = SECOND / settings.profile_period_ns().unwrap();
            samples = ticks * u64::from(cost.chance(&settings, &naming, 0.0)) / u64::from(CERTAIN);
            cost.add(&Counts {
                profile_samples: samples,
                profile_ns: samples * probe_ns,
                ..Counts::default()
            });
            naming.spend(samples * naming_ns);
            naming.end_window(&settings, SECOND);
        }
        samples
    }

    #[test]
    fn cheap_samples_are_taken_as_often_as_was_asked_for() {
        assert!((199..=201).contains(&rate(Level::Auto, 3_000, 30_000)));
    }

    #[test]
    fn dear_samples_take_no_more_than_their_part_of_the_budget_below_full() {
        let cost_ns = prices::profile_ns(&Counts {
            profile_samples: 1,
            profile_ns: 100_000,
            ..Counts::default()
        });
        assert!((4_500_000..=5_000_000).contains(&(rate(Level::Auto, 100_000, 0) * cost_ns)));
        assert!(rate(Level::Full, 100_000, 0) >= 199);
    }

    #[test]
    fn slow_naming_takes_no_more_than_its_share_of_a_core() {
        assert!((16..=19).contains(&rate(Level::Auto, 3_000, 500_000)));
    }
}
