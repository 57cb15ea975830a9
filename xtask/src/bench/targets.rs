//! The costs that loopscope aims to stay under at its default level, against those measured.

use serde::Serialize;

use super::results::{Results, find};
use super::stats::Cost;
use super::tables::{percent, with_interval};

#[derive(Serialize)]
pub struct Target {
    pub what: String,
    pub limit: String,
    /// Absent if its cell did not run.
    pub outcome: Option<Outcome>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub measured: String,
    pub met: bool,
    /// Why the verdict may not hold.
    pub doubt: Option<&'static str>,
}

pub fn judge(results: &Results) -> Vec<Target> {
    let cell = |workload, name| find(&results.overhead, workload, name);
    let added = |workload, name| cell(workload, name).map(|it| it.measured.cpu_per_request_added);
    let mut targets = Vec::new();
    let mut add = |what: String, limit: &str, outcome| {
        targets.push(Target { what, limit: limit.to_owned(), outcome });
    };

    for name in ["planted/twins", "planted/alternation"] {
        let outcome = added("node-50", name).map(|cost| within_twofold(0.01, cost));
        add(
            format!("`node-50/{name}`, CPU per request added"),
            "within a factor of two of 1%",
            outcome,
        );
    }
    for (workload, limit) in
        [("node-50", 0.01), ("express", 0.01), ("node-1", 0.03), ("redis", 0.03), ("nginx", 0.03)]
    {
        let outcome = added(workload, "auto/twins").map(|cost| at_most(cost, limit));
        let limit = format!("at most {}", percent(limit));
        add(format!("`{workload}`, CPU per request added"), &limit, outcome);
    }
    for (workload, name) in [
        ("node-50", "bpftrace/twins"),
        ("node-50", "cpu-prof/twins"),
        ("express", "cpu-prof/twins"),
    ] {
        let fifth = added(workload, name).map(|cost| cost.median / 5.0);
        add(
            format!("`{workload}`, CPU per request added"),
            &format!("a fifth of `{name}`: {}", fifth.map_or("unknown".to_owned(), percent)),
            added(workload, "auto/twins").zip(fifth).map(|(cost, limit)| at_most(cost, limit)),
        );
    }
    for (workload, limit) in [("immediate", 0.02), ("forks", 0.02), ("bystander", 0.005)] {
        let outcome = cell(workload, "auto/alternation")
            .map(|it| at_most(it.measured.throughput_lost, limit));
        let limit = format!("at most {}", percent(limit));
        add(format!("`{workload}`, throughput lost"), &limit, outcome);
    }
    // The estimate includes what every process pays, which twins cancel.
    for workload in ["node-50", "node-1", "express", "immediate", "redis", "nginx"] {
        let outcome = cell(workload, "auto/alternation")
            .and_then(|it| Some(within_twofold(it.estimate?, it.measured.cpu_per_request_added)));
        add(format!("`{workload}`, own estimate"), "within a factor of two of CPU added", outcome);
    }

    let under = |value: f64, limit: f64, unit: &str| Outcome {
        measured: format!("{value:.2}{unit}"),
        met: value < limit,
        doubt: None,
    };
    for workload in ["node-50", "express"] {
        let agent = find(&results.agent, workload, "auto");
        let cpu = agent.map(|it| under(it.share_of_core * 100.0, 2.0, "%"));
        add(format!("`{workload}`, the agent's CPU"), "under 2% of a core", cpu);
        let memory = agent.map(|it| under(it.peak_rss_mb, 48.0, " MB"));
        add(format!("`{workload}`, the agent's memory"), "under 48 MB", memory);
        let start = agent.map(|it| under(it.first_interval_ms, 300.0, " ms"));
        add(format!("`{workload}`, attach to first interval"), "under 300 ms", start);
        let size =
            find(&results.mb_an_hour, workload, "recording").map(|&mb| under(mb, 5.0, " MB"));
        add(format!("`{workload}`, an hour's recording"), "under 5 MB with zstd", size);
    }
    targets
}

fn at_most(cost: Cost, limit: f64) -> Outcome {
    let met = cost.median <= limit;
    let doubt = match cost.interval {
        _ if met != (cost.totals <= limit) => Some("the totals disagree"),
        Some((low, high)) if high <= limit || low > limit => None,
        _ => Some("within the noise"),
    };
    Outcome { measured: with_interval(cost), met, doubt }
}

fn within_twofold(estimate: f64, cost: Cost) -> Outcome {
    let agrees = |value| (estimate / 2.0..=estimate * 2.0).contains(&value);
    let is_clear = cost.interval.is_some_and(|(low, high)| {
        (agrees(low) && agrees(high)) || high < estimate / 2.0 || low > estimate * 2.0
    });
    Outcome {
        measured: format!("{} against {}", percent(estimate), with_interval(cost)),
        met: agrees(cost.median),
        doubt: (!is_clear).then_some("within the noise"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_says_when_the_interval_or_the_totals_cross_the_limit() {
        let verdict = |median, low, high, totals| {
            let outcome = at_most(Cost { median, interval: Some((low, high)), totals }, 1.0);
            (outcome.met, outcome.doubt)
        };
        assert_eq!(verdict(0.5, 0.2, 0.8, 0.6), (true, None));
        assert_eq!(verdict(2.0, 1.5, 2.5, 2.0), (false, None));
        assert_eq!(verdict(0.9, 0.5, 1.3, 0.9), (true, Some("within the noise")));
        assert_eq!(verdict(0.5, 0.2, 0.8, 3.0), (true, Some("the totals disagree")));
    }
}
