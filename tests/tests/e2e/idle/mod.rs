//! A loop that has time: what it holds, which requests it leaves unanswered, and its memory.

mod access;
mod frozen;
mod handles;
mod memory;
mod tasks;
mod waiting;

use std::fs;
use std::process::Command;

use loopscope_tests::*;
use serde_json::json;

const HOLDER: &str = "idle/holder.js";
const SECOND: i64 = 1000 * MS;

/// The line of a workload that ends in `line: NAME`.
fn line_of(workload: &str, name: &str) -> usize {
    let source = fs::read_to_string(workload_path(workload)).unwrap();
    source.lines().position(|line| line.ends_with(&format!("line: {name}"))).unwrap() + 1
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("no list: {value}"))
}

fn records_of(command: Command) -> Records {
    let (ended, mut records) = (run(command), Records::default());
    ended.assert_status(0);
    records.all = ended.stdout.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    records
}

fn inspect(pid: u32) -> Records {
    records_of(loopscope(&["inspect", "--json", &pid.to_string()]))
}

/// That of the main loop.
fn snapshot(pid: u32) -> Value {
    inspect(pid).of_thread("snapshot", pid).next().expect("the main loop has a snapshot").clone()
}

/// The first that finds the loop in this state.
#[track_caller]
pub fn snapshot_when(pid: u32, state: &str) -> Value {
    let mut found = Value::Null;
    wait_until(&format!("the loop is {state}"), || {
        found = snapshot(pid);
        found["state"] == state
    });
    found
}

fn inspect_text(pid: u32) -> String {
    let ended = run(loopscope(&["inspect", &pid.to_string()]));
    ended.assert_status(0);
    ended.stdout
}

/// What `report` makes of these Records.
fn summary_of(records: &Records) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, records.all.iter().map(|it| format!("{it}\n")).collect::<String>()).unwrap();
    let ended = run(loopscope(&["report", file.path().to_str().unwrap()]));
    ended.assert_status(0);
    ended.stdout
}

fn top_line(records: &Records) -> String {
    let summary = summary_of(records);
    summary.lines().find_map(|it| it.strip_prefix("loopscope summary: ")).expect(&summary).into()
}

fn node_with(node: &Node, flags: &[&str], script: &str) -> Command {
    let mut command = Command::new(&node.path);
    command.args(flags).arg(workload_path(script)).env("NODE_PATH", npm_modules());
    command
}

/// A server, and the other ends of its connections in another process.
struct Site {
    peers: Workload,
    server: Workload,
    store_port: u32,
}

impl Site {
    /// `server` is given the port of the store.
    fn start(server: impl FnOnce(&str) -> Command) -> Self {
        let mut peers = default_node().start("idle/peers.js");
        let store_port = peers.ask("store").id("port");
        Self { server: Workload::start(server(&store_port.to_string())), peers, store_port }
    }

    fn express(node: &Node, flags: &[&str]) -> Self {
        Self::start(|store| {
            let mut command = node_with(node, flags, "idle/shop.js");
            command.arg(store);
            command
        })
    }

    /// Has the clients do something: `send 10 /path`.
    fn clients(&mut self, order: &str) -> &mut Self {
        let (verb, rest) = order.split_once(' ').unwrap_or((order, ""));
        self.peers.ask(&format!("{verb} {} {rest}", self.server.greeting["port"]));
        self
    }

    fn pid(&self) -> u32 {
        self.server.pid
    }
}
