//! Compares a stall with what the workload knows about it.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use loopscope_tests::*;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// V8 names an ES module by its URL.
pub fn file_of(frame: &Value) -> &str {
    let file = frame["file"].as_str().unwrap_or_default();
    file.strip_prefix("file://").unwrap_or(file)
}

/// A function's own name, without its class. It is empty for an anonymous one.
pub fn function_of(frame: &Value) -> &str {
    let name = frame["function"].as_str().filter(|name| *name != "(anonymous)");
    name.and_then(|name| name.rsplit('.').next()).unwrap_or_default()
}

pub fn javascript(stack: &Value) -> impl Iterator<Item = &Value> {
    list(stack).iter().filter(|frame| frame["language"] == "javascript")
}

fn compilation_logs() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// V8 keeps no positions for the code that Node 24's Maglev makes. So that build is made to log what
/// it compiles, in a file that it names after its pid.
pub fn log_compilations(node: &Node, command: &mut Command) {
    let mut ask = Command::new(&node.path);
    ask.arg("--version");
    if run(ask).stdout.starts_with("v24.") {
        command.args(["--trace-opt", "--redirect-code-traces"]).current_dir(compilation_logs());
    }
}

/// The functions that Maglev has compiled, if this is Node 24.
fn without_lines(workload: &Workload) -> Vec<String> {
    let is_24 = workload.greeting["node"].as_str().is_some_and(|it| it.starts_with("24."));
    let prefix = format!("code-{}-", workload.pid);
    let logs = fs::read_dir(compilation_logs()).unwrap().flatten();
    let logs = logs.filter(|it| is_24 && it.file_name().to_string_lossy().starts_with(&prefix));
    let text: String = logs.map(|log| fs::read_to_string(log.path()).unwrap()).collect();
    let lines = text.lines().filter(|it| it.contains("completed") && it.contains("target MAGLEV"));
    let name =
        |line: &str| Some(line.split_once("<JSFunction")?.1.split_once("(sfi")?.0.trim().into());
    lines.filter_map(name).collect()
}

/// If a test fails while it holds this, both sides are printed.
pub struct Planted<'a> {
    pub records: &'a Records,
    pub stall: &'a Value,
    /// The workload's answer. Its `sites` are V8's own stack trace from the slow line.
    pub truth: &'a Value,
    /// The functions whose frames may have no line.
    may_lack_lines: Vec<String>,
}

impl<'a> Planted<'a> {
    /// Finds the stall, and checks what holds for every stall.
    pub fn find(records: &'a Records, workload: &Workload, truth: &'a Value) -> Self {
        let tid = if truth["tid"].is_null() { workload.pid } else { truth.id("tid") };
        let stall = records.stall_during(tid, truth);
        let planted = Self { records, stall, truth, may_lack_lines: without_lines(workload) };

        assert_eq!(stall["ongoing"], false);
        let shares = stall["causes_ns"].as_object().expect("it has causes");
        let shares = || shares.values().map(|ns| ns.as_i64().unwrap());
        assert_eq!(shares().sum::<i64>(), stall.int("duration_ns"), "the causes add up");
        assert_eq!(Some(planted.share(stall.text("cause"))), shares().max(), "the largest share");
        planted
    }

    pub fn share(&self, cause: &str) -> i64 {
        self.stall["causes_ns"][cause].as_i64().unwrap_or(0)
    }

    #[track_caller]
    pub fn has_cause(&self, cause: &str) -> &Self {
        assert_eq!(self.stall["cause"], cause);
        self
    }

    /// The culprit is the function and the line that V8 noted.
    #[track_caller]
    pub fn blames_the_site(&self) -> &Self {
        let (culprit, site) = (&self.stall["culprit"], &self.truth["sites"][0]);
        assert_eq!(self.stall["saturated"], false);
        assert_eq!(file_of(culprit), file_of(site), "the culprit's file");
        assert_eq!(function_of(culprit), function_of(site), "the culprit's function");
        assert!(culprit["package"].is_null(), "the culprit is in no package");
        self.same_position(culprit, site, "line");
        self
    }

    /// The heaviest stack has the site's callers, Node's own included, at V8's lines and columns.
    #[track_caller]
    pub fn shows_the_callers(&self) -> &Self {
        let sites = list(&self.truth["sites"]);
        let frames = javascript(&self.stall["stack"]).filter(|frame| !file_of(frame).is_empty());
        let frames: Vec<_> =
            frames.skip_while(|frame| file_of(frame) != file_of(&sites[0])).collect();
        let reported: Vec<_> = frames.iter().map(|frame| file_of(frame)).collect();
        assert_eq!(reported, sites.iter().map(file_of).collect::<Vec<_>>(), "the stack's files");
        for (frame, site) in frames.iter().zip(sites).skip(1) {
            self.same_position(frame, site, "line");
            self.same_position(frame, site, "column");
        }
        self
    }

    #[track_caller]
    pub fn blames_nothing(&self) -> &Self {
        assert!(self.stall["culprit"].is_null(), "no code is to blame");
        self
    }

    #[track_caller]
    fn same_position(&self, frame: &Value, site: &Value, part: &str) {
        if !(frame[part].is_null() && self.may_lack_lines.iter().any(|it| it == function_of(frame)))
        {
            assert_eq!(frame[part], site[part], "the {part} of {frame}, which V8 has as {site}");
        }
    }
}

impl Drop for Planted<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("planted: {:.400}\nreported: {}", self.truth.to_string(), brief(self.stall));
        }
    }
}

/// A stall, with only the top of its heaviest stacks.
pub fn brief(stall: &Value) -> String {
    let mut fields = stall.as_object().unwrap().clone();
    fields.retain(|name, _| !name.starts_with("stack"));
    let mut text = format!("{:.1500}", Value::Object(fields).to_string());
    for weighted in list(&stall["stacks"]).iter().take(3) {
        text += &format!("\n  {} samples:", weighted["samples"]);
        for frame in list(&weighted["stack"]).iter().take(8) {
            let function = frame["function"].as_str().unwrap_or("?");
            let line = frame["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default();
            text += &format!(" < {function:.40}{line}");
        }
    }
    text
}
