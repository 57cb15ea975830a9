//! Waste in words: one finding, the findings of a whole trace, and the efficiency of a loop's
//! polls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{clean, explain, percent, share};
use crate::output::words;
use crate::record::{Figures, LoopId, Model, Waste, WasteKind};

/// The share of one core.
pub fn cost(waste: &Waste) -> f64 {
    waste.waste_ns as f64 / waste.duration_ns.max(1) as f64
}

/// The same for all of a loop's waste, if that was measured.
pub fn total_cost(figures: &Figures) -> Option<f64> {
    figures.waste_ns.map(|ns| ns as f64 / figures.duration_ns.max(1) as f64)
}

pub fn behaviour(kind: WasteKind) -> &'static str {
    match kind {
        WasteKind::ZeroTimeout => "polling without blocking",
        WasteKind::Eagain => "retrying a non-blocking call",
        WasteKind::SleepPoll => "retrying between short sleeps",
        WasteKind::ReadyUnserved => "leaving a ready fd unserved",
        WasteKind::Scan => "scanning idle fds",
        WasteKind::Other => "asking for I/O that is not there",
    }
}

/// `polling without blocking (zero_timeout) in tick (app.js:3)`
pub fn what(waste: &Waste) -> String {
    let place = waste.culprit.as_ref().map(|frame| format!(" in {}", explain::culprit(frame)));
    format!("{} ({}){}", behaviour(waste.kind), waste.kind, place.unwrap_or_default())
}

/// `96% of a core: polling without blocking (zero_timeout) in tick (app.js:3)`
pub fn headline(waste: &Waste) -> String {
    format!("{} of a core: {}", percent(cost(waste)), what(waste))
}

/// The lines under the headline: the calls, the fd, the stack, and last the advice.
pub fn explanation(waste: &Waste, most_frames: usize) -> Vec<String> {
    let futile = match (waste.fds_scanned, waste.fds_ready) {
        (Some(scanned), Some(ready)) => format!("{scanned} fds passed for {ready} ready"),
        _ => format!("{} futile", percent(waste.futile_share)),
    };
    let mut first = format!("{} calls/s, {futile}", words::number(waste.calls_per_second));
    if let Some(about) = waste.detail.as_ref().and_then(explain::detail_in_full) {
        first += &format!("; {about}");
    }
    if let Some(ready) = &waste.ready {
        first += &format!(", ready for {}", clean(&ready.join(" and ")));
    }
    let stack = waste.stack.iter().filter(|_| most_frames > 0);
    let stack = stack.flat_map(|frames| explain::stack(frames, most_frames));
    [first].into_iter().chain(stack).chain([clean(&waste.advice)]).collect()
}

/// `3.2 events per wake-up, 12% of waits empty, 900 fds scanned for each one ready`
pub fn efficiency(figures: &Figures, model: Model) -> Option<String> {
    // What `io_uring_enter` returns is not a count of events.
    let calls = figures.calls.filter(|_| model != Model::IoUring)?;
    let ratio = |count: u64, each: u64| words::number(count as f64 / each as f64);
    let mut words = Vec::new();
    let wakeups = calls.waits.saturating_sub(calls.empty_waits);
    if wakeups > 0 {
        words.push(format!("{} events per wake-up", ratio(calls.events, wakeups)));
    }
    if calls.waits > 0 {
        words.push(format!("{} of waits empty", percent(share(calls.empty_waits, calls.waits))));
    }
    match (calls.fds_scanned, calls.fds_ready) {
        (0, _) => {}
        (scanned, 0) => words.push(format!("{scanned} fds scanned and none ready")),
        (scanned, ready) => words.push(format!("{} fds scanned per ready", ratio(scanned, ready))),
    }
    if calls.futile_receives > 0 {
        let futile = percent(share(calls.futile_receives, calls.receives));
        words.push(format!("{futile} of receives futile"));
    }
    (!words.is_empty()).then(|| words.join(", "))
}

/// One loop's findings, each merged over the intervals in which it was made.
#[derive(Clone, Default)]
pub struct WasteByKind(BTreeMap<WasteKind, Waste>);

impl WasteByKind {
    pub fn note(&mut self, next: &Waste) {
        let Some(known) = self.0.remove(&next.kind) else {
            self.0.insert(next.kind, next.clone());
            return;
        };
        let sum = |pick: fn(&Waste) -> u64| pick(&known).saturating_add(pick(next));
        let (calls, duration_ns) = (sum(|it| it.calls), sum(|it| it.duration_ns));
        let futile = |it: &Waste| it.futile_share * it.calls as f64;
        let source = if next.stack.is_some() { next } else { &known };
        let merged = Waste {
            calls,
            duration_ns,
            calls_per_second: calls as f64 * 1e9 / duration_ns.max(1) as f64,
            futile_share: (futile(&known) + futile(next)) / calls.max(1) as f64,
            waste_ns: sum(|it| it.waste_ns),
            fds_scanned: next.fds_scanned.map(|_| sum(|it| it.fds_scanned.unwrap_or(0))),
            fds_ready: next.fds_ready.map(|_| sum(|it| it.fds_ready.unwrap_or(0))),
            stack: source.stack.clone(),
            culprit: source.culprit.clone(),
            source: source.source.clone(),
            ..next.clone()
        };
        self.0.insert(next.kind, merged);
    }

