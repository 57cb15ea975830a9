//! The findings about the host: its kernel, our privileges, and whether the probes really load.

use std::path::Path;

use rustix::thread::CapabilitySet;

use super::Check;
use crate::failure::Failure;
use crate::probe::hazards::{self, Hazard};
use crate::probe::host;
use crate::probe::trial::{self, Uprobes};

const UPROBE_PMU: &str = "/sys/bus/event_source/devices/uprobe";
const WITHOUT_PROBES: &str = "`loopscope inspect <pid>` takes one look at a process that you may read, \
    as on Fargate or in an unprivileged container; `list` works, as do `report`, `replay` and \
    `check --recording` on a recording from elsewhere";

pub fn checks() -> Vec<Check> {
    let lockdown = host::lockdown_mode().unwrap_or("not reported".into());
    let mut checks = vec![
        Check::ok("kernel", rustix::system::uname().release().to_string_lossy()),
        Check::ok("architecture", std::env::consts::ARCH),
        capabilities(),
        Check::required("btf", host::btf(), host::BTF),
        Check::required("lockdown", host::lockdown(), &lockdown),
        Check::required("procfs", host::procfs(), "shows loopscope's PID namespace"),
    ];
    checks.extend(hazards());
    if host::privileges().is_ok() {
        checks.push(Check::required("bpf", trial::bpf(), "is allowed, and has the helpers needed"));
    }
    let tried = match checks.iter().any(Check::has_failed) {
        true => Err(Failure::Trace("not tried; fix what failed above first".into())),
        false => trial::probes(),
    };
    checks.push(uprobes(tried.as_ref().ok()));
    checks.push(Check::required("probes", tried.map(drop), "the kernel accepts them"));
    if checks.iter().any(Check::has_failed) {
        checks.push(Check::limited("without probes", WITHOUT_PROBES));
    }
    checks
}

fn hazards() -> Vec<Check> {
    const NAME: &str = "kernel faults";
    let check = |hazard: Hazard| match hazard {
        Hazard::Ringbuf => Check::failed(NAME, hazard.sentence()),
        _ => Check::limited(NAME, hazard.sentence()),
    };
    match hazards::present() {
        Ok(present) if present.is_empty() => vec![Check::ok(NAME, "none that is known")],
        Ok(present) => present.into_iter().map(check).collect(),
        Err(failure) => vec![Check::failed(NAME, failure.to_string())],
    }
}

fn capabilities() -> Check {
    const NAME: &str = "capabilities";
    let held = host::held_capabilities();
    match host::privileges() {
        Err(failure) => Check::failed(NAME, failure.to_string()),
        Ok(()) if !host::can_read_any_process() => Check::limited(
            NAME,
            "other users' processes cannot be read; use sudo, or add CAP_DAC_READ_SEARCH",
        ),
        Ok(()) if !held.contains(CapabilitySet::SYS_ADMIN) => Check::limited(
            NAME,
            "a library that was replaced on disk cannot be read without CAP_SYS_ADMIN; add it, or use sudo",
        ),
        Ok(()) => Check::ok(NAME, "all that tracing needs"),
    }
}

fn uprobes(tried: Option<&Uprobes>) -> Check {
    const NAME: &str = "uprobes";
    const LOSS: &str = "phases and the thread pool cannot be seen";
    match tried {
        Some(Uprobes::SharedLinks) => Check::ok(NAME, "attach as shared links"),
        Some(Uprobes::PerfEvents) => {
            Check::ok(NAME, "attach as perf events, which are slower to remove than links")
        }
        _ if !Path::new(UPROBE_PMU).exists() => Check::limited(
            NAME,
            format!(
                "{UPROBE_PMU} is missing, so {LOSS}; boot a kernel built with CONFIG_UPROBE_EVENTS=y"
            ),
        ),
        Some(Uprobes::Refused(reason)) => Check::limited(
            NAME,
            format!("refused ({reason}), so {LOSS}; use sudo, or add CAP_SYS_ADMIN"),
        ),
        None => Check::ok(NAME, "are in the kernel, but were not tried"),
    }
}
