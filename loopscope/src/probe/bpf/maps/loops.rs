//! Loops, put together from the accounts of their threads. A loop is known by the slot of the
//! account that stands for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use loopscope_common::account::{Account, Head, OwnStretches, Phase, State, Totals};
use loopscope_common::edge::listeners::Listeners;
use loopscope_common::own_wait::Certainty;

use super::slots::FreeSlots;
use super::{Maps, ONLY_IF_NEW, Programs, field};
use crate::probe::{LoopSlot, LoopWait, Loops, Stretches, ThreadSlot};
use crate::process::kernel::Kernel;

pub struct LoopTable {
    maps: Arc<Maps>,
    kernel: Arc<dyn Kernel>,
    free: FreeSlots,
    /// The loop on each pid and fd.
    waited_on: HashMap<MapData, [u32; 2], u32>,
    /// By the slot of their loop.
    others: BTreeMap<u32, Others>,
}

/// The other threads of a loop that has had more than one.
struct Others {
    accounts: BTreeSet<u32>,
    /// What those have added that are gone.
    departed: Box<(Totals, Stretches)>,
}

/// Adds what holds for a loop as a whole. A thread's own wait and phases do not.
fn add_counts(totals: &mut Totals, more: &Totals) {
    totals.ended_busy_ns += more.ended_busy_ns;
    totals.iterations += more.iterations;
    totals.waits += more.waits;
    totals.blocking_waits += more.blocking_waits;
    totals.empty_waits += more.empty_waits;
    totals.events += more.events;
}

impl Loops for LoopTable {
    fn take_new(&mut self) -> Vec<(LoopSlot, ThreadSlot)> {
        let (accounts, mut loops) = (&self.maps.accounts, Vec::new());
        let is_in_use = |slot| accounts.get(slot, field!(Account, head.state)) != State::Free;
        while let Some(slot) = self.free.next_taken(is_in_use) {
            let Head { loop_slot, holder, .. } = accounts.get(slot, field!(Account, head));
            if loop_slot == slot {
                loops.push((LoopSlot(slot), ThreadSlot(holder)));
            } else {
                let none =
                    || Others { accounts: BTreeSet::new(), departed: Box::new(Zeroable::zeroed()) };
                self.others.entry(loop_slot).or_insert_with(none).accounts.insert(slot);
            }
        }
        loops
    }

    fn wait(&self, LoopSlot(slot): LoopSlot) -> LoopWait {
        let (accounts, listeners) = (&self.maps.accounts, self.listeners(slot));
        let site = accounts.get(slot, field!(Account, head.site));
        LoopWait {
            kind: site.kind,
            fd: site.fd,
            certainty: accounts.get(slot, field!(Account, head.certainty)),
            uv_loop: accounts.get(slot, field!(Account, head.uv_loop)),
            is_listening: listeners.is_some_and(|it| !it.listening().has_no_listener()),
        }
    }

    fn head(&self, slot: LoopSlot) -> Head {
        let mut head = self.joint_head(slot.0);
        if head.stretch.began != 0 && head.is_fd_closed(&self.maps.rules_of(&head)) {
            head.end_at_stretch_start();
        }
        head
    }

    fn advance(&self, head: &mut Head, now: u64) {
        head.advance_to(now, &self.maps.rules_of(head));
    }

    fn take_reading(&mut self, LoopSlot(slot): LoopSlot) -> (Head, Stretches) {
        let (head, mut stretches) = self.take_account(slot);
        let Some(others) = self.others.get(&slot) else { return (head, stretches) };
        others.accounts.iter().for_each(|&other| stretches.add(&self.take_account(other).1));
        stretches.add(&others.departed.1);
        self.others.entry(slot).and_modify(|others| {
            (others.departed.1.longest_ns, others.departed.1.own.longest_ns) = (0, 0);
        });
        (self.joint_head(slot), stretches)
    }

    fn release(&mut self, LoopSlot(slot): LoopSlot) {
        self.unlist(slot);
        let others = self.others.remove(&slot).into_iter().flat_map(|others| others.accounts);
        others.chain([slot]).for_each(|slot| self.release_account(slot));
    }
}

impl LoopTable {
    pub fn take(programs: &Programs, maps: &Arc<Maps>, kernel: &Arc<dyn Kernel>) -> Result<Self> {
        Ok(Self {
            maps: maps.clone(),
            kernel: kernel.clone(),
            free: FreeSlots::new(programs.take_map("FREE_ACCOUNTS")?, maps.accounts.len()),
            waited_on: programs.take_map("WAITED_ON")?,
            others: BTreeMap::new(),
        })
    }

    pub fn refused(&self) -> u64 {
        self.free.refused
    }

