//! The pids of processes that have forked, execed, been renamed or changed their cgroup.

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use aya::programs::RawTracePoint;
use loopscope_common::wire::Shared;

use super::Probes;
use super::links::Link;
use super::slots::field;
use crate::record::Pid;

const TRACEPOINTS: [(&str, &str); 4] = [
    ("notice_task", "task_newtask"),
    ("notice_task", "sched_process_exec"),
    ("notice_task", "task_rename"),
    ("notice_move", "cgroup_attach_task"),
];
const MOST_AT_ONCE: usize = 16_384;

pub struct Notices {
    ring: RingBuf<MapData>,
    links: Vec<Link>,
}

impl Notices {
    pub fn new(ring: RingBuf<MapData>) -> Self {
        Self { ring, links: Vec::new() }
    }
}

impl Probes {
    pub(super) fn attach_notices(&mut self) -> Result<()> {
        for (name, tracepoint) in TRACEPOINTS {
            let program = self.program::<RawTracePoint>(name)?;
            let id = program.attach(tracepoint).context(tracepoint)?;
            let link = program.take_link(id)?;
            self.notices.links.push(Box::new(link));
        }
        Ok(())
    }

    pub fn drain_notices(&mut self) -> Vec<Pid> {
        let next = || Some(Pid(u32::from_ne_bytes(*self.notices.ring.next()?.first_chunk()?)));
        std::iter::from_fn(next).take(MOST_AT_ONCE).collect()
    }

    pub fn lost_notices(&self) -> u64 {
        self.shared.get(0, field!(Shared, lost_notices))
    }
}
