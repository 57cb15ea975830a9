//! The results as Markdown.

use super::results::{Cell, Results};
use super::stats::{self, Comparison, Cost};
use super::targets::Target;
use super::tool::{ALTERNATIVES, FLOOR, LEVELS};

const COSTS: &str = "Throughput lost | In totals | CPU per request added | In totals | Ratios";

pub fn print(results: &Results, targets: &[Target]) {
    println!("{}; {} s a cell.", results.machine, results.seconds);
    println!("A cost is a median, with its 95% confidence interval. `{}` has no tool.", FLOOR.name);
    let levels: Vec<_> = LEVELS.iter().map(|it| it.name).collect();

    table(
        "Costs",
        &format!("Workload | Cell | Untraced | {COSTS} | Own estimate | Intervals at each level"),
        results.overhead.iter().map(|Cell { workload, name, result }| {
            let levels: Vec<_> = result.levels.iter().map(|(it, n)| format!("{n} {it}")).collect();
            format!(
                "`{workload}` | `{name}` | {:.0}/s, {:.1} µs each | {} | {} | {}",
                result.measured.untraced_requests_per_second,
                result.measured.untraced_cpu_seconds_per_request * 1e6,
                costs(&result.measured),
                result.estimate.map(percent).unwrap_or_default(),
                levels.join(", "),
            )
        }),
    );
    table(
        "p99 latency in ms: median and range of alternating runs of about a second",
        &format!("Workload | No tool | `{}`", levels.join("` | `")),
        results.p99_ms.iter().map(|Cell { workload, result, .. }| {
            let columns = [&FLOOR.name].into_iter().chain(&levels);
            let columns = columns.map(|level| result.get(level).and_then(|runs| with_range(runs)));
            let columns: Vec<_> = columns.map(Option::unwrap_or_default).collect();
            format!("`{workload}` | {}", columns.join(" | "))
        }),
    );
    table(
        "The agent",
        "Workload | Level | Share of a core | Peak RSS | Attach to first interval",
        results.agent.iter().map(|Cell { workload, name, result }| {
            format!(
                "`{workload}` | `{name}` | {} | {:.1} MB | {:.0} ms",
                percent(result.share_of_core),
                result.peak_rss_mb,
                result.first_interval_ms,
            )
        }),
    );
    table(
        "The alternatives",
        "Cell | Tool | What it tells",
        ALTERNATIVES.iter().filter_map(|tool| {
            results.overhead.iter().find(|cell| cell.name.starts_with(tool.name))?;
            Some(format!("`{}` | {}", tool.name, tool.about?.join(" | ")))
        }),
    );
    table(
        "An agent that falls behind, against one that keeps up, with `--iterations`",
        &format!("Workload | Cell | {COSTS}"),
        results.backlog.iter().map(|Cell { workload, name, result }| {
            format!("`{workload}` | `{name}` | {}", costs(result))
        }),
    );
    table(
        "Not measured",
        "Cell | Reason",
        results.failed.iter().map(|Cell { workload, name, result }| {
            format!("`{workload}/{name}` | {}", result.replace('|', "\\|").replace('\n', " "))
        }),
    );
    table(
        "Targets, at `auto`",
        "What | Target | Measured | Verdict",
        targets.iter().map(|Target { what, limit, outcome }| {
            let Some(outcome) = outcome else {
                return format!("{what} | {limit} | | not measured");
            };
            let verdict = if outcome.met { "met" } else { "**missed**" };
            let doubt = outcome.doubt.map(|doubt| format!(" ({doubt})")).unwrap_or_default();
            format!("{what} | {limit} | {} | {verdict}{doubt}", outcome.measured)
        }),
    );
}

fn table(title: &str, header: &str, rows: impl Iterator<Item = String>) {
    let rows: String = rows.map(|row| format!("| {row} |\n")).collect();
    if !rows.is_empty() {
        print!(
            "\n## {title}\n\n| {header} |\n|{}\n{rows}",
            "---|".repeat(header.split('|').count())
        );
    }
}

fn costs(comparison: &Comparison) -> String {
    let [lost, added] = [comparison.throughput_lost, comparison.cpu_per_request_added]
        .map(|cost| format!("{} | {}", with_interval(cost), percent(cost.totals)));
    format!("{lost} | {added} | {}", comparison.ratios)
}

pub fn percent(fraction: f64) -> String {
    format!("{:.*}%", if fraction.abs() < 0.01 { 2 } else { 1 }, fraction * 100.0)
}

pub fn with_interval(cost: Cost) -> String {
    let interval =
        cost.interval.map(|(low, high)| format!("{:.1} to {:.1}", low * 1e2, high * 1e2));
    format!("{} ({})", percent(cost.median), interval.as_deref().unwrap_or("too few slices"))
}

fn with_range(runs: &[f64]) -> Option<String> {
    let (low, high) =
        (runs.iter().copied().reduce(f64::min)?, runs.iter().copied().reduce(f64::max)?);
    Some(format!("{:.3} ({low:.3} to {high:.3})", stats::median(runs)?))
}
