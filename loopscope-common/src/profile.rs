//! Samples of a loop's busy time: which moments are taken, and what is copied of each.
//!
//! A thread that runs is sampled at ticks of a clock. One that sleeps inside a callback is sampled as
//! it leaves its CPU, and that sample stands for the sleep's measured length.

use bytemuck::{Pod, Zeroable};

use crate::cpu::Registers;
use crate::wire::{PAGE_SIZE, SavedFrame};

/// The chance with which every tick is sampled.
pub const CERTAIN: u32 = 1 << 16;
/// A sleep that was only sampled by chance counts up to this length. The agent sees the rest itself.
pub const LONG_SLEEP_NS: u64 = 10_000_000;
/// Sleeps are counted over this long, to choose how many of them are sampled.
const WINDOW_NS: u64 = 250_000_000;
/// In one window at the full rate, so many are sampled however short they are.
const SHORT_SLEEPS: u64 = 8;

pub const SCRIPT_BYTES: usize = 144 * size_of::<SavedFrame>();
pub const STACK_PAGES: usize = 5;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ProfileHead {
    pub thread: u32,
    pub loop_slot: u32,
    /// The time that a sample of a running thread stands for; 0 for one that falls asleep.
    pub weight_ns: u64,
    /// `Sampling::sampled_sleep_ns` before this sample.
    pub sampled_sleep_ns: u64,
    /// The address of the first byte of the stack's copy.
    pub stack_base: u64,
    /// Whether the frames are `LinkedFrame`s, and not `SavedFrame`s; and their size together.
    pub is_linked: u32,
    pub frames_bytes: u32,
    pub registers: Registers,
}

/// It is sent cut off after the last page.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct ProfileSample {
    pub head: ProfileHead,
    /// The frames, and right after them the top of the stack.
    pub bytes: [u8; SCRIPT_BYTES + STACK_PAGES * PAGE_SIZE],
}

/// The start of one frame of an interpreter that keeps its frames in a linked list.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LinkedFrame {
    pub address: u64,
    pub words: [u64; 14],
}

/// The way to one thread's list of frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub struct FrameList {
    /// The address of the pointer to the innermost frame; 0 if there is no list.
    pub first: u64,
    /// If not 0, that pointer leads to a struct, and the real one is at this offset in it, less one.
    pub holder: u32,
    /// The offset in a frame of the pointer to its caller.
    pub caller: u32,
}

/// How one thread is sampled.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Sampling {
    /// The agent writes these two. The chance is out of `CERTAIN`, for each tick.
    pub frames: FrameList,
    pub chance: u32,
    /// For how many sleeps the current one stands; 0 if it was not sampled.
    odds: u32,
    /// 0 unless the thread is asleep inside a callback.
    asleep_since: u64,
    window_began: u64,
    /// In the current window, and in the one before.
    sleeps: [u64; 2],
    slept_ns: [u64; 2],
    sampled_ns: u64,
}

impl Sampling {
    /// Counts a sleep inside a callback, and gives one in how many such are to be sampled: about as
    /// many as the clock would take in the time that they last.
    #[inline(always)]
    pub fn fall_asleep(&mut self, period_ns: u64, now: u64) -> u32 {
        let age_ns = now.wrapping_sub(self.window_began);
        if age_ns >= WINDOW_NS {
            let is_next = u64::from(age_ns < 2 * WINDOW_NS);
            self.sleeps = [0, self.sleeps[0].wrapping_mul(is_next)];
            self.slept_ns = [0, self.slept_ns[0].wrapping_mul(is_next)];
            self.window_began = now;
        }
        (self.asleep_since, self.odds) = (now, 0);
        self.sleeps[0] = self.sleeps[0].wrapping_add(1);
        let ticks = self.slept_ns[0].max(self.slept_ns[1]).checked_div(period_ns).unwrap_or(0);
        let wanted = ticks.wrapping_add(SHORT_SLEEPS).wrapping_mul(self.chance.into());
        let wanted = (wanted / CERTAIN as u64).wrapping_add(1);
        let sleeps = self.sleeps[0].max(self.sleeps[1]);
        (sleeps.wrapping_sub(1).checked_div(wanted).unwrap_or(0) as u32).wrapping_add(1)
    }

    #[inline(always)]
    pub fn note_sampled(&mut self, odds: u32) {
        self.odds = odds;
    }

    #[inline(always)]
    pub fn wake(&mut self, at: u64) {
        if self.asleep_since != 0 {
            self.slept_ns[0] = self.slept_ns[0].wrapping_add(at.saturating_sub(self.asleep_since));
            self.sampled_ns = self.sampled_sleep_ns(at);
            (self.asleep_since, self.odds) = (0, 0);
        }
    }

    /// The time that all its samples of sleeps stand for. What this grows by belongs to the last.
    #[inline(always)]
    pub fn sampled_sleep_ns(&self, now: u64) -> u64 {
        let ns = now.saturating_sub(self.asleep_since);
        let ns = if self.covers_whole_sleep() { ns } else { ns.min(LONG_SLEEP_NS) };
        self.sampled_ns.wrapping_add(ns.wrapping_mul(self.odds.into()))
    }

    /// Whether the current sleep counts in that however long it lasts.
    #[inline(always)]
    pub fn covers_whole_sleep(&self) -> bool {
        self.odds == 1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::CLOCK_PERIOD_NS;

    /// Sleeps of these lengths in turn for 20 s, each followed by 20 µs of work. Gives the estimate
    /// and the truth for each length, and the number of samples.
    fn play(lengths: [u64; 2]) -> ([u64; 2], [u64; 2], u64) {
        let mut sampling = Sampling { chance: CERTAIN, ..Sampling::zeroed() };
        let (mut estimate, mut truth, mut samples) = ([0; 2], [0; 2], 0);
        let (mut now, mut dice) = (1_000_000_000, 1_u64);
        for turn in (0..2).cycle() {
            let (odds, before) = (sampling.fall_asleep(CLOCK_PERIOD_NS, now), sampling.sampled_ns);
            dice = dice.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            if ((dice >> 33) as u32).is_multiple_of(odds) {
                sampling.note_sampled(odds);
                samples += 1;
            }
            sampling.wake(now + lengths[turn]);
            estimate[turn] += sampling.sampled_ns - before;
            truth[turn] += lengths[turn];
            now += lengths[turn] + 20_000;
            if now > 21_000_000_000 {
                break;
            }
        }
        (estimate, truth, samples)
    }

    #[test]
    fn few_sleeps_are_all_sampled_and_timed() {
        let (estimate, truth, _) = play([3_000_000, 400_000_000]);
        assert_eq!(estimate, truth);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 16,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn many_sleeps_are_estimated_from_few(short in 10_000..200_000_u64, long in 200_000..3_000_000_u64) {
            let (estimate, truth, samples) = play([short, long]);
            prop_assert!(samples < 20 * 250, "{samples} samples");
            for (estimate, truth) in estimate.into_iter().zip(truth) {
                prop_assert!(estimate.abs_diff(truth) < truth / 10, "{estimate} for {truth}");
            }
        }
    }
}
