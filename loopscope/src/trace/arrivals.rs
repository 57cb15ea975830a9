//! Takes note of the threads, loops and programs that have come since the last tick.

use std::collections::BTreeSet;

use loopscope_common::account::Account;
use loopscope_common::own_wait::Certainty;
use loopscope_common::thread::{Life, Thread};

use super::members::Member;
use super::target::Target;
use super::tracer::Tracer;
use super::watch::Watch;
use crate::failure::Failure;
use crate::probe::slots::field;
use crate::process::handle::is_32_bit;
use crate::process::{Handle, errand};
use crate::record::{LimitKind, Pid, Tid};

impl Tracer {
    pub fn find_new(&mut self, is_last: bool) {
        let (loops, members) = (self.probes.new_loops(), self.members.len());
        while let Some(slot) = self
            .probes
            .threads
            .next_taken(|slots, slot| slots.get(slot, field!(Thread, life)) != Life::Free)
        {
            let thread = self.probes.threads.slots.read(slot);
            let (pid, tid) = (Pid(thread.pid), Tid(thread.tid));
            if !self.targets.contains_key(&pid) {
                let handle = Handle::open(pid);
                // If it is still traced, the handle is not on a later owner of its pid.
                let is_ours =
                    self.probes.threads.slots.get(slot, field!(Thread, life)) == Life::Traced;
                let (handle, refusal) = match handle {
                    Err(Failure::Trace(why)) if !is_32_bit(pid) => (None, Some(why)),
                    handle => (handle.ok().filter(|_| is_ours), None),
                };
                let mut target = Target::new(pid, handle, false, &self.settings.source_maps);
                if let Some(why) = refusal {
                    target.limit(LimitKind::Unreadable, format!("No phases or stacks: {why}."));
                }
                self.targets.insert(pid, target);
            }
            self.members.insert(slot, Member::new(pid, tid, self.probes.now()));
            self.targets.entry(pid).and_modify(|target| target.threads.add(slot));
            if self.targets[&pid].image.is_some() {
                self.apply_rules(slot);
            }
        }
        let now = self.probes.now();
        if !loops.is_empty() || self.members.len() != members {
            self.pace.unsettle(now);
        }
        let survey_due = self.interval_due.unwrap_or(0).min(self.levels.window_due());
        self.pace.begin_tick(!self.settings.is_daemon || is_last || now >= survey_due, now);
        if !self.pace.is_thorough {
            return;
        }
        for (&slot, member) in &mut self.members {
            let slots = &self.probes.threads.slots;
            member.account = slots.get(slot, field!(Thread, account));
            member.loop_slot = self.probes.loop_of(member.account);
            let execs = slots.get(slot, field!(Thread, execs));
            if execs != std::mem::replace(&mut member.execs, execs)
                && let Some(target) = self.targets.get_mut(&member.pid)
            {
                member.tid = member.pid.main_thread();
                target.execed(now);
                target.is_released |= self.settings.is_daemon;
                self.levels.is_stale = true;
            }
        }
        for slot in loops {
            let head = self.probes.head(slot);
            let first = self.probes.accounts.slots.get(slot, field!(Account, head.holder));
            let member = (self.members.get(&first))
                .or_else(|| self.members.values().find(|member| member.loop_slot == slot));
            self.watches
                .insert(slot, Watch::new(&head, member.map_or(Tid(head.pid), |member| member.tid)));
        }
    }

    pub fn note_silence(&mut self) {
        let now = self.probes.now();
        for target in self.targets.values_mut().take_while(|_| errand::has_given_up()) {
            if target.note_silence(&mut self.journal, now) {
                self.pace.unsettle(now);
            }
        }
    }

    pub fn look_at_targets(&mut self) {
        let now = self.probes.now();
        for watch in self.watches.values_mut().filter(|watch| !watch.has_waited) {
            let certainty =
                self.probes.accounts.slots.get(watch.slot, field!(Account, head.certainty));
            watch.has_waited = certainty != Certainty::None;
            // A new loop's process may have forked without an exec, or loaded its library late.
            if watch.has_waited
                && let Some(target) = self.targets.get_mut(&watch.pid)
            {
                target.look_again(now);
            }
        }
        let mut looked = BTreeSet::new();
        for target in self.targets.values_mut() {
            if target.next_look().is_some_and(|due| due <= now) {
                target.look(&mut self.probes, &mut self.binaries, now);
                looked.insert(target.pid);
            }
            if (target.is_named || target.may_hide_stalls())
                && target.is_settled()
                && (target.announced.is_none() || looked.contains(&target.pid))
            {
                target.announce(&mut self.journal, now);
            }
        }
        if looked.is_empty() {
            return;
        }
        self.levels.is_stale = true;
        for &slot in looked.iter().flat_map(|pid| self.targets[pid].threads.slots()) {
            self.apply_rules(slot);
        }
        for watch in self.watches.values_mut().filter(|watch| looked.contains(&watch.pid)) {
            watch.rest = None;
        }
        let now = self.probes.now();
        for target in self.targets.values_mut().filter(|target| looked.contains(&target.pid)) {
            if target.has_phases() && target.is_settled() {
                target.ruled_since.get_or_insert(now);
            }
        }
    }

    pub fn apply_rules(&self, slot: u32) -> Option<()> {
        let member = self.members.get(&slot)?;
        let target = self.targets.get(&member.pid)?;
        let (slots, rules) = (&self.probes.threads.slots, target.rules());
        if slots.get(slot, field!(Thread, execs)) != member.execs {
            return None;
        }
        // The main loop may have passed the uprobes that would name it before they were there.
        if member.tid == member.pid.main_thread()
            && let Some(found) = target.node_loop(member.tid, 0)
        {
            slots.set(
                slot,
                field!(Thread, rules.own_fd),
                (found.backend_fd as u32).wrapping_add(1),
            );
        }
        slots.set(slot, field!(Thread, rules.slack), rules.slack);
        slots.set(slot, field!(Thread, rules.v8_shared), rules.v8_shared);
        slots.set(slot, field!(Thread, rules.flags), rules.flags);
        Some(())
    }
}
