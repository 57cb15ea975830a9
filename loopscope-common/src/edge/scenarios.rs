//! The state machine, driven by scripts of one thread's edges.

use bytemuck::Zeroable;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::account::{Account, Off, OwnStretches, Phase, Stretch};
use crate::call::{EINTR, Site, Wait, WaitKind};
use crate::edge::listeners::Listeners;
use crate::edge::{Edge, Edge::*, Sink};
use crate::histogram::{BUCKETS, index, lower_bound};
use crate::own_wait::{OwnWait, WaitRole, WaitRole::*};
use crate::thread::{Rules, Thread};

const BLOCK: Edge = WaitEntered { can_block: true };
const PEEK: Edge = WaitEntered { can_block: false };
const EVENT: Edge = WaitLeft { result: 1 };
const SLEEP: Edge = SwitchedOut(Off::Wait);
const RUN: Edge = SwitchedIn { sibling_ns: 0 };
const WAKE: Edge = Woken(Off::Preempted);

#[derive(Default)]
struct Seen {
    stretches: Vec<(u64, Stretch)>,
    iterations: Vec<Vec<Phase>>,
}

impl Sink for Seen {
    fn listeners(&self, _: u32) -> Option<Listeners<'_>> {
        None
    }

    fn stretch_of(&self, _: u32) -> Option<&Stretch> {
        None
    }

    fn wants_iterations(&self) -> bool {
        true
    }

    fn stretch_ended(&mut self, account: &Account, now: u64) {
        self.stretches.push((now - account.head.stretch.began, account.head.stretch));
    }

    fn iteration_ended(&mut self, account: &Account, _: u64) {
        let spans = &account.iteration.spans[..account.iteration.len as usize];
        self.iterations.push(spans.iter().map(|span| span.phase).collect());
    }
}

/// Each step is a time and an edge.
fn play_with(flags: u32, script: impl IntoIterator<Item = (u64, Edge)>) -> (Account, Seen) {
    let (mut account, mut seen) = (Account::zeroed(), Seen::default());
    for (now, edge) in script {
        let thread = Thread { rules: Rules { flags, ..Rules::zeroed() }, ..Thread::zeroed() };
        account.step(&thread, edge, now, &mut seen);
    }
    (account, seen)
}

fn play(script: &[(u64, Edge)]) -> (Account, Seen) {
    play_with(0, script.iter().copied())
}

fn lengths(seen: &Seen) -> Vec<u64> {
    seen.stretches.iter().map(|&(ns, _)| ns).collect()
}

#[test]
fn a_zero_timeout_ends_a_stretch_but_is_busy() {
    let (account, seen) = play(&[(10, BLOCK), (20, EVENT), (50, PEEK), (55, EVENT), (70, BLOCK)]);
    assert_eq!((account.head.totals.wait_ns, lengths(&seen)), (10, vec![30, 20]));
}

#[test]
fn waiting_for_a_cpu_is_poll_wait_and_also_a_stretch() {
    let (account, seen) =
        play(&[(10, BLOCK), (11, SLEEP), (20, WAKE), (90, RUN), (91, EVENT), (95, BLOCK)]);
    assert_eq!((account.head.totals.wait_ns, lengths(&seen)), (81, vec![75]));
    assert_eq!(seen.stretches[0].1.off_ns[Off::Preempted as usize], 70);
}

#[test]
fn a_stop_in_the_wait_is_poll_wait_and_also_a_stretch() {
    let broken = WaitLeft { result: -EINTR };
    let (account, seen) =
        play(&[(10, BLOCK), (20, broken), (21, SwitchedOut(Off::Stopped)), (90, RUN), (92, BLOCK)]);
    assert_eq!((account.head.totals.wait_ns, lengths(&seen)), (79, vec![72]));
    assert_eq!(seen.stretches[0].1.off_ns[Off::Stopped as usize], 69);
}

