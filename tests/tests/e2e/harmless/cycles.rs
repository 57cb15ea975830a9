//! Attaching and detaching over and over, on servers under load. `LOOPSCOPE_CYCLES` says how often.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, thread};

use loopscope_tests::*;

use super::{Client, later_node};

/// A workload ends by itself after two minutes, so each set of them gets this many cycles.
const CYCLES_A_SET: u64 = 50;
/// An attach takes about two thirds of this, so a kill may come at any step of it or after it.
const LATEST_KILL_MS: u64 = 900;

fn listening(mut server: Workload) -> (Workload, u32) {
    let port = server.ask("listen").id("port");
    (server, port)
}

/// Gives how many requests were answered.
fn cycle_on_one_set(cycles: std::ops::Range<u64>) -> u64 {
    let node = default_node();
    let strict =
        Workload::start(under(compile("strict.c", "gcc", &[]), &node.command("restless.js")));
    let mut servers = [strict, node.start("restless.js"), node.start("restless.js")].map(listening);
    servers[1].0.ask("repeat fork 20");
    servers[2].0.ask("repeat worker 100");
    // `process.execve` came with Node 23.
    let mut execer = later_node().start("restless.js");
    let pids: Vec<_> = servers.iter().map(|(server, _)| server.pid).chain([execer.pid]).collect();

    let (is_over, mut held) = (AtomicBool::new(false), BTreeSet::new());
    let requests = thread::scope(|scope| {
        let load = |port| {
            let (mut client, is_over) = (Client::connect(port), &is_over);
            let end = now() + 110_000 * MS;
            scope.spawn(move || {
                while !is_over.load(Relaxed) && now() < end {
                    client.request();
                    thread::sleep(Duration::from_millis(3));
                }
                client.1
            })
        };
        let loads: Vec<_> = servers.iter().map(|(_, port)| load(*port)).collect();
        for cycle in cycles {
            let mut command = Trace::command(&[
                "--children",
                "--threshold",
                "10ms",
                "--level",
                ["full", "auto", "light"][cycle as usize % 3],
            ]);
            command.args(pids.iter().map(u32::to_string));
            let mut trace = Trace::spawn(command);
            let is_killed = cycle % 2 == 0;
            if is_killed {
                // Multiples of the golden ratio spread evenly, and are the same on every run.
                thread::sleep(Duration::from_millis(
                    (cycle as f64 * 0.309_017 % 1.0 * LATEST_KILL_MS as f64) as u64,
                ));
            } else {
                trace.wait_for("an interval", |record| record.is("interval"));
            }
            let execs = cycle % 8 < 2;
            if execs {
                execer.send("exec");
            }
            held.extend(BpfObject::held_by(trace.process.pid()));
            if is_killed {
                trace.process.signal(Signal::KILL);
                trace.process.wait();
            } else {
                trace.finish().summary(pids[0]);
            }
            if execs {
                assert_eq!(execer.answer()["pid"], execer.pid);
            }
        }
        is_over.store(true, Relaxed);
        loads.into_iter().map(|load| load.join().expect("a request failed")).sum()
    });

    assert!(held.len() > 20, "the tool held only {held:?}");
    wait_until("every program, map and link is gone", || !held.iter().any(BpfObject::exists));
    wait_until("no breakpoint is left", || !pids.iter().any(|&pid| has_breakpoints(pid)));
    let done = servers.each_mut().map(|(server, _)| server.ask("done").int("done"));
    assert!(done[1] > 0 && done[2] > 0, "forks and workers: {done:?}");
    execer.ask("done");
    requests
}

#[test]
fn attaching_and_being_killed_over_and_over_harms_no_target() {
    let cycles = env::var("LOOPSCOPE_CYCLES").map_or(10, |count| count.parse::<u64>().unwrap());
    let sets = (0..cycles).step_by(CYCLES_A_SET as usize);
    let requests: u64 =
        sets.map(|first| cycle_on_one_set(first..cycles.min(first + CYCLES_A_SET))).sum();
    assert!(requests > 10 * cycles, "only {requests} requests");
    eprintln!("{cycles} cycles, and {requests} requests of which none failed");
}

#[test]
fn idle_connections_outlast_attaches_at_every_level() {
    let (server, port) = listening(default_node().start("restless.js"));
    let mut clients: Vec<_> = (0..50).map(|_| Client::connect(port)).collect();
    clients.iter_mut().for_each(Client::request);
    Trace::attach_with(&server, &["--level", "light"]).finish();
    drop(Trace::attach_with(&server, &["--level", "full"]));
    clients.iter_mut().for_each(Client::request);
}
