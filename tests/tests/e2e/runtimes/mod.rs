//! Real servers: each is recognised, is healthy idle and under load, and has its stalls explained.

mod bun_deno;
mod java;
mod native;
mod nginx;
mod redis;
mod unanswered;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use loopscope_tests::*;

const LOAD_NS: i64 = 700 * MS;

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn wait_for_port(port: u16) {
    wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
}

/// What a program prints when asked for its version.
fn version_text(name: &str, flag: &str) -> String {
    let mut command = program(name);
    command.arg(flag);
    let ended = run(command);
    ended.stdout + &ended.stderr
}

/// Attaches, and waits for a first interval.
fn attach(pid: u32, args: &[&str]) -> Trace {
    let mut command = Trace::command(args);
    command.arg(pid.to_string());
    let mut trace = Trace::spawn(command);
    trace.wait_for("an interval", |record| record.is("interval"));
    trace
}

/// Lets two whole intervals pass.
fn idle(trace: &mut Trace) {
    let until = now() + 200 * MS;
    trace.wait_for("idle intervals", |record| record.is("interval") && record.end() > until);
}

/// Connections to a server whose every reply comes in one piece.
struct Clients(Vec<TcpStream>);

impl Clients {
    fn connect(port: u16, count: usize) -> Self {
        let connect = |_| {
            let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
            stream
        };
        Self((0..count).map(connect).collect())
    }

    fn to(workload: &Workload, count: usize) -> Self {
        Self::connect(workload.greeting.id("port").try_into().unwrap(), count)
    }

    fn send(&self, request: &str) {
        for mut stream in &self.0 {
            stream.write_all(request.as_bytes()).unwrap();
        }
    }

    fn round(&self, request: &str) {
        self.send(request);
        for mut stream in &self.0 {
            assert!(stream.read(&mut [0; 1024]).unwrap() > 0, "the server hung up");
        }
    }

    fn load(&self, request: &str) {
        let until = now() + LOAD_NS;
        while now() < until {
            self.round(request);
        }
    }
}

/// The first Record of each loop that has a wait.
fn loops(records: &Records) -> Vec<&Value> {
    let mut loops: Vec<_> =
        records.of_type("loop").filter(|it| it["model"] != "blocking").collect();
    loops.sort_by_key(|it| it.int("loop"));
    loops.dedup_by_key(|it| it.int("loop"));
    loops
}

#[track_caller]
fn assert_epoll_loops(records: &Records, count: usize, library: &str) {
    assert_eq!(loops(records).len(), count, "the number of loops");
    for found in loops(records) {
        assert_eq!((found.text("model"), found.text("library")), ("epoll", library), "{found}");
    }
}

/// It was seen to serve a load, with no waste and no culprit.
#[track_caller]
fn assert_healthy(records: &Records) {
    let total = |path| records.of_type("summary").map(|summary| summary.int(path)).sum::<i64>();
    if level() == "full" {
        assert!(total("calls.receives") > 200, "the load was seen");
    } else {
        assert!(total("cpu_ns") > 10 * MS, "the load was seen");
    }
    assert_eq!(records.of_type("waste").next(), None);
    assert_eq!(records.of_type("stall").find(|stall| !stall["culprit"].is_null()), None);
}

fn functions(stall: &Value) -> Vec<&str> {
    let frames = stall["stack"].as_array().expect("the stall has a stack");
    frames.iter().filter_map(|frame| frame["function"].as_str()).collect()
}
