//! A timeline in Chrome's Trace Event Format, which Perfetto opens. Events go to an unnamed
//! temporary file as the Records come, so memory does not grow with the recording.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use serde::Serialize;
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::Report;
use crate::analysis::recording::final_stalls::{FinalStalls, TimedStall};
use crate::output::words::{self, clean, explain};
use crate::record::{
    Body, Interval, Iteration, LoopId, LoopRef, Phase, Pid, Record, Threadpool, Tid,
};

/// Times are microseconds in floating point, where eighths are exact. A reader that adds `ts` and
/// `dur` thus never finds a slice sticking out of its parent.
const TICK_NS: u64 = 125;
const LATEST_NS: u64 = 1 << 53;
/// Tracks that are not threads have ids that Linux never gives out.
const FIRST_EXTRA_TID: u32 = 1 << 23;
const MOST_LANES: usize = 16;
const MOST_FRAMES: usize = 64;
/// The shortest gap between intervals that is marked.
const GAP_NS: u64 = 1_000_000;

#[derive(Clone, Copy)]
struct Span {
    start_ns: u64,
    end_ns: u64,
}

impl Span {
    fn new(start_ns: u64, duration_ns: u64) -> Self {
        Self { start_ns, end_ns: start_ns.saturating_add(duration_ns) }
    }
}

fn micros(ns: u64) -> f64 {
    (ns.min(LATEST_NS) / TICK_NS * TICK_NS) as f64 / 1e3
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Event<'a, Args> {
    ph: char,
    name: &'a str,
    cat: Option<&'a str>,
    pid: Pid,
    tid: Tid,
    ts: f64,
    dur: Option<f64>,
    /// The scope of an instant.
    s: Option<char>,
    args: Args,
}

impl<'a, Args> Event<'a, Args> {
    fn new(ph: char, name: &'a str, pid: Pid, offset_ns: u64, args: Args) -> Self {
        let (tid, ts) = (pid.main_thread(), micros(offset_ns));
        Self { ph, name, cat: None, pid, tid, ts, dur: None, s: None, args }
    }
}

#[derive(Serialize)]
struct Length {
    duration_ns: u64,
}

#[derive(Serialize)]
struct Reading {
    value: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Kind {
    Stall,
    /// Has tracks of its own, as a stall may begin in one iteration and end in the next.
    Iteration,
}

/// A track of slices that do not overlap.
struct Lane {
    of: LoopRef,
    tid: Tid,
    free_from_ns: u64,
}

/// A set of counters, and their latest values.
struct Counters {
    prefix: String,
    values: BTreeMap<&'static str, f64>,
    end_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counted {
    Loop(LoopId),
    Pool,
}

#[derive(Default)]
pub struct Trace {
    spool: Spool,
    processes: BTreeMap<Pid, String>,
    names: HashMap<LoopId, String>,
    lanes: BTreeMap<(LoopId, Kind), Vec<Lane>>,
    tracks: BTreeSet<(Pid, Tid)>,
    counters: HashMap<(Pid, Counted), Counters>,
    stalls: FinalStalls,
    /// Slices that overlapped too many others.
    left_out: u64,
    about: BTreeMap<&'static str, String>,
}

/// The events so far, each after a comma; or the first error.
struct Spool(io::Result<BufWriter<File>>);

impl Default for Spool {
    fn default() -> Self {
        Self(tempfile::tempfile().map(BufWriter::new))
    }
}

fn write(Spool(spool): &mut Spool, event: &Event<impl Serialize>) {
    let Ok(file) = spool else { return };
    let written = file.write_all(b",\n").and_then(|()| Ok(serde_json::to_writer(file, event)?));
    if let Err(error) = written {
        *spool = Err(error);
    }
}

impl Trace {
    fn label(&self, of: LoopRef) -> String {
        words::loop_label(of, self.names.get(&of.id).map(String::as_str))
    }

    /// A track that is free for the span. The first for a thread's stalls is the thread's own.
    fn track(&mut self, of: LoopRef, kind: Kind, span: Span) -> Option<(Pid, Tid)> {
        let lanes = self.lanes.entry((of.id, kind)).or_default();
        if let Some(lane) = lanes.iter_mut().find(|lane| lane.free_from_ns <= span.start_ns) {
            lane.free_from_ns = span.end_ns;
            return Some((lane.of.pid, lane.tid));
        }
        if lanes.len() == MOST_LANES {
            self.left_out += 1;
            return None;
        }
        let is_own = kind == Kind::Stall
            && of.tid.0 < FIRST_EXTRA_TID
            && !self.tracks.contains(&(of.pid, of.tid));
        let tid = if is_own { of.tid } else { Tid(FIRST_EXTRA_TID + self.tracks.len() as u32) };
        self.tracks.insert((of.pid, tid));
        lanes.push(Lane { of, tid, free_from_ns: span.end_ns });
        Some((of.pid, tid))
    }

