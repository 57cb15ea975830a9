//! Generates the recording of 20 busy Node servers, with an interval each second and a stall in
//! each loop every five minutes. It has no summaries, so a report has to read every line.

use std::io::{self, Write};

use serde_json::{Value, json};

const LOOPS: u64 = 20;
const SECOND: u64 = 1_000_000_000;
const STALL_EVERY: u64 = 300;
const BUCKETS: u64 = 24;
const PHASES: [(&str, u64); 7] = [
    ("timers", 10),
    ("pending", 1),
    ("idle", 1),
    ("prepare", 1),
    ("poll", 70),
    ("check", 15),
    ("closing", 2),
];

pub struct Day {
    pub intervals: u64,
    pub stalls: u64,
    /// Each loop's iterations and stalls.
    pub totals: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    iterations: u64,
    busy_ns: u64,
    stalls: u64,
}

/// xorshift, so that each run reads the same bytes.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 % limit
    }
}

pub fn write(out: &mut impl Write, seconds: u64) -> io::Result<Day> {
    let header = json!({
        "schema": 1, "version": "0.1.0", "interval_ns": SECOND, "threshold_ns": 50_000_000,
        "level": "full", "iterations": false, "children": true,
    });
    line(out, "header", 0, &inner(&header))?;
    for id in 1..=LOOPS {
        let process = json!({
            "pid": 4000 + id, "name": "node server.js", "runtime": "node",
            "layers": ["kernel", "uprobes", "stacks"], "limits": [],
        });
        line(out, "process", 0, &inner(&process))?;
        let found = r#""name":"main","state":"running","model":"epoll","provisional":false"#;
        line(out, "loop", 0, &format!("{},{found}", of(id)))?;
    }
    let (mut dice, mut totals, mut stalls) = (Dice(1), [Totals::default(); LOOPS as usize], 0);
    for second in 0..seconds {
        for (id, totals) in (1..).zip(&mut totals) {
            if (second + id * 13) % STALL_EVERY == 0 {
                (stalls, totals.stalls) = (stalls + 1, totals.stalls + 1);
                line(out, "stall", second, &format!("{},{}", of(id), stall(stalls, &mut dice)))?;
            }
            let fields = interval(totals, second + 1, &mut dice);
            line(out, "interval", second, &format!("{},{fields}", of(id)))?;
        }
    }
    let totals = totals.iter().map(|it| (it.iterations, it.stalls)).collect();
    Ok(Day { intervals: seconds * LOOPS, stalls, totals })
}

fn line(out: &mut impl Write, kind: &str, second: u64, fields: &str) -> io::Result<()> {
    let clock = format!("{:02}:{:02}:{:02}", second / 3600, second / 60 % 60, second % 60);
    let (time, offset_ns) = (format!("2026-01-01T{clock}.123456789Z"), second * SECOND);
    writeln!(out, r#"{{"type":"{kind}",{fields},"time":"{time}","offset_ns":{offset_ns}}}"#)
}

fn inner(object: &Value) -> String {
    let text = object.to_string();
    text[1..text.len() - 1].into()
}

fn of(id: u64) -> String {
    format!(r#""loop":{id},"pid":{0},"tid":{0}"#, 4000 + id)
}

/// The fields that an interval shares with its totals.
fn times(duration_ns: u64, iterations: u64, busy_ns: u64) -> String {
    let phases = PHASES.map(|(phase, share)| format!(r#""{phase}":{}"#, busy_ns / 100 * share));
    let (phases, wait_ns) = (phases.join(","), duration_ns - busy_ns);
    format!(
        "\"duration_ns\":{duration_ns},\"iterations\":{iterations},\"poll_wait_ns\":{wait_ns},\
         \"busy_ns\":{busy_ns},\"phases_ns\":{{{phases}}},\"cpu_ns\":{busy_ns},\"waste_ns\":0,\
         \"lost\":0"
    )
}

fn interval(totals: &mut Totals, seconds: u64, dice: &mut Dice) -> String {
    let (mut passes, mut busy_ns, mut stretches) = (0, 0, Vec::new());
    for step in 0..BUCKETS {
        let (bound, count) = ((4 + step % 4) << (12 + step / 4), 1 + dice.below(100));
        let sum_ns = count * (bound + dice.below(bound / 8)) / 100 * 100;
        (passes, busy_ns) = (passes + count, busy_ns + sum_ns);
        stretches.push(format!("[{bound},{count},{sum_ns}]"));
    }
    totals.iterations += passes;
    totals.busy_ns += busy_ns;
    format!(
        "{},\"utilization\":{},\"lag_ns\":{{\"p50\":0,\"p99\":{},\"max\":{}}},\"stretches\":[{}],\
         \"calls\":{{\"waits\":{passes},\"empty_waits\":12,\"events\":{passes},\
         \"receives\":{passes},\"futile_receives\":0,\"sends\":{passes},\"fds_scanned\":0,\
         \"fds_ready\":0}},\"level\":\"full\",\"overhead\":{},\"totals\":{{{},\"stalls\":{}}}",
        times(SECOND, passes, busy_ns),
        busy_ns as f64 / 1_000_000_007.0,
        500_000 + dice.below(200_000),
        920_000 + dice.below(100_000),
        stretches.join(","),
        passes as f64 / 170_003.0,
        times(seconds * SECOND, totals.iterations, totals.busy_ns),
        totals.stalls,
    )
}

/// Six stacks of 24 frames, under one of 200 culprits.
fn stall(id: u64, dice: &mut Dice) -> String {
    let frame = |number: u64| {
        json!({
            "function": format!("handleStep{number}"), "line": 10 + number, "column": 7,
            "file": format!("/srv/app/src/routes/step{number}.js"), "language": "javascript",
        })
    };
    let (culprit, weight_ns) = (100 + dice.below(200), 10_000_000 + dice.below(50_000_000));
    let weighted = |leaf: u64| {
        let stack: Vec<_> = [culprit, 50 + leaf].into_iter().chain(0..22).map(frame).collect();
        json!({"weight_ns": weight_ns, "samples": 3, "stack": stack})
    };
    let stacks: Vec<_> = (0..6).map(weighted).collect();
    inner(&json!({
        "id": id, "duration_ns": weight_ns * 6, "ongoing": false, "startup": false,
        "began_before_trace": false, "saturated": false, "phase": "poll", "cause": "cpu",
        "causes_ns": {"cpu": weight_ns * 6}, "samples": 18, "culprit": frame(culprit),
        "stack": stacks[0]["stack"], "stacks": stacks,
    }))
}
