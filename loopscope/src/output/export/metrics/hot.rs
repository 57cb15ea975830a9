//! Busy time by function or by route, for the few that have taken most of it lately.

use std::collections::BTreeMap;

use super::sums::{Labels, other_labels};

const MOST_SERIES: usize = 16;
/// One gets a series once it has this share of a profile, and this much time in it.
const LEAST_SHARE: f64 = 0.02;
const LEAST_NS: u64 = 40_000_000;
/// Its claim to that series falls to a third in this much of other busy time.
const MEMORY_NS: f64 = 60e9;

#[derive(Default)]
pub struct Heaviest {
    /// The time of each since it got its series, and its claim to that.
    series: BTreeMap<Labels, (u64, f64)>,
    /// `None` before the first profile.
    other_ns: Option<u64>,
}

impl Heaviest {
    /// Adds a profile's parts, the largest first. What the others leave of `whole_ns` is `other`.
    pub fn add(
        &mut self,
        parts: impl IntoIterator<Item = (Labels, u64)>,
        whole_ns: u64,
        busy_ns: u64,
    ) {
        let (busy_ns, mut other_ns) = (busy_ns as f64, whole_ns);
        self.series.values_mut().for_each(|(_, claim)| *claim *= (-busy_ns / MEMORY_NS).exp());
        for (key, ns) in parts {
            let is_heavy =
                ns as f64 >= LEAST_SHARE * busy_ns && ns >= LEAST_NS && key != other_labels();
            if self.series.contains_key(&key) || (is_heavy && self.make_room(ns as f64)) {
                let (sum_ns, claim) = self.series.entry(key).or_default();
                (*sum_ns, *claim) = (*sum_ns + ns, *claim + ns as f64);
                other_ns = other_ns.saturating_sub(ns);
            }
        }
        *self.other_ns.get_or_insert(0) += other_ns;
    }

    fn make_room(&mut self, ns: f64) -> bool {
        let weakest = self.series.iter().min_by(|a, b| a.1.1.total_cmp(&b.1.1));
        let beaten = weakest.filter(|(_, (_, claim))| *claim < ns).map(|(key, _)| key.clone());
        self.series.len() < MOST_SERIES || beaten.and_then(|key| self.series.remove(&key)).is_some()
    }

    pub fn totals_ns(&self) -> impl Iterator<Item = (Labels, u64)> {
        let other = self.other_ns.map(|ns| (other_labels(), ns));
        self.series.iter().map(|(key, &(ns, _))| (key.clone(), ns)).chain(other)
    }
}
