//! `--iterations`: the phases of each pass, in the order in which they ran.

use loopscope_tests::*;

fn phases_of(iteration: &Value) -> &[Value] {
    iteration["phases"].as_array().map_or(&[], Vec::as_slice)
}

/// A phase of one iteration, placed on the clock.
struct Span<'a> {
    phase: &'a str,
    start: i64,
    end: i64,
}

fn timeline(records: &Records) -> Vec<Span<'_>> {
    let mut spans = Vec::new();
    for iteration in records.of_type("iteration").filter(|record| record["tid"] == record["pid"]) {
        let mut end = iteration.start();
        let mut wait = Some(iteration.int("poll_wait_ns"));
        for entry in phases_of(iteration) {
            let phase = entry.text("phase");
            let start = end + wait.take_if(|_| phase == "poll").unwrap_or(0);
            end = start + entry.int("duration_ns");
            spans.push(Span { phase, start, end });
        }
    }
    spans
}

#[test]
fn run_shows_each_callback_in_the_phase_and_order_in_which_it_ran() {
    let phase_of = |callback: &str| match callback {
        "setTimeout" | "setTimeout after readFile" => "timers",
        "setImmediate" | "setImmediate after readFile" => "check",
        "readFile" | "request" | "response" => "poll",
        "server.close" => "closing",
        other => panic!("unknown callback {other}"),
    };
    for_each_node(|node| {
        again_if_paused(|| {
            let (records, callbacks) = Trace::run(&["--iterations"], &node.command("callbacks.js"));
            assert_eq!(callbacks.len(), 8, "every callback ran: {callbacks:?}");
            let spans = timeline(&records);
            let mut previous = 0;
            for callback in &callbacks {
                let name = callback.text("name");
                let holds = |span: &Span| {
                    span.start - MS <= callback.start() && callback.end() <= span.end + MS
                };
                let Some(index) = spans.iter().position(holds) else {
                    panic!("no one phase holds the work of {name}");
                };
                assert_eq!(spans[index].phase, phase_of(name), "the phase of {name}");
                assert!(previous <= index, "{name} is shown before the callback that preceded it");
                previous = index;
            }
        });
    });
}

#[test]
fn phases_come_in_the_order_of_the_targets_libuv() {
    for_each_node(|node| {
        let mut service = node.start("service.js");
        let minor: u32 = service.greeting.text("uv").split('.').nth(1).unwrap().parse().unwrap();
        // `pending` is left out, as it may run on both sides of `poll`.
        let order = if minor >= 45 {
            ["idle", "prepare", "poll", "check", "closing", "timers"]
        } else {
            ["timers", "idle", "prepare", "poll", "check", "closing"]
        };
        let trace = Trace::attach_with(&service, &["--iterations"]);
        service.ask("churn 2");
        let from = now();
        service.ask("churn 200");
        let to = now();
        let records = trace.finish();

        let mut iterations: Vec<_> = records.of_thread("iteration", service.pid).collect();
        iterations.retain(|iteration| from < iteration.start() && iteration.end() < to);
        assert!(iterations.len() >= 198, "{} iterations for 200 immediates", iterations.len());
        let mut with_all_three = 0;
        for iteration in iterations {
            let phases = phases_of(iteration);
            let mut names: Vec<_> = phases.iter().map(|entry| entry.text("phase")).collect();
            names.retain(|name| *name != "pending");
            names.dedup();
            let mut rest = order.iter();
            let in_order = names.iter().all(|name| rest.any(|next| next == name));
            assert!(in_order, "not in the order of libuv 1.{minor}: {iteration}");
            with_all_three +=
                usize::from(["timers", "poll", "check"].iter().all(|phase| names.contains(phase)));

            let busy: i64 = phases.iter().map(|entry| entry.int("duration_ns")).sum();
            let wall = iteration.int("duration_ns");
            assert_near("an iteration", iteration.int("poll_wait_ns") + busy, wall, wall / 1000);
        }
        assert!(with_all_three > 0, "no iteration tells timers, poll and check apart");
    });
}
