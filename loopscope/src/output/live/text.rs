//! Records as short lines for people, followed by the summary.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use super::stream::Format;
use crate::analysis::advice::advice;
use crate::analysis::culprits::Key;
use crate::analysis::profile::Hot;
use crate::output::report::Report;
use crate::output::words::summary::Digest;
use crate::output::words::waste::{self, PrintedWaste};
use crate::output::words::{self, clean, explain, heap, pool, profile, request, waiting};
use crate::record::{
    Body, Figures, Iteration, LoopId, Pid, Process, Profile, Record, Stall, SyncIo, Waiting,
};

/// An ongoing stall is printed when first seen, and again each time its length has doubled, but
/// not sooner or later than this.
const REMINDER_NS: (u64, u64) = (1_000_000_000, 60_000_000_000);
const STACK_LINES: usize = 5;
/// So many culprits are remembered as having been explained.
const MOST_EXPLAINED: usize = 1024;

#[derive(Default)]
pub struct Text {
    digest: Digest,
    /// For each loop in a stall: the stall's id, and the length at which to print it again.
    reminders: HashMap<LoopId, (u64, u64)>,
    explained: BTreeMap<Key, Explained>,
    printed: PrintedWaste,
    /// For each process with unanswered requests: whether they were stuck, and the age at which to print
    /// them again.
    waiting: HashMap<Pid, (bool, u64)>,
}

/// What has been printed of one culprit.
#[derive(Default)]
struct Explained {
    has_stack: bool,
    has_advice: bool,
}

impl Format for Text {
    fn record(&mut self, record: &Record, lines: &mut Vec<u8>) -> io::Result<()> {
        let said = self.lines_for(record);
        self.digest.note(record);
        said.iter().try_for_each(|it| writeln!(lines, "{}  {it}", words::clock(record.time)))
    }

    fn end(&mut self, lines: &mut Vec<u8>) -> io::Result<()> {
        writeln!(lines)?;
        self.digest.end(lines)
    }
}

impl Text {
    fn lines_for(&mut self, record: &Record) -> Vec<String> {
        let (of, words) = match &record.body {
            Body::Process(process) => return self.changed_lines(process),
            Body::Exit(exit) => {
                return vec![format!("process {} {}", exit.pid, words::exit(exit))];
            }
            Body::Threadpool(it) if pool::is_active(it) => {
                return vec![format!("process {}  {}", it.pid, pool::interval(it))];
            }
            Body::Waiting(it) if self.is_news(it) => {
                let words = match it.ongoing {
                    true => indented(
                        format!("WAITING {}", waiting::headline(it)),
                        &waiting::explanation(it),
                    ),
                    false => format!("no longer waiting: {}", waiting::unanswered(it)),
                };
                return vec![format!("process {}  {words}", it.pid)];
            }
            Body::Loop(found) => {
                let label = words::loop_label(found.of, Some(&found.name));
                let merged = words::merged_phases(found).map(|words| format!(" ({words})"));
                let kind = words::loop_kind(found);
                return vec![format!("{label}  loop {kind}{}", merged.unwrap_or_default())];
            }
            Body::Interval(it) => (it.of, interval(&it.figures)),
            Body::Iteration(it) => (it.of, iteration(it)),
            Body::Stall(it) if self.is_due(it) => {
                let first = format!("STALL {}", words::stall(it));
                (it.of, indented(first, &self.explanation(it)))
            }
            Body::Waste(it) if self.printed.should_print(it, record.offset_ns) => {
                let first = format!("WASTE {}", waste::headline(it));
                (it.of, indented(first, &waste::explanation(it, STACK_LINES)))
            }
            Body::Profile(it) => match busy(it) {
                Some(words) => (it.of, words),
                None => return Vec::new(),
            },
            Body::SyncIo(it) => (it.of, sync_io(it)),
            _ => return Vec::new(),
        };
        vec![format!("{}  {words}", self.digest.label(of))]
    }

