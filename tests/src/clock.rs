//! Time in a test: the shared clock, bounded waits, and comparisons of durations.

use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// A millisecond, in nanoseconds.
pub const MS: i64 = 1_000_000;

/// The longest that a test waits for any one thing.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub fn now() -> i64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * 1000 * MS + time.tv_nsec
}

/// The instant on the shared clock of a time of day.
pub(crate) fn monotonic(time: Timestamp) -> i64 {
    static BOOT: LazyLock<i128> = LazyLock::new(|| {
        // Being preempted between the two reads can only make a sample too early.
        let samples = (0..5).map(|_| Timestamp::now().as_nanosecond() - i128::from(now()));
        samples.max().unwrap()
    });
    (time.as_nanosecond() - *BOOT) as i64
}

/// Polls for a state that sends no event.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited {PATIENCE:?} in vain until {what}");
        sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_near(what: &str, reported: i64, truth: i64, tolerance: i64) {
    let [reported_ms, truth_ms, tolerance_ms] =
        [reported, truth, tolerance].map(|ns| ns as f64 / MS as f64);
    assert!(
        (reported - truth).abs() <= tolerance,
        "{what}: reported {reported_ms:.3} ms, not within {tolerance_ms:.3} of {truth_ms:.3} ms"
    );
}
