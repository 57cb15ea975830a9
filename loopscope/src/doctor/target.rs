//! The findings about one process: whether it can be read, and how much of its loop can be seen.

use std::collections::BTreeSet;
use std::fs;

use super::Check;
use crate::inspect::access;
use crate::process::identity::container::container_id;
use crate::process::identity::describe::{by_procfs, describe};
use crate::process::procfs::status::Status;
use crate::process::{ElfCache, LiveMemory, Modules};
use crate::record::Pid;
use crate::runtime::libuv::{Layout, PointKind, is_in};
use crate::{reader, runtime};

pub fn checks(pid: Pid) -> Vec<Check> {
    reader::wait_for(move || read(pid)).unwrap_or_else(|_| {
        let why = "it does not answer, as on a hung mount; stalls are seen, but no stacks";
        let process = Check::ok("process", format!("{pid}, {}", by_procfs(pid)));
        vec![process, Check::limited("runtime", format!("process {pid} cannot be read: {why}"))]
    })
}

fn read(pid: Pid) -> Vec<Check> {
    let mut checks = vec![Check::ok("process", format!("{pid}, {}", describe(pid)))];
    match Modules::read(pid, &ElfCache::default()) {
        Ok(modules) => {
            let (runtime, memory) = (runtime::of(&modules), LiveMemory::open(pid).ok());
            let version = memory.and_then(|memory| runtime.facts(&modules, &memory).version);
            let runtime = format!("{} {}", runtime.name(), version.unwrap_or_default());
            checks.push(Check::ok("runtime", runtime.trim_end().to_owned()));
            checks.push(Check::ok("namespaces", namespaces(pid)));
            checks.extend(libuv(&modules));
            checks.push(match LiveMemory::open(pid) {
                Ok(_) => {
                    Check::ok("memory", "can be read, which is all that `loopscope inspect` needs")
                }
                Err(error) => Check::limited("memory", access::refusal(pid, &error).to_string()),
            });
        }
        Err(error) => checks.push(Check::failed(
            "runtime",
            format!("cannot read the mappings of process {pid}: {error}; run loopscope with sudo"),
        )),
    }
    checks
}

fn libuv(modules: &Modules) -> Vec<Check> {
    let found = modules.iter().find(|module| is_in(&module.elf));
    let found = found.and_then(|module| Some((module, Layout::of(&module.elf)?)));
    let Some((module, layout)) = found else {
        let reason = "none was found, so there are no phases; poll wait and stalls need none";
        return vec![Check::limited("libuv", reason)];
    };
    let version = match layout.version {
        Some((major, minor, patch)) => format!("{major}.{minor}.{patch}"),
        None => "unknown version".into(),
    };
    vec![Check::ok("libuv", format!("{version}, in {}", module.path)), phases(&layout)]
}

fn phases(layout: &Layout) -> Check {
    const FIX: &str = "a libuv that keeps its symbols and is not inlined shows more";
    let seen = layout.points.iter().filter_map(|point| match point.kind {
        PointKind::Entry(phase) | PointKind::Inside(phase) => Some(phase),
        _ => None,
    });
    let seen: BTreeSet<_> = seen.collect();
    if seen.is_empty() {
        return Check::limited("phases", format!("none could be placed in uv_run; {FIX}"));
    }
    let seen = format!("seen: {}", joined(&seen, ", "));
    if layout.merged.is_empty() {
        return Check::ok("phases", seen);
    }
    let merged =
        layout.merged.iter().map(|(phase, into)| format!("{phase} into {}", joined(into, " or ")));
    Check::limited("phases", format!("{seen}; merged: {}; {FIX}", joined(merged, ", ")))
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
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
