//! Records for the outputs' tests, all about process 42. They are read from JSON, as a recording
//! would be.

use serde_json::{Value, json};

use crate::record::{Body, Pid, Record, Stall, Threadpool, Waste, WorkKind};

fn record(kind: &str, id: u32, mut fields: Value) -> Record {
    fields["type"] = kind.into();
    fields["time"] = "2026-01-01T00:00:00Z".into();
    fields["offset_ns"] = 0.into();
    fields["loop"] = id.into();
    fields["pid"] = 42.into();
    fields["tid"] = (41 + id).into();
    serde_json::from_value(fields).unwrap()
}

pub fn at(offset_ns: u64, record: Record) -> Record {
    Record { offset_ns, ..record }
}

pub fn process(name: &str) -> Record {
    let fields = json!({
        "name": name, "runtime": "node", "runtime_version": "20.1.0",
        "layers": ["kernel", "uprobes"], "limits": ["No stacks are taken."],
    });
    record("process", 1, fields)
}

pub fn found(id: u32, name: &str) -> Record {
    let fields = json!({
        "name": name, "state": "running", "model": "epoll", "provisional": false,
        "library": "libuv", "library_version": "1.46.0", "merged_phases": {"closing": ["check"]},
    });
    record("loop", id, fields)
}

fn figures(utilization: f64, lost: u64) -> Value {
    let busy = (utilization * 1e9) as u64;
    json!({
        "duration_ns": 1_000_000_000, "iterations": 840, "utilization": utilization,
        "poll_wait_ns": 1_000_000_000 - busy, "busy_ns": busy,
        "phases_ns": {"timers": busy - busy / 4, "poll": busy / 4, "check": 0},
        "lag_ns": {"p50": 20_000, "p99": 1_300_000, "max": 4_000_000},
        "level": "full", "lost": lost,
    })
}

pub fn interval(id: u32, utilization: f64, lost: u64) -> Record {
    let mut fields = figures(utilization, lost);
    fields["totals"] = figures(utilization, lost);
    fields["totals"]["stalls"] = 0.into();
    record("interval", id, fields)
}

pub fn iteration() -> Record {
    let phases = ["pending", "idle", "prepare", "poll", "pending", "check", "closing", "timers"]
        .map(|phase| json!({"phase": phase, "duration_ns": 10_000}));
    let fields = json!({"duration_ns": 1_000_000, "poll_wait_ns": 920_000, "phases": phases});
    record("iteration", 1, fields)
}

pub fn stall(id: u64, ms: u64, ongoing: bool) -> Record {
    let fields = json!({
        "id": id, "duration_ns": ms * 1_000_000, "ongoing": ongoing, "phase": "timers",
        "startup": false, "began_before_trace": false,
    });
    record("stall", 1, fields)
}

/// An ongoing stall of which everything is known.
pub fn explained() -> Stall {
    let culprit =
        json!({"function": "renderReport", "file": "/app/report.js", "line": 41, "column": 7});
    let express = |function| {
        let file = "/app/node_modules/express/layer.js";
        json!({"function": function, "file": file, "line": 95, "package": "express"})
    };
    let stack = json!([
        {"function": "memcpy", "module": "/lib/libc.so.6"},
        {"function": "JsonStringify", "module": "/bin/node"},
        culprit,
        {"file": "/app/server.js", "line": 9, "column": 3},
        express("next"),
        express("handle"),
        {"function": "emit", "file": "node:events"},
        {"function": "uv_run", "module": "/bin/node"},
    ]);
    let fields = json!({
        "loop": 1, "pid": 42, "tid": 42, "id": 1, "duration_ns": 3_200_000_000_u64,
        "ongoing": true, "runtime": "node", "spent_on": "large_json", "phase": "timers", "cause": "cpu", "queue": "microtask",
        "causes_ns": {"cpu": 2_400_000_000_u64, "gc": 800_000_000}, "estimated": ["cpu", "gc"],
        "trigger": {"fd_type": "tcp", "local": "127.0.0.1:80", "peer": "127.0.0.1:4711"},
        "timer_delay_ns": 3_100_000_000_u64, "samples": 320, "stack": stack, "culprit": culprit,
    });
    serde_json::from_value(fields).unwrap()
}

pub fn of_stall(stall: Stall) -> Record {
    Record { body: Body::Stall(Box::new(stall)), ..exit() }
}

/// A second of waste of which everything is known.
pub fn unserved() -> Waste {
    let culprit = json!({"function": "flush", "file": "/app/out.js", "line": 7});
    let fields = json!({
        "loop": 1, "pid": 42, "tid": 42, "kind": "ready_unserved", "duration_ns": 1_000_000_000,
        "calls": 1_200_000, "calls_per_second": 1.2e6, "futile_share": 1.0,
        "waste_ns": 960_000_000, "fd": 7, "ready": ["out"], "stack": [culprit], "culprit": culprit,
        "detail": {
            "syscall": "epoll_wait", "fd": 7, "fd_type": "tcp", "state": "established",
            "local": "127.0.0.1:80", "peer": "127.0.0.1:4711",
        },
        "advice": "Serve it.",
    });
    serde_json::from_value(fields).unwrap()
}

/// An interval that is nearly all waste, and its finding.
pub fn spin() -> [Record; 2] {
    let mut interval = interval(1, 1.0, 0);
    if let Body::Interval(it) = &mut interval.body {
        it.figures.waste_ns = Some(unserved().waste_ns);
    }
    [interval, Record { body: Body::Waste(Box::new(unserved())), ..exit() }]
}

pub fn full_pool() -> Record {
    let pool = Threadpool {
        pid: Pid(42),
        duration_ns: 1_000_000_000,
        size: 4,
        full: true,
        filled_by: Some(WorkKind::Crypto),
        ..Threadpool::default()
    };
    Record { body: Body::Threadpool(Box::new(pool)), ..exit() }
}

pub fn exit() -> Record {
    record("exit", 1, json!({"signal": 9}))
}

pub fn summary(stalls: u64) -> Record {
    let mut fields = figures(0.4, 3);
    fields["stalls"] = stalls.into();
    fields["model"] = "epoll".into();
    record("summary", 1, fields)
}
