//! Loops, put together from the accounts of their threads. A loop is known by the slot of the
//! account that stands for it.

use std::collections::BTreeSet;

use bytemuck::Zeroable;
use loopscope_common::account::{Account, Head, OwnStretches, Phase, State, Totals};
use loopscope_common::histogram::{Histogram, lower_bound};
use loopscope_common::listeners::Listeners;
use loopscope_common::own_wait::Certainty;

use super::slots::field;
use super::{ONLY_IF_NEW, Probes};

/// The stretches that have ended. The longest of each kind is that since the last reading.
#[derive(Clone, Copy, Zeroable)]
pub struct Stretches {
    pub lengths: Histogram,
    pub longest_ns: u64,
    /// Zeros, unless they were asked for.
    pub own: OwnStretches,
}

/// The other threads of a loop that has had more than one.
pub(super) struct Others {
    accounts: BTreeSet<u32>,
    /// What those have added that are gone.
    departed: Box<(Totals, Stretches)>,
}

impl Stretches {
    /// Forgets those that `admits` refuses for their length.
    pub fn keep(&mut self, mut admits: impl FnMut(u64) -> bool) {
        let own = (&mut self.own.lengths, &mut self.own.longest_ns);
        for (lengths, longest_ns) in [(&mut self.lengths, &mut self.longest_ns), own] {
            let used = lengths.0.iter_mut().enumerate().rev().filter(|(_, it)| it.count > 0);
            let refused = used.take_while(|(at, _)| !admits(lower_bound(*at)));
            refused.for_each(|(_, bucket)| *bucket = Zeroable::zeroed());
            *longest_ns = Some(*longest_ns).filter(|&ns| admits(ns)).unwrap_or(0);
        }
    }

    fn add(&mut self, more: &Self) {
        self.lengths.merge(&more.lengths);
        self.own.lengths.merge(&more.own.lengths);
        self.longest_ns = self.longest_ns.max(more.longest_ns);
        self.own.longest_ns = self.own.longest_ns.max(more.own.longest_ns);
    }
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

impl Probes {
    /// The loops that have begun since the last call.
    pub fn new_loops(&mut self) -> Vec<u32> {
        let mut loops = Vec::new();
        while let Some(slot) = (self.accounts)
            .next_taken(|slots, slot| slots.get(slot, field!(Account, head.state)) != State::Free)
        {
            match self.loop_of(slot) {
                first if first == slot => loops.push(slot),
                first => {
                    let none = || Others {
                        accounts: BTreeSet::new(),
                        departed: Box::new(Zeroable::zeroed()),
                    };
                    self.others.entry(first).or_insert_with(none).accounts.insert(slot);
                }
            }
        }
        loops
    }

    /// The loop of a thread's account; 0 for none.
    pub fn loop_of(&self, account: u32) -> u32 {
        self.accounts.slots.get(account, field!(Account, head.loop_slot))
    }

    /// Whether a loop is known to wait on this fd.
    pub fn has_loop_on(&self, pid: u32, fd: u32) -> bool {
        self.waited_on.get(&[pid, fd], 0).is_ok()
    }

    /// Whether some thread of the loop waits for events.
    pub fn is_listening(&self, slot: u32) -> bool {
        self.listeners(slot).is_some_and(|listeners| !listeners.listening().has_no_listener())
    }

    /// The loop as if it had one thread: the one whose stretch it is deaf in, if it is deaf.
    pub fn head(&self, slot: u32) -> Head {
        let head_of = |slot| {
            self.between_edges(slot, || self.accounts.slots.get(slot, field!(Account, head)))
        };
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
        let until = if head.state == State::Ended { head.booked } else { self.now() };
        let whole_ns = until.saturating_sub(first.created);
        let busy_ns = (totals.ended_busy_ns + head.stretch.busy_ns(until)).min(whole_ns);
        (totals.phase_ns[Phase::Unknown as usize], totals.wait_ns) = (busy_ns, whole_ns - busy_ns);
        (head.phase, head.has_phases) = (Phase::Unknown, 0);
        Head { slot, certainty, totals, created: first.created, booked: until, ..head }
    }

    /// The loop's head and its stretches. The longest of each kind starts afresh.
    pub fn take_reading(&mut self, slot: u32) -> (Head, Stretches) {
        let (head, mut stretches) = self.take_account(slot);
        let Some(others) = self.others.get(&slot) else { return (head, stretches) };
        others.accounts.iter().for_each(|&other| stretches.add(&self.take_account(other).1));
        stretches.add(&others.departed.1);
        self.others.entry(slot).and_modify(|others| {
            (others.departed.1.longest_ns, others.departed.1.own.longest_ns) = (0, 0);
        });
        (self.head(slot), stretches)
    }

    pub fn has_own_stretches(&self) -> bool {
        self.own_stretches.is_some()
    }

