//! The child process that a thread is waiting for.

use std::time::Duration;

use procfs::process::{Process, Stat};

use super::threads::age_of;
use crate::record::{Pid, Tid};

const SHELLS: [&str; 4] = ["sh", "dash", "bash", "ash"];
const MOST_CHILDREN: usize = 64;

pub struct Child {
    pub name: String,
    /// To within a clock tick of 10 ms.
    pub age: Duration,
}

fn newest(pid: i32, tid: i32) -> Option<Stat> {
    let children = Process::new(pid).ok()?.task_from_tid(tid).ok()?.children().ok()?;
    let last = children.iter().rev().take(MOST_CHILDREN);
    let stats = last.filter_map(|&pid| Process::new(pid as i32).ok()?.stat().ok());
    stats.max_by_key(|stat| (stat.starttime, stat.pid))
}

/// The last child that the thread started. A shell goes by the command that it is running.
pub fn newest_child(pid: Pid, tid: Tid) -> Option<Child> {
    let child = newest(pid.0 as i32, tid.0 as i32)?;
    let age = age_of(&child)?;
    let command =
        SHELLS.contains(&child.comm.as_str()).then(|| newest(child.pid, child.pid)).flatten();
    Some(Child { name: command.unwrap_or(child).comm, age })
}
