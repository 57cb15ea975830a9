//! Groups stalls by their culprit, from their Records alone and in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::advice::advice;
use super::recording::final_stalls::{FinalStalls, culprit_bytes};
use crate::record::{Cause, CulpritGroup, Stall, Subject};

const MOST_GROUPS: usize = 128;

/// What the stalls of a group share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// The function, its file or binary, and its line if it has no name to tell it by.
    Code(Option<String>, Option<String>, Option<u32>),
    /// The page, and the package that rendered it.
    Page(Option<String>, Option<String>),
    Saturated(Option<Cause>),
    Cause(Option<Cause>),
    /// The smallest groups, once there are too many.
    Rest,
}

impl Key {
    pub fn of(group: &CulpritGroup) -> Self {
        Self::new(group.subject(), group.saturated, group.cause)
    }

    pub fn of_stall(stall: &Stall) -> Self {
        Self::new(stall.subject(), stall.saturated, stall.cause)
    }

    pub fn new(subject: Option<Subject>, saturated: bool, cause: Option<Cause>) -> Self {
        match subject {
            Some(Subject::Code(frame)) => Self::Code(
                frame.function.clone(),
                frame.file.clone().or_else(|| frame.module.clone()),
                frame.line.filter(|_| frame.is_anonymous()),
            ),
            Some(Subject::Page { name, renderer }) => {
                Self::Page(name.map(Into::into), renderer.package.clone())
            }
            Some(Subject::Collection(_)) => Self::Cause(Some(Cause::Gc)),
            None if saturated => Self::Saturated(cause),
            None => Self::Cause(cause),
        }
    }
}

#[derive(Clone, Default)]
pub struct Culprits {
    groups: BTreeMap<Key, CulpritGroup>,
    /// Not in `groups` yet, as a later Record may correct them.
    latest: FinalStalls<CulpritGroup>,
}

impl Culprits {
    pub fn note(&mut self, stall: &Stall) {
        for group in self.latest.keep(stall, group_of(stall), culprit_bytes(stall)) {
            add(&mut self.groups, Key::of(&group), group);
        }
    }

    /// The groups that took the most time, the largest first.
    pub fn top(&self, most: usize) -> Vec<CulpritGroup> {
        let mut groups = self.groups.clone();
        self.latest.pending().for_each(|group| add(&mut groups, Key::of(group), group.clone()));
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.total_ns));
        groups.truncate(most);
        groups
    }
}

fn group_of(stall: &Stall) -> CulpritGroup {
    CulpritGroup {
        culprit: stall.blamed().cloned(),
        saturated: stall.saturated,
        cause: stall.cause,
        count: 1,
        total_ns: stall.duration_ns,
        worst_ns: stall.duration_ns,
        worst_own_ns: stall.own_ns,
        spent_on: stall.spent_on,
        request: stall.request.as_ref().map(|it| it.route.bounded()),
        page: stall.page.clone(),
        source: stall.source.clone(),
        advice: advice(stall),
    }
}

/// A group is described by its worst stall.
fn add(groups: &mut BTreeMap<Key, CulpritGroup>, key: Key, mut group: CulpritGroup) {
    if let Some(known) = groups.remove(&key) {
        let count = known.count.saturating_add(group.count);
        let total_ns = known.total_ns.saturating_add(group.total_ns);
        let worst = if group.worst_ns > known.worst_ns { group } else { known };
        group = CulpritGroup { count, total_ns, ..worst };
    }
    groups.insert(key, group);
    if groups.len() > MOST_GROUPS {
        let named = groups.iter().filter(|(key, _)| **key != Key::Rest);
        let smallest = named.min_by_key(|(_, it)| it.total_ns).map(|(key, _)| key.clone());
        if let Some(small) = smallest.and_then(|key| groups.remove(&key)) {
            let advice = "These stalls had too many different culprits to list.".into();
            let CulpritGroup { count, total_ns, worst_ns, .. } = small;
            let rest = CulpritGroup { count, total_ns, worst_ns, advice, ..Default::default() };
            add(groups, Key::Rest, rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::Frame;

    fn stall(id: u64, duration_ns: u64, function: &str, line: u32) -> Stall {
        let (function, file) = (Some(function.into()), Some("a.js".into()));
        let culprit = Some(Frame { function, file, line: Some(line), ..Frame::default() });
        Stall { id, duration_ns, culprit, cause: Some(Cause::Cpu), ..Stall::default() }
    }

    fn grouped(stalls: &[Stall]) -> Vec<(Option<u32>, u64, u64, u64)> {
        let mut culprits = Culprits::default();
        stalls.iter().for_each(|stall| culprits.note(stall));
        let row = |it: CulpritGroup| {
            (it.culprit.and_then(|frame| frame.line), it.count, it.total_ns, it.worst_ns)
        };
        culprits.top(usize::MAX).into_iter().map(row).collect()
    }

    #[test]
    fn a_function_is_one_group_shown_at_the_line_of_its_worst_stall() {
        let stalls = [
            Stall { ongoing: true, ..stall(1, 50, "early guess", 1) },
            stall(2, 60, "render", 7),
            stall(1, 90, "render", 8),
            stall(3, 70, "", 20),
            stall(4, 65, "", 30),
        ];
        let expected = [(Some(8), 2, 150, 90), (Some(20), 1, 70, 70), (Some(30), 1, 65, 65)];
        assert_eq!(grouped(&stalls), expected);
    }

    #[test]
    fn code_is_not_blamed_for_overload_or_for_getting_no_cpu() {
        let stalls = [
            Stall { saturated: true, ..stall(1, 90, "a", 1) },
            Stall { saturated: true, ..stall(2, 80, "b", 2) },
            Stall { cause: Some(Cause::Throttled), ..stall(3, 70, "a", 1) },
            Stall { cause: Some(Cause::Stopped), ..stall(4, 60, "a", 1) },
        ];
        assert_eq!(grouped(&stalls), [(None, 2, 170, 90), (None, 1, 70, 70), (None, 1, 60, 60)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn groups_are_bounded_and_count_every_stall_once(
            plan in prop::collection::vec((1..999_u64, 0..400_u32), 0..600),
        ) {
            let records = plan.iter().zip(0..).flat_map(|(&(ns, name), id)| {
                let last = stall(id, ns, &name.to_string(), 1);
                [Stall { ongoing: true, ..stall(id, ns / 2, "early guess", 1) }, last]
            });
            let groups = grouped(&records.collect::<Vec<_>>());
            prop_assert!(groups.len() <= MOST_GROUPS);
            prop_assert_eq!(groups.iter().map(|it| it.1).sum::<u64>(), plan.len() as u64);
            let total: u64 = plan.iter().map(|it| it.0).sum();
            prop_assert_eq!(groups.iter().map(|it| it.2).sum::<u64>(), total);
        }
    }
}