    /// A process is sent again when more is known, and only what changed is worth a line.
    fn changed_lines(&self, process: &Process) -> Vec<String> {
        let headline = |it: &Process| {
            let layers = if it.layers.is_empty() { "none".into() } else { it.layers.join(", ") };
            format!("process {}  {}, layers: {}", it.pid, words::process(it), clean(&layers))
        };
        let lines = |it: &Process| {
            let limit = |limit: &str| format!("process {}  limit: {}", it.pid, clean(limit));
            [headline(it)].into_iter().chain(it.limits.sentences().map(limit)).collect::<Vec<_>>()
        };
        let known = self.digest.process(process.pid).map(lines).unwrap_or_default();
        lines(process).into_iter().filter(|line| !known.contains(line)).collect()
    }

    /// The source, the stack and the advice come once for each culprit.
    fn explanation(&mut self, stall: &Stall) -> Vec<String> {
        let (mut lines, key) = (explain::notes(stall), Key::of_stall(stall));
        if self.explained.len() >= MOST_EXPLAINED {
            self.explained.clear();
        }
        let Explained { has_stack, has_advice } = self.explained.entry(key).or_default();
        if stall.shown_stack().is_some() && !std::mem::replace(has_stack, true) {
            lines.extend(explain::source(stall.line_at_fault(), stall.source.as_ref()));
            lines.extend(explain::stacks(stall, STACK_LINES));
        }
        // A stall's first few samples are too few to rest advice on.
        let is_settled = !stall.ongoing || stall.duration_ns >= REMINDER_NS.0;
        if is_settled && stall.cause.is_some() && !std::mem::replace(has_advice, true) {
            lines.push(clean(&advice(stall)));
        }
        lines
    }

    fn is_news(&mut self, found: &Waiting) -> bool {
        let printed = self.waiting.remove(&found.pid);
        let known = printed
            .filter(|&(was_stuck, due)| was_stuck == found.is_stuck() && found.oldest_ns < due);
        let due = found.oldest_ns.saturating_add(found.oldest_ns.min(REMINDER_NS.1));
        if found.ongoing {
            self.waiting.insert(found.pid, known.unwrap_or((found.is_stuck(), due)));
        }
        !found.ongoing || known.is_none()
    }

    fn is_due(&mut self, stall: &Stall) -> bool {
        if !stall.ongoing {
            self.reminders.remove(&stall.of.id);
            return true;
        }
        let reminder = self.reminders.get(&stall.of.id);
        if reminder.is_some_and(|&(id, due)| id == stall.id && stall.duration_ns < due) {
            return false;
        }
        let pause = stall.duration_ns.clamp(REMINDER_NS.0, REMINDER_NS.1);
        self.reminders.insert(stall.of.id, (stall.id, stall.duration_ns.saturating_add(pause)));
        true
    }
}

fn busy(span: &Profile) -> Option<String> {
    profile::is_busy(span.busy_ns, span.duration_ns).then_some(())?;
    let (hot, share) = (Hot::of([span]), words::share(span.busy_ns, span.duration_ns));
    let (busy, heaviest) = (words::percent(share), profile::heaviest(&hot.top(Hot::LISTED))?);
    let first = format!("BUSY {busy} of {}: {heaviest}", words::duration(span.duration_ns));
    Some(indented(first, request::heaviest(&hot.routes.top()).as_slice()))
}

fn sync_io(io: &SyncIo) -> String {
    let mut words = vec![format!("SYNC I/O {}", words::count(io.calls, "call"))];
    words.extend(io.startup.then(|| "during startup".into()));
    words.extend(io.culprit.as_ref().map(|frame| format!("in {}", explain::culprit(frame))));
    words.extend(io.detail.as_ref().and_then(explain::detail_in_full).map(|it| format!("({it})")));
    words.join(" ")
}

fn indented(first: String, explanation: &[String]) -> String {
    explanation.iter().fold(first, |all, line| format!("{all}\n    {line}"))
}

fn interval(figures: &Figures) -> String {
    let mut words = vec![format!("util {:>4}", words::percent(figures.utilization))];
    words.extend(figures.lag_ns.map(|lag| {
        format!("lag p99 {:>6} max {:>6}", words::duration(lag.p99), words::duration(lag.max))
    }));
    words.extend(words::rate(figures).map(|rate| format!("{rate:>4} iter/s")));
    let cost = waste::total_cost(figures).filter(|&cost| cost > 0.0);
    words.extend(cost.map(|cost| format!("waste {}", words::percent(cost))));
    words.extend(words::phase_shares(figures, 3));
    words.extend(figures.heap.as_ref().map(heap::brief));
    words.extend(figures.failing.as_deref().map(|it| profile::failing(it, true)));
    words.extend(
        figures.overhead.map(|_| format!("[{}]", words::level(figures.level, figures.overhead))),
    );
    words.extend((figures.lost > 0).then(|| format!("[{}]", words::lost(figures.lost))));
    indented(words.join("  "), figures.heap.as_ref().and_then(heap::warning).as_slice())
}

