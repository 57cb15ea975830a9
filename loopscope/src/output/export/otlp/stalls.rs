//! Turns the Records of a stall into log records: one when it has gone on for a second, and one
//! when it is over. Whatever comes from a target is cleaned and cut short.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use prost::Message;

use super::logs::Entry;
use super::proto::{KeyValue, LogRecord, attribute, unix_nano};
use crate::output::export::metrics::model::Source;
use crate::output::words::{self, clean, explain};
use crate::record::{Body, Frame, HttpRequest, LoopRef, LoopState, Record, Stall};

const ANNOUNCE_AFTER_NS: u64 = 1_000_000_000;
const MOST_OPEN: usize = 1024;
const MOST_ENDED: usize = 64;
const MOST_FRAMES: usize = 64;
const LONGEST_PATH: usize = 1024;

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum State {
    Ongoing,
    Ended,
    /// Its process or the trace ended first.
    Unfinished,
}

/// A stall as it was last seen.
struct Seen {
    stall: Stall,
    began: Timestamp,
    source: Arc<Source>,
}

#[derive(Default)]
pub struct Stalls {
    /// Those that go on, by id.
    open: BTreeMap<u64, Seen>,
    /// The ids of the latest to end, as an end may be reported twice.
    ended: VecDeque<u64>,
}

impl Stalls {
    pub fn note(&mut self, record: &Record, source: &Arc<Source>) -> Vec<Entry> {
        match &record.body {
            Body::Stall(stall) => self.update(stall, record.time, source),
            Body::Loop(found) if found.state == LoopState::Ended => self.cut(|of| of == found.of),
            Body::Summary(summary) => self.cut(|of| of == summary.of),
            Body::Exit(exit) => self.cut(|of| of.pid == exit.pid),
            _ => Vec::new(),
        }
    }

    pub fn finish(mut self) -> Vec<Entry> {
        self.cut(|_| true)
    }

    fn update(&mut self, stall: &Stall, began: Timestamp, source: &Arc<Source>) -> Vec<Entry> {
        if self.ended.contains(&stall.id) {
            return Vec::new();
        }
        let earlier_ns = self.open.remove(&stall.id).map_or(0, |seen| seen.stall.duration_ns);
        if !stall.ongoing {
            self.ended.push_front(stall.id);
            self.ended.truncate(MOST_ENDED);
            return vec![entry(stall, began, source, State::Ended)];
        }
        let is_due = earlier_ns < ANNOUNCE_AFTER_NS && stall.duration_ns >= ANNOUNCE_AFTER_NS;
        let mut entries =
            Vec::from_iter(is_due.then(|| entry(stall, began, source, State::Ongoing)));
        if self.open.len() >= MOST_OPEN {
            entries.extend(self.open.pop_first().map(unfinished));
        }
        let stall = Stall { stacks: None, source: None, ..stall.clone() };
        self.open.insert(stall.id, Seen { stall, began, source: source.clone() });
        entries
    }

    fn cut(&mut self, is_over: impl Fn(LoopRef) -> bool) -> Vec<Entry> {
        self.open.extract_if(.., |_, seen| is_over(seen.stall.of)).map(unfinished).collect()
    }
}

fn unfinished((_, seen): (u64, Seen)) -> Entry {
    entry(&seen.stall, seen.began, &seen.source, State::Unfinished)
}

fn entry(stall: &Stall, began: Timestamp, source: &Arc<Source>, state: State) -> Entry {
    let description = match state {
        State::Ongoing => words::stall(stall),
        State::Ended | State::Unfinished => words::past_stall(stall),
    };
    let (severity_number, severity) = if stall.startup { (9, "INFO") } else { (13, "WARN") };
    let record = LogRecord {
        // Stores drop as a duplicate, or misplace, a record with the time of an earlier one.
        time_unix_nano: unix_nano(began).saturating_add(stall.duration_ns),
        observed_time_unix_nano: unix_nano(Timestamp::now()),
        severity_number,
        severity_text: severity.into(),
        event_name: "loopscope.stall".into(),
        body: Some(format!("Event loop stalled for {description}").into()),
        attributes: attributes(stall, state),
        trace_id: stall.request.as_ref().and_then(trace_id).unwrap_or_default(),
    };
    Entry { source: source.clone(), record: record.encode_to_vec() }
}

