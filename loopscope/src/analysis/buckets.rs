//! Sums and differences of the sparse histograms in Records.

use loopscope_common::histogram::{Histogram, index, lower_bound};

use crate::record::Bucket;

/// Adds `more` to `into`, which stays sorted. A recording may hold any bounds, so each is rounded
/// down to one of the probes', which limits the size of `into`.
pub fn add(into: &mut Vec<Bucket>, more: &[Bucket]) {
    // The next is most often the one after the last.
    let mut at = 0;
    for &Bucket(ns, count, sum_ns) in more.iter().filter(|bucket| bucket.1 > 0) {
        let bound = lower_bound(index(ns));
        if into.get(at).is_none_or(|it| it.0 != bound) {
            at = into.partition_point(|bucket| bucket.0 < bound);
        }
        match into.get_mut(at).filter(|it| it.0 == bound) {
            Some(Bucket(_, all, all_ns)) => {
                (*all, *all_ns) = (all.saturating_add(count), all_ns.saturating_add(sum_ns));
            }
            None => into.insert(at, Bucket(bound, count, sum_ns)),
        }
        at += 1;
    }
}

/// What was added to a histogram between two readings.
pub fn since(now: &Histogram, before: &Histogram) -> Vec<Bucket> {
    (now.0.iter().zip(&before.0).enumerate())
        .filter(|(_, (now, before))| now.count > before.count)
        .map(|(at, (now, before))| {
            let sum_ns = now.sum_ns.saturating_sub(before.sum_ns);
            Bucket(lower_bound(at), now.count - before.count, sum_ns)
        })
        .collect()
}

pub fn sum_ns(buckets: &[Bucket]) -> u64 {
    buckets.iter().fold(0, |sum, bucket| sum.saturating_add(bucket.2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bounds_add_up_in_the_buckets_of_the_probes() {
        let mut sum = vec![Bucket(2048, 1, 2100)];
        add(&mut sum, &[Bucket(2050, 2, u64::MAX), Bucket(7, 1, 9), Bucket(4096, 0, 0)]);
        assert_eq!(sum, [Bucket(0, 1, 9), Bucket(2048, 3, u64::MAX)]);
    }
}