#[test]
fn time_that_a_hypervisor_took_is_preempted() {
    let (_, seen) = play(&[
        (10, BLOCK),
        (20, EVENT),
        (120, Stolen(95)),
        (121, PEEK),
        (130, Stolen(50)),
        (131, BLOCK),
    ]);
    let preempted =
        seen.stretches.iter().map(|(_, stretch)| stretch.off_ns[Off::Preempted as usize]);
    assert_eq!(preempted.collect::<Vec<_>>(), [95, 9]);
}

#[test]
fn a_wait_for_a_cpu_ends_when_the_thread_is_found_running() {
    let preempted = SwitchedOut(Off::Preempted);
    let (_, seen) =
        play(&[(10, BLOCK), (20, EVENT), (30, preempted), (34, FoundRunning), (120, BLOCK)]);
    let (_, stretch) = seen.stretches[0];
    assert_eq!(stretch.off_ns[Off::Preempted as usize], 4);
    assert!(stretch.has(Stretch::LATE_SWITCH));
}

#[test]
fn a_stretchs_own_length_keeps_its_sleeps_and_drops_the_time_it_was_kept_waiting() {
    let (_, seen) = play(&[
        (10, BLOCK),
        (11, SLEEP),
        (20, WAKE),
        (50, RUN),
        (51, EVENT),
        (60, SwitchedOut(Off::Io)),
        (100, WAKE),
        (200, RUN),
        (205, SwitchedOut(Off::Throttled)),
        (400, RUN),
        (402, SwitchedOut(Off::Stopped)),
        (500, RUN),
        (503, PEEK),
        (510, BLOCK),
    ]);
    let mut own = OwnStretches::zeroed();
    seen.stretches.iter().for_each(|(ns, stretch)| own.add(stretch, stretch.began + ns));
    assert_eq!(lengths(&seen), [483, 7]);
    assert_eq!((own.longest_ns, own.lengths.0[0].count, own.lengths.0[0].sum_ns), (60, 2, 67));
}

#[test]
fn start_up_is_a_stretch_only_where_a_loop_is_expected() {
    let script = [(10, Started), (90, BLOCK)];
    assert_eq!(lengths(&play_with(Rules::EXPECTS_LOOP, script).1), [80]);
    assert_eq!(lengths(&play_with(0, script).1), []);
}

#[test]
fn start_up_ends_where_the_first_timers_run() {
    let script = [(10, Started), (50, PhaseEntered(Phase::Timers)), (90, BLOCK)];
    let stretches = play_with(Rules::EXPECTS_LOOP, script).1.stretches;
    let found: Vec<_> = stretches.iter().map(|(ns, it)| (*ns, it.has(Stretch::STARTUP))).collect();
    assert_eq!(found, [(40, true), (40, false)]);
}

#[test]
fn iterations_are_cut_at_the_top_of_the_loop_in_both_orders() {
    use Phase::*;
    let cut = |flags, phases: &[Phase]| {
        let script = (1..).zip(phases).map(|(now, &phase)| (now, PhaseEntered(phase)));
        play_with(flags, script).1.iterations
    };
    let old = [Outside, Timers, Idle, Poll, Check, Closing, Timers, Poll, Check, Outside];
    assert_eq!(cut(Rules::TIMERS_FIRST, &old), [&old[1..6], &old[6..9]]);
    let new = [
        Outside, Timers, Idle, Poll, Pending, Check, Timers, Pending, Poll, Check, Timers, Outside,
    ];
    assert_eq!(cut(0, &new), [&new[1..7], &new[7..11]]);
}