    fn slice(
        &mut self,
        track: (Pid, Tid),
        [cat, name]: [&str; 2],
        span: Span,
        args: impl Serialize,
    ) {
        let event = Event::new('X', name, track.0, span.start_ns, args);
        let dur = Some(micros(span.end_ns) - event.ts);
        write(&mut self.spool, &Event { cat: Some(cat), tid: track.1, dur, ..event });
    }

    fn instant(&mut self, pid: Pid, offset_ns: u64, name: &str) {
        let event = Event::new('i', name, pid, offset_ns, json!({}));
        write(&mut self.spool, &Event { s: Some('p'), ..event });
    }

    fn stall(&mut self, TimedStall { offset_ns, stall, .. }: &TimedStall) {
        let span = Span::new(*offset_ns, stall.duration_ns);
        let Some(track) = self.track(stall.of, Kind::Stall, span) else { return };
        let name = match stall.subject() {
            Some(subject) => format!("stall: {}", explain::subject(subject, explain::culprit)),
            None => format!("stall{}", explain::cause(stall)),
        };
        let stack = |frames: &Vec<_>| -> Value {
            frames.iter().take(MOST_FRAMES).map(explain::in_full).collect()
        };
        let mut args = json!({
            "id": stall.id,
            "duration_ns": stall.duration_ns,
            "summary": words::past_stall(stall),
            "ongoing": stall.ongoing,
            "phase": stall.phase,
            "cause": stall.cause,
            "causes_ns": stall.causes_ns,
            "estimated": stall.estimated,
            "uncertain_ns": stall.uncertain_ns,
            "detail": stall.detail.as_ref().and_then(explain::detail_in_full),
            "culprit": stall.blamed().map(explain::in_full),
            "stack": stall.stack.as_ref().map(stack),
            "async_stack": stall.async_stack.as_ref().map(stack),
            "route": stall.request.as_ref().map(|it| words::request::route(&it.route)),
            "request": stall.request.as_ref().and_then(words::request::particulars),
            "held_requests": stall.held_requests,
        });
        args.as_object_mut().into_iter().for_each(|args| args.retain(|_, it| !it.is_null()));
        self.slice(track, [Kind::Stall.into(), &name], span, args);
    }

    fn iteration(&mut self, offset_ns: u64, iteration: &Iteration) {
        let Iteration { of, duration_ns, poll_wait_ns, phases } = iteration;
        let whole = Span::new(offset_ns, *duration_ns);
        let Some(track) = self.track(*of, Kind::Iteration, whole) else { return };
        self.slice(track, [Kind::Iteration.into(); 2], whole, Length { duration_ns: *duration_ns });

        // The wait lies at the start of `poll`.
        let phases = phases.as_deref().unwrap_or_default();
        let wait_at = phases.iter().position(|it| it.phase == Phase::Poll).unwrap_or(0);
        let mut parts: Vec<_> =
            phases.iter().map(|it| ("phase", it.phase.to_string(), it.duration_ns)).collect();
        parts.insert(wait_at, ("wait", "poll wait".into(), *poll_wait_ns));
        let mut start_ns = whole.start_ns;
        for (cat, name, duration_ns) in parts {
            let end_ns = start_ns.saturating_add(duration_ns).min(whole.end_ns);
            if micros(end_ns) > micros(start_ns) {
                self.slice(track, [cat, &name], Span { start_ns, end_ns }, Length { duration_ns });
            }
            start_ns = end_ns;
        }
    }

