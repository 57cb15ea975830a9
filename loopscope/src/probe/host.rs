//! What tracing needs from the host, checked before any probe is loaded so that the error can
//! name the fix.

use std::fs::{self, File};

use rustix::thread::{CapabilitySet, capabilities};

use crate::failure::Failure;

pub const BTF: &str = "/sys/kernel/btf/vmlinux";

pub fn require() -> Result<(), Failure> {
    privileges()?;
    btf()?;
    lockdown()?;
    procfs()
}

pub fn held_capabilities() -> CapabilitySet {
    capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

pub fn can_read_any_process() -> bool {
    held_capabilities().intersects(CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE)
}

pub fn privileges() -> Result<(), Failure> {
    let missing = missing_capabilities(held_capabilities());
    if !missing.is_empty() {
        let fix = match rustix::process::geteuid().is_root() {
            true => "run loopscope with sudo on the host",
            false => "run loopscope with sudo",
        };
        return Err(Failure::Trace(format!(
            "tracing needs more privileges (missing {}); {fix}, or grant it CAP_BPF and \
             CAP_PERFMON (or CAP_SYS_ADMIN), and CAP_SYS_PTRACE",
            missing.join(", ")
        )));
    }
    let maps_every_uid = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    if !fs::read_to_string("/proc/self/uid_map").map_or(true, maps_every_uid) {
        return Err(Failure::Trace(
            "privileges inside a user namespace do not allow tracing; \
             run loopscope with sudo on the host"
                .into(),
        ));
    }
    Ok(())
}

fn missing_capabilities(held: CapabilitySet) -> Vec<&'static str> {
    [
        ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
        ("CAP_PERFMON", CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN),
        ("CAP_SYS_PTRACE", CapabilitySet::SYS_PTRACE),
    ]
    .into_iter()
    .filter_map(|(name, any_of)| (!held.intersects(any_of)).then_some(name))
    .collect()
}

pub fn btf() -> Result<(), Failure> {
    match File::open(BTF).and_then(|file| file.metadata()) {
        Ok(file) if file.len() > 0 => Ok(()),
        _ => Err(Failure::Trace(format!(
            "the kernel's BTF is not at {BTF}; boot a kernel built with \
             CONFIG_DEBUG_INFO_BTF=y, or in a container mount the host's /sys/kernel/btf"
        ))),
    }
}

/// `None` if the kernel has no lockdown, or securityfs is not mounted.
pub fn lockdown_mode() -> Option<String> {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").ok()?;
    Some(modes.split_once('[')?.1.split_once(']')?.0.to_owned())
}

pub fn lockdown() -> Result<(), Failure> {
    match lockdown_mode().as_deref() {
        Some("confidentiality") => Err(Failure::Trace(
            "kernel lockdown forbids probes to read kernel memory; boot with lockdown=integrity"
                .into(),
        )),
        _ => Ok(()),
    }
}

/// Under another namespace's procfs, a pid would name one process there and another in a probe.
pub fn procfs() -> Result<(), Failure> {
    match fs::read_link("/proc/self") {
        Ok(own) if own.as_os_str() == std::process::id().to_string().as_str() => Ok(()),
        _ => Err(Failure::Trace(
            "/proc does not show loopscope's PID namespace; mount it with `mount -t proc proc /proc`"
                .into(),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sys_admin_stands_in_for_bpf_and_perfmon_but_not_for_ptrace() {
        use CapabilitySet as Set;
        assert_eq!(missing_capabilities(Set::SYS_ADMIN), ["CAP_SYS_PTRACE"]);
        assert_eq!(missing_capabilities(Set::BPF | Set::SYS_PTRACE), ["CAP_PERFMON"]);
        assert!(missing_capabilities(Set::BPF | Set::PERFMON | Set::SYS_PTRACE).is_empty());
    }
}