    fn joint_head(&self, slot: u32) -> Head {
        let head_of = |slot| self.maps.head(slot);
        let Some((others, listeners)) = self.others.get(&slot).zip(self.listeners(slot)) else {
            return head_of(slot);
        };
        let (before, last) = (listeners.listening(), listeners.last());
        let (first, holder) = (head_of(slot), head_of(last));
        let (mut totals, mut certainty) = (others.departed.0, Certainty::None);
        for head in others.accounts.iter().map(|&other| head_of(other)).chain([first]) {
            add_counts(&mut totals, &head.totals);
            certainty = certainty.max(head.certainty);
        }
        let mut head = match before.has_no_listener() && listeners.listening() == before {
            true => holder,
            false => Head { state: State::Waiting, stretch: Zeroable::zeroed(), ..first },
        };
        let until = if head.state == State::Ended { head.booked } else { self.kernel.now() };
        let whole_ns = until.saturating_sub(first.created);
        let busy_ns = (totals.ended_busy_ns + head.stretch.busy_ns(until)).min(whole_ns);
        (totals.phase_ns[Phase::Unknown as usize], totals.wait_ns) = (busy_ns, whole_ns - busy_ns);
        (head.phase, head.has_phases) = (Phase::Unknown, 0);
        Head { slot, certainty, totals, created: first.created, booked: until, ..head }
    }

    fn take_account(&self, slot: u32) -> (Head, Stretches) {
        let Maps { accounts, own_stretches, .. } = &*self.maps;
        let (Account { head, stretches, longest_ns, .. }, own) =
            self.maps.between_edges(slot, || (accounts.read(slot), own_stretches.read(slot)));
        accounts.set(slot, field!(Account, longest_ns), 0);
        own_stretches.set(slot, field!(OwnStretches, longest_ns), 0);
        (head, Stretches { lengths: stretches, longest_ns, own })
    }

    fn listeners(&self, slot: u32) -> Option<Listeners<'_>> {
        let words = self.maps.accounts.pointer(slot, field!(Account, listeners))?;
        // SAFETY: the words lie in the mapping, which `self` keeps. They are overwritten only
        // through `&mut self`, once their loop has no member.
        Some(unsafe { Listeners::at(words) })
    }

    /// Makes an account for a thread that no probe has seen in its loop, and gives its slot. With
    /// `is_sure_of_fd` it shares the loop with the other threads on that fd.
    pub fn open_account(&mut self, mut head: Head, is_sure_of_fd: bool) -> Option<u32> {
        let (slot, key) = (self.free.claim()?, [head.pid, head.site.fd]);
        (head.slot, head.loop_slot, head.is_listener) = (slot, slot, head.listens().into());
        self.maps.accounts.set(slot, field!(Account, head), head);
        self.listeners(slot)?.open(slot);
        let is_taken = is_sure_of_fd
            && head.site.kind.has_fd()
            && self.waited_on.insert(key, slot, ONLY_IF_NEW).is_err();
        let first = is_taken.then(|| self.waited_on.get(&key, 0).ok()).flatten();
        let first = first.filter(|&it| self.listeners(it).is_some_and(Listeners::join));
        self.maps.accounts.set(slot, field!(Account, head.loop_slot), first.unwrap_or(slot));
        if head.listens() {
            self.listeners(first.unwrap_or(slot))?.begin();
        }
        Some(slot)
    }

    /// Takes back the account, if any, of a thread that is no longer followed.
    pub fn close_account(&mut self, slot: u32) -> Option<()> {
        let head = (slot != 0).then(|| self.take_account(slot).0)?;
        let listeners = self.listeners(head.loop_slot)?;
        let mut ended = Head { state: State::Ended, stretch: Zeroable::zeroed(), ..head };
        (ended.certainty, ended.is_listener) = (Certainty::None, 0);
        self.maps.accounts.set(slot, field!(Account, head), ended);
        if head.is_listener != 0 {
            listeners.stop(slot);
        }
        if listeners.leave() {
            self.unlist(head.loop_slot);
        }
        Some(())
    }

    /// Whether a probe has changed an account since it was opened.
    pub fn has_edges(&self, account: u32) -> bool {
        self.maps.accounts.get(account, field!(Account, sequence)) != 0
    }

    /// Frees the accounts that threads have left in loops which go on.
    pub fn release_accounts(&mut self, in_use: impl FnOnce() -> BTreeSet<u32>) {
        let in_use = std::cell::LazyCell::new(in_use);
        let mut unused = Vec::new();
        for (&first, others) in &self.others {
            // The loop may be in the stretch of a thread that is gone.
            let last = self.listeners(first).map(Listeners::last);
            let accounts =
                others.accounts.iter().filter(|&&it| !in_use.contains(&it) && Some(it) != last);
            unused.extend(accounts.map(|&slot| (first, slot)));
        }
        for (first, slot) in unused {
            let (head, stretches) = self.take_account(slot);
            self.others.entry(first).and_modify(|others| {
                others.accounts.remove(&slot);
                add_counts(&mut others.departed.0, &head.totals);
                others.departed.1.add(&stretches);
            });
            self.release_account(slot);
        }
    }

    fn unlist(&mut self, slot: u32) {
        let head = self.maps.accounts.get(slot, field!(Account, head));
        let key = [head.pid, head.site.fd];
        if self.waited_on.get(&key, 0).is_ok_and(|first| first == slot) {
            // A probe may have removed it meanwhile.
            let _ = self.waited_on.remove(&key);
        }
    }

    fn release_account(&mut self, slot: u32) {
        self.maps.own_stretches.write(slot, Zeroable::zeroed());
        self.maps.accounts.write(slot, Zeroable::zeroed());
        self.free.offer(slot);
    }
}
