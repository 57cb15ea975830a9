//! Splits a stall among its causes. The scheduler's probes time each way of being on or off the
//! CPU, and the samples taken in each say what it was for.

use std::collections::BTreeMap;

use loopscope_common::account::{Off, Stretch};

use crate::analysis::evidence::{Evidence, heaviest, share};
use crate::record::Cause;

fn is_gc(evidence: &Evidence, off: Off) -> bool {
    heaviest(&evidence.causes[off as usize]) == Some(&Cause::Gc)
}

/// While neighbours or a quota hold up a collection's helper threads, the wait for them is not the
/// collection's. Gives the cause to which that time is estimated to belong, if there is any.
pub fn count_held_helpers(stretch: &mut Stretch, evidence: &Evidence) -> Option<Cause> {
    (is_gc(evidence, Off::No) || is_gc(evidence, Off::Lock)).then_some(())?;
    let off_ns = &mut stretch.off_ns;
    let held =
        [Off::Throttled, Off::Preempted].into_iter().max_by_key(|&it| off_ns[it as usize])?;
    let mut left_ns = stretch.siblings_held_ns;
    for sleep in [Off::Lock, Off::PageFault] {
        let ns = left_ns.min(off_ns[sleep as usize]);
        off_ns[sleep as usize] -= ns;
        off_ns[held as usize] += ns;
        left_ns -= ns;
    }
    (left_ns < stretch.siblings_held_ns).then(|| held.into())
}

/// The helpers may also take the CPU from the thread that they work for. That counts as waiting for
/// them, not as preemption by another program.
pub fn count_helpers_as_gc(stretch: &mut Stretch, evidence: &Evidence) {
    if is_gc(evidence, Off::No) {
        let ns = stretch.sibling_ran_ns.min(stretch.off_ns[Off::Preempted as usize]);
        stretch.off_ns[Off::Preempted as usize] -= ns;
        stretch.off_ns[Off::Lock as usize] += ns;
    }
}

/// The time in each of `Off::ALL`, adding up to `duration_ns`.
pub fn timed(stretch: &Stretch, duration_ns: u64) -> [u64; Off::ALL.len()] {
    let mut left = duration_ns;
    let mut times = stretch.off_ns.map(|ns| {
        let ns = ns.min(left);
        left -= ns;
        ns
    });
    times[Off::No as usize] += left;
    times
}

/// The shares, and those of them that rest on a count of samples.
pub fn split(
    times: &[u64; Off::ALL.len()],
    evidence: &Evidence,
) -> (BTreeMap<Cause, u64>, Vec<Cause>) {
    let (mut shares, mut estimated) = (BTreeMap::new(), Vec::new());
    for ((off, &ns), weights) in Off::ALL.into_iter().zip(times).zip(&evidence.causes) {
        // Once sends are seen to be retried, the sleeps before they were watched were for the same.
        let retried = BTreeMap::from([(Cause::Io, 1)]);
        let is_retrying = matches!(off, Off::Lock | Off::Sleep)
            && weights.contains_key(&Cause::Io)
            && evidence.began_unwatched;
        let weights = if is_retrying { &retried } else { weights };
        estimated.extend(is_retrying.then_some(Cause::Io));
        let whole: u64 = weights.values().sum();
        let largest = heaviest(weights).copied();
        // A collection waits for its helpers in sleeps that are too short to be sampled.
        let waits_for_helpers = largest.is_none() && off == Off::Lock && is_gc(evidence, Off::No);
        let largest = largest.unwrap_or(if waits_for_helpers { Cause::Gc } else { off.into() });
        let mut left = ns;
        for (&cause, &weight) in weights.iter().filter(|&(&cause, _)| cause != largest) {
            *shares.entry(cause).or_default() += share(ns, weight, whole);
            left -= share(ns, weight, whole);
            estimated.extend([cause, largest]);
        }
        *shares.entry(largest).or_default() += left;
        estimated.extend((largest == Cause::Gc).then_some(largest));
    }
    shares.retain(|_, ns| *ns > 0);
    (shares.clone(), shares.into_keys().filter(|cause| estimated.contains(cause)).collect())
}
