//! How figures and Records are put into words, the same in text and in the TUI. Whatever comes
//! from a target is cleaned here.

mod clean;
pub mod diagnosis;
pub mod explain;
pub mod handles;
pub mod heap;
pub mod pool;
pub mod profile;
pub mod request;
pub mod snapshot;
pub mod summary;
pub mod waiting;
pub mod waste;

use std::cmp::Reverse;
use std::ops::Range;

use jiff::Timestamp;
use unicode_width::UnicodeWidthStr;

use crate::record::{
    Exit, ExitReason, Figures, Loop, LoopRef, Model, Phase, Process, Runtime, Stall,
};
pub use clean::clean;

/// Stands for what was not measured.
pub const ABSENT: &str = "-";
/// A phase with less of the wall time is not listed.
const LEAST_PHASE_SHARE: f64 = 0.001;

/// The start of a long text.
pub fn cut(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((at, _)) => format!("{}…", &text[..at]),
        None => text.into(),
    }
}

/// A line for each row. The columns in `figures` are aligned to the right, and others to the left.
pub fn columns<const N: usize>(rows: &[[String; N]], figures: Range<usize>) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
    let cell = |(at, text): (usize, &String)| {
        let gap = " ".repeat(widths[at] - text.width());
        if figures.contains(&at) { format!("{gap}{text}  ") } else { format!("{text}{gap}  ") }
    };
    let line = |row: &[String; N]| String::from_iter(row.iter().enumerate().map(cell));
    rows.iter().map(|row| line(row).trim_end().into()).collect()
}

/// Two or three significant digits: `840 µs`, `1.3 ms`, `3.2 s`, `2m 05s`.
pub fn duration(ns: u64) -> String {
    let scaled = |unit_ns: f64, unit: &str| {
        let value = ns as f64 / unit_ns;
        format!("{value:.*} {unit}", usize::from(value < 9.95))
    };
    let seconds = ns.saturating_add(500_000_000) / 1_000_000_000;
    match ns {
        0 => "0".into(),
        1..1_000 => format!("{ns} ns"),
        1_000..999_500 => scaled(1e3, "µs"),
        999_500..999_500_000 => scaled(1e6, "ms"),
        999_500_000..59_500_000_000 => scaled(1e9, "s"),
        _ if seconds < 3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// A share from 0 to 1. Only nothing reads as 0%.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        ..=0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        small @ ..0.95 => format!("{small:.1}%"),
        large => format!("{large:.0}%"),
    }
}

pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { (part as f64 / whole as f64).min(1.0) }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Iterations a second.
pub fn rate(figures: &Figures) -> Option<String> {
    let iterations = figures.iterations.filter(|_| figures.duration_ns > 0)?;
    Some(number(iterations as f64 * 1e9 / figures.duration_ns as f64))
}

/// A rate or a ratio: `3.2`, `840`, `12k`, `1.2M`.
pub fn number(value: f64) -> String {
    match value {
        ..=0.0 => "0".into(),
        ..0.05 => "<0.1".into(),
        ..9.95 => format!("{value:.1}"),
        ..9_999.5 => format!("{value:.0}"),
        ..999_500.0 => format!("{:.0}k", value / 1e3),
        _ => format!("{:.1}M", value / 1e6),
    }
}

/// Marks a figure with `~` if it is an estimate. A bound or a zero gains nothing by that.
pub fn about(is_estimated: bool, figure: String) -> String {
    let is_nothing = figure.starts_with('<') || matches!(&*figure, "0" | "0%");
    if is_estimated && !is_nothing { format!("~{figure}") } else { figure }
}

/// The same for a field that may rest on part of the interval.
pub fn sampled(figures: &Figures, field: &str, figure: String) -> String {
    about(figures.sampled.contains_key(field), figure)
}

/// The largest phases as shares of wall time: `timers 8%, poll 3%`.
pub fn phase_shares(figures: &Figures, most: usize) -> Option<String> {
    let mut phases = Vec::from_iter(figures.phases_ns?.iter());
    phases.retain(|&(_, ns)| share(ns, figures.duration_ns) >= LEAST_PHASE_SHARE);
    phases.sort_by_key(|&(_, ns)| Reverse(ns));
    let word = |(phase, ns)| {
        format!(
            "{phase} {}",
            sampled(figures, "phases_ns", percent(share(ns, figures.duration_ns)))
        )
    };
    let words: Vec<_> = phases.into_iter().take(most).map(word).collect();
    (!words.is_empty()).then(|| words.join(", "))
}

