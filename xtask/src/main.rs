//! `cargo xtask`: the tasks that build, check and show loopscope.

mod arch;
mod bench;
mod bench_daemon;
mod bench_profile;
mod bench_report;
mod cache;
mod command;
mod container;
mod demo;
mod dist;
mod ebpf;
mod fetch;
mod frozen;
mod fuzz;
mod gate;
mod install;
mod lint;
mod screenshot;
mod soak;
mod test;
mod vm;
mod workspace;

use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;

/// Builds, checks and shows loopscope. Each task fetches what it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a misbehaving Node server and attach loopscope to it
    Demo(demo::Demo),
    /// Draw the TUI on the demo server as docs/tui.svg
    Screenshot,
    /// Run the unit tests and the end-to-end tests
    Test {
        /// Run only the tests whose names contain this
        filter: Option<String>,
        /// Run only this test target, such as e2e
        #[arg(long = "test", value_name = "NAME")]
        target: Option<String>,
    },
    /// Run the core of the end-to-end tests on Debian's kernel, under qemu
    Vm(vm::Vm),
    /// Make a tarball and a Debian package of a static binary, in target/dist
    Dist(dist::Dist),
    /// Install loopscope in each documented way, under qemu, and use it there
    TestInstall(install::TestInstall),
    /// Run the daemon in a container as the DaemonSet would, under qemu, and have it name a stall
    TestContainer(container::TestContainer),
    /// Leave loopscope on for half an hour, and fail if its memory or its fds grow
    Soak(soak::Soak),
    /// Measure what loopscope costs, beside the alternatives
    Bench(bench::Options),
    /// Measure how often `loopscope check` is right, beside monitorEventLoopDelay
    Gate(gate::Gate),
    /// Run libFuzzer on the parsers
    Fuzz(fuzz::Fuzz),
    /// Check the format and the lints of every language
    Lint {
        /// Run only these
        #[arg(value_parser = PossibleValuesParser::new(lint::names()))]
        linters: Vec<String>,
    },
    /// Measure what `loopscope daemon` costs with 200 servers, and whether it leaks
    BenchDaemon(bench_daemon::BenchDaemon),
    /// Time `loopscope inspect` and the agent on 10,000 connections and 100,000 timers
    BenchInspect(bench::inspect::BenchInspect),
    /// Compare the profile of three services with those of V8's profiler and py-spy
    BenchProfile(bench_profile::BenchProfile),
    /// Time `loopscope report` on a day's recording of 20 loops
    BenchReport(bench_report::BenchReport),
    /// Rebuild the committed eBPF object from loopscope-ebpf
    BuildEbpf {
        /// Write nothing, and fail if the committed object differs
        #[arg(long)]
        check: bool,
    },
    /// Fetch the programs that the tests trace, and list them in target/test-programs.json
    Fetch,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(demo) => demo.run(),
        Task::Screenshot => screenshot::run(),
        Task::Test { filter, target } => test::run(filter.as_deref(), target.as_deref()),
        Task::Vm(vm) => vm.run(),
        Task::Dist(dist) => dist.run().map(drop),
        Task::TestInstall(test) => test.run(),
        Task::TestContainer(test) => test.run(),
        Task::Soak(soak) => soak.run(),
        Task::Bench(options) => bench::run(&options),
        Task::Gate(gate) => gate.run(),
        Task::Fuzz(fuzz) => fuzz.run(),
        Task::Lint { linters } => lint::run(&linters),
        Task::BenchDaemon(bench) => bench.run(),
        Task::BenchInspect(bench) => bench.run(),
        Task::BenchProfile(bench) => bench.run(),
        Task::BenchReport(bench) => bench.run(),
        Task::BuildEbpf { check } => ebpf::build(check),
        Task::Fetch => fetch::test_programs().map(|programs| programs.report_left_out()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_task_in_the_docs_is_one_that_parses() {
        let pages =
            fs::read_dir(workspace::root().join("docs")).unwrap().map(|it| it.unwrap().path());
        let pages = pages.chain([workspace::root().join("README.md")]);
        let text = String::from_iter(pages.map(|page| fs::read_to_string(page).unwrap()));
        let tasks: Vec<_> = text.split("cargo xtask ").skip(1).collect();
        assert!(tasks.len() > 10);
        for task in tasks.iter().filter_map(|rest| rest.split(['`', '#', '\n']).next()) {
            let parsed = Task::try_parse_from(["xtask"].into_iter().chain(task.split_whitespace()));
            // Help is no fault, and is the one answer that goes to stdout.
            assert!(!parsed.is_err_and(|error| error.use_stderr()), "cargo xtask {task}");
        }
    }
}
