//! Learns what the kernel allows by trying it. Versions say little, as distributions backport.

use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use loopscope_common::wire::CLOCK_PERIOD_NS;

use super::Bpf;
use crate::cpu::HOST;
use crate::failure::Failure;
use crate::probe::{Options, Room};

/// The newest helpers that the probes call. Both came with Linux 5.15.
const HELPERS: [(ProgramType, BpfHelper, &str); 2] = [
    (ProgramType::RawTracePoint, BpfHelper::BPF_FUNC_task_pt_regs, "bpf_task_pt_regs"),
    (ProgramType::KProbe, BpfHelper::BPF_FUNC_get_attach_cookie, "bpf_get_attach_cookie"),
];

/// How the lines begin with which the verifier ends its log.
const STATISTICS: [&str; 4] = ["verification time", "stack depth", "subprog ", "processed "];

pub enum Uprobes {
    SharedLinks,
    PerfEvents,
    Refused(String),
}

/// Whether BPF may be used at all, and is new enough.
pub fn bpf() -> Result<(), Failure> {
    for (kind, helper, name) in HELPERS {
        let is_there = is_helper_supported(kind, helper).map_err(|error| {
            Failure::Trace(format!(
                "BPF is denied here ({}); trace from the host or from a privileged container, \
                 or allow bpf and perf_event_open in the seccomp profile",
                anyhow::Error::from(error).root_cause()
            ))
        })?;
        if !is_there {
            return Err(Failure::Trace(format!(
                "this kernel's BPF lacks {name}; boot Linux {} or later, with CONFIG_BPF_EVENTS=y",
                HOST.oldest_linux
            )));
        }
    }
    Ok(())
}

/// Loads every probe, attaches those that are tied to no process, and tries a uprobe.
pub fn probes() -> Result<Uprobes, Failure> {
    let all = Options {
        profile_period_ns: Some(CLOCK_PERIOD_NS),
        own_stretches: true,
        sync_io: true,
        notices: true,
        sees_calls: true,
        room: Room::HOST,
        ..Options::default()
    };
    let probes = Bpf::start(all, || ())?;
    Ok(match probes.programs.trap_ns() {
        Ok(_) if probes.programs.multi.is_some() => Uprobes::SharedLinks,
        Ok(_) => Uprobes::PerfEvents,
        Err(error) => Uprobes::Refused(error.root_cause().to_string()),
    })
}

/// Why the probes did not start, with the fix.
pub(super) fn explain(error: anyhow::Error) -> Failure {
    if let Err(failure) = bpf() {
        return failure;
    }
    error.downcast().unwrap_or_else(|error| {
        // The last lines of the verifier's log hold the reason.
        let text = format!("{error:#}");
        let is_statistic = |line: &&str| STATISTICS.iter().any(|word| line.starts_with(word));
        let lines: Vec<_> = text.lines().filter(|line| !is_statistic(line)).collect();
        let reason = lines[lines.len().saturating_sub(3)..].join("; ");
        Failure::Trace(format!(
            "the kernel refused the probes ({reason}); they need Linux {} or later, \
             and `loopscope doctor` shows what this host allows",
            HOST.oldest_linux
        ))
    })
}
