//! The callers that await a stall, and the requests that it holds up.

use std::fs;

use loopscope_tests::*;

use super::{Site, node_servers, python_servers};

/// The function's name, and the line of a workload that is marked with it.
fn marked(file: &str, function: &str) -> (String, i64) {
    let text = fs::read_to_string(workload_path(file)).unwrap();
    let at = text.lines().position(|line| line.ends_with(&format!("line: {function}")));
    (function.into(), at.unwrap() as i64 + 1)
}

fn place(frame: &Value) -> (String, i64) {
    (frame.text("function").into(), frame.int("line"))
}

/// The frames of its async stack that are in the workloads.
fn awaiting(stall: &Value) -> Vec<(String, i64)> {
    let frames = stall["async_stack"].as_array().into_iter().flatten();
    frames.filter(|it| it.text("file").contains("/workloads/")).map(place).collect()
}

#[test]
fn the_callers_that_await_a_stall_are_given_with_their_lines() {
    let shape = |function| marked("requests/shapes.js", function);
    let update = marked("requests/frameworks.js", "update");
    for_each_node(|node| {
        again_if_paused(|| {
            let mut site = Site::start(node_servers(&node.path, &[], &["main", "express5"]));
            site.client.ask("load 0 0 library");
            let trace = site.attach(&[]);
            let planted = ["nested", "all", "library"]
                .map(|it| site.client.ask(&format!("plant express5 {it} 100 PUT")));
            let records = site.finish(trace);
            let [nested, all, library] =
                planted.each_ref().map(|it| records.stall_during(site.tid, it));
            assert_eq!(awaiting(nested), [shape("loadRows"), shape("nested"), update.clone()]);
            assert_eq!(nested["culprit"]["function"], "block");
            assert_eq!(awaiting(all), [shape("all"), update.clone()]);

            let frames = library["stack"].as_array().unwrap();
            assert!(
                frames.iter().all(|it| !it["file"].as_str().unwrap_or("").contains("/workloads/"))
            );
            assert_eq!(place(&library["culprit"]), shape("library"));
        });
    });
}

#[test]
fn the_task_that_gathers_a_stall_is_given_with_its_line() {
    for event_loop in ["asyncio", "uvloop"] {
        again_if_paused(|| {
            let mut site = Site::start(python_servers(web_python(), &[event_loop, "starlette"]));
            let trace = site.attach(&["--requests", "off"]);
            let planted = site.client.ask("plant starlette gather 100");
            let records = site.finish(trace);
            let stall = records.stall_during(site.tid, &planted);
            assert_eq!(awaiting(stall)[0], marked("python/asgi.py", "work"));
            assert_eq!([&stall["request"], &stall["held_requests"]], [&Value::Null; 2]);
        });
    }
}

/// Each case is a server, a shape, and the requests that wait, come on open connections, and connect.
fn assert_held(mut site: Site, cases: &[(&str, &str, [i64; 3])]) {
    let trace = site.attach(&[]);
    let hold = |&(name, shape, [waiting, late, fresh]): &(_, _, [i64; 3])| {
        site.client.ask(&format!("hold {name} {shape} {waiting} {late} {fresh}"))
    };
    let planted: Vec<_> = cases.iter().map(hold).collect();
    let records = site.finish(trace);
    for ((name, shape, others), truth) in cases.iter().zip(&planted) {
        // The request that has asked for a timer's stall waits for it too.
        let expected = others.iter().sum::<i64>() + i64::from(*shape == "timer");
        assert_eq!(
            records.stall_during(site.tid, truth)["held_requests"],
            expected,
            "{name} {shape}"
        );
    }
}

#[test]
fn the_requests_that_a_stall_holds_up_are_counted_whether_read_or_not() {
    let cases = [
        ("http", "timer", [20, 7, 3]),
        ("https", "await", [9, 4, 2]),
        ("http2", "await", [12, 0, 0]),
    ];
    for_each_node(|node| {
        let servers = || node_servers(&node.path, &[], &["main", "http", "https", "http2"]);
        again_if_paused(|| assert_held(Site::start(servers()), &cases));
    });
    let cases = [("starlette", "timer", [20, 7, 3]), ("starlette", "gather", [9, 4, 2])];
    for event_loop in ["asyncio", "uvloop"] {
        let servers = || python_servers(web_python(), &[event_loop, "starlette"]);
        again_if_paused(|| assert_held(Site::start(servers()), &cases));
    }
}
