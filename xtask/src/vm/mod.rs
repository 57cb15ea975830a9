//! `cargo xtask vm`: runs the core of the end-to-end tests on another kernel.

pub mod guest;
mod kernel;
mod qemu;

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::guest::{Guest, quote};
use crate::arch::Arch;
use crate::{fetch, workspace};

/// Between them they attach every probe, and meet each thing that differs between kernels or CPUs.
const CORE: &[&str] = &[
    "doctor::a_host_that_can_trace",
    "doctor::each_probe",
    "already_there::",
    "calls::each_receive_call",
    "stalls::",
    "targets::a_target_in_its_own",
    "targets::a_target_whose_binary_was_deleted",
    "run::descendants",
    "endings::after_sigkill",
    "endings::a_target_killed",
    "sync_io::each_synchronous_call",
    "culprits::denied::",
    "culprits::causes::a_blocking_call",
    "culprits::code::the_line",
    "figures::utilization",
    "figures::the_iteration_count",
    "figures::poll_wait_and_phases",
    "loops::",
    "idle::access::an_ordinary_user",
    "idle::frozen::the_function",
    "idle::handles::they_agree",
    "idle::memory::the_heap_is",
    "idle::memory::a_death_by_the_oom_killer",
    "idle::waiting::promises_that_never_settle",
    "threads::",
    "hazards::",
    "levels::a_program_with_nothing",
    "pool::completed_work",
    "platforms::libc::",
    "python::stalls_and_spins",
    "requests::explained::the_callers",
    "shares::work_and_sleeps_have_their_shares_in_native",
    "waste::retrying_one_socket",
    "waste::an_empty_set_immediate",
    "harmless::mishaps::two_tools",
    "daemon::cgroup_namespace::",
    "daemon::deploy::",
    "daemon::discovery::processes_are_followed",
];

/// These are run again at `light`, where the scheduler's probes do the work of the others.
const AT_LIGHT: &[&str] = &["stalls::a_block_in_each", "culprits::denied::"];

#[derive(clap::Args)]
pub struct Vm {
    /// Run the tests whose names contain one of these, instead of the core set
    filters: Vec<String>,
    /// The guest's CPU
    #[arg(long, value_enum, default_value_t = Arch::HOST)]
    arch: Arch,
    /// The build of Node to trace, such as official-24, or `all`
    #[arg(long, value_name = "BUILD", default_value = "system")]
    node: String,
    /// Build without optimising, which is quicker but too slow for most tests
    #[arg(long)]
    unoptimised: bool,
    /// Build the tests, and boot nothing
    #[arg(long)]
    no_run: bool,
    #[command(flatten)]
    guest: Guest,
}

impl Vm {
    pub fn run(&self) -> Result<()> {
        let lock = workspace::guests_lock()?;
        lock.lock_shared()?;
        match self.arch == Arch::HOST {
            true => _ = fetch::test_programs()?,
            false => fetch::foreign_test_programs(self.arch)?,
        }
        let (tests, node) = (quote(build_tests(self.arch, self.unoptimised)?), quote(&self.node));
        if self.no_run {
            return Ok(());
        }
        // A guest with another CPU has no packages for Python.
        let skipped = if self.arch == Arch::HOST { "" } else { "--skip=gevent" };
        let pass = |level: &str, filters: &[&str]| {
            let filters: Vec<_> = filters.iter().map(quote).collect();
            format!(
                "LOOPSCOPE_LEVEL={level} LOOPSCOPE_NODE={node} {tests} --test-threads=1 {skipped} {} \
                 | tee /run/{level}.log\n\
                 grep -q '^test result: ok. [1-9]' /run/{level}.log || status=1\n",
                filters.join(" ")
            )
        };
        let passes = match &self.filters[..] {
            [] => pass("full", CORE) + &pass("light", AT_LIGHT),
            filters => pass("full", &filters.iter().map(String::as_str).collect::<Vec<_>>()),
        };
        let folder = quote(workspace::root().join("tests"));
        self.guest.run(self.arch, &format!("cd {folder}\nstatus=0\n{passes}exit $status"))
    }
}

/// Built with the tests, it shares their build of each dependency.
pub fn development_build() -> Result<PathBuf> {
    build_tests(Arch::HOST, false).map(|_| workspace::target().join("debug/loopscope"))
}

/// Builds the tool and the end-to-end tests, and gives the path of those.
fn build_tests(arch: Arch, is_unoptimised: bool) -> Result<String> {
    let mut cargo = arch.cargo("build")?;
    if is_unoptimised {
        cargo.args(
            ["dev", "dev.package.loopscope"].map(|it| format!("--config=profile.{it}.opt-level=0")),
        );
    }
    cargo.args(["--bin", "loopscope", "--test", "e2e", "--message-format=json-render-diagnostics"]);
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot start cargo")?;
    ensure!(output.status.success(), "the tests do not build");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let is_tests = |message: &Value| message["target"]["name"] == "e2e";
    messages
        .find_map(|message| Some(message.ok().filter(is_tests)?["executable"].as_str()?.to_owned()))
        .context("cargo built no end-to-end tests")
}
