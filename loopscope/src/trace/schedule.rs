//! When the tracer ticks, and how much a tick looks at.

use std::time::Duration;

use super::Settings;

/// One change brings others, as a process's threads start or end one after another.
const AFTER_CHANGE_NS: u64 = 100_000_000;
const TRIM_GAP_NS: u64 = 10_000_000_000;
const CLOCK_GAP_NS: u64 = 1_000_000_000;
/// The pause while what there is to sample does not last.
pub const AT_ONCE: Duration = Duration::from_millis(3);

/// How soon the traced processes need the next tick.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// A long stretch or a spin is being followed, or one could go unnoticed.
    pub is_urgent: bool,
    /// What there is to sample does not last.
    pub is_immediate: bool,
    pub due: Option<u64>,
}

impl Needs {
    pub fn and(self, other: Self) -> Self {
        Self {
            is_urgent: self.is_urgent || other.is_urgent,
            is_immediate: self.is_immediate || other.is_immediate,
            due: self.due.into_iter().chain(other.due).min(),
        }
    }
}

pub struct Schedule {
    settings: Settings,
    started_at: Option<u64>,
    interval_due: u64,
    trim_due: u64,
    clock_due: u64,
    changed_at: u64,
}

impl Schedule {
    pub fn new(settings: &Settings) -> Self {
        let (settings, never) = (settings.clone(), u64::MAX);
        Self {
            settings,
            started_at: None,
            interval_due: never,
            trim_due: never,
            clock_due: 0,
            changed_at: 0,
        }
    }

    /// Intervals and `--duration` count from here.
    pub fn start(&mut self, now: u64) {
        self.interval_due = now.saturating_add(self.settings.interval.as_nanos() as u64);
        (self.started_at, self.trim_due) = (Some(now), now + TRIM_GAP_NS);
    }

    pub fn has_started(&self) -> bool {
        self.started_at.is_some()
    }

    fn end(&self) -> Option<u64> {
        Some(self.started_at?.saturating_add(self.settings.duration?.as_nanos() as u64))
    }

    pub fn is_over(&self, now: u64) -> bool {
        self.end().is_some_and(|end| now >= end)
    }

    /// Whether an interval is due. The next then is.
    pub fn take_interval(&mut self, now: u64) -> bool {
        let Some(late_ns) = now.checked_sub(self.interval_due) else { return false };
        let interval_ns = self.settings.interval.as_nanos() as u64;
        self.interval_due += (late_ns / interval_ns + 1) * interval_ns;
        true
    }

    /// The same for giving free memory back.
    pub fn take_trim(&mut self, now: u64) -> bool {
        (now >= self.trim_due).then(|| self.trim_due = now + TRIM_GAP_NS).is_some()
    }

    /// The same for changing the clocks' period.
    pub fn take_clock_change(&mut self, now: u64) -> bool {
        (now >= self.clock_due).then(|| self.clock_due = now + CLOCK_GAP_NS).is_some()
    }

    /// A thread, a loop or a program has come or gone.
    pub fn note_change(&mut self, now: u64) {
        self.changed_at = now;
    }

    /// Whether this tick should ask each thread if it has execed or exited.
    pub fn lists_all_threads(&self, now: u64) -> bool {
        !self.settings.policy.has_many_threads
            || now < self.changed_at + AFTER_CHANGE_NS
            || now >= self.interval_due
    }

    /// Short enough to take a stack of a thread that sleeps through the shortest stall. Waking up is
    /// most of what the agent costs, so it is shorter only while that matters.
    pub fn pause(&self, needs: Needs, window_due: u64, now: u64) -> Duration {
        let parts = if needs.is_urgent || self.settings.iterations { 4 } else { 2 };
        let scan = (self.settings.threshold / parts)
            .clamp(Duration::from_millis(2), Duration::from_millis(25))
            .min(if needs.is_immediate { AT_ONCE } else { Duration::MAX });
        let next = needs
            .due
            .into_iter()
            .chain(self.end())
            .fold(self.interval_due.min(window_due), u64::min);
        scan.min(Duration::from_nanos(next.saturating_sub(now)))
    }
}
