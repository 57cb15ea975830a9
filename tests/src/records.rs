//! The Records of a trace as plain JSON, so that the tests hold the tool to its published names.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, thread};

use serde_json::Value;

use crate::clock::monotonic;
use crate::{MS, assert_near, wait_until};

/// Reads a Record or a workload's answer. A missing field fails the test.
pub trait Fields {
    fn is(&self, kind: &str) -> bool;
    /// A dotted path reaches into objects: `totals.iterations`.
    fn int(&self, path: &str) -> i64;
    fn id(&self, path: &str) -> u32;
    fn text(&self, path: &str) -> &str;
    /// When it began, on the shared clock: a Record's `time`, or an answer's `start_ns`.
    fn start(&self) -> i64;
    fn end(&self) -> i64;
}

fn field<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, name| &value[name])
}

impl Fields for Value {
    fn is(&self, kind: &str) -> bool {
        self["type"] == kind
    }

    #[track_caller]
    fn int(&self, path: &str) -> i64 {
        let Some(int) = field(self, path).as_i64() else { panic!("no integer {path} in {self}") };
        int
    }

    #[track_caller]
    fn id(&self, path: &str) -> u32 {
        self.int(path).try_into().unwrap()
    }

    #[track_caller]
    fn text(&self, path: &str) -> &str {
        let Some(text) = field(self, path).as_str() else { panic!("no text {path} in {self}") };
        text
    }

    #[track_caller]
    fn start(&self) -> i64 {
        self["start_ns"].as_i64().unwrap_or_else(|| monotonic(self.text("time").parse().unwrap()))
    }

    #[track_caller]
    fn end(&self) -> i64 {
        self.start() + self.int("duration_ns")
    }
}

/// If a test fails while it holds these, they are printed.
#[derive(Default)]
pub struct Records {
    pub all: Vec<Value>,
    pub stderr: String,
}

impl Records {
    /// The whole lines of a recording, which may still be growing.
    pub fn read(path: impl AsRef<Path>) -> Self {
        let mut records = Self::default();
        let text = fs::read_to_string(path).unwrap_or_default();
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            records.push(line);
        }
        records
    }

    /// Waits until a growing recording has a Record of this type.
    #[track_caller]
    pub fn wait_in_file(path: impl AsRef<Path>, kind: &str) {
        wait_until(&format!("the recording has a `{kind}`"), || {
            Self::read(&path).of_type(kind).next().is_some()
        });
    }

    pub(crate) fn push(&mut self, line: &str) {
        self.all.push(serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")));
    }

    pub fn of_type(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.all.iter().filter(move |record| record.is(kind))
    }

    pub fn of_thread(&self, kind: &str, tid: u32) -> impl Iterator<Item = &Value> {
        self.of_type(kind).filter(move |record| record["tid"] == tid)
    }

    /// The Record that stands for a process: its `process` or its `exit`.
    #[track_caller]
    pub fn last(&self, kind: &str, pid: u32) -> &Value {
        let last = self.of_type(kind).filter(|record| record["pid"] == pid).last();
        let Some(last) = last else { panic!("no `{kind}` for pid {pid}") };
        last
    }

    #[track_caller]
    pub fn summary(&self, tid: u32) -> &Value {
        let summaries: Vec<_> = self.of_thread("summary", tid).collect();
        assert_eq!(summaries.len(), 1, "thread {tid} should have one summary");
        summaries[0]
    }

    /// The last Record of each stall of a thread, in the order in which they began.
    pub fn stalls(&self, tid: u32) -> Vec<&Value> {
        let by_id: BTreeMap<_, _> =
            self.of_thread("stall", tid).map(|stall| (stall.int("id"), stall)).collect();
        let mut stalls: Vec<_> = by_id.into_values().collect();
        stalls.sort_by_key(|stall| stall.start());
        stalls
    }

    /// The stall that was under way halfway through a span.
    pub fn find_stall(&self, tid: u32, span: &Value) -> Option<&Value> {
        let middle = span.start() + span.int("duration_ns") / 2;
        self.stalls(tid).into_iter().find(|it| (it.start()..it.end()).contains(&middle))
    }

    #[track_caller]
    pub fn stall_during(&self, tid: u32, span: &Value) -> &Value {
        let Some(stall) = self.find_stall(tid, span) else {
            panic!("thread {tid} has no stall during {span}")
        };
        stall
    }

    /// The sentence of a process's limit of this kind.
    #[track_caller]
    pub fn limit(&self, pid: u32, kind: &str) -> Option<&str> {
        let process = self.last("process", pid);
        let at = process["limit_kinds"].as_array()?.iter().position(|it| it == kind)?;
        process["limits"][at].as_str()
    }

    /// The one stall that overlaps a span that the workload measured. It has ended, and is within
    /// 2 ms of the span's length.
    #[track_caller]
    pub fn stall_matching(&self, tid: u32, span: &Value) -> &Value {
        let mut stalls = self.stalls(tid);
        stalls.retain(|stall| stall.start() < span.end() && span.start() < stall.end());
        assert_eq!(stalls.len(), 1, "thread {tid} should have one stall during {span}");
        let stall = stalls[0];
        assert_eq!(stall["ongoing"], false, "the stall has ended: {stall}");
        // Where no probe marked its ends, the stall states a bound of its own, which is believed
        // only so far.
        let bound = stall["uncertain_ns"].as_i64().unwrap_or(0).clamp(2 * MS, 30 * MS);
        assert_near("the stall", stall.int("duration_ns"), span.int("duration_ns"), bound);
        stall
    }

    /// A thread's intervals that lie wholly between two instants.
    pub fn intervals(&self, tid: u32, from: i64, to: i64) -> Vec<&Value> {
        let within = |interval: &&Value| from <= interval.start() && interval.end() <= to;
        self.of_thread("interval", tid).filter(within).collect()
    }

    /// The sum of a field over the intervals between two instants, of which there must be some.
    #[track_caller]
    pub fn sum(&self, tid: u32, from: i64, to: i64, path: &str) -> i64 {
        let intervals = self.intervals(tid, from, to);
        assert!(!intervals.is_empty(), "thread {tid} has no interval from {from} to {to}");
        intervals.iter().map(|interval| interval.int(path)).sum()
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        for record in &self.all {
            by_type.entry(record["type"].as_str().unwrap_or("?")).or_default().push(record);
        }
        for (kind, records) in by_type {
            let shown = records.len().min(if kind == "interval" { 3 } else { 12 });
            eprintln!("--- the last {shown} of {} `{kind}` Records", records.len());
            records[records.len() - shown..].iter().for_each(|record| eprintln!("{record}"));
        }
        if !self.stderr.is_empty() {
            eprintln!("--- stderr of loopscope\n{}", self.stderr);
        }
    }
}
