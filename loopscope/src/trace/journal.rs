//! Stamps Records with their time and hands them to the sink.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::Settings;
use crate::failure::Failure;
use crate::probe::Lost;
use crate::process::kernel::Kernel;
use crate::record::{Body, Header, LoopId, Record};

/// A smaller difference between the clocks is not taken for a step.
const LEAST_STEP: SignedDuration = SignedDuration::from_millis(1);

/// Where Records go.
pub trait Sink {
    /// This must not wait. What there is no room for is counted as lost.
    fn send(&mut self, record: Record);
    /// How many Records were lost so far.
    fn lost(&self) -> u64;
    /// Turns true when no more are wanted.
    fn closed(&self) -> tokio::sync::watch::Receiver<bool>;
    /// Takes the last Records, of which it loses none.
    fn finish(self: Box<Self>, last: Vec<Record>, target_ended: bool) -> Result<(), Failure>;
}

pub struct Journal {
    sink: Box<dyn Sink>,
    clock: Arc<dyn Kernel>,
    /// The header's instant, on the probes' clock.
    began: u64,
    /// The same by the wall clock as it is set now, and by a clock that is never set.
    began_at: Timestamp,
    steady: Instant,
    /// What the tracer itself has refused or had no room for.
    lost_stalls: u64,
    lost_samples: u64,
    /// Once the trace is ending, Records are kept for the sink's last write.
    last: Option<Vec<Record>>,
    loops: u32,
    stalls: u64,
}

impl Journal {
    pub fn begin(sink: Box<dyn Sink>, settings: &Settings, clock: &Arc<dyn Kernel>) -> Self {
        let now = clock.now();
        let mut journal = Self {
            sink,
            clock: clock.clone(),
            began: now,
            began_at: Timestamp::now(),
            steady: Instant::now(),
            lost_stalls: 0,
            lost_samples: 0,
            last: None,
            loops: 0,
            stalls: 0,
        };
        let header = Header {
            interval_ns: settings.interval.as_nanos() as u64,
            threshold_ns: settings.threshold.as_nanos() as u64,
            duration_ns: settings.duration.map(|duration| duration.as_nanos() as u64),
            level: settings.level,
            overhead: Some(settings.overhead),
            profile_hz: settings.profile_hz,
            iterations: settings.iterations,
            sync_io: settings.sync_io,
            children: settings.children,
            ..Header::of_this_tool()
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
            None => self.sink.send(record),
        }
    }

    /// Whether the trace has lasted as long as a stretch is said to have. If not, the figure is
    /// counted as lost, and must not be written.
    pub fn admits(&mut self, duration_ns: u64) -> bool {
        let is_possible = duration_ns <= self.age_ns();
        self.lost_stalls += u64::from(!is_possible);
        is_possible
    }

    /// The time since the header.
    pub fn age_ns(&self) -> u64 {
        self.clock.now().saturating_sub(self.began)
    }

    pub fn lose_stall(&mut self) {
        self.lost_stalls += 1;
    }

    pub fn lose_sample(&mut self) {
        self.lost_samples += 1;
    }

    pub fn lost_records(&self) -> u64 {
        self.sink.lost()
    }

    /// Adds what the tracer and the sink have lost to what the probes have.
    pub fn add_losses(&self, lost: Lost) -> Lost {
        let all = lost.all + self.sink.lost() + self.lost_stalls + self.lost_samples;
        Lost {
            all,
            stalls: lost.stalls + self.lost_stalls,
            samples: lost.samples + self.lost_samples,
            ..lost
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

    pub fn is_ending(&self) -> bool {
        self.last.is_some()
    }

    pub fn finish(self, target_ended: bool) -> Result<(), Failure> {
        drop(self.clock);
        self.sink.finish(self.last.unwrap_or_default(), target_ended)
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