#[test]
fn the_scheduler_and_a_marker_give_the_stretches_that_the_calls_give() {
    let mark = Polled { passes: 1, within_ns: 0 };
    let full = play(&[
        (10, BLOCK),
        (10, SLEEP),
        (20, WAKE),
        (22, RUN),
        (22, EVENT),
        (50, PEEK),
        (70, BLOCK),
    ]);
    let light = play(&[
        (10, FellAsleep),
        (10, SLEEP),
        (20, WAKE),
        (22, RUN),
        (22, CameBack),
        (50, mark),
        (70, FellAsleep),
    ]);
    assert_eq!((lengths(&light.1), light.0.head.totals.wait_ns), (vec![30, 20], 12));
    assert_eq!((lengths(&full.1), full.0.head.totals.wait_ns), (vec![30, 20], 12));
}

#[test]
fn counted_passes_are_spread_over_the_time_since_the_last_look() {
    let (account, seen) =
        play(&[(10, FellAsleep), (20, CameBack), (220, Polled { passes: 3, within_ns: 8 })]);
    assert_eq!((lengths(&seen), account.head.stretch.began), (vec![194], 218));
    assert_eq!((account.stretches.0[0].count, account.stretches.0[0].sum_ns), (3, 198));
}

fn roles(waits: &[(WaitKind, u32, u64, bool)]) -> Vec<WaitRole> {
    let mut own = OwnWait::zeroed();
    let judge = |&(kind, fd, sp, can_block)| {
        own.classify(
            &Wait { site: Site { kind, fd, sp }, can_block, nfds: 2 },
            &Rules::zeroed(),
            false,
        )
    };
    waits.iter().map(judge).collect()
}

#[test]
fn a_deeper_wait_is_nested_even_on_the_same_fd() {
    let (own, script) = ((WaitKind::Epoll, 3, 9000, true), (WaitKind::Epoll, 3, 7000, false));
    let found = roles(&[&[own, own][..], &[script; 20], &[own]].concat());
    assert_eq!(found, [&[New, Own][..], &[Nested; 20], &[Own]].concat());
}

#[test]
fn a_poll_made_once_gives_way_to_the_real_loop() {
    let (once, real) = ((WaitKind::Poll, 0, 9000, false), (WaitKind::Epoll, 3, 5000, true));
    assert_eq!(roles(&[once, real, real]), [New, New, Own]);
    let deeper = (WaitKind::Poll, 0, 5000, true);
    assert_eq!(roles(&[&[once][..], &[deeper; 9]].concat())[8..], [New, Own]);
}

fn any_edge() -> impl Strategy<Value = Edge> {
    prop_oneof![
        any::<bool>().prop_map(|can_block| WaitEntered { can_block }),
        (-5..5i64).prop_map(|result| WaitLeft { result }),
        prop::sample::select(&Phase::ALL[..]).prop_map(PhaseEntered),
        prop::sample::select(&Off::ALL[1..]).prop_map(SwitchedOut),
        Just(WAKE),
        Just(RUN),
        Just(Replaced),
        Just(FellAsleep),
        Just(CameBack),
        Just(Polled { passes: 1, within_ns: 0 }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_edges_account_for_all_of_the_time(steps in prop::collection::vec((0..1000u64, any_edge()), 0..80)) {
        let mut now = 1;
        let timed = steps.iter().map(|&(gap, edge)| {
            now += gap;
            (now, edge)
        });
        let (mut account, seen) = play_with(0, [(1, BLOCK)].into_iter().chain(timed));
        account.head.advance_to(now, &Rules::zeroed());
        let totals = account.head.totals;
        prop_assert_eq!(totals.wait_ns + totals.phase_ns.iter().sum::<u64>(), now - 1);
        prop_assert!(lengths(&seen).iter().sum::<u64>() < now);
        for (ns, stretch) in seen.stretches {
            prop_assert!(stretch.off_ns.iter().sum::<u64>() <= ns);
        }
    }

    #[test]
    fn a_duration_lies_within_its_bucket(ns in any::<u64>(), shift in 0..64u32) {
        let (ns, bucket) = (ns >> shift, index(ns >> shift));
        prop_assert!(lower_bound(bucket) <= ns && (bucket == BUCKETS - 1 || ns < lower_bound(bucket + 1)));
    }
}
