//! How often the request is right, over stalls in every shape. See `docs/measurements.md`.

use std::fs;
use std::process::Command;

use loopscope_tests::*;
use serde_json::json;

use super::{Site, node_servers, python_servers};

const NODE_SERVERS: [&str; 9] =
    ["http", "https", "http2", "streams", "express4", "express5", "fastify", "koa", "nest"];
const NODE_SHAPES: [&str; 15] = [
    "handler",
    "body",
    "callback",
    "await",
    "nested",
    "returned",
    "all",
    "allSettled",
    "race",
    "any",
    "then",
    "generator",
    "iterating",
    "stream",
    "detached",
];
const PYTHON_SHAPES: [&str; 8] =
    ["handler", "await", "generator", "gather", "task", "wait_for", "wait", "group"];
/// These block in a timer, for no request.
const TIMERS: [&str; 2] = ["timer", "broadcast"];
/// Three times each shape in each of Node's servers.
const NODE_STALLS: usize = 3 * NODE_SERVERS.len() * NODE_SHAPES.len();
const IN_FLIGHT: usize = 50;
const LEAST_MS: i64 = 60;
const MOST_TRIES: usize = 5;

/// A stall this short that waits long for a CPU has too little time of its own to be blamed on any
/// code. So one that, by the kernel's own count, waited for a third of its time is planted again.
fn plant(site: &mut Site, name: &str, shape: &str) -> Value {
    let schedstat = format!("/proc/{}/schedstat", site.tid);
    let waited_ns = || {
        fs::read_to_string(&schedstat).unwrap().split(' ').nth(1).unwrap().parse::<i64>().unwrap()
    };
    let mut ask = || {
        let (before, truth) =
            (waited_ns(), site.client.ask(&format!("plant {name} {shape} {LEAST_MS}")));
        ((waited_ns() - before) * 3 < truth.int("duration_ns"), truth)
    };
    (1..MOST_TRIES).map(|_| ask()).find(|(had_a_cpu, _)| *had_a_cpu).unwrap_or_else(ask).1
}

#[derive(Default)]
struct Tally {
    right: usize,
    wrong: usize,
    unnamed: usize,
    timers: usize,
}

impl Tally {
    /// Plants a stall for each server and shape, while other requests wait for about so long each.
    fn plant(&mut self, command: Command, shapes: &[&str], wait_ms: u32, cases: &[(&str, &str)]) {
        let mut site = Site::start(command);
        site.client.ask(&format!("load {IN_FLIGHT} {wait_ms} {}", shapes.join(" ")));
        let mut trace = site.attach(&[]);
        let (servers, mut planted) = (site.servers.clone(), Vec::new());
        let lacks = |name: &str, shape| {
            servers[name]["lacks"].as_array().is_some_and(|it| it.contains(&json!(shape)))
        };
        for &(name, shape) in cases.iter().filter(|(name, shape)| !lacks(name, *shape)) {
            planted.push((name, shape, plant(&mut site, name, shape)));
            // Naming the first stacks of a large bundle can take longer than a stall. One that
            // has no Record is counted below.
            let first = planted[0].2.start();
            trace.wait_for("the first stall", |it| {
                it.is("stall") && it["ongoing"] == false && it.end() > first
                    || it.is("interval") && it.end() > first + 5000 * MS
            });
        }
        let records = site.finish(trace);
        for (name, shape, truth) in planted {
            assert!(truth.int("duration_ns") >= LEAST_MS * MS);
            let stall = records.find_stall(site.tid, &truth);
            let (named, server) =
                (stall.map_or(&Value::Null, |it| &it["request"]), &site.servers[name]);
            let is_its_own =
                ["method", "trace_id"].iter().all(|field| named[field] == truth[field]);
            let count = match (TIMERS.contains(&shape), named.is_null()) {
                (true, true) if stall.is_some() => &mut self.timers,
                (false, false) if is_its_own && named["route"] == server["route"] => {
                    &mut self.right
                }
                (_, is_null) => {
                    let brief = stall.map(|it| {
                        [
                            &it["duration_ns"],
                            &it["causes_ns"],
                            &it["saturated"],
                            &it["culprit"]["function"],
                        ]
                    });
                    eprintln!("{name} {shape}: {named} for {truth} in {}", json!(brief));
                    let lacks_only_route =
                        is_its_own && named["route"].is_null() && !TIMERS.contains(&shape);
                    if is_null || lacks_only_route { &mut self.unnamed } else { &mut self.wrong }
                }
            };
            *count += 1;
        }
    }

