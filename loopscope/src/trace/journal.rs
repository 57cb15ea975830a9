//! Stamps Records with their time and hands them to the outputs.

use jiff::{SignedDuration, Timestamp};

use super::Settings;
use crate::failure::Failure;
use crate::output::Outputs;
use crate::record::{Body, Header, LoopId, Record, SCHEMA};

pub struct Journal {
    pub outputs: Outputs,
    /// The header's instant, on the probes' clock.
    pub began: u64,
    began_at: Timestamp,
    /// Records may hold source lines.
    pub takes_source: bool,
    /// Once the trace is ending, Records are kept for the outputs' last write, which drops none.
    last: Option<Vec<Record>>,
    loops: u32,
    stalls: u64,
}

impl Journal {
    pub fn begin(outputs: Outputs, settings: &Settings, now: u64) -> Self {
        let mut journal = Self {
            outputs,
            began: now,
            began_at: Timestamp::now(),
            takes_source: settings.source,
            last: None,
            loops: 0,
            stalls: 0,
        };
        let header = Header {
            schema: SCHEMA,
            version: env!("CARGO_PKG_VERSION").into(),
            interval_ns: settings.interval.as_nanos() as u64,
            threshold_ns: settings.threshold.as_nanos() as u64,
            duration_ns: settings.duration.map(|duration| duration.as_nanos() as u64),
            level: settings.level,
            overhead: Some(settings.overhead),
            iterations: settings.iterations,
            sync_io: settings.sync_io,
            children: settings.children,
            kernel: Some(rustix::system::uname().release().to_string_lossy().into_owned()),
        };
        journal.write(now, Body::Header(header));
        journal
    }

    pub fn write(&mut self, at: u64, body: Body) {
        let offset_ns = at.saturating_sub(self.began);
        let time = self.began_at.checked_add(SignedDuration::from_nanos(offset_ns as i64));
        let record = Record { body, time: time.unwrap_or(self.began_at), offset_ns };
        match &mut self.last {
            Some(last) => last.push(record),
            None => self.outputs.send(record),
        }
    }

    pub fn next_loop(&mut self) -> LoopId {
        self.loops += 1;
        LoopId(self.loops)
    }

    pub fn next_stall(&mut self) -> u64 {
        self.stalls += 1;
        self.stalls
    }

    pub fn begin_ending(&mut self) {
        self.last.get_or_insert_default();
    }

    pub fn finish(self, target_ended: bool) -> Result<(), Failure> {
        self.outputs.finish(self.last.unwrap_or_default(), target_ended)
    }
}
