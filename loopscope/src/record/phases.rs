//! The time in each phase. A day's recording holds millions of these, so they take no allocation.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Phase;

/// A map from phases to nanoseconds, in the order in which phases are shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PhaseTimes([Option<u64>; Phase::KNOWN.len() + 1]);

impl PhaseTimes {
    /// 0 for a phase that it lacks.
    pub fn of(&self, phase: Phase) -> u64 {
        self.0[phase as usize].unwrap_or(0)
    }

    pub fn add(&mut self, phase: Phase, ns: u64) {
        self.0[phase as usize] = Some(self.of(phase).saturating_add(ns));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Phase, u64)> {
        let phases = Phase::KNOWN.iter().chain([&Phase::Other]);
        phases.zip(self.0).filter_map(|(&phase, ns)| Some((phase, ns?)))
    }
}

impl FromIterator<(Phase, u64)> for PhaseTimes {
    fn from_iter<I: IntoIterator<Item = (Phase, u64)>>(parts: I) -> Self {
        let mut times = Self::default();
        parts.into_iter().for_each(|(phase, ns)| times.add(phase, ns));
        times
    }
}

impl Serialize for PhaseTimes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for PhaseTimes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for PhaseTimes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((phase, ns)) = map.next_entry()? {
            self.add(phase, ns);
        }
        Ok(self)
    }
}
