//! Puts into words what explains a stall: its culprit, cause, stack and group. Whatever comes from
//! a target is cleaned and cut short here.

mod frames;
mod source;
mod stack;

use std::cmp::Reverse;

pub use self::frames::*;
pub use self::source::{SourceLine, source, source_lines};
pub use self::stack::{Owner, owner, stack};
use super::{about, clean, count, duration, percent, profile, request, share};
use crate::record::{
    Cause, CulpritGroup, Detail, Frame, HotSpot, Lock, Queue, SpentOn, Stall, Subject,
};
use crate::stack::telling;

const HOLDS_GIL: &str = ", waiting for the GIL, which another thread holds there";

/// `name` puts a frame into words.
pub fn subject(subject: Subject, name: impl Fn(&Frame) -> String) -> String {
    match subject {
        Subject::Code(frame) => name(frame),
        Subject::Page { name, renderer } => {
            let package = text(renderer.package.as_deref().unwrap_or_default());
            format!("rendering {} (package {package})", text(name.unwrap_or("a page")))
        }
        Subject::Collection(frame) if frame.file.is_none() => "the garbage collector".into(),
        Subject::Collection(frame) => format!("a collection set off by {}", name(frame)),
    }
}

pub fn cause_words(cause: Cause) -> &'static str {
    match cause {
        Cause::Cpu => "on CPU",
        Cause::Gc => "collecting garbage",
        Cause::Io => "waiting for I/O",
        Cause::ChildProcess => "waiting for a child process",
        Cause::Lock => "waiting for a lock",
        Cause::Sleep => "sleeping",
        Cause::PageFault => "waiting for memory",
        Cause::Preempted => "waiting for a CPU",
        Cause::Throttled => "throttled by its CPU limit",
        Cause::Stopped => "stopped",
        Cause::Other => "for another cause",
    }
}

/// `, on CPU`; nothing if the cause is unknown.
pub fn cause_suffix(cause: Option<Cause>) -> String {
    cause.map(|it| format!(", {}", cause_words(it))).unwrap_or_default()
}

/// `write pipe fd 1`, `read /etc/hosts`, `tcp 127.0.0.1:80 <-> 127.0.0.1:4711`
fn detail(detail: &Detail) -> Option<String> {
    if let Some(child) = &detail.child {
        return Some(text(child));
    } else if detail.lock == Some(Lock::Gil) {
        return Some("the GIL".into());
    }
    let ends: Vec<_> =
        [&detail.local, &detail.peer].into_iter().flatten().map(|it| text(it)).collect();
    let object = match &detail.path {
        Some(file) => Some(path(file)),
        None if ends.is_empty() => detail.fd.map(|fd| format!("fd {fd}")),
        None => Some(ends.join(" <-> ")),
    };
    let kind = detail.fd_type.as_deref().filter(|_| detail.path.is_none());
    let words = [detail.syscall.as_deref().map(text), kind.map(text), object];
    words.into_iter().flatten().reduce(|all, word| format!("{all} {word}"))
}

/// `recvfrom on fd 7: tcp 127.0.0.1:80 <-> 127.0.0.1:4711 close_wait`
pub fn detail_in_full(about: &Detail) -> Option<String> {
    let Some(fd) = about.fd else { return detail(about) };
    let call = about.syscall.as_deref().map(|name| format!("{} on ", text(name)));
    let object = detail(&Detail { syscall: None, fd: None, ..about.clone() });
    let object = object.map(|it| format!(": {it}")).unwrap_or_default();
    let state = about.state.as_deref().map(|it| format!(" {}", text(it))).unwrap_or_default();
    Some(format!("{}fd {fd}{object}{state}", call.unwrap_or_default()))
}

/// Whether `detail`, which is about the longest sleep, explains the stall's main cause.
fn slept(stall: &Stall) -> bool {
    matches!(stall.own_cause(), Some(Cause::Io | Cause::ChildProcess | Cause::Lock | Cause::Sleep))
}