/// A phase with what runs in it, as a program on this runtime knows that: `check (setImmediate)`.
pub fn phase(phase: Phase, runtime: Option<Runtime>) -> String {
    let gloss = match (phase, runtime) {
        (Phase::Timers, Some(Runtime::Node)) => "setTimeout",
        (Phase::Check, Some(Runtime::Node)) => "setImmediate",
        (Phase::Idle | Phase::Prepare, Some(Runtime::Node)) => "internal",
        // As uvloop uses them.
        (Phase::Timers, Some(Runtime::Python)) => "call_later",
        (Phase::Idle, Some(Runtime::Python)) => "call_soon",
        (Phase::Check, _) => "after I/O",
        (Phase::Idle, _) => "every pass",
        (Phase::Prepare, _) => "before I/O",
        (Phase::Pending, _) => "deferred I/O",
        (Phase::Poll, _) => "I/O callbacks",
        (Phase::Closing, _) => "close events",
        (Phase::Outside, _) => "top level",
        (Phase::Unknown, _) => "not seen",
        (Phase::Timers | Phase::Other, _) => return phase.to_string(),
    };
    format!("{phase} ({gloss})")
}

/// The time of day in UTC, as in the JSON.
pub fn clock(time: Timestamp) -> String {
    time.strftime("%H:%M:%S%.3fZ").to_string()
}

/// `main 4242`, or `worker 4242/4250` for another thread than the first.
pub fn loop_label(of: LoopRef, name: Option<&str>) -> String {
    let name = name.map_or_else(|| format!("loop#{}", of.id.0), clean);
    let (pid, tid) = (of.pid.to_string(), of.tid.to_string());
    if pid == tid { format!("{name} {pid}") } else { format!("{name} {pid}/{tid}") }
}

fn versioned(name: &str, version: Option<&str>) -> String {
    clean(&version.map_or(name.into(), |version| format!("{name} {version}")))
}

/// `node server.js (node 20.20.0)`
pub fn process(process: &Process) -> String {
    let runtime = versioned(&process.runtime.to_string(), process.runtime_version.as_deref());
    format!("{} ({runtime})", clean(&process.name))
}

/// `epoll`, or `blocking x200` for many threads.
pub fn model(model: Model, threads: Option<u32>) -> String {
    match threads {
        Some(threads @ 2..) => format!("{model} x{threads}"),
        _ => model.to_string(),
    }
}

/// `running, epoll, libuv 1.46.0`
pub fn loop_kind(found: &Loop) -> String {
    let mut words = vec![found.state.to_string(), found.model.to_string()];
    words.extend(found.threads.map(|threads| count(threads.into(), "thread")));
    words.extend(found.library.iter().map(|it| versioned(it, found.library_version.as_deref())));
    words.extend(found.provisional.then(|| "provisional".into()));
    words.join(", ")
}

/// `pending counts as timers or poll; closing counts as check`
pub fn merged_phases(found: &Loop) -> Option<String> {
    let word = |(phase, hosts): (&Phase, &Vec<Phase>)| {
        let hosts: Vec<_> = hosts.iter().map(Phase::to_string).collect();
        format!("{phase} counts as {}", hosts.join(" or "))
    };
    let words: Vec<_> = found.merged_phases.iter().map(word).collect();
    (!words.is_empty()).then(|| words.join("; "))
}

/// `200 ms`, or `at least 3.2 s` for one that began before the trace.
pub fn stall_length(stall: &Stall) -> String {
    let bound = if stall.began_before_trace { "at least " } else { "" };
    let margin = stall.uncertain_ns.map(|ns| format!(" ±{}", duration(ns)));
    format!("{bound}{}{}", duration(stall.duration_ns), margin.unwrap_or_default())
}

/// Where a stall happened, with a leading space; nothing if that is unknown.
fn stall_place(stall: &Stall) -> String {
    match stall.phase {
        _ if stall.startup => " during startup".into(),
        None | Some(Phase::Unknown | Phase::Other) => String::new(),
        Some(Phase::Outside) => " outside the loop".into(),
        Some(it) => format!(" in {}", phase(it, stall.runtime)),
    }
}

