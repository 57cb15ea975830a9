//! Lag: how long an event that arrives at a random instant waits for the next poll.
//!
//! One that arrives in a stretch of length L waits anything from 0 to L, so the share of instants
//! with a lag over x is the sum of (L - x) over the longer stretches, divided by the whole time.
//! The stretches of a bucket are taken to have its mean length.

use crate::record::{Bucket, Percentiles};

/// The lag of stretches that have ended, and of one that has lasted `open_ns` so far.
pub fn with_open(ended: &[Bucket], open_ns: u64, longest_ns: u64, window_ns: u64) -> Percentiles {
    percentiles(&[ended, &[Bucket(0, 1, open_ns)]].concat(), longest_ns, window_ns)
}

/// `window_ns` is the time that holds all of the stretches.
pub fn percentiles(stretches: &[Bucket], longest_ns: u64, window_ns: u64) -> Percentiles {
    let group = |&Bucket(_, count, sum): &Bucket| (sum as f64 / count as f64, count as f64);
    let mut groups: Vec<_> = stretches.iter().filter(|it| it.1 > 0).map(group).collect();
    groups.sort_by(|a, b| b.0.total_cmp(&a.0));
    let stretched: f64 = groups.iter().map(|(length, count)| length * count).sum();
    let window = stretched.max(window_ns as f64);
    let exceeded_by = |share: f64| {
        let (mut sum, mut count) = (0.0, 0.0);
        for (index, (length, more)) in groups.iter().enumerate() {
            (sum, count) = (sum + length * more, count + more);
            let lag = (sum - share * window) / count;
            if lag >= groups.get(index + 1).map_or(0.0, |next| next.0) {
                return lag as u64;
            }
        }
        0
    };
    let max = longest_ns.max(groups.first().map_or(0, |longest| longest.0 as u64));
    Percentiles { p50: exceeded_by(0.5), p99: exceeded_by(0.01), max }
}

#[cfg(test)]
mod tests {
    use loopscope_common::histogram::index;
    use proptest::prelude::*;

    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn one_stall_in_an_idle_second() {
        let lag = percentiles(&[Bucket(0, 1, 200 * MS)], 200 * MS, 1000 * MS);
        assert_eq!(lag, Percentiles { p50: 0, p99: 190 * MS, max: 200 * MS });
    }

    #[test]
    fn a_loop_that_only_sleeps_has_no_lag() {
        assert_eq!(percentiles(&[], 0, 1000 * MS), Percentiles::default());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn agrees_with_an_event_at_every_instant(
            passes in prop::collection::vec((0..50u64, 1..400u64), 20..60),
        ) {
            let mut lags = Vec::new();
            let mut buckets = std::collections::BTreeMap::<usize, Bucket>::new();
            for &(wait, stretch) in &passes {
                lags.extend((0..wait).map(|_| 0).chain(1..=stretch));
                let bucket = buckets.entry(index(stretch * MS)).or_default();
                (bucket.1, bucket.2) = (bucket.1 + 1, bucket.2 + stretch * MS);
            }
            lags.sort_unstable();
            let buckets: Vec<_> = buckets.into_values().collect();
            let lag = percentiles(&buckets, 0, lags.len() as u64 * MS);
            for (found, share) in [(lag.p50, 50), (lag.p99, 99)] {
                let exact = (lags[lags.len() * share / 100] * MS) as f64;
                prop_assert!((found as f64 - exact).abs() <= exact * 0.1 + MS as f64);
            }
        }
    }
}