/// `, waiting for I/O (read /etc/hosts)`; nothing if the cause is unknown.
pub fn cause(stall: &Stall) -> String {
    let saturated = if stall.saturated { ", saturated by many short callbacks" } else { "" };
    let is_gil = stall.waited_for_gil() && slept(stall);
    let cause = if is_gil { HOLDS_GIL.into() } else { cause_suffix(stall.own_cause()) };
    let call = stall.detail.as_ref().filter(|_| slept(stall) && !is_gil).and_then(detail);
    let addon = stall.stack.as_deref().filter(|_| stall.spent_on == Some(SpentOn::Addon));
    let addon = addon.and_then(telling::addon).map(|it| format!(" in {}", stack::called(&it)));
    let about = addon.unwrap_or_default() + &call.map(|it| format!(" ({it})")).unwrap_or_default();
    let held = stall.own_ns.zip(stall.largest_cause(true)).map(|(own_ns, held)| {
        format!(" for {} of its own, the rest {}", duration(own_ns), cause_words(held))
    });
    format!("{saturated}{cause}{about}{}", held.unwrap_or_default())
}

/// The lines under a stall's own: its notes and its stack.
pub fn explanation(stall: &Stall, most_frames: usize) -> Vec<String> {
    [notes(stall), stacks(stall, most_frames)].concat()
}

/// Its shares, what led to it, and what it cost.
pub fn notes(stall: &Stall) -> Vec<String> {
    let mut notes = Vec::new();
    notes.extend(shares(stall));
    let sleep = stall.detail.as_ref().filter(|_| !slept(stall)).and_then(detail);
    notes.extend(sleep.map(|it| format!("longest sleep: {it}")));
    notes.extend(match stall.queue {
        Some(Queue::NextTick) => Some("in the nextTick queue".into()),
        Some(Queue::Microtask) => Some("in the microtask queue".into()),
        _ => None,
    });
    notes.extend(stall.events.filter(|_| stall.saturated).map(|it| count(it.into(), "event")));
    notes.extend(stall.timer_delay_ns.map(|ns| format!("made a timer {} late", duration(ns))));
    notes.extend(request::held(stall.held_requests, stall.request.is_some()));
    let mut lines: Vec<_> = (!notes.is_empty()).then(|| notes.join("; ")).into_iter().collect();
    lines.extend(stall.request.as_ref().and_then(request::particulars));
    lines.extend(stall.trigger.as_ref().and_then(detail).map(|it| format!("last input: {it}")));
    lines
}

/// Its heaviest stack, and then the callers that were awaiting it.
pub fn stacks(stall: &Stall, most: usize) -> Vec<String> {
    let Some(frames) = stall.shown_stack() else { return Vec::new() };
    [stack(frames, most), async_stack(stall.async_stack.as_deref().unwrap_or_default(), most)]
        .concat()
}

pub fn async_stack(frames: &[Frame], most: usize) -> Vec<String> {
    let awaited =
        |line: String| if line.starts_with("at ") { format!("awaited {line}") } else { line };
    stack(frames, most).into_iter().map(awaited).collect()
}

/// `cpu ~70%, gc ~28%, io 2% (~ estimated from 20 samples)`, unless one timed cause has it all.
fn shares(stall: &Stall) -> Option<String> {
    let parts = stall.causes_ns.iter().map(|(&cause, &ns)| (cause, share(ns, stall.duration_ns)));
    let mut parts: Vec<_> = parts.filter(|&(_, share)| share >= 0.01).collect();
    parts.sort_by_key(|&(cause, _)| Reverse(stall.causes_ns[&cause]));
    let is_estimated = |cause: &Cause| stall.estimated.contains(cause);
    let word = |(cause, share): &(Cause, f64)| {
        format!("{cause} {}", about(is_estimated(cause), percent(*share)))
    };
    let words = parts.iter().map(word).collect::<Vec<_>>().join(", ");
    if parts.iter().any(|(cause, _)| is_estimated(cause)) {
        Some(format!("{words} (~ estimated from {})", count(stall.samples.into(), "sample")))
    } else {
        (parts.len() > 1).then_some(words)
    }
}

/// What a group is put down to.
pub fn group_name(group: &CulpritGroup, name: impl Fn(&Frame) -> String) -> String {
    match group.subject() {
        Some(it) => subject(it, name),
        None if group.saturated => "saturated by many short callbacks".into(),
        None if group.cause.is_some() => "no culprit".into(),
        None => "no single culprit".into(),
    }
}

/// `, on CPU`
pub fn group_cause(group: &CulpritGroup) -> String {
    match group.spent_on {
        Some(SpentOn::Gil) => ", holding the GIL".into(),
        _ => cause_suffix(group.cause),
    }
}

