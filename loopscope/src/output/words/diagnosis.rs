//! The diagnosis in one line: is this loop out of memory, blocked, stuck, overloaded, wasting CPU or
//! healthy?

use super::{clean, heap, profile, request, waiting, waste};
use crate::output::words;
use crate::record::{
    Activity, Exit, Figures, Heap, HotSpot, LimitKind, Process, RouteLoad, Stall, Waiting, Waste,
};

/// From this utilization on, a loop has next to no room for more work.
pub const OVERLOADED: f64 = 0.9;
/// Under this one it is called idle.
const IDLE: f64 = 0.25;
/// From this p99 lag on, a loop is slow to answer even if no stretch reached the threshold.
const LAGGING_NS: u64 = 50_000_000;
/// A shorter trace of a loop without a stall shows nothing.
const LEAST_TRACE_NS: u64 = 100_000_000;
const HEALTHY: &str = "Healthy";

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Unknown,
    Healthy,
    /// Nothing was found, and something could not be seen.
    Blind,
    Wasting,
    Strained,
    Stalled,
    /// It has time, and its requests get no answer.
    Stuck,
    Blocked,
    OutOfMemory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub severity: Severity,
    /// Orders diagnoses of one severity: the larger, the worse.
    weight: u64,
    pub words: String,
}

fn weight_of(share: f64) -> u64 {
    (share * 1e6) as u64
}

impl Diagnosis {
    pub fn unknown(words: impl Into<String>) -> Self {
        Self { severity: Severity::Unknown, weight: 0, words: words.into() }
    }

    /// If any of the processes may have stalled unseen.
    pub fn blind<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Option<Self> {
        processes.into_iter().find_map(|process| {
            let limit = clean(&process.limits.find(LimitKind::may_hide_stalls)?.text);
            let words = format!("Cannot tell for process {}. {limit}", process.pid);
            Some(Self { severity: Severity::Blind, weight: 0, words })
        })
    }

