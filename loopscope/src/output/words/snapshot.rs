//! One look at a process in words: a diagnosis, and then what each loop holds.

use super::diagnosis::Diagnosis;
use super::{clean, duration, explain, handles, heap, pool, waiting};
use crate::output::words;
use crate::record::{Activity, Cause, Handle, LimitKind, Process, Snapshot, Stall, Waiting};

const STACK_LINES: usize = 10;
/// Of more loops, those that wait have a line each.
const MOST_IN_FULL: usize = 4;

fn keeping_alive(snapshot: &Snapshot) -> impl Iterator<Item = &Handle> {
    snapshot.handles.iter().filter(|it| it.keeps_alive == Some(true))
}

/// `Frozen for at least 3.2 s in spin (app.js), on CPU`
fn state(snapshot: &Snapshot) -> String {
    let is_cut = snapshot.limits.0.iter().any(|it| it.kind == LimitKind::ListCut);
    match snapshot.state {
        Activity::Frozen => {
            let Snapshot { cause, detail, .. } = snapshot.clone();
            let cause = explain::cause(&Stall { cause, detail, ..Stall::default() });
            let place = snapshot.culprit.as_ref().filter(|_| snapshot.cause != Some(Cause::Stopped));
            let place = place.map(|it| format!(" in {}", explain::culprit(it))).unwrap_or_default();
            format!("Frozen for at least {}{place}{cause}", duration(snapshot.frozen_ns.unwrap_or(0)))
        }
        Activity::Busy => "Busy: it keeps running, and mostly has work; `sudo loopscope attach` shows where its time goes".into(),
        Activity::Waiting => match handles::by_kind(keeping_alive(snapshot)) {
            Some(handles) if is_cut => format!("Waiting, kept alive by at least {handles}"),
            Some(handles) => format!("Waiting, kept alive by {handles}"),
            None => "Waiting for events".into(),
        },
        Activity::Other => "No event loop was found".into(),
    }
}

pub fn diagnosis<'a>(snapshots: impl IntoIterator<Item = &'a Snapshot>) -> Option<Diagnosis> {
    let of_loop = |it: &Snapshot| {
        let threads = it.threads.clone().unwrap_or_default();
        let waiting = it.waiting.clone().map(|waiting| Waiting { threads, ..waiting });
        let diagnosis = Diagnosis::of_look(it.state, state(it))
            .or_worse(it.pool.as_ref().and_then(pool::diagnosis))
            .with_waiting(waiting.as_ref(), None)
            .with_heap(it.heap.as_ref());
        (diagnosis, words::loop_label(it.of, Some(&it.name)))
    };
    Diagnosis::worst(snapshots.into_iter().map(of_loop).collect())
}

fn sections(snapshot: &Snapshot) -> [(&'static str, Vec<String>); 10] {
    let Snapshot { stack, handles: all, requests, threads, tasks, .. } = snapshot;
    let such = |keeps_alive| {
        handles::lines(
            all.iter().filter(|it| it.keeps_alive == keeps_alive && !handles::is_commonplace(it)),
        )
    };
    let shown_stack = stack.as_deref().filter(|_| snapshot.state != Activity::Waiting);
    let silent = snapshot
        .waiting
        .iter()
        .flat_map(|it| waiting::explanation(&Waiting { routes: Vec::new(), ..it.clone() }));
    [
        ("Stack", explain::stack(shown_stack.unwrap_or_default(), STACK_LINES)),
        ("Requests in flight", waiting::request_groups(requests.as_deref().unwrap_or_default())),
        ("Silent peers", silent.collect()),
        ("Keeps it alive", such(Some(true))),
        ("Does not keep it alive", such(Some(false))),
        ("Open", such(None)),
        ("Thread pool", snapshot.pool.iter().map(pool::interval).collect()),
        ("Threads", waiting::stack_groups(threads.as_deref().unwrap_or_default(), "thread")),
        ("Tasks", waiting::stack_groups(tasks.as_deref().unwrap_or_default(), "task")),
        ("Heap", snapshot.heap.iter().map(heap::line).collect()),
    ]
}

pub fn lines<'a>(snapshots: impl IntoIterator<Item = &'a Snapshot>) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, snapshot) in snapshots.into_iter().enumerate() {
        let label = words::loop_label(snapshot.of, Some(&snapshot.name));
        let place =
            snapshot.stack.iter().flatten().next().filter(|_| snapshot.state == Activity::Waiting);
        let place = place.map(|it| format!(" in {}", explain::culprit(it))).unwrap_or_default();
        let state = if snapshot.state == Activity::Other {
            "no loop".into()
        } else {
            snapshot.state.to_string()
        };
        lines.push(format!("{label}  {state}{place}"));
        if index >= MOST_IN_FULL && snapshot.state == Activity::Waiting {
            continue;
        }
        for (title, own) in sections(snapshot).into_iter().filter(|(_, own)| !own.is_empty()) {
            lines.push(format!("  {title}"));
            lines.extend(own.iter().map(|line| format!("    {line}")));
        }
        lines.extend(snapshot.limits.sentences().map(|it| format!("  Limit: {}", clean(it))));
    }
    lines
}

/// What `inspect` prints of one process.
pub fn page(process: &Process, snapshots: &[Snapshot]) -> String {
    let head = diagnosis(snapshots).map(|it| it.with_children([process]).words).unwrap_or_default();
    let about = format!("process {}  {}", process.pid, words::process(process));
    let limits = process.limits.sentences().map(|it| format!("Limit: {}", clean(it)));
    Vec::from_iter([head, about, String::new()].into_iter().chain(lines(snapshots)).chain(limits))
        .join("\n")
}