/// `renderReport (/app/report.js:41:7), on CPU: 3 stalls, total 900 ms, worst 400 ms during GET /report`
pub fn group(group: &CulpritGroup) -> String {
    let (total, worst) = (duration(group.total_ns), duration(group.worst_ns));
    let stalls = match group.count {
        1 => format!("1 stall of {worst}"),
        all => format!("{all} stalls, total {total}, worst {worst}"),
    };
    let own = group.worst_own_ns.map(|ns| format!(" ({} of its own)", duration(ns)));
    let route = group.request.as_ref().filter(|it| it.pattern.is_some());
    let during = route.map(|it| format!(" during {}", request::route(it))).unwrap_or_default();
    let (name, cause) = (group_name(group, in_full), group_cause(group));
    format!("{name}{cause}: {stalls}{}{during}", own.unwrap_or_default())
}

/// The source lines of a group, if it is put down to a line.
pub fn group_source(group: &CulpritGroup) -> Vec<String> {
    match group.subject() {
        Some(Subject::Code(frame)) => source(Some(frame), group.source.as_ref()),
        _ => Vec::new(),
    }
}

/// What usually fixes a group. `hot` is of a loop that was saturated.
pub fn advice(group: &CulpritGroup, hot: &[HotSpot]) -> String {
    let heaviest = profile::heaviest(hot).filter(|_| group.saturated);
    clean(&group.advice) + &heaviest.map(|it| format!(" Busy time: {it}.")).unwrap_or_default()
}

/// Groups are worth a section once any of them says more than the count of stalls does.
pub fn informative(mut groups: Vec<CulpritGroup>) -> Vec<CulpritGroup> {
    if !groups.iter().any(|it| it.culprit.is_some() || it.cause.is_some() || it.saturated) {
        groups.clear();
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::samples::explained;
    use crate::output::words;
    use crate::output::words::diagnosis::Diagnosis;

    #[test]
    fn the_diagnosis_names_the_culprit_unless_no_code_is_to_blame() {
        let child = Some(Detail { child: Some("git".into()), ..Detail::default() });
        for (stall, words) in [
            (explained(), "renderReport (report.js:41), on CPU"),
            (
                Stall { cause: Some(Cause::ChildProcess), detail: child, ..explained() },
                "renderReport (report.js:41), waiting for a child process (git)",
            ),
            (Stall { cause: Some(Cause::Stopped), ..explained() }, "timers (setTimeout), stopped"),
            (
                Stall {
                    cause: Some(Cause::Throttled),
                    causes_ns: [(Cause::Cpu, 800_000_000), (Cause::Throttled, 2_400_000_000)]
                        .into(),
                    own_ns: Some(800_000_000),
                    ..explained()
                },
                "renderReport (report.js:41), on CPU for 800 ms of its own, the rest throttled by \
                 its CPU limit",
            ),
            (
                Stall { saturated: true, ..explained() },
                "timers (setTimeout), saturated by many short callbacks, on CPU",
            ),
        ] {
            let expected = format!("Blocked 3.2 s and counting in {words}");
            assert_eq!(Diagnosis::blocked(&stall).words, expected);
        }
    }

    #[test]
    fn the_users_frames_stand_alone_and_others_are_folded() {
        let expected = [
            "cpu ~75%, gc ~25% (~ estimated from 320 samples); in the microtask queue; \
             made a timer 3.1 s late",
            "last input: tcp 127.0.0.1:80 <-> 127.0.0.1:4711",
            "at JsonStringify (node) [2 frames, in memcpy]",
            "at renderReport (/app/report.js:41:7)",
            "at (anonymous) (/app/server.js:9:3)",
            "at handle (layer.js:95, package express) [2 frames, in next]",
        ];
        assert_eq!(explanation(&explained(), 9), expected);
        assert_eq!(explanation(&explained(), 2)[4..], ["and 3 more frames"]);
    }

    #[test]
    fn text_from_the_target_is_clean_and_short() {
        let hostile = || Some(format!("\x1b{}\x1b", "é".repeat(9999)));
        let (function, file, package) = (hostile(), hostile(), hostile());
        let frame = Frame { function, file, package, ..Frame::default() };
        let detail = Some(Detail { syscall: hostile(), path: hostile(), ..Detail::default() });
        let (culprit, stack) = (Some(frame.clone()), Some(vec![frame]));
        let stall = Stall { culprit, stack, trigger: detail.clone(), detail, ..explained() };
        for line in explanation(&stall, 9).into_iter().chain([words::stall(&stall)]) {
            assert!(!line.contains('\x1b') && line.chars().count() < 500, "{line}");
        }
    }
}