/// What follows a stall's length, each part with its leading space or comma: the phase and then the
/// culprit or, if `brief`, the more informative of the two; the request; and the cause.
pub fn stall_parts(stall: &Stall, brief: bool) -> [String; 3] {
    let place = match stall.subject().map(|it| explain::subject(it, explain::culprit)) {
        Some(culprit) if brief && !stall.startup => format!(" in {culprit}"),
        Some(culprit) => format!("{}: {culprit}", stall_place(stall)),
        None => stall_place(stall),
    };
    let during = stall.request.as_ref().map(|it| format!(" {}", request::during(it)));
    [place, during.unwrap_or_default(), explain::cause(stall)]
}

fn stall_description(stall: &Stall, brief: bool) -> String {
    stall_parts(stall, brief).concat()
}

/// `3.2 s and counting in timers: renderReport (report.js:41), on CPU`
pub fn stall(stall: &Stall) -> String {
    let counting = if stall.ongoing { " and counting" } else { "" };
    format!("{}{counting}{}", stall_length(stall), stall_description(stall, false))
}

/// `stall` once nothing is counting any more.
pub fn past_stall(stall: &Stall) -> String {
    past(stall, false)
}

fn past(stall: &Stall, brief: bool) -> String {
    let open = if stall.ongoing { ", end not seen" } else { "" };
    format!("{}{}{open}", stall_length(stall), stall_description(stall, brief))
}

/// `exited with status 1`, `was killed by SIGKILL`
pub fn exit(exit: &Exit) -> String {
    let why = match exit.reason {
        Some(ExitReason::HeapLimit) => " at its heap's limit",
        Some(ExitReason::OomKilled) => " from the kernel's OOM killer",
        _ => "",
    };
    ending(exit) + why
}

fn ending(exit: &Exit) -> String {
    match (exit.signal, exit.status) {
        (Some(signal), _) => match signal_hook::low_level::signal_name(signal) {
            Some(name) => format!("was killed by {name}"),
            None => format!("was killed by signal {signal}"),
        },
        (None, Some(status)) => format!("exited with status {status}"),
        (None, None) => "exited".into(),
    }
}

/// Which probes are on, and the estimate of what they cost.
pub fn level(level: crate::record::Level, overhead: Option<f64>) -> String {
    let cost = overhead.map(|share| format!(", cost ~{:.1}%", share * 100.0));
    format!("level {level}{}", cost.unwrap_or_default())
}

pub fn lost(lost: u64) -> String {
    format!("{} lost", count(lost, "event"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_into_the_next_unit() {
        for (ns, words) in [
            (0, "0"),
            (999, "999 ns"),
            (1_000, "1.0 µs"),
            (9_960, "10 µs"),
            (999_499, "999 µs"),
            (999_500, "1.0 ms"),
            (200_400_000, "200 ms"),
            (3_240_000_000, "3.2 s"),
            (59_600_000_000, "1m 00s"),
            (125_000_000_000, "2m 05s"),
            (3_599_900_000_000, "1h 00m"),
            (u64::MAX, "5124095h 34m"),
        ] {
            assert_eq!(duration(ns), words);
        }
    }

    #[test]
    fn a_small_share_is_not_shown_as_none() {
        for (share, words) in
            [(0.0, "0%"), (1e-6, "<0.1%"), (0.004, "0.4%"), (0.123, "12%"), (1.0, "100%")]
        {
            assert_eq!(percent(share), words);
        }
    }

    #[test]
    fn only_a_figure_is_marked_as_an_estimate() {
        let marked = [0.0, 1e-6, 0.12].map(|share| about(true, percent(share)));
        assert_eq!(marked, ["0%", "<0.1%", "~12%"]);
    }

    #[test]
    fn an_exit_says_only_what_is_known() {
        for (status, signal, words) in [
            (Some(0), None, "exited with status 0"),
            (None, Some(9), "was killed by SIGKILL"),
            (None, Some(40), "was killed by signal 40"),
            (None, None, "exited"),
        ] {
            assert_eq!(exit(&Exit { status, signal, ..Exit::default() }), words);
        }
    }
}