    pub fn contains(&self, kind: WasteKind) -> bool {
        self.0.contains_key(&kind)
    }

    pub fn worst(&self) -> Option<&Waste> {
        self.0.values().max_by_key(|waste| waste.waste_ns)
    }
}

/// The findings of several loops, the most costly first.
pub fn ranked<'a>(loops: impl Iterator<Item = &'a WasteByKind>) -> Vec<&'a Waste> {
    let mut all: Vec<_> = loops.flat_map(|findings| findings.0.values()).collect();
    all.sort_by_key(|waste| Reverse(waste.waste_ns));
    all
}

/// Which findings have been printed. One is printed again after a minute, when its cost has
/// doubled, or when its stack has been found.
#[derive(Default)]
pub struct PrintedWaste(BTreeMap<(LoopId, WasteKind), Printed>);

struct Printed {
    offset_ns: u64,
    cost: f64,
    has_stack: bool,
}

impl PrintedWaste {
    const REMINDER_NS: u64 = 60_000_000_000;

    pub fn should_print(&mut self, waste: &Waste, offset_ns: u64) -> bool {
        self.0.retain(|_, printed| offset_ns.saturating_sub(printed.offset_ns) < Self::REMINDER_NS);
        let key = (waste.of.id, waste.kind);
        let next = Printed { offset_ns, cost: cost(waste), has_stack: waste.stack.is_some() };
        let should_print = (self.0.get(&key)).is_none_or(|printed| {
            next.cost > 2.0 * printed.cost || next.has_stack && !printed.has_stack
        });
        if should_print {
            self.0.insert(key, next);
        }
        should_print
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::samples::unserved;
    use crate::record::{Calls, Detail};

    #[test]
    fn a_finding_is_printed_once_a_minute_unless_it_grows_or_gains_a_stack() {
        let mut printed = PrintedWaste::default();
        let small = Waste { waste_ns: 100_000_000, ..unserved() };
        let bare = Waste { stack: None, ..small.clone() };
        for (second, waste, should_print) in [
            (0, &bare, true),
            (1, &bare, false),
            (2, &small, true),
            (3, &bare, false),
            (4, &unserved(), true),
            (5, &small, false),
            (63, &unserved(), false),
            (64, &unserved(), true),
        ] {
            let found = printed.should_print(waste, second * 1_000_000_000);
            assert_eq!(found, should_print, "at {second} s");
        }
    }

    #[test]
    fn merged_findings_add_up_and_keep_their_stack() {
        let mut findings = WasteByKind::default();
        findings.note(&unserved());
        let (stack, culprit) = (None, None);
        let later = Waste { calls: 400_000, futile_share: 0.6, stack, culprit, ..unserved() };
        findings.note(&Waste { waste_ns: 40_000_000, ..later });
        let merged = findings.worst().unwrap();
        assert!(headline(merged).starts_with("50% of a core") && merged.stack.is_some());
        assert!(explanation(merged, 0)[0].starts_with("800k calls/s, 90% futile;"));
    }

    #[test]
    fn efficiency_says_only_what_was_counted() {
        let waits = Calls { waits: 100, empty_waits: 20, events: 240, ..Calls::default() };
        let scans = Calls { fds_scanned: 2400, fds_ready: 240, ..waits };
        let retries = Calls { receives: 100, futile_receives: 95, ..Calls::default() };
        let wakeups = "3.0 events per wake-up, 20% of waits empty";
        for (calls, model, words) in [
            (waits, Model::Epoll, Some(wakeups.to_owned())),
            (scans, Model::Poll, Some(format!("{wakeups}, 10 fds scanned per ready"))),
            (retries, Model::BusyPoll, Some("95% of receives futile".into())),
            (waits, Model::IoUring, None),
            (Calls::default(), Model::Epoll, None),
        ] {
            let figures = Figures { calls: Some(calls), ..Figures::default() };
            assert_eq!(efficiency(&figures, model), words);
        }
    }

    #[test]
    fn text_from_a_recording_is_clean() {
        let hostile = || "\x1b[2J".to_owned();
        let detail = Some(Detail { state: Some(hostile()), ..unserved().detail.unwrap() });
        let waste = Waste { detail, ready: Some(vec![hostile()]), advice: hostile(), ..unserved() };
        assert_eq!(explanation(&waste, 9).concat().matches(r"\x1b").count(), 3);
    }
}
