//! Writes the last Records of what has ended, and frees its slots.

use std::collections::BTreeSet;

use loopscope_common::thread::{Life, Thread};

use super::tracer::Tracer;
use crate::probe::slots::field;
use crate::record::{Body, Exit, Pid};

impl Tracer {
    /// Gives back the slots of threads and loops that have ended. Each is marked in one tick and
    /// removed in the next, by when its last messages have been read.
    pub fn reap(&mut self) {
        let exited: Vec<_> = self
            .members
            .iter()
            .filter(|(_, member)| member.is_gone)
            .map(|(&slot, _)| slot)
            .collect();
        self.survey_these(&exited);
        for slot in exited {
            self.end_hunt(slot);
            self.leave_group(slot);
            if let Some(member) = self.members.remove(&slot) {
                self.targets.entry(member.pid).and_modify(|target| target.threads.remove(slot));
            }
            let thread = self.probes.threads.slots.read(slot);
            if let Some(target) = self.targets.get_mut(&Pid(thread.pid))
                && target.exit.is_none_or(|(_, at)| at < thread.exited_at)
            {
                target.exit = Some((thread.exit_code, thread.exited_at));
            }
            self.probes.threads.release(slot);
        }
        let mut ended: Vec<_> = self.watches.extract_if(.., |_, watch| watch.is_orphan).collect();
        let is_gone = |pid| self.targets.get(&pid).is_none_or(|target| target.threads.is_empty());
        let mut disbanded: Vec<_> = self.groups.extract_if(.., |key, _| is_gone(key.pid)).collect();
        if self.members.is_empty() && !self.settings.is_daemon {
            self.journal.begin_ending();
        }
        for (_, watch) in &mut ended {
            watch.call_sites.read_rest(self.targets.get_mut(&watch.pid), &mut self.binaries);
            watch.write_interval(
                &mut self.probes,
                &self.levels,
                self.targets.get_mut(&watch.pid),
                &mut self.journal,
            );
        }
        for (key, group) in &mut disbanded {
            let target = self.targets.get_mut(&key.pid);
            let until = target.as_ref().and_then(|target| target.exit).map_or(0, |(_, at)| at);
            group.write_interval(
                until,
                self.journal.lost(&self.probes),
                &self.levels,
                target,
                &mut self.journal,
            );
        }
        let gone: Vec<_> = self.targets.extract_if(.., |_, it| it.threads.is_empty()).collect();
        self.levels.is_stale |= !gone.is_empty() || !ended.is_empty();
        for (pid, mut target) in gone {
            let (code, at) = target.exit.unwrap_or_default();
            if target.is_named || target.may_hide_stalls() {
                target.announce(&mut self.journal, at);
            }
            target.write_pool(&self.probes, &mut self.journal);
            if target.announced.is_some() && !target.is_released {
                let signal = Some(code & 0x7f).filter(|&signal| signal != 0);
                let status = signal.is_none().then_some(code >> 8 & 0xff);
                self.journal.write(at, Body::Exit(Exit { pid, status, signal }));
            }
        }
        for (slot, watch) in ended {
            watch.row.write_summary(&mut self.journal);
            watch.call_sites.release(&mut self.probes);
            self.probes.release_loop(slot);
        }
        let in_use: BTreeSet<_> = self.members.values().map(|member| member.account).collect();
        self.probes.release_accounts(|account| in_use.contains(&account));
        for (_, group) in disbanded {
            group.row.write_summary(&mut self.journal);
        }

        let now = self.probes.now();
        self.watches.values_mut().for_each(|watch| watch.is_orphan = true);
        for (&slot, member) in &mut self.members {
            member.is_gone =
                self.probes.threads.slots.get(slot, field!(Thread, life)) == Life::Exited;
            if member.is_gone {
                self.pace.unsettle(now);
            } else if let Some(watch) = self.watches.get_mut(&member.loop_slot) {
                watch.is_orphan = false;
            }
        }
    }
}
