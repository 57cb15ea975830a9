//! Turns a recording into a report. Each format sees the Records once, and keeps what it needs.

mod chrome_trace;
mod cpuprofile;
mod folded;
mod html;
pub mod markdown;
mod pprof;
mod profiles;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use super::words::summary::Digest;
use super::words::{count, duration};
use crate::analysis::recording::audit::{Audit, Missing};
use crate::failure::Failure;
use crate::record::Record;
use crate::record::reader::Reader;

pub trait Report {
    /// Each Record in turn, then a rebuilt `summary` for each loop that had none.
    fn note(&mut self, record: &Record);

    /// Takes the sentences on what the recording lacks. Those that a format leaves go to stderr.
    fn take_gaps(&mut self, _gaps: &mut Vec<String>) {}

    /// What the recording lacks that this format cannot do without, and the fix.
    fn refusal(&self) -> Option<&'static str> {
        None
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    /// The summary that ends a trace
    Text,
    /// The same for an issue or a pull request
    Markdown,
    /// One page with charts, the stalls, the profile and a flame graph
    Html,
    /// A timeline for Perfetto, in Chrome's trace format
    Trace,
    /// Stacks of stalls and waste for a flame graph, in microseconds
    Folded,
    /// The profile for `go tool pprof`, Pyroscope and Parca
    Pprof,
    /// The profile for Chrome's DevTools and VS Code
    Cpuprofile,
}

impl ReportFormat {
    pub fn start(self) -> Box<dyn Report> {
        match self {
            Self::Text => Box::<Digest>::default(),
            Self::Markdown => Box::<markdown::Markdown>::default(),
            Self::Html => Box::<html::Html>::default(),
            Self::Trace => Box::<chrome_trace::Trace>::default(),
            Self::Folded => Box::<folded::Folded>::default(),
            Self::Pprof => Box::<pprof::Pprof>::default(),
            Self::Cpuprofile => Box::<cpuprofile::CpuProfile>::default(),
        }
    }
}

/// Feeds a whole recording to a report. Gives the gaps that the report does not show itself.
pub fn feed(report: &mut dyn Report, mut reader: Reader) -> Result<Vec<String>, Failure> {
    let mut audit = Audit::default();
    for record in &mut reader {
        let record = record?;
        audit.note(&record);
        report.note(&record);
    }
    let (summaries, missing) = audit.finish();
    summaries.iter().for_each(|summary| report.note(summary));
    let mut gaps = gaps(missing, reader.was_cut());
    report.take_gaps(&mut gaps);
    Ok(gaps)
}

fn gaps(Missing { summaries, intervals_ns, stalls, .. }: Missing, was_cut: bool) -> Vec<String> {
    let mut gaps = Vec::new();
    if was_cut {
        gaps.push("The recording is cut short; it was read up to its last whole line.".into());
    }
    if summaries > 0 {
        gaps.push(format!(
            "The summary is missing for {}: totals end at the last interval, and lag rests on \
             the intervals that are there.",
            count(summaries, "loop")
        ));
    }
    if intervals_ns > 0 {
        let time = duration(intervals_ns);
        gaps.push(format!("Intervals are missing for {time} of loop time, which totals include."));
    }
    if stalls > 0 {
        let stalls = count(stalls, "stall");
        gaps.push(format!("Details are missing for {stalls}, which totals include."));
    }
    gaps
}
