//! Cuts a stream of Records into recordings that each stand alone: with a header, the processes and
//! loops that they refer to, and totals and summaries of their own time. Quiet intervals are
//! joined, the more so the more loops there are, so that many hours fit on disk.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::analysis::profile::thin;
use crate::analysis::recording::audit::Audit;
use crate::analysis::recording::merge;
use crate::output::words::pool;
use crate::record::{Body, Header, Interval, LoopId, Pid, Profile, Record, Totals};

/// Quiet loops get about this many lines in each interval, all together.
const LINES_AN_INTERVAL: u64 = 2;
const LONGEST_JOINED_NS: u64 = 60_000_000_000;
/// A profile keeps frames in proportion to its samples.
const LEAST_FRAMES: usize = 2;
const SAMPLES_A_FRAME: u64 = 5;
/// A process that is no longer traced has no `exit`, so those without loops are forgotten past this
/// many.
const MOST_PROCESSES: usize = 4096;

#[derive(Default)]
pub struct Splitter {
    header: Header,
    processes: BTreeMap<Pid, Record>,
    loops: BTreeMap<LoopId, Record>,
    /// When each pool was last recorded.
    pools: BTreeMap<Pid, u64>,
    /// Where each loop's next interval begins.
    reached: BTreeMap<LoopId, u64>,
    file: File,
}

/// What the current recording has.
#[derive(Default)]
struct File {
    /// The offset of its header; `None` before it has one.
    origin: Option<u64>,
    processes: BTreeSet<Pid>,
    rows: BTreeMap<LoopId, Row>,
    out: Vec<Record>,
}

#[derive(Default)]
struct Row {
    quiet: Option<Record>,
    totals: Totals,
    last_stall: Option<u64>,
    audit: Audit,
}

impl Splitter {
    /// Gives what is to be written.
    pub fn note(&mut self, record: &Record) -> Vec<Record> {
        match &record.body {
            Body::Header(header) => self.header = header.clone(),
            Body::Process(process) => {
                self.processes.insert(process.pid, record.clone());
                self.file.processes.remove(&process.pid);
                self.write_context(record);
                self.forget_processes(process.pid);
            }
            Body::Loop(found) => {
                self.loops.insert(found.of.id, record.clone());
                if self.file.rows.contains_key(&found.of.id) {
                    self.file.write(record.clone());
                }
                self.write_context(record);
            }
            Body::Interval(interval) => {
                self.write_context(record);
                self.add_interval(record, interval);
                self.reached
                    .insert(interval.of.id, record.offset_ns + interval.figures.duration_ns);
            }
            Body::Threadpool(it) => {
                let last = self.pools.get(&it.pid);
                let is_due = last.is_none_or(|at| record.offset_ns >= at + self.joined_ns());
                if it.full || (is_due && pool::is_active(it)) {
                    self.pools.insert(it.pid, record.offset_ns);
                    self.write_context(record);
                    self.file.write(record.clone());
                }
            }
            Body::Summary(summary) => {
                self.file.end_row(summary.of.id);
                self.loops.remove(&summary.of.id);
                self.reached.remove(&summary.of.id);
            }
            Body::Exit(exit) => {
                self.write_context(record);
                let loops = self.loops.values().filter_map(|it| it.body.of());
                loops.filter(|of| of.pid == exit.pid).for_each(|of| self.file.flush(of.id));
                self.file.write(record.clone());
                self.processes.remove(&exit.pid);
                self.pools.remove(&exit.pid);
            }
            Body::Profile(profile) => {
                let most_frames = LEAST_FRAMES + (profile.samples / SAMPLES_A_FRAME) as usize;
                let body = Body::Profile(thin(Profile::clone(profile), most_frames).into());
                self.write_context(record);
                self.file.write(Record { body, ..*record });
            }
            Body::Waiting(_)
            | Body::Snapshot(_)
            | Body::Stall(_)
            | Body::Waste(_)
            | Body::SyncIo(_)
            | Body::Iteration(_) => {
                self.write_context(record);
                record.body.of().inspect(|of| self.file.flush(of.id));
                self.file.write(record.clone());
            }
        }
        std::mem::take(&mut self.file.out)
    }

