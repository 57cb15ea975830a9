//! What a pilot can see of a trace and do to it, and how a process that lives on is let go.

use loopscope_common::thread::{Life, Thread};

use super::tracer::Tracer;
use crate::probe::slots::field;
use crate::process::{Handle, Modules};
use crate::record::{Identity, Pid, Runtime};
use crate::runtime::recognise::runtime_of;

pub struct Helm<'a>(pub(super) &'a mut Tracer);

/// What the trace holds, and what it has lost since it began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    pub threads: usize,
    pub loops: usize,
    pub lost_in_probes: u64,
    pub lost_records: u64,
    pub lost_notices: u64,
}

impl Helm<'_> {
    /// From the header.
    pub fn now(&self) -> u64 {
        self.0.probes.now().saturating_sub(self.0.journal.began)
    }

    pub fn traced(&self) -> impl Iterator<Item = Pid> {
        self.0.targets.values().filter(|target| !target.is_released).map(|target| target.pid)
    }

    pub fn traces(&self, pid: Pid) -> bool {
        self.0.targets.get(&pid).is_some_and(|target| !target.is_released)
    }

    /// Also while its last Records are still to come.
    pub fn holds(&self, pid: Pid) -> bool {
        self.0.targets.contains_key(&pid)
    }

    pub fn notices(&mut self) -> Vec<Pid> {
        self.0.probes.drain_notices()
    }

    pub fn gauges(&self) -> Gauges {
        Gauges {
            threads: self.0.members.len(),
            loops: self.0.watches.len(),
            lost_in_probes: self.0.probes.lost().all,
            lost_records: self.0.journal.outputs.lost(),
            lost_notices: self.0.probes.lost_notices(),
        }
    }

    /// Reads the binaries of a process, and does nothing to it.
    pub fn runtime_of(&mut self, pid: Pid) -> Option<Runtime> {
        runtime_of(Modules::read(pid, &mut self.0.binaries).ok()?)
    }

    /// False if it has ended, has no room, or is still being let go.
    pub fn adopt(&mut self, handle: Handle) -> bool {
        let pid = handle.pid();
        !self.holds(pid) && self.0.adopt_all(vec![handle]).is_ok()
    }

    pub fn identity(&self, pid: Pid) -> Option<&Identity> {
        self.0.targets.get(&pid)?.identity.as_ref()
    }

    pub fn identify(&mut self, pid: Pid, identity: Identity) {
        let now = self.0.probes.now();
        if let Some(target) = self.0.targets.get_mut(&pid) {
            target.identity = Some(identity);
            target.announce(&mut self.0.journal, now);
        }
    }

    pub fn release(&mut self, pid: Pid) {
        if let Some(target) = self.0.targets.get_mut(&pid) {
            target.is_released = true;
            self.0.pace.unsettle(self.0.probes.now());
        }
    }
}

impl Tracer {
    /// Ends the threads of released targets as if they had exited. A daemon releases a process that
    /// execs before it is looked at, as its new program may lie outside the selection.
    pub fn let_go_of_released(&mut self) {
        let now = self.probes.now();
        for target in self.targets.values_mut().filter(|target| target.is_released) {
            (target.handle, target.is_named) = (None, false);
            target.libuv = None;
            target.gear.reset();
            for &slot in target.threads.slots() {
                let thread = self.probes.threads.slots.read(slot);
                if thread.life == Life::Traced {
                    self.probes.unfollow(thread.host_tid);
                    self.probes.threads.slots.set(slot, field!(Thread, exited_at), now);
                    self.probes.threads.slots.set(slot, field!(Thread, life), Life::Exited);
                }
            }
        }
    }
}
