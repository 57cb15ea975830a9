//! The findings about the host: its kernel, our privileges, and whether the probes really load.

use std::path::Path;

use rustix::thread::CapabilitySet;

use super::Check;
use crate::probe::{self, host};

const UPROBE_PMU: &str = "/sys/bus/event_source/devices/uprobe";
const WITHOUT_PROBES: &str = "Fargate, gVisor and unprivileged containers deny BPF, and no flag changes \
    that; `list` works there, as do `report`, `replay` and `check --recording` on a recording from elsewhere";

pub fn checks() -> Vec<Check> {
    let lockdown = host::lockdown_mode();
    let mut checks = vec![
        Check::ok("kernel", rustix::system::uname().release().to_string_lossy()),
        Check::required("architecture", host::architecture(), std::env::consts::ARCH),
        capabilities(),
        Check::required("btf", host::btf(), host::BTF),
        Check::required(
            "lockdown",
            host::lockdown(),
            lockdown.as_deref().unwrap_or("not reported"),
        ),
        Check::required("procfs", host::procfs(), "shows loopscope's PID namespace"),
        uprobes(),
    ];
    checks.push(if checks.iter().any(Check::has_failed) {
        Check::failed("probes", "not tried; fix what failed above first")
    } else {
        Check::required("probes", probe::self_test(), "the kernel accepts them")
    });
    if checks.iter().any(Check::has_failed) {
        checks.push(Check::limited("without probes", WITHOUT_PROBES));
    }
    checks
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
            "some kernels refuse uprobes, and so phases, without CAP_SYS_ADMIN; add it, or use sudo",
        ),
        Ok(()) => Check::ok(NAME, "all that tracing needs"),
    }
}

fn uprobes() -> Check {
    if Path::new(UPROBE_PMU).exists() {
        return Check::ok("uprobes", UPROBE_PMU);
    }
    Check::limited(
        "uprobes",
        format!(
            "{UPROBE_PMU} is missing, so phases cannot be seen; boot a kernel built with CONFIG_UPROBE_EVENTS=y"
        ),
    )
}
