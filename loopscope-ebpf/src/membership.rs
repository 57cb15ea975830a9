//! Which loop a thread serves. Threads that wait on one fd find each other in `WAITED_ON`.

use aya_ebpf::bindings::BPF_NOEXIST;
use loopscope_common::account::{Account, State};
use loopscope_common::call::Site;
use loopscope_common::edge::Edge;
use loopscope_common::thread::Thread;

use crate::maps::{self, WAITED_ON};
use crate::report::Ring;

/// Gives the thread an account for a new own wait: in the loop of the threads that wait on the same
/// fd, or else in a loop of its own, for which it keeps the account that it had.
#[inline(always)]
pub fn join(thread: &mut Thread, site: &Site, now: u64) -> Option<()> {
    let key = [thread.pid, site.fd];
    if let Some(had) = maps::account(thread.account) {
        had.step(thread, Edge::Replaced, now, &mut Ring);
        if site.kind.has_fd() && maps::waited_on(key) == Some(had.head.loop_slot) {
            return Some(());
        }
        let was_last = leave(had);
        if was_last && had.head.loop_slot == had.head.slot {
            maps::listeners(had.head.slot)?.open(had.head.slot);
        } else {
            if was_last {
                had.step(thread, Edge::FoundClosed, now, &mut Ring);
            }
            thread.account = 0;
        }
    }
    let mine = match maps::account(thread.account) {
        Some(mine) => mine,
        None => maps::new_account(thread, None, now)?,
    };
    // The next thread on this fd checks the site, so it is set before the entry is made.
    mine.head.site = *site;
    if !site.kind.has_fd() || WAITED_ON.insert(key, mine.head.slot, BPF_NOEXIST.into()).is_ok() {
        return Some(());
    }
    let Some(first) = maps::waited_on(key).filter(|&first| is_joined(first, thread.pid, site))
    else {
        // Without the entry, the next thread on this fd shows as a loop of its own.
        return WAITED_ON.insert(key, mine.head.slot, 0).ok();
    };
    (mine.head.state, mine.head.stretch.began, thread.account) = (State::Ended, 0, 0);
    if maps::new_account(thread, Some(first), now).is_none() {
        maps::listeners(first)?.leave();
    }
    Some(())
}

/// Becomes a member of a loop, unless its entry was out of date.
#[inline(always)]
fn is_joined(first: u32, pid: u32, site: &Site) -> bool {
    maps::account(first).is_some_and(|it| it.head.pid == pid && it.head.site.same_object(site))
        && maps::listeners(first).is_some_and(|listeners| listeners.join())
}

/// Removes an account's thread from its loop, and tells whether it was the last. If not, the account
/// stays as it is: its stretch may be the loop's current one.
#[inline(always)]
pub fn leave(account: &mut Account) -> bool {
    let Some(listeners) = maps::listeners(account.head.loop_slot) else { return true };
    let was_last = listeners.leave();
    if was_last {
        remove_from_waited_on(account);
        return true;
    }
    account.head.holder = 0;
    if core::mem::take(&mut account.head.is_listener) != 0 {
        listeners.stop(account.head.slot);
    }
    false
}

/// The next wait on the account's fd begins another loop.
#[inline(always)]
pub fn remove_from_waited_on(account: &Account) {
    let key = [account.head.pid, account.head.site.fd];
    if maps::waited_on(key) == Some(account.head.loop_slot) {
        let _ = WAITED_ON.remove(key);
    }
}