    fn assert_enough(&self, of: &str) {
        let Self { right, wrong, unnamed, timers } = *self;
        let planted = right + wrong + unnamed;
        let figure = format!(
            "requests in {of}: {right} of {planted} right ({:.1}%), {wrong} wrong, {unnamed} without \
             a request or its route; {timers} of timers with none\n",
            100.0 * right as f64 / planted as f64
        );
        // Written directly, as the test runner hides what a passing test prints.
        std::io::Write::write_all(&mut std::io::stderr(), figure.as_bytes()).unwrap();
        assert!(wrong == 0 && right * 100 >= planted * 95 && timers > 0, "{figure}");
    }
}

#[test]
fn in_node_at_least_95_in_100_are_right_and_none_is_wrong() {
    const PLACES: [&str; 3] = ["main", "worker", "cluster"];
    let mut builds = 0;
    for_each_node(|_| builds += 1);
    // All pairs, with both changing from each to the next.
    let shifted = |by| NODE_SHAPES.into_iter().cycle().skip(by).zip(NODE_SERVERS);
    let mut pairs =
        (0..NODE_SHAPES.len()).flat_map(shifted).map(|(shape, server)| (server, shape)).cycle();
    let mut tally = Tally::default();
    for_each_node(|node| {
        for place in PLACES {
            let mut cases: Vec<_> =
                pairs.by_ref().take(NODE_STALLS.div_ceil(builds * PLACES.len())).collect();
            cases.extend(TIMERS.map(|shape| (cases[0].0, shape)));
            // A young generation this small is collected dozens of times in each stall.
            let flags = ["--max-semi-space-size=1"];
            let command = node_servers(&node.path, &flags, &[&[place], &NODE_SERVERS[..]].concat());
            tally.plant(command, &NODE_SHAPES, 300, &cases);
        }
    });
    tally.assert_enough("Node");
}

#[test]
fn in_next_at_least_95_in_100_are_right_and_none_is_wrong() {
    let (folder, node) =
        (tempfile::tempdir().unwrap(), program("next_node").get_program().to_owned());
    let modules = folder.path().join("node_modules");
    for (from, to) in [
        (workload_path("requests/next").as_os_str(), folder.path()),
        (program("next_modules").get_program(), &modules),
    ] {
        let mut copy = Command::new("cp");
        copy.arg("-rT").arg(from).arg(to);
        run(copy).assert_status(0);
    }
    let mut build = Command::new(&node);
    build.args(["node_modules/next/dist/bin/next", "build"]).env("NEXT_TELEMETRY_DISABLED", "1");
    let built = build.current_dir(&folder).output().unwrap();
    assert!(built.status.success(), "{built:?}");
    // While the disk is writing all that, one read of Node's symbols can wait for 300 ms.
    rustix::fs::syncfs(fs::File::open(&folder).unwrap()).unwrap();

    let shapes = ["handler", "callback", "await", "all", "then", "generator"];
    let mut cases: Vec<_> =
        ["page", "handler"].into_iter().flat_map(|it| shapes.map(|shape| (it, shape))).collect();
    cases.push(("page", "timer"));
    let mut tally = Tally::default();
    for_each_node(|build| {
        let mut ask = Command::new(&build.path);
        ask.arg("--version");
        if !run(ask).stdout.starts_with("v18.") {
            let mut command = node_servers(&build.path, &[], &["main", "next"]);
            command.env("NODE_PATH", &modules).env("NODE_ENV", "production").current_dir(&folder);
            tally.plant(command, &["await", "all"], 1500, &cases);
        }
    });
    tally.assert_enough("Next.js");
}

#[test]
fn in_python_at_least_95_in_100_are_right_and_none_is_wrong() {
    let mut tally = Tally::default();
    let mut plant = |python, event_loop, frameworks: &[&'static str]| {
        let mut cases: Vec<_> =
            frameworks.iter().flat_map(|&it| PYTHON_SHAPES.map(|shape| (it, shape))).collect();
        cases.push((frameworks[0], "timer"));
        let command = python_servers(python, &[&[event_loop], frameworks].concat());
        tally.plant(command, &PYTHON_SHAPES, 800, &cases);
    };
    for event_loop in ["asyncio", "uvloop"] {
        plant(web_python(), event_loop, &["fastapi", "starlette", "django"]);
    }
    // The others have compiled parts, which are for one version.
    for_each_python(|python| {
        let mut python = python();
        python.env("PYTHONPATH", web_packages());
        plant(python, "asyncio", &["django"]);
    });
    tally.assert_enough("Python");
}