fn attributes(stall: &Stall, state: State) -> Vec<KeyValue> {
    let seconds = |ns: u64| ns as f64 / 1e9;
    let mut all = vec![
        attribute("process.pid", stall.of.pid.0),
        attribute("thread.id", stall.of.tid.0),
        attribute("loopscope.stall.id", stall.id as i64),
        attribute("loopscope.stall.state", state.to_string()),
        attribute("loopscope.stall.duration", seconds(stall.duration_ns)),
        attribute("loopscope.stall.startup", stall.startup),
        attribute("loopscope.stall.saturated", stall.saturated),
        attribute("loopscope.stall.began_before_trace", stall.began_before_trace),
    ];
    all.extend(stall.uncertain_ns.map(|ns| attribute("loopscope.stall.uncertainty", seconds(ns))));
    all.extend(stall.cause.map(|cause| attribute("loopscope.stall.cause", cause.to_string())));
    all.extend(stall.phase.map(|phase| attribute("loopscope.stall.phase", phase.to_string())));
    all.extend(stall.spent_on.map(|it| attribute("loopscope.stall.spent_on", it.to_string())));
    all.extend(stall.blamed().into_iter().flat_map(code).flatten());
    all.extend(stall.shown_stack().map(|frames| attribute("code.stacktrace", stack(frames))));
    all.extend(
        stall.async_stack.as_deref().map(|it| attribute("loopscope.stall.async_stack", stack(it))),
    );
    all.extend(stall.held_requests.map(|held| attribute("loopscope.stall.held_requests", held)));
    all.extend(stall.request.iter().flat_map(http).flatten());
    all
}

fn trace_id(request: &HttpRequest) -> Option<Vec<u8>> {
    data_encoding::HEXLOWER.decode(request.trace_id.as_ref()?.as_bytes()).ok()
}

fn http(request: &HttpRequest) -> [Option<KeyValue>; 4] {
    [
        ("http.request.method", Some(&request.route.method)),
        ("http.route", request.route.pattern.as_ref()),
        ("url.path", request.path.as_ref()),
        ("loopscope.stall.request_id", request.request_id.as_ref()),
    ]
    .map(|(name, value)| Some(attribute(name, clean(value?))))
}

fn code(culprit: &Frame) -> [Option<KeyValue>; 4] {
    let function = culprit.function.as_deref().filter(|_| !culprit.is_anonymous());
    let file = culprit.file.as_deref().map(crate::file_url::to_path);
    let path = |file: &str| clean(&file[..file.floor_char_boundary(LONGEST_PATH)]);
    [
        function.map(|name| attribute("code.function.name", explain::text(name))),
        file.map(|file| attribute("code.file.path", path(&file))),
        culprit.line.map(|line| attribute("code.line.number", line)),
        culprit.column.map(|column| attribute("code.column.number", column)),
    ]
}

fn stack(frames: &[Frame]) -> String {
    let lines = frames.iter().take(MOST_FRAMES).map(|it| format!("at {}", explain::in_full(it)));
    let left = frames.len().saturating_sub(MOST_FRAMES) as u64;
    let rest = (left > 0).then(|| format!("and {}", words::count(left, "more frame")));
    lines.chain(rest).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Exit;

    fn stall(id: u64, ms: u64, ongoing: bool) -> Body {
        let duration_ns = ms * 1_000_000;
        Body::Stall(Box::new(Stall { id, duration_ns, ongoing, ..Stall::default() }))
    }

    #[test]
    fn a_stall_is_logged_after_a_second_and_when_it_is_over() {
        let mut stalls = Stalls::default();
        for (body, expected) in [
            (stall(1, 200, true), None),
            (stall(1, 1100, true), Some("1.1 s and counting")),
            (stall(1, 2000, true), None),
            (stall(1, 2500, false), Some("2.5 s")),
            (stall(1, 2500, false), None),
            (stall(2, 80, false), Some("80 ms")),
            (stall(3, 300, true), None),
            (Body::Exit(Exit::default()), Some("300 ms, end not seen")),
        ] {
            let record = Record { body, time: Timestamp::UNIX_EPOCH, offset_ns: 0 };
            let entries = stalls.note(&record, &Arc::default());
            let body = |it: &Entry| LogRecord::decode(&*it.record).unwrap().body?.string_value;
            let expected = expected.map(|words| format!("Event loop stalled for {words}"));
            assert_eq!(Vec::from_iter(entries.iter().filter_map(body)), Vec::from_iter(expected));
        }
        assert!(stalls.finish().is_empty());
    }
}