fn iteration(iteration: &Iteration) -> String {
    let spans = iteration.phases.iter().flatten();
    let spans = spans.map(|it| format!("{} {}", it.phase, words::duration(it.duration_ns)));
    let spans = spans.collect::<Vec<_>>().join(" > ");
    let [whole, wait] = [iteration.duration_ns, iteration.poll_wait_ns].map(words::duration);
    let colon = if spans.is_empty() { "" } else { ": " };
    format!("iteration {whole}, poll wait {wait}{colon}{spans}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::samples::*;

    fn print(records: &[Record]) -> String {
        let (mut text, mut lines) = (Text::default(), Vec::new());
        records.iter().for_each(|record| text.record(record, &mut lines).unwrap());
        String::from_utf8(lines).unwrap().replace("00:00:00.000Z  ", "")
    }

    #[test]
    fn each_record_is_a_line_and_a_repeated_process_is_none() {
        let records = [
            process("node \x1b[2Japp.js"),
            process("node \x1b[2Japp.js"),
            found(1, "main"),
            crate::output::samples::interval(1, 0.12, 7),
            stall(1, 200, false),
            exit(),
        ];
        assert_eq!(
            print(&records),
            "process 42  node \\x1b[2Japp.js (node 20.1.0), layers: kernel, uprobes\n\
             process 42  limit: No stacks are taken.\n\
             main 42  loop running, epoll, libuv 1.46.0 (closing counts as check)\n\
             main 42  util  12%  lag p99 1.3 ms max 4.0 ms   840 iter/s  timers 9%, poll 3%  \
             [7 events lost]\n\
             main 42  STALL 200 ms in timers\n\
             process 42 was killed by SIGKILL\n"
        );
    }

    #[test]
    fn a_finding_is_printed_once_and_its_cost_in_each_interval() {
        let printed = print(&[spin(), spin()].concat());
        let finding = "loop#1 42  WASTE 96% of a core: leaving a ready fd unserved (ready_unserved) \
             in flush (out.js:7)\n    1.2M calls/s, 100% futile; epoll_wait on fd 7: \
             tcp 127.0.0.1:80 <-> 127.0.0.1:4711 established, ready for out\n    \
             at flush (/app/out.js:7)\n    Serve it.\n";
        let counts = [finding, "waste 96%"].map(|words| printed.matches(words).count());
        assert_eq!(counts, [1, 2], "{printed}");
    }

    #[test]
    fn a_stack_is_printed_once_for_each_culprit() {
        let ended = |id| Stall { id, ongoing: false, ..explained() };
        let mut other = ended(3);
        other.culprit.as_mut().unwrap().function = Some("other".into());
        let printed = print(&[explained(), ended(1), ended(2), other].map(of_stall));
        let counts =
            ["STALL", "at JsonStringify", "A large JSON"].map(|it| printed.matches(it).count());
        assert_eq!(counts, [4, 2, 2], "{printed}");
    }

    #[test]
    fn an_iteration_lists_its_phases_in_order() {
        let line = print(&[crate::output::samples::iteration()]);
        let start = "loop#1 42  iteration 1.0 ms, poll wait 920 µs: pending 10 µs > idle 10 µs > ";
        assert!(line.starts_with(start), "{line}");
    }

    #[test]
    fn an_ongoing_stall_is_repeated_ever_more_rarely_and_its_end_is_printed() {
        let mut records: Vec<_> = (1..=24).map(|n| stall(1, n * 250, true)).collect();
        records.extend([stall(1, 6_100, false), stall(2, 60, true)]);
        assert_eq!(
            print(&records).replace("loop#1 42  STALL ", "").replace(" in timers\n", "; "),
            "250 ms and counting; 1.2 s and counting; 2.5 s and counting; 5.0 s and counting; \
             6.1 s; 60 ms and counting; "
        );
    }
}