    /// Writes the values that changed. A viewer draws a counter as level until its next value, so
    /// an instant marks where Records are missing.
    fn count(&mut self, key: (Pid, Counted), span: Span, values: &[(&'static str, Option<f64>)]) {
        let Some(counters) = self.counters.get_mut(&key) else { return };
        for &(what, value) in values {
            let Some(value) = value.map(|it| (it * 1e3).round() / 1e3) else { continue };
            if value.is_finite() && counters.values.insert(what, value) != Some(value) {
                let name = [&counters.prefix, what].join(" ");
                let event = Event::new('C', &name, key.0, span.start_ns, Reading { value });
                write(&mut self.spool, &event);
            }
        }
        let known_until_ns = std::mem::replace(&mut counters.end_ns, span.end_ns);
        let gap_ns = span.start_ns.saturating_sub(known_until_ns);
        if gap_ns >= GAP_NS && key.1 != Counted::Pool {
            let words = format!("{}: no data for {}", counters.prefix, words::duration(gap_ns));
            self.instant(key.0, known_until_ns, &words);
        }
    }

    fn start_counting(&mut self, key: (Pid, Counted), prefix: impl Fn(&Self) -> String) {
        if !self.counters.contains_key(&key) {
            let values = BTreeMap::new();
            self.counters.insert(key, Counters { prefix: prefix(self), values, end_ns: u64::MAX });
        }
    }

    fn interval(&mut self, offset_ns: u64, Interval { of, figures, .. }: &Interval) {
        let key = (of.pid, Counted::Loop(of.id));
        self.start_counting(key, |trace| format!("{} (loop {})", trace.label(*of), of.id.0));
        let of_wall = |ns| 100.0 * ns as f64 / figures.duration_ns as f64;
        let coverage = |field| Some(100.0 * figures.coverage(field).unwrap_or(0.0));
        let values = [
            ("utilization %", Some(100.0 * figures.utilization)),
            ("lag p99 ms", figures.lag_ns.map(|lag| lag.p99 as f64 / 1e6)),
            ("lag max ms", figures.lag_ns.map(|lag| lag.max as f64 / 1e6)),
            ("lag coverage %", coverage("lag_ns")),
            ("waste % of a core", figures.waste_ns.map(of_wall)),
            ("waste coverage %", coverage("waste_ns")),
            (
                "heap % of its limit",
                figures.heap.map(|it| 100.0 * words::share(it.used_bytes, it.limit_bytes)),
            ),
            ("collector %", figures.heap.and_then(|it| it.gc_share).map(|it| 100.0 * it)),
        ];
        self.count(key, Span::new(offset_ns, figures.duration_ns), &values);
        if figures.lost > 0 {
            self.instant(of.pid, offset_ns, &words::lost(figures.lost));
        }
    }

    fn pool(&mut self, offset_ns: u64, Threadpool { pid, duration_ns, work, .. }: &Threadpool) {
        self.start_counting((*pid, Counted::Pool), |_| "thread pool".into());
        let values = [
            ("busy threads", Some(work.busy)),
            ("queued", work.queued.map(|it| it as f64)),
            ("queue wait p99 ms", Some(work.queue_wait_ns.map_or(0.0, |it| it.p99 as f64 / 1e6))),
        ];
        self.count((*pid, Counted::Pool), Span::new(offset_ns, *duration_ns), &values);
    }

    /// Comes last, as a later Record may rename a process or a loop.
    fn name_tracks(&mut self) {
        for (&pid, name) in &self.processes {
            write(&mut self.spool, &Event::new('M', "process_name", pid, 0, json!({"name": name})));
        }
        for (&(_, kind), lanes) in &self.lanes {
            for Lane { of, tid, .. } in lanes {
                let name = format!("{} {}s", self.label(*of), <&str>::from(kind));
                let event = Event::new('M', "thread_name", of.pid, 0, json!({"name": name}));
                write(&mut self.spool, &Event { tid: *tid, ..event });
            }
        }
    }
}

impl Report for Trace {
    fn note(&mut self, record: &Record) {
        let offset_ns = record.offset_ns;
        match &record.body {
            Body::Header(header) => {
                self.about.insert("version", clean(&header.version));
                self.about.insert("start", record.time.to_string());
            }
            Body::Process(it) => drop(self.processes.insert(it.pid, words::process(it))),
            Body::Loop(it) => {
                drop(self.names.insert(it.of.id, it.name.chars().take(100).collect()))
            }
            Body::Interval(interval) => self.interval(offset_ns, interval),
            Body::Iteration(iteration) => self.iteration(offset_ns, iteration),
            Body::Stall(it) => self.stalls.note(record, it).iter().for_each(|it| self.stall(it)),
            Body::Threadpool(pool) if pool.library.is_none() => self.pool(offset_ns, pool),
            Body::Exit(exit) => self.instant(exit.pid, offset_ns, &words::exit(exit)),
            _ => {}
        }
    }

    fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.stalls.rest().iter().for_each(|it| self.stall(it));
        self.name_tracks();
        if self.left_out > 0 {
            self.about.insert("overlapping_slices_left_out", self.left_out.to_string());
        }
        let spool = std::mem::replace(&mut self.spool.0, Err(io::ErrorKind::NotFound.into()));
        let mut events = spool.and_then(|it| Ok(it.into_inner()?)).map_err(|error| {
            io::Error::other(format!("its temporary file failed ({error}); set TMPDIR"))
        })?;
        // The first event needs no comma.
        events.seek(io::SeekFrom::Start(1))?;
        write!(out, "{{\"traceEvents\":[")?;
        io::copy(&mut events, out)?;
        writeln!(out, "\n],\"displayTimeUnit\":\"ms\",\"otherData\":{}}}", json!(self.about))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::output::samples::*;
    use crate::record::{PhaseSpan, Stall};

    fn events(records: &[Record], ph: &str) -> Vec<Value> {
        let (mut trace, mut out) = (Trace::default(), Vec::new());
        records.iter().for_each(|record| trace.note(record));
        trace.finish(&mut out).unwrap();
        let trace: Value = serde_json::from_slice(&out).unwrap();
        let all = trace["traceEvents"].as_array().unwrap();
        all.iter().filter(|it| it["ph"] == ph).cloned().collect()
    }

    #[test]
    fn an_empty_recording_gives_an_empty_trace() {
        assert!(events(&[], "X").is_empty());
    }

    #[test]
    fn the_last_record_of_a_stall_counts_however_many_others_end_meanwhile() {
        let mut records = vec![stall(0, 100, true)];
        records.extend((1..100).map(|id| at(id * 1_000_000_000, stall(id, 60, false))));
        records.extend([stall(0, 200, false), stall(0, 300, false)]);
        let slices = events(&records, "X");
        let first: Vec<_> = slices.iter().filter(|it| it["args"]["id"] == 0).collect();
        assert_eq!((slices.len(), first.len(), &first[0]["dur"]), (100, 1, &json!(300_000.0)));
    }

    #[test]
    fn the_wait_lies_before_the_first_poll_phase() {
        let slices = events(&[iteration()], "X");
        let names: Vec<_> = slices.iter().map(|it| it["name"].as_str().unwrap()).collect();
        assert_eq!(names[..6], ["iteration", "pending", "idle", "prepare", "poll wait", "poll"]);
        assert_eq!((&slices[4]["ts"], &slices[4]["dur"]), (&json!(30.0), &json!(920.0)));
    }

    #[test]
    fn a_missing_interval_is_marked() {
        let records = [0, 1, 4].map(|second| at(second * 1_000_000_000, interval(1, 0.5, 0)));
        let [gap] = &events(&records, "i")[..] else { panic!("not one instant") };
        assert_eq!(gap["name"], "loop#1 42 (loop 1): no data for 2.0 s");
        assert_eq!(gap["ts"], 2e6);
    }

    fn nanoseconds() -> impl Strategy<Value = u64> {
        prop_oneof![9 => 0..9_000_u64, 1 => any::<u64>()]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn slices_nest_whatever_the_records_say(
            spans in prop::collection::vec(prop::array::uniform4(nanoseconds()), 1..12),
        ) {
            let mut records = Vec::new();
            for (id, [start, duration_ns, poll_wait_ns, phase_ns]) in (0..).zip(spans.clone()) {
                let phases = Some(vec![PhaseSpan { phase: Phase::Poll, duration_ns: phase_ns }; 2]);
                let pass = Iteration { of: explained().of, duration_ns, poll_wait_ns, phases };
                records.push(at(start, Record { body: Body::Iteration(pass), ..exit() }));
                records.push(at(start, of_stall(Stall { id, duration_ns, ..explained() })));
            }
            let slices = events(&records, "X");
            prop_assert!(slices.len() >= 2 * spans.len());
            let ends = |it: &Value| {
                let start = it["ts"].as_f64().unwrap();
                (start, start + it["dur"].as_f64().unwrap())
            };
            for (a, b) in slices.iter().flat_map(|a| slices.iter().map(move |b| (a, b))) {
                let ((a_start, a_end), (b_start, b_end)) = (ends(a), ends(b));
                let crosses = a_start < b_start && b_start < a_end && a_end < b_end;
                prop_assert!(!(crosses && a["tid"] == b["tid"]), "{a} crosses {b}");
            }
        }
    }
}