    fn take_account(&self, slot: u32) -> (Head, Stretches) {
        let (accounts, own) = (&self.accounts.slots, self.own_stretches.as_ref());
        let read = || (accounts.read(slot), own.map_or(Zeroable::zeroed(), |it| it.read(slot)));
        let (Account { head, stretches, longest_ns, .. }, own_stretches) =
            self.between_edges(slot, read);
        accounts.set(slot, field!(Account, longest_ns), 0);
        if let Some(own) = own {
            own.set(slot, field!(OwnStretches, longest_ns), 0);
        }
        (head, Stretches { lengths: stretches, longest_ns, own: own_stretches })
    }

    /// A probe that was preempted half way is not waited for: its fields are off by one edge at
    /// most, and the next read makes up for it.
    fn between_edges<T>(&self, slot: u32, read: impl Fn() -> T) -> T {
        let sequence = || self.accounts.slots.get(slot, field!(Account, sequence));
        for _ in 0..100 {
            let before = sequence();
            let copy = read();
            if before % 2 == 0 && before == sequence() {
                return copy;
            }
        }
        read()
    }

    fn listeners(&self, slot: u32) -> Option<Listeners<'_>> {
        let words = self.accounts.slots.pointer(slot, field!(Account, listeners))?;
        // SAFETY: the words lie in the mapping, which `self` keeps. They are overwritten only
        // through `&mut self`, once their loop has no member.
        Some(unsafe { Listeners::at(words) })
    }

    /// Makes an account for a thread that no probe has seen in its loop, and gives its slot. With
    /// `is_sure_of_fd` it shares the loop with the other threads on that fd.
    pub fn open_account(&mut self, mut head: Head, is_sure_of_fd: bool) -> Option<u32> {
        let (slot, key) = (self.accounts.claim()?, [head.pid, head.site.fd]);
        (head.slot, head.loop_slot, head.is_listener) = (slot, slot, head.listens().into());
        self.accounts.slots.set(slot, field!(Account, head), head);
        self.listeners(slot)?.open(slot);
        let is_taken = is_sure_of_fd
            && head.site.kind.has_fd()
            && self.waited_on.insert(key, slot, ONLY_IF_NEW).is_err();
        let first = is_taken.then(|| self.waited_on.get(&key, 0).ok()).flatten();
        let first = first.filter(|&it| self.listeners(it).is_some_and(Listeners::join));
        self.accounts.slots.set(slot, field!(Account, head.loop_slot), first.unwrap_or(slot));
        if head.listens() {
            self.listeners(first.unwrap_or(slot))?.begin();
        }
        Some(slot)
    }

    /// Takes back the account, if any, of a thread that is no longer followed.
    pub fn close_account(&mut self, slot: u32) -> Option<()> {
        let head = (slot != 0).then(|| self.take_account(slot).0)?;
        let listeners = self.listeners(head.loop_slot)?;
        let ended =
            Head { state: State::Ended, certainty: Certainty::None, is_listener: 0, ..head };
        self.accounts.slots.set(
            slot,
            field!(Account, head),
            Head { stretch: Zeroable::zeroed(), ..ended },
        );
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
        self.accounts.slots.get(account, field!(Account, sequence)) != 0
    }

    /// Frees the accounts that threads have left in loops which go on.
    pub fn release_accounts(&mut self, is_in_use: impl Fn(u32) -> bool) {
        let mut unused = Vec::new();
        for (&first, others) in &self.others {
            // The loop may be deaf in the stretch of a thread that is gone.
            let last = self.listeners(first).map(Listeners::last);
            let accounts = others.accounts.iter().filter(|&&it| !is_in_use(it) && Some(it) != last);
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

    /// Frees all accounts of a loop that no thread serves.
    pub fn release_loop(&mut self, slot: u32) {
        self.unlist(slot);
        let others = self.others.remove(&slot).into_iter().flat_map(|others| others.accounts);
        others.chain([slot]).for_each(|slot| self.release_account(slot));
    }

    fn unlist(&mut self, slot: u32) {
        let head = self.accounts.slots.get(slot, field!(Account, head));
        let key = [head.pid, head.site.fd];
        if self.waited_on.get(&key, 0).is_ok_and(|first| first == slot) {
            // A probe may have removed it meanwhile.
            let _ = self.waited_on.remove(&key);
        }
    }

    fn release_account(&mut self, slot: u32) {
        if let Some(own) = &self.own_stretches {
            own.write(slot, Zeroable::zeroed());
        }
        self.accounts.release(slot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_that_is_refused_leaves_no_sign() {
        const SECOND: u64 = 1_000_000_000;
        let mut stretches = Stretches { longest_ns: 86_400 * SECOND, ..Zeroable::zeroed() };
        [SECOND, 86_400 * SECOND].into_iter().for_each(|ns| stretches.lengths.add(ns));
        stretches.keep(|ns| ns <= 5 * SECOND);
        let sum_ns: u64 = stretches.lengths.0.iter().map(|bucket| bucket.sum_ns).sum();
        assert_eq!((sum_ns, stretches.longest_ns), (SECOND, 0));
    }
}
