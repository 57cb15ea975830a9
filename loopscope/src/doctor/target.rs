//! The findings about one process: whether it can be read, and how much of its loop can be seen.

use std::fs;

use super::Check;
use crate::process::container::container_id;
use crate::process::describe::describe;
use crate::process::status::Status;
use crate::process::{Handle, Pid};

pub fn checks(handle: &Handle) -> Vec<Check> {
    let pid = handle.pid();
    let mut checks = vec![Check::ok("process", format!("{pid}, {}", describe(pid)))];
    if let Err(error) = fs::File::open(format!("/proc/{pid}/maps")) {
        let reason = format!("cannot read the mappings of process {pid}: {error}; run with sudo");
        checks.push(Check::failed("access", reason));
        return checks;
    }
    checks.push(Check::ok("namespaces", namespaces(pid)));
    checks
}

fn namespaces(pid: Pid) -> String {
    let link = |process: &str, kind| fs::read_link(format!("/proc/{process}/ns/{kind}")).ok();
    let own: Vec<_> = ["pid", "mnt", "net", "user"]
        .into_iter()
        .filter(|&kind| link(&pid.to_string(), kind) != link("self", kind))
        .collect();
    let mut facts = vec![match own.is_empty() {
        true => "the same as loopscope's".to_owned(),
        false => format!("its own {}", own.join(", ")),
    }];
    let inner_pid = Status::read(pid).ok().and_then(|status| status.inner_pid());
    facts.extend(inner_pid.map(|pid| format!("pid {pid} inside")));
    facts.extend(container_id(pid).map(|id| format!("container {id}")));
    facts.join("; ")
}
