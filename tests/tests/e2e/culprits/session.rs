//! One workload and one trace that serve many cases, each of which passes or fails by itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use loopscope_tests::*;
use tempfile::TempDir;

use super::expect::{Planted, log_compilations};

/// A command of the workload, and what must hold of the stall that it plants.
pub type Case = (&'static str, fn(&Planted));

/// Runs a script of `workloads/culprits/` with Node flags, the npm packages and one argument.
pub fn script(node: &Node, flags: &[&str], name: &str, argument: &str) -> Command {
    let mut command = Command::new(&node.path);
    log_compilations(node, &mut command);
    command.args(flags).arg(workload_path("culprits").join(name)).arg(argument);
    command.env("NODE_PATH", npm_modules());
    command
}

/// A pause of the machine turns a planted stall into `preempted`.
pub fn on_each_build(mut scenario: impl FnMut(&Node)) {
    for_each_node(|node| again_if_paused(|| scenario(node)));
}

pub struct Session {
    pub workload: Workload,
    pub trace: Trace,
    _folder: TempDir,
}

impl Session {
    /// Starts a script with a scratch folder as its argument, and attaches.
    pub fn start(node: &Node, flags: &[&str], name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let workload = Workload::start(script(node, flags, name, folder.path().to_str().unwrap()));
        Self::of(workload, folder)
    }

    pub fn of(workload: Workload, folder: TempDir) -> Self {
        Self { trace: Trace::attach(&workload), workload, _folder: folder }
    }

    /// Ends the trace once the workload's last stretch is over.
    pub fn finish(mut self) -> (Workload, Records) {
        self.trace.next_boundary(self.workload.pid);
        (self.workload, self.trace.finish())
    }

    pub fn plant(&mut self, cases: &[Case]) -> Vec<Value> {
        cases.iter().map(|(command, _)| self.workload.ask(command)).collect()
    }

    /// Plants each case in turn, and checks them all.
    pub fn run(mut self, cases: &[Case]) {
        let answers = self.plant(cases);
        self.check(cases, answers);
    }

    /// Checks each case against the workload's answer to it.
    pub fn check(self, cases: &[Case], answers: Vec<Value>) {
        assert_eq!(cases.len(), answers.len());
        let (workload, records) = self.finish();
        let mut failures = Failures::default();
        for ((name, check), truth) in cases.iter().zip(&answers) {
            failures.catch(name, || check(&Planted::find(&records, &workload, truth)));
        }
        // Each failure has shown its own Record.
        drop(records);
        failures.assert_none();
    }
}

#[derive(Default)]
pub struct Failures(Vec<String>);

impl Failures {
    pub fn catch(&mut self, name: &str, check: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(check)) {
            eprintln!("^^^ case `{name}`");
            self.0.push(format!("{name} ({:.150})", panic_text(&*panic)));
        }
    }

    pub fn assert_none(self) {
        assert!(self.0.is_empty(), "these cases failed: {}", self.0.join(", "));
    }
}