    /// A process whose children do its work is idle whatever happens to them, so they lead unless it has
    /// work or trouble of its own.
    pub fn with_children<'a>(self, processes: impl IntoIterator<Item = &'a Process>) -> Self {
        let of = |it: &'a Process| it.limits.find(|kind| kind == LimitKind::UntracedChildren);
        let limit =
            processes.into_iter().find_map(of).filter(|_| self.severity <= Severity::Healthy);
        let Some(limit) = limit.map(|it| clean(&it.text)) else { return self };
        if self.severity == Severity::Healthy && self.weight >= weight_of(IDLE) {
            return Self { words: format!("{}. {limit}", self.words), ..self };
        }
        let own = self.words.strip_prefix(HEALTHY).map(|it| it.trim_start_matches(": "));
        let words = format!("{limit} The process itself: {}", own.unwrap_or(&self.words));
        Self { severity: Severity::Blind, weight: 0, words }
    }

    /// Adds the latest of `stalls` stalls, once none is recent enough to be the diagnosis.
    pub fn with_earlier(mut self, stalls: u64, ago_ns: u64, latest: &Stall) -> Self {
        if self.severity < Severity::Stalled {
            let now = self.words.replacen(&format!("{HEALTHY}:"), &format!("{HEALTHY} now:"), 1);
            let times = if stalls > 1 { format!(" {stalls} times, last") } else { String::new() };
            let ago = if ago_ns < 1_000_000_000 { "<1 s".into() } else { words::duration(ago_ns) };
            let stall = words::past(latest, true);
            self.words =
                format!("{}. Stalled{times} {ago} ago: {stall}", now.trim_end_matches('.'));
        }
        self
    }

    /// A loop that is in a stall now.
    pub fn blocked(stall: &Stall) -> Self {
        let (length, brief) = (words::stall_length(stall), words::stall_description(stall, true));
        let words = format!("Blocked {length} and counting{brief}");
        Self { severity: Severity::Blocked, weight: stall.duration_ns, words }
    }

    /// A loop that had `stalls` stalls `when` (say " in the last 10 s").
    pub fn stalled(stalls: u64, when: &str, longest: Option<&Stall>) -> Self {
        let (times, which) =
            if stalls == 1 { ("once".into(), "") } else { (format!("{stalls} times"), "longest ") };
        let stall = longest.map(|it| format!(": {which}{}", words::past(it, true)));
        let words = format!("Stalled {times}{when}{}", stall.unwrap_or_default());
        Self { severity: Severity::Stalled, weight: longest.map_or(0, |it| it.duration_ns), words }
    }

    /// Adds where the time goes to a diagnosis of stalls, if the loop has no room for more work. Where
    /// they are of many short callbacks, that comes first.
    pub fn with_load(
        mut self,
        figures: &Figures,
        hot: &[HotSpot],
        longest: Option<&Stall>,
    ) -> Self {
        let Some(heaviest) = profile::heaviest_if_busy(figures, hot) else { return self };
        let load = format!("{} busy: {heaviest}", words::percent(figures.utilization));
        if longest.is_some_and(|stall| stall.saturated) {
            self.words = format!("Overloaded: {load}. {}", self.words);
        } else if figures.utilization >= OVERLOADED && self.severity != Severity::Blocked {
            self.words = format!("{}. {load}", self.words);
        }
        self
    }

    /// Adds the routes that take the most time, if the loop has no room for more work.
    pub fn with_routes(mut self, figures: &Figures, routes: &[RouteLoad]) -> Self {
        if figures.utilization >= OVERLOADED && self.severity != Severity::Blocked {
            self.words.extend(request::heaviest(routes).map(|it| format!("; {it}")));
        }
        self
    }

    pub fn with_failing_call(mut self, figures: &Figures, is_now: bool) -> Self {
        self.words
            .extend(figures.failing.iter().map(|it| format!("; {}", profile::failing(it, is_now))));
        self
    }

    /// A loop with no stall.
    pub fn of_figures(figures: &Figures, hot: &[HotSpot]) -> Self {
        let p99 = figures.lag_ns.map(|lag| lag.p99);
        let (severity, word) = if figures.utilization >= OVERLOADED {
            (Severity::Strained, "Overloaded")
        } else if p99 >= Some(LAGGING_NS) {
            (Severity::Strained, "Lagging")
        } else if p99.is_none() {
            (Severity::Unknown, "Threads without an event loop")
        } else {
            (Severity::Healthy, HEALTHY)
        };
        let heaviest = profile::heaviest_if_busy(figures, hot).map(|it| format!(": {it}"));
        let stop = if heaviest.is_some() { ';' } else { ',' };
        let lag =
            p99.map(|ns| format!("{stop} p99 lag {}", words::duration(ns))).unwrap_or_default();
        let (busy, heaviest) = (words::percent(figures.utilization), heaviest.unwrap_or_default());
        let words = format!("{word}: {busy} busy{heaviest}{lag}");
        Self { severity, weight: weight_of(figures.utilization), words }
    }

    /// Waste is the diagnosis of a loop that is otherwise healthy, or strained mostly by that
    /// waste.
    pub fn with_waste(self, figures: &Figures, worst: Option<&Waste>) -> Self {
        let Some(cost) = waste::total_cost(figures).filter(|&cost| cost > 0.0) else { return self };
        let explains = self.severity == Severity::Strained
            && figures.waste_ns >= Some(figures.cpu_ns.unwrap_or(figures.busy_ns) / 2);
        if self.severity > Severity::Healthy && !explains {
            return self;
        }
        let what = worst.map(|it| format!(": {}", waste::what(it))).unwrap_or_default();
        let words = format!("Wasting {} of a core{what}", words::percent(cost));
        Self { severity: Severity::Wasting, weight: weight_of(cost), words }
    }

    pub fn strained(words: String) -> Self {
        Self { severity: Severity::Strained, weight: 0, words }
    }

    /// A loop at one look, which cannot show that it is healthy.
    pub fn of_look(state: Activity, words: String) -> Self {
        let severity = match state {
            Activity::Frozen => Severity::Blocked,
            Activity::Busy => Severity::Strained,
            _ => Severity::Unknown,
        };
        Self { severity, weight: 0, words }
    }

    /// Puts something worse first. What was known follows it, if that was a stall or worse.
    fn after(self, severity: Severity, weight: u64, first: String) -> Self {
        let words = if self.severity >= Severity::Stalled {
            format!("{first}. {}", self.words)
        } else {
            first
        };
        Self { severity, weight, words }
    }

    /// Unanswered requests lead only with evidence that they are stuck, and are else added.
    pub fn with_waiting(mut self, waiting: Option<&Waiting>, figures: Option<&Figures>) -> Self {
        let Some(waiting) = waiting.filter(|_| self.severity != Severity::Blocked) else {
            return self;
        };
        if !waiting.is_stuck() {
            self.words.extend(waiting.ongoing.then(|| format!("; {}", waiting::headline(waiting))));
            return self;
        }
        let busy = figures.map(|it| it.utilization).filter(|&it| it >= IDLE);
        let load =
            busy.map_or("Idle, but".into(), |it| format!("{} busy, and", words::percent(it)));
        self.after(
            Severity::Stuck,
            waiting.requests.into(),
            format!("{load} {}", waiting::headline(waiting)),
        )
    }

    pub fn with_heap(self, heap: Option<&Heap>) -> Self {
        match heap.and_then(heap::warning) {
            Some(warning) => self.after(Severity::OutOfMemory, 0, warning),
            None => self,
        }
    }

    /// If the process has died for lack of memory. `heap` is the last that was read of it.
    pub fn of_exit(exit: &Exit, heap: Option<&Heap>) -> Option<Self> {
        Some(Self { severity: Severity::OutOfMemory, weight: 0, words: heap::death(exit, heap)? })
    }

    /// The more severe of the two; this one if they are alike.
    pub fn or_worse(self, other: Option<Self>) -> Self {
        other.filter(|other| other.severity > self.severity).unwrap_or(self)
    }

    /// A loop over the whole trace.
    pub fn of_trace(
        figures: &Figures,
        hot: &[HotSpot],
        stalls: u64,
        longest: Option<&Stall>,
    ) -> Self {
        let when = format!(" in {}", words::duration(figures.duration_ns));
        match stalls {
            0 if figures.duration_ns < LEAST_TRACE_NS => {
                Self::unknown(format!("Too short to tell: no stall{when}"))
            }
            0 => Self::of_figures(figures, hot),
            _ => Self::stalled(stalls, &when, longest).with_load(figures, hot, longest),
        }
    }

    /// The larger, the worse.
    pub fn rank(&self) -> (Severity, u64) {
        (self.severity, self.weight)
    }

    /// The worst of several loops' diagnoses, with the label of its loop if there is a choice.
    pub fn worst(diagnoses: Vec<(Self, String)>) -> Option<Self> {
        let several = diagnoses.len() > 1;
        let (mut worst, label) = diagnoses.into_iter().rev().max_by_key(|(it, _)| it.rank())?;
        if several {
            worst.words = format!("{} ({label})", worst.words);
        }
        Some(worst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Limits, Percentiles, Phase};

    const MS: u64 = 1_000_000;

    #[test]
    fn a_loop_is_not_healthy_for_having_been_seen_little() {
        let figures = |ms: u64| Figures {
            duration_ns: ms * MS,
            lag_ns: Some(Default::default()),
            ..Figures::default()
        };
        let brief = Diagnosis::of_trace(&figures(40), &[], 0, None);
        assert_eq!(brief.words, "Too short to tell: no stall in 40 ms");
        let under = |kind: LimitKind, stalls| {
            let process =
                Process { limits: Limits(vec![kind.because("Why.")]), ..Process::default() };
            Diagnosis::of_trace(&figures(1000), &[], stalls, None)
                .or_worse(Diagnosis::blind([&process]))
        };
        assert_eq!(under(LimitKind::Unreadable, 0).words, "Cannot tell for process 0. Why.");
        assert_eq!(under(LimitKind::Unreadable, 1).severity, Severity::Stalled);
        assert_eq!(under(LimitKind::NoLibuv, 0).severity, Severity::Healthy);
    }

    #[test]
    fn figures_decide_between_healthy_lagging_and_overloaded() {
        for (utilization, p99, words) in [
            (0.12, Some(1_300_000), "Healthy: 12% busy, p99 lag 1.3 ms"),
            (0.12, None, "Threads without an event loop: 12% busy"),
            (0.5, Some(80_000_000), "Lagging: 50% busy, p99 lag 80 ms"),
            (0.97, Some(4_000_000), "Overloaded: 97% busy, p99 lag 4.0 ms"),
        ] {
            let lag_ns = p99.map(|p99| Percentiles { p50: 0, p99, max: p99 });
            let figures = Figures { utilization, lag_ns, ..Figures::default() };
            assert_eq!(Diagnosis::of_figures(&figures, &[]).words, words);
        }
    }

    #[test]
    fn waste_is_the_diagnosis_unless_real_work_or_a_stall_says_more() {
        for (utilization, waste_ms, stalls, words) in [
            (0.1, 0, 0, "Threads without an event loop: 10% busy"),
            (0.1, 30, 0, "Wasting 3% of a core"),
            (1.0, 960, 0, "Wasting 96% of a core"),
            (1.0, 30, 0, "Overloaded: 100% busy"),
            (1.0, 960, 1, "Stalled once in 1.0 s"),
        ] {
            let span = Figures { duration_ns: 1000 * MS, busy_ns: 1000 * MS, ..Figures::default() };
            let figures = Figures { utilization, waste_ns: Some(waste_ms * MS), ..span };
            let diagnosis = Diagnosis::of_trace(&figures, &[], stalls, None);
            assert_eq!(diagnosis.with_waste(&figures, None).words, words);
        }
    }

    #[test]
    fn a_blocked_loop_says_how_long_and_where_if_known() {
        for (phase, began_before_trace, startup, words) in [
            (Some(Phase::Timers), false, false, "Blocked 3.2 s and counting in timers"),
            (Some(Phase::Unknown), true, false, "Blocked at least 3.2 s and counting"),
            (Some(Phase::Outside), false, true, "Blocked 3.2 s and counting during startup"),
        ] {
            let open = Stall { duration_ns: 3_200_000_000, ongoing: true, ..Stall::default() };
            let stall = Stall { phase, began_before_trace, startup, ..open };
            assert_eq!(Diagnosis::blocked(&stall).words, words);
        }
    }

    #[test]
    fn the_worst_loop_gives_the_diagnosis_and_is_named() {
        let busy = Diagnosis::of_figures(&Figures { utilization: 1.0, ..Figures::default() }, &[]);
        let diagnoses =
            vec![(busy, "main".into()), (Diagnosis::stalled(2, "", None), "worker".into())];
        assert_eq!(Diagnosis::worst(diagnoses).unwrap().words, "Stalled 2 times (worker)");
    }
}
