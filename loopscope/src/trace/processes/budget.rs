//! Shares the probes' budget among the processes, and attaches what the governor decides.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Processes, Target, TracedProcess};
use crate::probe::governor::Mode;
use crate::record::{LimitKind, Pid};
use crate::trace::levels::next_turn;
use crate::trace::tracer::Context;

/// Ends the governor's window, and carries out what it decides. The threads have just been surveyed.
pub fn govern(cx: &mut Context, processes: &mut Processes) {
    let (before, window_ns) = (cx.levels.mode(), cx.levels.next_window(cx.readers.kernel.now()));
    cx.levels.naming.end_window(&cx.settings, window_ns);
    cx.levels.prices = cx.backend.host_wide().prices();
    let hits = cx.backend.host_wide().take_hits().into_iter();
    let host = hits.map(|hits| cx.levels.prices.host(hits, window_ns)).fold(0.0, f64::max);
    let [of_new, mut dearest] =
        processes.newcomers.take_cost_ns(cx).map(|ns| ns as f64 / window_ns.max(1) as f64);
    let (mut least, mut quiet) = ((of_new, None), Vec::new());
    dearest = dearest.max(processes.quiet.dearest);
    processes.wake_if(|process| {
        let (window, pid) = (process.end_window(cx, window_ns), process.target.pid);
        dearest = dearest.max(window.share);
        if window.least_share > least.0 {
            least = (window.least_share, Some(pid));
        }
        quiet.extend(window.is_quiet.then_some((pid, window.share)));
        process.target.reader.may_have_answers()
    });
    if let Some(share) =
        cx.levels.note_least(window_ns, host + least.0).filter(|&it| it > cx.settings.budget())
    {
        state_excess(cx, processes, least.1, share);
    }
    let overhead = (host + dearest).min(1.0);
    cx.levels
        .govern(window_ns, overhead, || cx.settings.takes_turns().then(|| give_turn(processes))?);
    if cx.levels.mode() != Mode::Light && !processes.quiet.pids.is_empty() {
        // What a burst finds is judged against the burst's own time.
        processes.end_quiet(cx.now());
        processes.survey(cx);
    } else if [before, cx.levels.mode()] == [Mode::Light; 2] {
        for (pid, share) in quiet {
            processes.quiet.pids.insert(pid);
            processes.quiet.dearest = processes.quiet.dearest.max(share);
        }
    }
    let is_stale = cx.levels.take_stale();
    if is_stale {
        count_others(processes);
    }
    // A probe that the kernel refused is tried again in each window.
    if is_stale || cx.levels.mode() != before || cx.levels.mode().sees_calls() {
        equip(cx, processes);
    }
}

/// Says once, for the process that pays most or else for all, that the budget does not hold.
fn state_excess(cx: &mut Context, processes: &mut Processes, payer: Option<Pid>, share: f64) {
    let percent = |share: f64| (share * 1e4).ceil() / 100.0;
    let limit = LimitKind::OverBudget.because(format!(
        "The probes that cannot be dropped, on the scheduler and the clock, have cost an estimated {}%, \
         which exceeds --overhead {}%; raise it, or trace for a short time only.",
        percent(share),
        (cx.settings.overhead * 1e8).round() / 1e6,
    ));
    let paying =
        processes.all.values_mut().filter(|it| payer.is_none_or(|pid| it.target.pid == pid));
    for process in paying.filter(|it| !it.target.status.has_limit(|kind| kind == limit.kind)) {
        process.state_limit(cx, &limit);
    }
}

/// Chooses the process for a routine burst, and gives the number of others that run its file.
fn give_turn(processes: &mut Processes) -> Option<(Pid, u64)> {
    let with_phases = processes.iter().map(|it| &it.target).filter(|it| it.uprobes.has_phases());
    let pid = next_turn(with_phases.map(|it| (it.pid, it.costs.unsampled_ns)))?;
    let costs = &mut processes.all.get_mut(&pid)?.target.costs;
    costs.unsampled_ns = 0;
    Some((pid, costs.others))
}

/// Names the file that has its uprobes. Processes that run one program have one libc as well.
fn probed_file(process: &TracedProcess) -> Option<usize> {
    let Target { program, uprobes, .. } = &process.target;
    let program = || program.as_ref()?.executable.as_ref();
    Some(Arc::as_ptr(uprobes.libuv().map(|it| &it.elf).or_else(program)?).addr())
}

/// Tells each process how many others make its uprobes dearer.
fn count_others(processes: &mut Processes) {
    let mut counts = HashMap::<usize, u64>::new();
    for file in processes.iter().filter_map(probed_file) {
        *counts.entry(file).or_default() += 1;
    }
    for process in processes.all.values_mut() {
        process.target.costs.others = probed_file(process).map_or(0, |file| counts[&file] - 1);
    }
}

/// Makes what is attached fit the mode. New probes come before old ones go, so no pass is missed.
fn equip(cx: &mut Context, processes: &mut Processes) {
    let now = cx.now();
    if cx.levels.mode().sees_calls() {
        if let Err(error) = cx.backend.host_wide().see_calls(true, now) {
            let sentence =
                format!("System calls were missed: the kernel refused their probes ({error:#}).");
            processes.state_limit(cx, &LimitKind::CallsMissed.because(sentence));
        }
        cx.levels.note_calls(true, cx.readers.kernel.now());
    }
    processes.wake_all();
    processes.each_awake(|process| process.equip(cx));
}

/// Lets the system call probes go, once the mode has no use for them and the markers are in place.
pub fn switch_calls(cx: &mut Context, processes: &mut Processes) {
    let (were_seen, now) = (cx.levels.sees_calls(), cx.now());
    if cx.levels.mode().sees_calls()
        || (were_seen && processes.iter().any(|it| it.target.uprobes.awaits_marker()))
    {
        return;
    }
    // Detaching cannot fail.
    let _ = cx.backend.host_wide().see_calls(false, now);
    if were_seen {
        cx.levels.note_calls(false, now);
        processes.wake_all();
        processes.each_awake(|process| process.note_coverage(cx));
    }
}
