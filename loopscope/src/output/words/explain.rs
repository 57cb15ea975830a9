//! Puts into words what explains a stall: its culprit, cause, stack and group. Whatever comes from
//! a target is cleaned and cut short here.

use std::cmp::Reverse;

use super::{clean, count, cut, duration, percent, profile, request, share};
use crate::process::identity::describe::file_name;
use crate::record::{Cause, CulpritGroup, Detail, Frame, HotSpot, Lock, Queue, Stall};
use crate::stack::package::is_runtime;

const HOLDS_GIL: &str = ", waiting for the GIL, which another thread holds there";
const LONGEST_TEXT: usize = 100;
/// A stack that is cut after this many of the runtime's frames in a row has lost only the loop's.
const LOOP_FRAMES: usize = 4;

pub fn text(untrusted: &str) -> String {
    clean(&cut(untrusted, LONGEST_TEXT))
}

/// The end of a path says the most.
pub fn path(untrusted: &str) -> String {
    let untrusted = &*crate::file_url::to_path(untrusted);
    match untrusted.char_indices().nth_back(LONGEST_TEXT) {
        Some((at, _)) => format!("…{}", clean(&untrusted[at..])),
        None => clean(untrusted),
    }
}

pub fn base_name(file: &str) -> String {
    path(if file.starts_with("node:") { file } else { file_name(file) })
}

fn function(frame: &Frame) -> String {
    match (&frame.function, frame.address) {
        (Some(name), _) if !name.is_empty() => text(name),
        (_, Some(address)) if frame.file.is_none() => format!("{address:#x}"),
        _ => "<anonymous>".into(),
    }
}

fn located(frame: &Frame, place: Option<String>) -> String {
    let place = place.or_else(|| frame.module.as_deref().map(base_name));
    let package = frame.package.as_deref().map(|name| format!("package {}", text(name)));
    let words: Vec<_> = place.into_iter().chain(package).collect();
    match words.is_empty() {
        true => function(frame),
        false => format!("{} ({})", function(frame), words.join(", ")),
    }
}

fn numbered(file: String, numbers: &[Option<u32>]) -> String {
    numbers.iter().map_while(|it| *it).fold(file, |file, number| format!("{file}:{number}"))
}

/// `renderReport (report.js:41)`
pub fn culprit(frame: &Frame) -> String {
    located(frame, frame.file.as_deref().map(|file| numbered(base_name(file), &[frame.line])))
}

/// `renderReport (/app/report.js:41:7)`
pub fn in_full(frame: &Frame) -> String {
    let start =
        frame.start.filter(|_| frame.line.is_none()).map(|(line, _)| format!(", from line {line}"));
    let place =
        |file| numbered(path(file), &[frame.line, frame.column]) + &start.unwrap_or_default();
    located(frame, frame.file.as_deref().map(place))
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
    let about = stall.detail.as_ref().filter(|_| slept(stall) && !is_gil).and_then(detail);
    let about = about.map(|it| format!(" ({it})")).unwrap_or_default();
    let held = stall.own_ns.zip(stall.largest_cause(true)).map(|(own_ns, held)| {
        format!(" for {} of its own, the rest {}", duration(own_ns), cause_words(held))
    });
    format!("{saturated}{cause}{about}{}", held.unwrap_or_default())
}

/// The lines under a stall's own: its shares, what led to it, what it cost, and its stack.
pub fn explanation(stall: &Stall, most_frames: usize) -> Vec<String> {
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
    lines.extend(stacks(stall, most_frames));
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
        format!("{cause} {}{}", if is_estimated(cause) { "~" } else { "" }, percent(*share))
    };
    let words = parts.iter().map(word).collect::<Vec<_>>().join(", ");
    if parts.iter().any(|(cause, _)| is_estimated(cause)) {
        Some(format!("{words} (~ estimated from {})", count(stall.samples.into(), "sample")))
    } else {
        (parts.len() > 1).then_some(words)
    }
}

#[derive(PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Owner<'a> {
    User,
    Package(&'a str),
    /// Native code, and the runtime's own scripts.
    Runtime,
}

pub fn owner(frame: &Frame) -> Owner<'_> {
    match (&frame.package, &frame.file) {
        (Some(package), _) => Owner::Package(package),
        (None, Some(file)) if !is_runtime(file) => Owner::User,
        _ => Owner::Runtime,
    }
}

/// A line for each of the user's frames, and one for each run of a package's or the runtime's.
pub fn stack(frames: &[Frame], most: usize) -> Vec<String> {
    // Under the outermost line that someone wrote there is only the loop.
    let outermost = frames.iter().rposition(|frame| owner(frame) != Owner::Runtime);
    let shown = &frames[..outermost.map_or(frames.len(), |at| at + 1)];
    let folds = |a: &Frame, b: &Frame| {
        a == b || outermost.is_some() && owner(a) == owner(b) && owner(a) != Owner::User
    };
    let line = |run: &[Frame]| match (run, owner(&run[0])) {
        ([only], _) => format!("at {}", in_full(only)),
        (_, Owner::User) => format!("at {}, {} deep", in_full(&run[0]), run.len()),
        // The frame that was called says more than the innermost one.
        ([inner, .., outer], _) => {
            format!("at {} [{} frames, in {}]", culprit(outer), run.len(), function(inner))
        }
        ([], _) => String::new(),
    };
    let runs: Vec<_> = shown.chunk_by(folds).collect();
    let mut lines: Vec<_> = runs.iter().take(most).map(|run| line(run)).collect();
    let left: usize = runs.iter().skip(most).map(|run| run.len()).sum();
    lines.extend((left > 0).then(|| format!("and {}", count(left as u64, "more frame"))));
    let is_cut = frames.last().is_some_and(|it| it.cut) && frames.len() - shown.len() < LOOP_FRAMES;
    lines.extend(is_cut.then(|| "(outer frames were cut)".into()));
    lines
}

/// `renderReport (/app/report.js:41:7), on CPU: 3 stalls, total 900 ms, worst 400 ms`
pub fn group(group: &CulpritGroup) -> String {
    let who = match &group.culprit {
        Some(frame) => in_full(frame),
        None if group.saturated => "saturated".into(),
        None if group.cause.is_some() => "no culprit".into(),
        None => "others".into(),
    };
    let cause = cause_suffix(group.cause);
    let (total, worst) = (duration(group.total_ns), duration(group.worst_ns));
    let own = group.worst_own_ns.map(|ns| format!(" ({} of its own)", duration(ns)));
    let (stalls, own) = (count(group.count, "stall"), own.unwrap_or_default());
    format!("{who}{cause}: {stalls}, total {total}, worst {worst}{own}")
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
            (Stall { cause: Some(Cause::Stopped), ..explained() }, "timers, stopped"),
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
                "timers, saturated by many short callbacks, on CPU",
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
            "at <anonymous> (/app/server.js:9:3)",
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
