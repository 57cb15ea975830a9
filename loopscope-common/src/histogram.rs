//! Durations on fixed buckets, four to an octave from 1 µs to two minutes. Each bucket keeps a sum
//! beside its count, so lag can be weighted by time.

use bytemuck::Zeroable;

pub const BUCKETS: usize = 110;
const FIRST_OCTAVE: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Zeroable)]
#[repr(C)]
pub struct Bucket {
    pub count: u64,
    pub sum_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Zeroable)]
#[repr(C)]
pub struct Histogram(pub [Bucket; BUCKETS]);

impl Histogram {
    #[inline(always)]
    pub fn add(&mut self, ns: u64) {
        self.add_alike(1, ns);
    }

    pub fn merge(&mut self, more: &Self) {
        for (bucket, more) in self.0.iter_mut().zip(&more.0) {
            bucket.count = bucket.count.wrapping_add(more.count);
            bucket.sum_ns = bucket.sum_ns.wrapping_add(more.sum_ns);
        }
    }

    /// Adds durations of which only the sum is known.
    #[inline(always)]
    pub fn add_alike(&mut self, count: u64, ns: u64) {
        if let Some(mean) = ns.checked_div(count)
            && let Some(bucket) = crate::element(&mut self.0, index(mean))
        {
            bucket.count = bucket.count.wrapping_add(count);
            bucket.sum_ns = bucket.sum_ns.wrapping_add(ns);
        }
    }
}

#[inline(always)]
pub fn index(ns: u64) -> usize {
    if ns < 1 << FIRST_OCTAVE {
        return 0;
    }
    let octave = 63 - ns.leading_zeros();
    let quarter = (ns >> (octave - 2)) & 3;
    ((octave - FIRST_OCTAVE) as usize * 4 + quarter as usize + 1).min(BUCKETS - 1)
}

/// The shortest duration that falls in a bucket.
pub fn lower_bound(index: usize) -> u64 {
    match index.checked_sub(1) {
        None => 0,
        Some(step) => (4 + step as u64 % 4) << (FIRST_OCTAVE as usize - 2 + step / 4),
    }
}
