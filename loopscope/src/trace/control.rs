//! What the owner of a trace can see of it and do to it, between two ticks.

use super::tracer::Tracer;
use crate::process::Handle;
use crate::reader::Readers;
use crate::record::{Identity, Pid};

pub trait Controller {
    /// Decides when the trace ends. It is asked at every tick, and must not block.
    fn goes_on(&mut self, trace: &mut Control<'_>) -> bool;

    /// Whether SIGHUP is its own to act on, and does not end the trace.
    fn handles_hangup(&self) -> bool {
        false
    }
}

pub struct Control<'a>(&'a mut Tracer);

/// What the trace holds, and what it has lost since it began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    pub threads: usize,
    pub loops: usize,
    pub lost_in_probes: u64,
    pub lost_records: u64,
    pub lost_notices: u64,
}

impl<'a> Control<'a> {
    pub(super) fn new(tracer: &'a mut Tracer) -> Self {
        Self(tracer)
    }

    /// From the header.
    pub fn now(&self) -> u64 {
        self.0.cx.journal.age_ns()
    }

    pub fn traced(&self) -> impl Iterator<Item = Pid> {
        self.0.processes.iter().filter(|it| !it.is_released()).map(|it| it.target.pid)
    }

    pub fn traces(&self, pid: Pid) -> bool {
        self.0.processes.get(pid).is_some_and(|process| !process.is_released())
    }

    pub fn is_adopting(&self, pid: Pid) -> bool {
        self.0.processes.get(pid).is_some_and(|process| process.is_adopting())
    }

    /// Also while its last Records are still to come.
    pub fn holds(&self, pid: Pid) -> bool {
        self.0.processes.get(pid).is_some()
    }

    pub fn holds_none(&self) -> bool {
        self.0.processes.is_empty()
    }

    /// The processes that have changed since the last call, and how many notices were ever lost.
    pub fn notices(&mut self) -> (Vec<Pid>, u64) {
        (self.0.cx.backend.notices(), self.0.cx.backend.lost().notices)
    }

    pub fn gauges(&self) -> Gauges {
        let (Tracer { cx, processes }, mut gauges) = (&*self.0, Gauges::default());
        for (threads, loops) in processes.iter().map(|process| process.counts()) {
            (gauges.threads, gauges.loops) = (gauges.threads + threads, gauges.loops + loops);
        }
        let (lost, lost_records) = (cx.lost(), cx.journal.lost_records());
        Gauges {
            lost_in_probes: lost.all - lost_records,
            lost_records,
            lost_notices: lost.notices,
            ..gauges
        }
    }

    /// For reading a process that is not traced.
    pub fn readers(&self) -> &Readers {
        &self.0.cx.readers
    }

    /// Begins to take on a process, unless it is held already.
    pub fn adopt(&mut self, handle: Handle) {
        self.0.adopt(handle, None);
    }

    /// Those that could not be taken on since the last call: each has ended, or found no room.
    pub fn take_refused(&mut self) -> Vec<Pid> {
        self.0.processes.take_refused()
    }

    pub fn identity(&self, pid: Pid) -> Option<&Identity> {
        self.0.processes.get(pid)?.target.status.identity.as_ref()
    }

    pub fn identify(&mut self, pid: Pid, identity: Identity) {
        let (now, Tracer { cx, processes }) = (self.0.cx.now(), &mut *self.0);
        if let Some(process) = processes.get_mut(pid) {
            process.target.status.identity = Some(identity);
            process.target.announce_again(cx, now);
        }
    }

    /// Lets go of a process that lives on.
    pub fn release(&mut self, pid: Pid) {
        if let Some(process) = self.0.processes.get_mut(pid) {
            process.release(&mut self.0.cx);
        }
    }
}
