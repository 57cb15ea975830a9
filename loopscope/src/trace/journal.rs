//! Stamps Records with their time and hands them to the outputs.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::Settings;
use crate::failure::Failure;
use crate::output::Outputs;
use crate::probe::{Lost, Probes};
use crate::record::{Body, Header, LoopId, Record, SCHEMA};

/// A smaller difference between the clocks is not taken for a step.
const LEAST_STEP: SignedDuration = SignedDuration::from_millis(1);

pub struct Journal {
    pub outputs: Outputs,
    /// The header's instant, on the probes' clock.
    pub began: u64,
    /// The same by the wall clock as it is set now, and by a clock that is never set.
    began_at: Timestamp,
    steady: Instant,
    /// How many durations were refused.
    impossible: u64,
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
            steady: Instant::now(),
            impossible: 0,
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
        let (before, wall, after) =
            (self.steady.elapsed(), Timestamp::now(), self.steady.elapsed());
        self.began_at = after_steps(self.began_at, wall, [before, after]);
        let offset_ns = at.saturating_sub(self.began);
        let time = self.began_at.checked_add(SignedDuration::from_nanos(offset_ns as i64));
        let record = Record { body, time: time.unwrap_or(self.began_at), offset_ns };
        match &mut self.last {
            Some(last) => last.push(record),
            None => self.outputs.send(record),
        }
    }

    /// Whether the trace has lasted as long as a stretch is said to have. If not, the figure is
    /// counted as lost, and must not be written.
    pub fn admits(&mut self, duration_ns: u64) -> bool {
        let is_possible = Duration::from_nanos(duration_ns) <= self.steady.elapsed();
        self.impossible += u64::from(!is_possible);
        is_possible
    }

    /// All that the probes and the outputs have lost.
    pub fn lost(&self, probes: &Probes) -> Lost {
        let lost = probes.lost();
        let all = lost.all + self.outputs.lost() + self.impossible;
        Lost { all, stalls: lost.stalls + self.impossible, ..lost }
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

/// When the trace began, by a wall clock that read `wall` at some time between two of its ages.
fn after_steps(began_at: Timestamp, wall: Timestamp, ages: [Duration; 2]) -> Timestamp {
    let [latest, earliest] = ages.map(|age| wall.checked_sub(age).unwrap_or(began_at));
    let has_stepped = began_at.duration_since(latest) > LEAST_STEP
        || earliest.duration_since(began_at) > LEAST_STEP;
    if has_stepped { earliest } else { began_at }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_follow_a_step_of_the_wall_clock_and_not_a_pause_between_the_readings() {
        let began_at = |wall: i64, ages: [u64; 2]| {
            let [then, wall] = [1000, wall].map(|it| Timestamp::from_second(it).unwrap());
            after_steps(then, wall, ages.map(Duration::from_secs)).as_second()
        };
        assert_eq!(began_at(1060, [60, 60]), 1000);
        assert_eq!(began_at(1062, [60, 65]), 1000);
        assert_eq!([began_at(4660, [60, 60]), began_at(560, [60, 60])], [4600, 500]);
    }
}
