//! Finds what is missing from a stream of Records and could hide a breach.

use crate::analysis::recording::audit::{Missing, Tally};
use crate::record::{Body, Record};

pub const CUT_SHORT: &str = "the recording is cut short, and what is lost could hide a breach; give one that was ended by Ctrl-C, --duration or its target's exit";
pub const LOST_SAMPLES: &str = "stack samples were lost, so a stall may have been put down to the wrong code; trace again with fewer processes or on a quieter machine";

#[derive(Default)]
pub struct Gaps {
    tally: Tally,
    /// What was lost but for stack samples, and those.
    lost: u64,
    lost_samples: u64,
    /// There were times when no probe saw the passes that did not sleep.
    is_sampled: bool,
}

impl Gaps {
    pub fn note(&mut self, record: &Record) {
        self.tally.note(record);
        match &record.body {
            Body::Interval(interval) => {
                self.note_lost(interval.totals.lost, interval.totals.lost_samples);
                self.note_lost(interval.figures.lost, interval.figures.lost_samples);
                self.is_sampled |= interval.figures.sampled.contains_key("lag_ns");
            }
            Body::Summary(summary) => {
                self.note_lost(summary.figures.lost, summary.figures.lost_samples)
            }
            _ => {}
        }
    }

    fn note_lost(&mut self, all: u64, samples: u64) {
        self.lost = self.lost.max(all.saturating_sub(samples));
        self.lost_samples = self.lost_samples.max(samples);
    }

    pub fn has_lost_samples(&self) -> bool {
        self.lost_samples > 0
    }

    /// The cause and the fix.
    pub fn worst(self, has_iterations: bool) -> Option<String> {
        let (_, missing) = self.tally.finish();
        if self.lost > 0 {
            Some(format!(
                "{} events were lost, and could hide a breach; trace again {}with fewer threads \
                 or on a quieter machine",
                self.lost,
                if has_iterations { "without --iterations, " } else { "" }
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