    /// Gives the end of the current recording. What is noted next begins another.
    pub fn end_recording(&mut self) -> Vec<Record> {
        while let Some(&id) = self.file.rows.keys().next() {
            self.file.end_row(id);
        }
        std::mem::take(&mut self.file).out
    }

    fn joined_ns(&self) -> u64 {
        (self.header.interval_ns * self.loops.len() as u64 / LINES_AN_INTERVAL)
            .min(LONGEST_JOINED_NS)
    }

    /// Writes what a reader must have seen before this Record.
    fn write_context(&mut self, record: &Record) {
        if self.file.origin.is_none() {
            // A loop that has ended has no next interval, however long its process lives on.
            let is_recent = |at: &&u64| *at + 2 * self.header.interval_ns >= record.offset_ns;
            let recent = self.reached.values().filter(is_recent);
            let offset_ns = recent.fold(record.offset_ns, |first, &at| first.min(at));
            self.file.origin = Some(offset_ns);
            let header = Body::Header(self.header.clone());
            self.file.write(Record { body: header, time: shifted(record, offset_ns), offset_ns });
        }
        let from_origin = |known: &Record, origin: u64| {
            let offset_ns = known.offset_ns.max(origin);
            Record { body: known.body.clone(), time: shifted(known, offset_ns), offset_ns }
        };
        let origin = self.file.origin.unwrap_or(0);
        let pid = record.body.pid().filter(|&pid| self.file.processes.insert(pid));
        if let Some(process) = pid.and_then(|pid| self.processes.get(&pid)) {
            self.file.write(from_origin(process, origin));
        }
        if let Some(of) = record.body.of().filter(|of| !self.file.rows.contains_key(&of.id)) {
            self.file.rows.insert(of.id, Row::default());
            self.loops.get(&of.id).inspect(|found| self.file.write(from_origin(found, origin)));
        }
    }

    fn add_interval(&mut self, record: &Record, Interval { of, figures, .. }: &Interval) {
        let is_quiet = figures.lag_ns.is_none_or(|lag| lag.max < self.header.threshold_ns)
            && figures.waste_ns.unwrap_or(0) == 0;
        let joined_ns = self.joined_ns();
        if !is_quiet {
            self.file.flush(of.id);
        }
        let Some(row) = self.file.rows.get_mut(&of.id) else { return };
        let mut duration_ns = figures.duration_ns;
        match row.quiet.as_mut().map(|held| &mut held.body) {
            Some(Body::Interval(held)) => {
                merge::figures(&mut held.figures, figures);
                duration_ns = held.figures.duration_ns;
            }
            _ => row.quiet = Some(record.clone()),
        }
        if !is_quiet || duration_ns + self.header.interval_ns / 2 >= joined_ns {
            self.file.flush(of.id);
        }
    }

    fn forget_processes(&mut self, newest: Pid) {
        if self.processes.len() > MOST_PROCESSES {
            let live: BTreeSet<_> =
                self.loops.values().filter_map(|it| it.body.pid()).chain([newest]).collect();
            self.processes.retain(|pid, _| live.contains(pid));
            self.pools.retain(|pid, _| live.contains(pid));
        }
    }
}

/// The time of another offset, on a Record's clock.
fn shifted(record: &Record, offset_ns: u64) -> Timestamp {
    let shift = SignedDuration::from_nanos(offset_ns as i64 - record.offset_ns as i64);
    record.time.checked_add(shift).unwrap_or(record.time)
}

impl File {
    /// A stall that began before the recording keeps its true `time`, at offset 0.
    fn write(&mut self, mut record: Record) {
        record.offset_ns = record.offset_ns.saturating_sub(self.origin.unwrap_or(0));
        if let Some(row) = record.body.of().and_then(|of| self.rows.get_mut(&of.id)) {
            match &mut record.body {
                Body::Interval(interval) => {
                    merge::totals(&mut row.totals, &interval.figures);
                    interval.totals = row.totals.clone();
                }
                Body::Stall(stall) if Some(stall.id) > row.last_stall => {
                    (row.last_stall, row.totals.stalls) = (Some(stall.id), row.totals.stalls + 1);
                }
                _ => {}
            }
            row.audit.note(&record);
        }
        self.out.push(record);
    }

