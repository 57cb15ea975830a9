//! Finds what is missing from a stream of Records and could hide a breach.

use crate::analysis::tally::{Missing, Tally};
use crate::record::{Body, Record};

pub const CUT_SHORT: &str = "the recording is cut short, and what is lost could hide a breach; give one that was ended by Ctrl-C, --duration or its target's exit";

#[derive(Default)]
pub struct Gaps {
    tally: Tally,
    lost: u64,
    /// There were times when no probe saw the passes that did not sleep.
    is_sampled: bool,
}

impl Gaps {
    pub fn note(&mut self, record: &Record) {
        self.tally.note(record);
        match &record.body {
            Body::Interval(interval) => {
                self.lost = self.lost.max(interval.totals.lost).max(interval.figures.lost);
                self.is_sampled |= interval.figures.sampled.contains_key("lag_ns");
            }
            Body::Summary(summary) => self.lost = self.lost.max(summary.figures.lost),
            _ => {}
        }
    }

    /// The cause and the fix.
    pub fn worst(self) -> Option<String> {
        let (_, missing) = self.tally.finish();
        if self.lost > 0 {
            Some(format!(
                "{} events were lost, and could hide a breach; trace again without --iterations, \
                 with fewer threads or on a quieter machine",
                self.lost
            ))
        } else if missing.summaries > 0 {
            Some(CUT_SHORT.into())
        } else if missing != Missing::default() {
            Some("Records that the summary counts are lost, and could hide a breach; give the whole recording".into())
        } else if self.is_sampled {
            Some("at times the light level lost sight of a loop's passes, which could hide a breach; trace with --level full".into())
        } else {
            None
        }
    }
}
