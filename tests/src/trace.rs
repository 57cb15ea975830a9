//! A running `loopscope` that writes Records to its stdout.

use std::env;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

use crate::clock::PATIENCE;
use crate::{Chatter, Fields, MS, Records, Running, Signal, Workload, loopscope, now, run, under};

/// The `--level` of a trace that chooses none: `LOOPSCOPE_LEVEL`, or else `full`.
pub fn level() -> String {
    env::var("LOOPSCOPE_LEVEL").ok().filter(|level| !level.is_empty()).unwrap_or("full".into())
}

pub struct Trace {
    pub process: Running,
    /// What has been read so far.
    pub records: Records,
    /// `LOOPSCOPE_LEVEL=auto` stands for auto under load, so that the level changes.
    _load: Option<Chatter>,
}

impl Trace {
    /// `attach --json`, at [`level`] and with `--interval 100ms` unless `args` choose otherwise.
    pub fn command(args: &[&str]) -> Command {
        let mut command = loopscope(&["attach", "--json"]);
        for default in [["--level", &level()], ["--interval", "100ms"]] {
            if !args.contains(&default[0]) {
                command.args(default);
            }
        }
        command.args(args);
        command
    }

    /// Attaches, and waits until the main loop is traced.
    #[track_caller]
    pub fn attach(workload: &Workload) -> Self {
        Self::attach_with(workload, &[])
    }

    #[track_caller]
    pub fn attach_with(workload: &Workload, args: &[&str]) -> Self {
        let mut command = Self::command(args);
        command.arg(workload.pid.to_string());
        let mut trace = Self::spawn(command);
        trace.wait_for_loop(workload.pid);
        trace
    }

    #[track_caller]
    pub fn spawn(command: Command) -> Self {
        let _load = (level() == "auto").then(Chatter::start);
        Self { process: Running::spawn(command), records: Records::default(), _load }
    }

    /// Traces a command that succeeds with `loopscope run`. Gives the Records, and the JSON lines
    /// that the command printed.
    #[track_caller]
    pub fn run(args: &[&str], command: &Command) -> (Records, Vec<Value>) {
        let folder = tempfile::tempdir().unwrap();
        let recording = folder.path().join("recording.jsonl");
        let mut tool = loopscope(&["run"]);
        if !args.contains(&"--level") {
            tool.args(["--level", &level()]);
        }
        tool.args(args).arg("--record").arg(&recording).arg("--");
        let ended = run(under(tool, command));
        let mut records = Records::read(recording);
        records.stderr.clone_from(&ended.stderr);
        ended.assert_status(0);
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("stray: {line}"));
        (records, ended.stdout.lines().map(parse).collect())
    }

    /// The first Record that matches, whether it has come already or is yet to.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE;
        let mut seen = 0;
        loop {
            if let Some(record) = self.records.all[seen..].iter().find(|record| matches(record)) {
                return record.clone();
            }
            seen = self.records.all.len();
            match self.process.line_by(deadline) {
                Ok(line) => self.records.push(&line),
                Err(reason) => panic!("loopscope did not report {what}: {reason}"),
            }
        }
    }

    #[track_caller]
    pub fn wait_for_loop(&mut self, tid: u32) -> Value {
        self.wait_for(&format!("a loop on thread {tid}"), |r| r.is("loop") && r["tid"] == tid)
    }

    /// Waits for the end of the thread's current interval, and gives that instant. If the thread
    /// sleeps meanwhile, all that it did lies before the instant and all that it will do after it.
    #[track_caller]
    pub fn next_boundary(&mut self, tid: u32) -> i64 {
        // The margin covers the time that the tool takes between reading its clock and its counters.
        let after = now() + 5 * MS;
        let ends_later = |r: &Value| r.is("interval") && r["tid"] == tid && r.end() > after;
        self.wait_for(&format!("an interval of thread {tid}"), ends_later).end()
    }

    /// Ends the trace as Ctrl-C does.
    #[track_caller]
    pub fn finish(self) -> Records {
        self.process.signal(Signal::INT);
        self.wait()
    }

    /// Waits for the tool to end by itself, with status 0.
    #[track_caller]
    pub fn wait(mut self) -> Records {
        let ended = self.process.wait();
        self.records.stderr.clone_from(&ended.stderr);
        ended.stdout.lines().for_each(|line| self.records.push(line));
        ended.assert_status(0);
        self.records
    }
}
