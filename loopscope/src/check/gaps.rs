//! Finds what is missing from a stream of Records and could hide a breach.

use std::collections::{BTreeMap, BTreeSet};

use crate::record::{Body, LoopId};

pub const CUT_SHORT: &str = "the recording is cut short, and what is lost could hide a breach; give one that was ended by Ctrl-C, --duration or its target's exit";
/// A stall's Records come close together.
const RECENT_STALLS: usize = 64;

#[derive(Default)]
struct Seen {
    duration_ns: u64,
    stalls: u64,
    recent_stalls: BTreeSet<u64>,
    /// As its summary has them.
    told: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Gaps {
    loops: BTreeMap<LoopId, Seen>,
    lost: u64,
    is_sampled: bool,
}

impl Gaps {
    pub fn note(&mut self, body: &Body) {
        match body {
            Body::Loop(found) => _ = self.loops.entry(found.of.id).or_default(),
            Body::Interval(interval) => {
                let seen = self.loops.entry(interval.of.id).or_default();
                seen.duration_ns = seen.duration_ns.saturating_add(interval.figures.duration_ns);
                self.lost = self.lost.max(interval.totals.lost).max(interval.figures.lost);
                self.is_sampled |= interval.figures.sampled.contains_key("lag_ns");
            }
            Body::Stall(stall) => {
                let seen = self.loops.entry(stall.of.id).or_default();
                seen.stalls += u64::from(seen.recent_stalls.insert(stall.id));
                if seen.recent_stalls.len() > RECENT_STALLS {
                    seen.recent_stalls.pop_first();
                }
            }
            Body::Summary(summary) => {
                let seen = self.loops.entry(summary.of.id).or_default();
                seen.told = Some((summary.figures.duration_ns, summary.stalls));
                self.lost = self.lost.max(summary.figures.lost);
            }
            _ => {}
        }
    }

    /// The cause and the fix.
    pub fn worst(&self) -> Option<String> {
        let mut loops = self.loops.values();
        let is_short = |seen: &Seen| {
            seen.told.is_some_and(|(duration_ns, stalls)| {
                seen.duration_ns < duration_ns || seen.stalls < stalls
            })
        };
        if self.lost > 0 {
            Some(format!(
                "{} events were lost, and could hide a breach; trace again without --iterations, \
                 with fewer threads or on a quieter machine",
                self.lost
            ))
        } else if loops.clone().any(|seen| seen.told.is_none()) {
            Some(CUT_SHORT.into())
        } else if loops.any(is_short) {
            Some("Records that the summary counts are lost, and could hide a breach; give the whole recording".into())
        } else {
            None
        }
    }

    /// Whether there were times when no probe saw the passes that did not sleep.
    pub fn is_sampled(&self) -> bool {
        self.is_sampled
    }
}
