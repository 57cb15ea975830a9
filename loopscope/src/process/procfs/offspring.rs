//! The child process that a thread is waiting for, and the descendants that have loops.

use std::time::Duration;

use procfs::process::{Process, Stat};

use super::discovery::has_loop;
use super::threads::age_of;
use crate::process::identity::describe::by_procfs;
use crate::record::{Limit, LimitKind, Pid, Tid};

const SHELLS: [&str; 4] = ["sh", "dash", "bash", "ash"];
const MOST_CHILDREN: usize = 64;
const MOST_DESCENDANTS: usize = 256;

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

/// The nearest first.
fn descendants(pid: Pid) -> Vec<Pid> {
    let (mut all, mut searched) = (vec![pid], 0);
    while let Some(parent) = all.get(searched).filter(|_| all.len() <= MOST_DESCENDANTS) {
        let tasks = Process::new(parent.0 as i32).and_then(|it| it.tasks()).into_iter().flatten();
        all.extend(
            tasks.flatten().take(MOST_CHILDREN).flat_map(|it| it.children()).flatten().map(Pid),
        );
        searched += 1;
    }
    all.into_iter().skip(1).take(MOST_DESCENDANTS).collect()
}

/// Says so if descendants that are not among `traced` have loops, as those of `npm start` do. `remedy`
/// begins the sentence on what to do.
pub fn untraced_loops(pid: Pid, traced: &[Pid], remedy: &str) -> Option<Limit> {
    // A shell that runs loopscope may be the one that it is asked about.
    let is_other = |it: &Pid| !traced.contains(it) && it.0 != std::process::id();
    let mut found = descendants(pid).into_iter().filter(|it| is_other(it) && has_loop(*it));
    let first = found.next()?;
    let which = match (format!("{first} ({})", by_procfs(first)), found.count()) {
        (child, 0) => format!("Child process {child} has an event loop that is"),
        (child, more) => format!("Child process {child} and {more} more have event loops that are"),
    };
    Some(LimitKind::UntracedChildren.because(format!("{which} not seen here; {remedy} {first}.")))
}
