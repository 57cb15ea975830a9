//! Checks runs against the budgets. A budget is a hard limit, so the worst run counts.

use std::time::Duration;

use crate::check::rules::Rules;
use crate::check::run::findings::Findings;
use crate::check::run::usage::Both;
use crate::check::run::{LOST_SAMPLES, Measured, Run, Worst};
use crate::check::verdict::{Amount, FindingKind, Judged, Problem, ProblemKind};
use crate::output::words::duration;

pub const NO_CALLS: &str = "no system calls were seen in a loop; trace with --level full";

/// A run's figure for one budget: as judged, by the wall clock, and where.
type Reading = (Amount, Option<Amount>, Option<String>);

type Read = fn(&Run, &Rules) -> Measured<Reading>;

struct Budget {
    name: &'static str,
    limit: Option<Amount>,
    read: Read,
    /// What can break it.
    culprits: &'static [FindingKind],
}

fn ns(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn both<T: Copy>(worst: &Worst<Both<T>>, unit: fn(T) -> Amount) -> Measured<Reading> {
    Ok((unit(worst.value.judged), Some(unit(worst.value.wall)), worst.on.clone()))
}

/// A recording says nothing of whose time a stretch under its threshold was.
fn has_records_from(run: &Run, length: Option<Duration>) -> Measured<()> {
    match length.map(ns).filter(|&ns| run.longest_short_ns > ns) {
        None => Ok(()),
        Some(ns) => Err(format!(
            "the recording explains only stretches from {}, and has a shorter one over {}; record with a lower --threshold",
            duration(run.kept_from_ns),
            duration(ns)
        )),
    }
}

fn all(rules: &Rules) -> [Budget; 8] {
    use FindingKind::{Stall, SyncIo, Waste};
    let time = |limit: Option<Duration>| limit.map(|limit| Amount::Ns(ns(limit)));
    let share = |limit: Option<f64>| limit.map(Amount::Share);
    let budget =
        |name, limit, culprits: &'static [_], read: Read| Budget { name, limit, read, culprits };
    [
        budget("max-stall", time(rules.max_stall), &[Stall], |run, rules| {
            if run.longest_stall.value.judged <= run.longest_short_ns {
                has_records_from(run, rules.max_stall)?;
            }
            let is_kept = Some(run.longest_stall.value.judged) <= rules.max_stall.map(ns);
            if let Some(place) = run.cut_stall.as_ref().filter(|_| is_kept) {
                return Err(format!(
                    "{place} spent most of the trace in a stall whose length was not seen; trace for longer than the limit"
                ));
            }
            both(&run.longest_stall, Amount::Ns)
        }),
        budget("max-stalls", rules.max_stalls.map(Amount::Count), &[Stall], |run, rules| {
            has_records_from(run, Some(rules.threshold()))?;
            both(&Worst { value: run.stalls, on: None }, Amount::Count)
        }),
        budget("max-lag-p50", time(rules.max_lag_p50), &[Stall], |run, _| {
            both(&run.lag_p50, Amount::Ns)
        }),
        budget("max-lag-p99", time(rules.max_lag_p99), &[Stall], |run, _| {
            both(&run.lag_p99, Amount::Ns)
        }),
        budget("max-utilization", share(rules.max_utilization), &[Stall, Waste], |run, _| {
            both(&run.utilization, Amount::Share)
        }),
        budget("max-waste", share(rules.max_waste), &[Waste], |run, rules| {
            let is_known = |it: &&Worst<f64>| !run.lacks_waste || Some(it.value) > rules.max_waste;
            let waste = run.waste.as_ref().filter(is_known).ok_or(NO_CALLS)?;
            Ok((Amount::Share(waste.value), None, waste.on.clone()))
        }),
        budget("max-pool-wait", time(rules.max_pool_wait), &[], |run, _| {
            let wait = run.pool_wait.clone().ok_or("the run has no figures")??;
            Ok((Amount::Ns(wait.value), None, wait.on))
        }),
        budget("no-sync-io", rules.no_sync_io.then_some(Amount::Count(0)), &[SyncIo], |run, _| {
            let calls =
                run.sync_calls.ok_or("the recording does not have it; record with --sync-io")?;
            match run.no_scripts.as_ref().filter(|_| calls == 0 && run.unattributed_calls > 0) {
                Some(why) => Err(format!("nothing says who made its calls {why}")),
                None => Ok((Amount::Count(calls), None, None)),
            }
        }),
    ]
}

pub fn judge(
    runs: &[Run],
    findings: &Findings,
    rules: &Rules,
    problems: &mut Vec<Problem>,
) -> Vec<Judged> {
    let judge = |Budget { name, limit, read, culprits }: Budget| {
        let mut judged = Judged {
            budget: name,
            limit: limit?,
            measured: None,
            wall: None,
            broken: false,
            unattributed: None,
            on: None,
            findings: Vec::new(),
        };
        for run in runs.iter().filter(|run| run.loops > 0) {
            match read(run, rules) {
                Ok((measured, wall, on)) if judged.measured < Some(measured) => {
                    (judged.measured, judged.wall, judged.on) = (Some(measured), wall, on);
                }
                Ok(_) => {}
                Err(why) => problems.push(Problem::new(
                    ProblemKind::NotMeasured,
                    format!("--{name} cannot be judged: {why}"),
                )),
            }
        }
        judged.broken = judged.measured > limit;
        // A stall that is shorter than a limit on time cannot have broken it.
        let least_ns = match judged.limit {
            Amount::Ns(limit) => limit + 1,
            Amount::Count(_) => ns(rules.threshold()),
            Amount::Share(_) => 0,
        };
        let may_hide = |run: &Run| run.may_have_misplaced(least_ns);
        if !judged.broken && culprits.contains(&FindingKind::Stall) && runs.iter().any(may_hide) {
            problems.push(Problem::new(ProblemKind::LostData, LOST_SAMPLES));
        }
        for &kind in culprits.iter().filter(|_| judged.broken) {
            let top = findings.top(kind, |it| it.worst_ns.is_none_or(|ns| ns >= least_ns));
            judged.findings.extend(top);
        }
        if culprits.contains(&FindingKind::SyncIo) && judged.measured.is_some() {
            judged.unattributed = runs.iter().map(|run| run.unattributed_calls).max();
        }
        if name == "max-stall" {
            judged.findings.sort_by_key(|it| std::cmp::Reverse(it.worst_ns));
        }
        Some(judged)
    };
    all(rules).into_iter().filter_map(judge).collect()
}
