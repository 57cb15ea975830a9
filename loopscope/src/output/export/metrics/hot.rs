//! Busy time by function, for the few that have taken most of it lately.

use std::collections::BTreeMap;

use super::sums::labels_of;
use crate::analysis::profile::Hot;
use crate::record::Profile;

const MOST_FUNCTIONS: usize = 16;
/// A function gets a series once it has this share of a profile, and this much time in it.
const LEAST_SHARE: f64 = 0.02;
const LEAST_NS: f64 = 40e6;
/// Its claim to that series falls to a third in this much of other busy time.
const MEMORY_NS: f64 = 60e9;

#[derive(Default)]
pub struct HotFunctions {
    /// By function and file: the time since it got its series, and its claim to that.
    functions: BTreeMap<(String, String), (u64, f64)>,
    /// `None` before the first profile.
    other_ns: Option<u64>,
}

impl HotFunctions {
    pub fn add(&mut self, profile: &Profile) {
        let (busy_ns, mut other_ns) = (profile.busy_ns as f64, profile.busy_ns);
        self.functions.values_mut().for_each(|(_, claim)| *claim *= (-busy_ns / MEMORY_NS).exp());
        for spot in Hot::of([profile]).top(usize::MAX) {
            let (key, ns) = (labels_of(&spot.culprit), spot.share * busy_ns);
            let is_heavy = spot.share >= LEAST_SHARE && ns >= LEAST_NS && key != other_labels();
            if self.functions.contains_key(&key) || (is_heavy && self.make_room(ns)) {
                let (sum_ns, claim) = self.functions.entry(key).or_default();
                (*sum_ns, *claim) = (*sum_ns + ns as u64, *claim + ns);
                other_ns = other_ns.saturating_sub(ns as u64);
            }
        }
        *self.other_ns.get_or_insert(0) += other_ns;
    }

    fn make_room(&mut self, ns: f64) -> bool {
        let weakest = self.functions.iter().min_by(|a, b| a.1.1.total_cmp(&b.1.1));
        let beaten = weakest.filter(|(_, (_, claim))| *claim < ns).map(|(key, _)| key.clone());
        self.functions.len() < MOST_FUNCTIONS
            || beaten.and_then(|key| self.functions.remove(&key)).is_some()
    }

    pub fn totals_ns(&self) -> impl Iterator<Item = ((String, String), u64)> {
        let other = self.other_ns.map(|ns| (other_labels(), ns));
        self.functions.iter().map(|(key, &(ns, _))| (key.clone(), ns)).chain(other)
    }
}

fn other_labels() -> (String, String) {
    ("other".into(), String::new())
}
