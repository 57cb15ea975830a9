//! Busy time by its culprit, from `profile` Records alone and in bounded memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::function_of;
use crate::analysis::blame::{self, Rank};
use crate::analysis::evidence::heaviest;
use crate::analysis::routes::BusyRoutes;
use crate::record::{Frame, FrameKind, HotSpot, Profile};

const MOST_GROUPS: usize = 2048;
/// Of the lines of one function, and of the packages that it calls.
const MOST_PARTS: usize = 32;

#[derive(Clone, Default)]
pub struct Hot {
    /// By `function_of`.
    groups: HashMap<Frame, Group>,
    pub busy_ns: u64,
    /// The part of it that has no culprit.
    pub unnamed_ns: u64,
    pub samples: u64,
    pub lost_samples: u64,
    pub routes: BusyRoutes,
}

#[derive(Clone, Default)]
struct Group {
    ns: u64,
    lines: BTreeMap<u32, u64>,
    packages: BTreeMap<String, u64>,
}

/// Finds the culprit of each stack of one Record, as that of a stall is found.
pub struct Blame<'a> {
    frames: &'a [Frame],
    ranks: Vec<Rank>,
}

impl<'a> Blame<'a> {
    pub fn new(frames: &'a [Frame]) -> Self {
        Self { frames, ranks: frames.iter().map(blame::rank).collect() }
    }

    /// The culprit's depth. There is none if a frame that could not be read may have been it.
    pub fn of(&self, path: &[u32]) -> Option<usize> {
        let rank = |depth: &usize| self.ranks[path[*depth] as usize];
        let depth = (0..path.len()).rev().min_by_key(rank)?;
        let hiding = if rank(&depth) == Rank::Users { &path[depth..] } else { path };
        let kind = |at: u32| self.frames[at as usize].kind;
        let is_hidden = hiding.iter().any(|&at| kind(at) == Some(FrameKind::Unknown));
        (!is_hidden && rank(&depth) != Rank::None).then_some(depth)
    }
}

fn add<K: Ord>(parts: &mut BTreeMap<K, u64>, key: K, ns: u64) {
    if parts.len() < MOST_PARTS || parts.contains_key(&key) {
        let sum = parts.entry(key).or_default();
        *sum = sum.saturating_add(ns);
    }
}

impl Hot {
    /// In a summary.
    pub const LISTED: usize = 20;

    pub fn of<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Self {
        let mut hot = Self::default();
        profiles.into_iter().for_each(|profile| hot.note(profile));
        hot
    }

    pub fn note(&mut self, profile: &Profile) {
        let (frames, blame) = (&profile.frames, Blame::new(&profile.frames));
        let (mut blamed, mut named_ns) = (BTreeMap::<(u32, Option<&String>), u64>::new(), 0_u64);
        profile.each_stack(|path, _, ns| {
            let Some(depth) = blame.of(path) else { return };
            let called = path[depth..].iter().find_map(|&at| frames[at as usize].package.as_ref());
            let sum = blamed.entry((path[depth], called)).or_default();
            (*sum, named_ns) = (sum.saturating_add(ns), named_ns.saturating_add(ns));
        });
        for ((at, called), ns) in blamed {
            let frame = &frames[at as usize];
            let group = self.groups.entry(function_of(frame)).or_default();
            group.ns = group.ns.saturating_add(ns);
            frame.line.inspect(|&line| add(&mut group.lines, line, ns));
            let called = called.filter(|_| frame.package.is_none());
            called.inspect(|&package| add(&mut group.packages, package.clone(), ns));
        }
        self.busy_ns = self.busy_ns.saturating_add(profile.busy_ns);
        self.unnamed_ns = self.unnamed_ns.saturating_add(profile.busy_ns.saturating_sub(named_ns));
        self.samples = self.samples.saturating_add(profile.samples);
        self.lost_samples = self.lost_samples.saturating_add(profile.lost_samples);
        self.routes.note(profile);
        if self.groups.len() > MOST_GROUPS {
            let kept = self.ranked().into_iter().take(MOST_GROUPS / 2);
            self.groups = kept.map(|(key, group)| (key.clone(), group.clone())).collect();
        }
    }

    fn ranked(&self) -> Vec<(&Frame, &Group)> {
        let mut groups: Vec<_> = self.groups.iter().filter(|(_, group)| group.ns > 0).collect();
        groups.sort_unstable_by_key(|&(key, group)| (Reverse(group.ns), key));
        groups
    }

    /// The functions that took the most time, the largest first.
    pub fn top(&self, most: usize) -> Vec<HotSpot> {
        let spot = |(function, group): (&Frame, &Group)| HotSpot {
            culprit: Frame {
                line: heaviest(&group.lines).copied().or(function.line),
                ..function.clone()
            },
            share: (group.ns as f64 / self.busy_ns.max(1) as f64).min(1.0),
            mostly: group
                .packages
                .iter()
                .find(|(_, ns)| **ns > group.ns / 2)
                .map(|it| it.0.clone()),
        };
        self.ranked().into_iter().take(most).map(spot).collect()
    }
}
