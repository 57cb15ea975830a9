//! Passes edges to the state machine, and sends the agent the messages that result. A full ring
//! drops the message and counts it; nothing ever waits.

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use loopscope_common::account::{Account, Stretch};
use loopscope_common::edge::listeners::Listeners;
use loopscope_common::edge::{Edge, Sink};
use loopscope_common::thread::Thread;
use loopscope_common::wire::{IterationEnded, StallEnded, Tag};

use crate::maps::{self, EVENTS, config, count};

/// The agent reads the rings every few milliseconds, and waking it would cost the target.
pub const NO_WAKEUP: u64 = BPF_RB_NO_WAKEUP as u64;

pub struct Ring;

impl Sink for Ring {
    #[inline(always)]
    fn listeners(&self, loop_slot: u32) -> Option<Listeners<'_>> {
        maps::listeners(loop_slot)
    }

    #[inline(always)]
    fn stretch_of(&self, slot: u32) -> Option<&Stretch> {
        Some(&maps::account(slot)?.head.stretch)
    }

    #[inline(always)]
    fn wants_iterations(&self) -> bool {
        config!(iterations) != 0
    }

    #[inline(always)]
    fn stretch_ended(&mut self, account: &Account, now: u64) {
        if let Some(own) = maps::own_stretches(account.head.slot) {
            own.add(&account.head.stretch, now);
        }
        if now.saturating_sub(account.head.stretch.began) >= config!(threshold_ns) {
            send_stall(account, now);
        }
    }

    #[inline(always)]
    fn iteration_ended(&mut self, account: &Account, now: u64) {
        send_iteration(account, now);
    }
}

#[inline(always)]
fn send_stall(account: &Account, ended: u64) {
    let head = &account.head;
    if let Some(mut entry) = EVENTS.reserve::<StallEnded>(0) {
        entry.write(StallEnded {
            tag: Tag::Stall,
            loop_slot: head.loop_slot,
            ended,
            stretch: head.stretch,
        });
        entry.submit(NO_WAKEUP);
    } else if let Some(shared) = maps::shared() {
        count(&mut shared.lost_events);
    }
}

#[inline(always)]
fn send_iteration(account: &Account, ended: u64) {
    // The last quarter of the ring is kept for stalls.
    let has_room =
        EVENTS.query(BPF_RB_AVAIL_DATA.into()) < EVENTS.query(BPF_RB_RING_SIZE.into()) / 4 * 3;
    if has_room && let Some(mut entry) = EVENTS.reserve::<IterationEnded>(0) {
        let (loop_slot, iteration) = (account.head.loop_slot, account.iteration);
        entry.write(IterationEnded { tag: Tag::Iteration, loop_slot, ended, iteration });
        entry.submit(NO_WAKEUP);
    } else if let Some(shared) = maps::shared() {
        count(&mut shared.lost_iterations);
    }
}

#[inline(always)]
pub fn wake_agent() {
    // If the ring is full, the agent is about to read it anyway.
    let _ = EVENTS.output::<Tag>(Tag::WakeAgent, BPF_RB_FORCE_WAKEUP.into());
}

/// Passes an edge to the thread's loop, if it has one.
#[inline(always)]
pub fn step(thread: &Thread, edge: Edge, now: u64) {
    if let Some(account) = maps::account(thread.account) {
        account.step(thread, edge, now, &mut Ring);
    }
}
