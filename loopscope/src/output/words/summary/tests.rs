use super::*;
use crate::output::samples::*;

fn summarise(records: &[Record]) -> String {
    let (mut digest, mut out) = (Digest::default(), Vec::new());
    records.iter().for_each(|record| digest.note(record));
    digest.end(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn only_the_last_record_of_a_stall_counts() {
    let records = [
        process("node app.js"),
        found(1, "main"),
        stall(1, 100, true),
        stall(1, 200, false),
        stall(2, 150, true),
        exit(),
        summary(2),
    ];
    let expected = "\
loopscope summary: Stalled 2 times in 1.0 s: longest 200 ms in timers
node app.js (node 20.1.0), pid 42

LOOP     MODEL  TRACED  UTIL  WASTE  LAG P50     P99     MAX  ITERATIONS  STALLS  PROCESS
main 42  epoll   1.0 s   40%      -    20 µs  1.3 ms  4.0 ms         840       2  node app.js

Longest stalls
  00:00:00.000Z  main 42  200 ms in timers
  00:00:00.000Z  main 42  150 ms in timers, end not seen

Wall time
  main 42  poll wait 60%, timers 30%, poll 10%

Processes
  42  node app.js (node 20.1.0) was killed by SIGKILL

Limits
  3 events lost: some detail is missing.
  No stacks are taken.
";
    assert_eq!(summarise(&records), expected);
}

#[test]
fn culprits_are_listed_with_their_advice_and_the_longest_stall_with_its_stack() {
    let again = Stall { id: 2, duration_ns: 800_000_000, ..explained() };
    let summary = summarise(&[of_stall(explained()), of_stall(again), summary(2)]);
    let group = "Culprits\n  renderReport (/app/report.js:41:7), on CPU: \
                 2 stalls, total 4.0 s, worst 3.2 s\n    A large JSON value";
    assert!(summary.contains(group), "{summary}");
    assert_eq!(summary.matches("at (anonymous) (/app/server.js:9:3)").count(), 1, "{summary}");
}

#[test]
fn a_full_thread_pool_is_not_healthy() {
    let summary = summarise(&[full_pool(), full_pool(), summary(0)]);
    let diagnosis = "loopscope summary: Thread pool full of crypto work for 2.0 s\n";
    assert!(summary.starts_with(diagnosis), "{summary}");
}

#[test]
fn a_trace_without_a_loop_says_so_with_the_limits() {
    let summary = summarise(&[process("sleep")]);
    assert!(summary.contains("No event loop was seen."), "{summary}");
    assert!(summary.contains("No stacks are taken."), "{summary}");
}

#[test]
fn of_300_workers_the_worst_are_listed_and_the_rest_are_counted() {
    let of_worker = |n: u32| {
        let (mut found, mut total) =
            (process(&format!("node worker{n}.js")), summary((n == 200).into()));
        if let (Body::Process(process), Body::Summary(total)) = (&mut found.body, &mut total.body) {
            process.pid = Pid(n);
            total.of = LoopRef { id: LoopId(n), pid: process.pid, tid: process.pid.main_thread() };
        }
        [found, total]
    };
    let summary = summarise(&Vec::from_iter((1..=300).flat_map(of_worker)));
    let lines: Vec<_> = summary.lines().collect();
    assert!(lines.len() < 45, "{summary}");
    assert_eq!(lines[1], "node worker200.js (node 20.1.0), pid 200, of 300 processes");
    assert!(
        lines[4].starts_with("loop#200") && lines[4].ends_with("node worker200.js"),
        "{summary}"
    );
    assert_eq!(lines[14], "and 290 more loops, with 0 stalls and at most 40% busy");
    assert!(summary.contains("  and 290 more processes\n"), "{summary}");
}