    fn flush(&mut self, id: LoopId) {
        if let Some(quiet) = self.rows.get_mut(&id).and_then(|row| row.quiet.take()) {
            self.write(quiet);
        }
    }

    fn end_row(&mut self, id: LoopId) {
        self.flush(id);
        self.out.extend(self.rows.remove(&id).into_iter().flat_map(|row| row.audit.finish().0));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::recording::audit::Missing;
    use crate::record::{Figures, Loop, LoopRef, Percentiles, Process, Stall};

    const SECOND: u64 = 1_000_000_000;

    /// Each of 20 loops has one interval a second, and the first has a stall in the given seconds.
    fn stream(stalled: &[bool]) -> Vec<Record> {
        let at = |second: u64, body| Record {
            body,
            time: Timestamp::from_second(second as i64).unwrap(),
            offset_ns: second * SECOND,
        };
        let of = |n| LoopRef { id: LoopId(n), pid: Pid(n), ..LoopRef::default() };
        let header = Header { interval_ns: SECOND, threshold_ns: 50, ..Header::default() };
        let mut all = vec![at(0, Body::Header(header))];
        for n in 0..20 {
            all.push(at(0, Body::Process(Process { pid: Pid(n), ..Process::default() })));
            all.push(at(0, Body::Loop(Loop { of: of(n), ..Loop::default() })));
        }
        for (second, &has_stall) in (0..).zip(stalled) {
            let stall = Stall { of: of(0), id: second, ..Stall::default() };
            all.extend(has_stall.then(|| at(second, Body::Stall(Box::new(stall)))));
            for n in 0..20 {
                let max = if has_stall && n == 0 { 60 } else { 1 };
                let lag_ns = Some(Percentiles { max, ..Percentiles::default() });
                let (duration_ns, poll_wait_ns) = (SECOND, SECOND);
                let figures = Figures { duration_ns, poll_wait_ns, lag_ns, ..Figures::default() };
                let interval = Interval { of: of(n), figures, ..Interval::default() };
                all.push(at(second, Body::Interval(Box::new(interval))));
            }
        }
        all
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn each_recording_is_whole_and_together_they_lose_nothing(
            stalled in prop::collection::vec(any::<bool>(), 30..40), every in 150..600usize,
        ) {
            let (mut splitter, mut files) = (Splitter::default(), Vec::new());
            for part in stream(&stalled).chunks(every) {
                let mut file: Vec<_> = part.iter().flat_map(|record| splitter.note(record)).collect();
                file.extend(splitter.end_recording());
                files.push(file);
            }
            let (mut time_ns, mut stalls, mut lines) = (0, 0, 0);
            for file in &files {
                let (mut audit, mut pids, mut loops) = (Audit::default(), BTreeSet::new(), BTreeSet::new());
                prop_assert!(matches!(file[0].body, Body::Header(_)));
                for record in &file[1..] {
                    audit.note(record);
                    prop_assert_eq!(record.time.duration_since(file[0].time).as_nanos(), record.offset_ns.into());
                    match &record.body {
                        Body::Process(it) => _ = pids.insert(it.pid),
                        Body::Loop(it) => _ = loops.insert(it.of.id),
                        Body::Summary(it) => (time_ns, stalls) = (time_ns + it.figures.duration_ns, stalls + it.stalls),
                        Body::Interval(_) => lines += 1,
                        _ => {}
                    }
                    prop_assert!(pids.contains(&record.body.pid().unwrap()));
                    prop_assert!(record.body.of().is_none_or(|of| loops.contains(&of.id)));
                }
                prop_assert_eq!(audit.finish().1, Missing::default());
            }
            prop_assert_eq!(time_ns, 20 * SECOND * stalled.len() as u64);
            prop_assert_eq!(stalls, stalled.iter().filter(|&&it| it).count() as u64);
            prop_assert!(lines < 20 * stalled.len() / 3);
        }
    }
}
