//! Time by function, route or culprit, with a series for the few that have taken most of it lately.

use std::collections::BTreeMap;

use super::sums::{Labels, other_labels};

const MOST_SERIES: usize = 16;
/// So many are followed. One that loses its series and gets it back goes on from its last value.
const MOST_KNOWN: usize = 256;
/// A claim to a series falls to a third in this much of other time.
const MEMORY_NS: f64 = 60e9;

#[derive(Default)]
struct Known {
    /// The time that it has had while it had a series.
    shown_ns: u64,
    claim: f64,
    has_series: bool,
}

#[derive(Default)]
pub struct Heaviest {
    known: BTreeMap<Labels, Known>,
    /// `None` before anything was added.
    other_ns: Option<u64>,
}

impl Heaviest {
    /// Adds the parts of `whole_ns`, the largest first. What gets no series is `other`. A part that is under
    /// `least_ns` makes no new claim, and all claims age by `passed_ns`.
    pub fn add(
        &mut self,
        parts: impl IntoIterator<Item = (Labels, u64)>,
        whole_ns: u64,
        least_ns: u64,
        passed_ns: u64,
    ) {
        let (kept, mut other_ns) = ((-(passed_ns as f64) / MEMORY_NS).exp(), whole_ns);
        self.known.values_mut().for_each(|it| it.claim *= kept);
        for (key, ns) in parts {
            let known = self.known.remove(&key);
            let new = || (ns >= least_ns && key != other_labels()).then(Known::default);
            let Some(mut known) = known.or_else(new) else { continue };
            known.claim += ns as f64;
            known.has_series = known.has_series || self.make_room(known.claim);
            if known.has_series {
                known.shown_ns += ns;
                other_ns = other_ns.saturating_sub(ns);
            }
            self.forget_one_if_full();
            self.known.insert(key, known);
        }
        *self.other_ns.get_or_insert(0) += other_ns;
    }

    fn make_room(&mut self, claim: f64) -> bool {
        let shown: Vec<_> = self.known.values_mut().filter(|it| it.has_series).collect();
        let has_room = shown.len() < MOST_SERIES;
        let weakest = shown.into_iter().min_by(|a, b| a.claim.total_cmp(&b.claim));
        has_room || weakest.filter(|it| it.claim < claim).map(|it| it.has_series = false).is_some()
    }

    /// One that never had a series goes first, as it has no value to go on from.
    fn forget_one_if_full(&mut self) {
        if self.known.len() >= MOST_KNOWN {
            let worth = |it: &Known| (it.has_series, it.shown_ns > 0, it.claim as u64);
            let least =
                self.known.iter().min_by_key(|(_, it)| worth(it)).map(|(key, _)| key.clone());
            least.and_then(|key| self.known.remove(&key));
        }
    }

    pub fn totals_ns(&self) -> impl Iterator<Item = (Labels, u64)> {
        let other = self.other_ns.map(|ns| (other_labels(), ns));
        let shown = self.known.iter().filter(|(_, it)| it.has_series);
        shown.map(|(key, it)| (key.clone(), it.shown_ns)).chain(other)
    }
}
