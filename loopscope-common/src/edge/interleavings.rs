//! Threads that share a loop, each as if on a CPU of its own. One runs at a time, and before every
//! access to what they share a seeded choice says which goes on. Time passes with each choice.

use std::cell::{RefCell, UnsafeCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use bytemuck::Zeroable;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::account::{Account, Off, Stretch};
use crate::edge::listeners::Listeners;
use crate::edge::{Edge, Edge::*, Sink};
use crate::thread::Thread;

/// Longer than all the steps of a test together.
const PAUSE_NS: u64 = 1_000_000;

struct Machine {
    turn: Mutex<Turn>,
    changed: Condvar,
    accounts: Vec<UnsafeCell<Account>>,
}

// SAFETY: only the thread whose turn it is touches the accounts.
unsafe impl Sync for Machine {}

#[derive(Default)]
struct Turn {
    now: u64,
    running: usize,
    /// The threads that have steps left in this round.
    ready: Vec<usize>,
    choices: Vec<usize>,
    booked: Vec<Range<u64>>,
}

thread_local! {
    static CPU: RefCell<Option<Cpu>> = const { RefCell::new(None) };
}

#[derive(Clone)]
struct Cpu(Arc<Machine>, usize);

pub fn let_another_cpu_run() {
    if let Some(cpu) = CPU.with_borrow(Clone::clone) {
        cpu.0.choose();
        cpu.await_turn();
    }
}

impl Machine {
    fn turn(&self) -> MutexGuard<'_, Turn> {
        self.turn.lock().unwrap()
    }

    fn choose(&self) {
        let mut turn = self.turn();
        turn.now += 1;
        let choice = turn.choices[turn.now as usize % turn.choices.len()];
        turn.running = choice.checked_rem(turn.ready.len()).map_or(0, |at| turn.ready[at]);
        self.changed.notify_all();
    }

    /// Runs each thread through its edges.
    fn round(self: &Arc<Self>, scripts: impl Fn(usize) -> Vec<Edge>) {
        self.turn().ready = (0..self.accounts.len()).collect();
        self.choose();
        std::thread::scope(|scope| {
            for slot in 0..self.accounts.len() {
                let (cpu, edges) = (Cpu(self.clone(), slot), scripts(slot));
                scope.spawn(move || cpu.run(&edges));
            }
        });
    }
}

impl Cpu {
    fn await_turn(&self) {
        drop(self.0.changed.wait_while(self.0.turn(), |turn| turn.running != self.1));
    }

    fn run(mut self, edges: &[Edge]) {
        CPU.set(Some(self.clone()));
        self.await_turn();
        for &edge in edges {
            let (now, account) = (self.0.turn().now, self.0.accounts[self.1].get());
            // SAFETY: no other thread writes this account, and none runs while this one does.
            unsafe { &mut *account }.step(&Thread::zeroed(), edge, now, &mut self);
            let_another_cpu_run();
        }
        self.0.turn().ready.retain(|&slot| slot != self.1);
        self.0.choose();
    }
}

impl Sink for Cpu {
    fn listeners(&self, loop_slot: u32) -> Option<Listeners<'_>> {
        let account = self.0.accounts[loop_slot as usize].get();
        // SAFETY: the machine outlives its threads, and nothing else changes the words.
        Some(unsafe { Listeners::at(&raw mut (*account).listeners) })
    }

    fn stretch_of(&self, slot: u32) -> Option<&Stretch> {
        let_another_cpu_run();
        // SAFETY: it is copied before another thread runs.
        Some(unsafe { &(*self.0.accounts[slot as usize].get()).head.stretch })
    }

    fn wants_iterations(&self) -> bool {
        false
    }

    fn stretch_ended(&mut self, account: &Account, now: u64) {
        self.0.turn().booked.push(account.head.stretch.began..now);
    }

    fn iteration_ended(&mut self, _: &Account, _: u64) {}
}

const BLOCK: Edge = WaitEntered { can_block: true };
const EVENT: Edge = WaitLeft { result: 1 };

/// The ways to leave a wait and come back to it, as the probes of each level report them.
fn pass(kind: usize) -> Vec<Edge> {
    let [sleep, run] = [SwitchedOut(Off::Wait), SwitchedIn { sibling_ns: 0 }];
    let wake = Woken(Off::Preempted);
    match kind % 5 {
        0 => vec![EVENT, BLOCK],
        1 => vec![sleep, wake, run, EVENT, BLOCK],
        2 => vec![EVENT, WaitEntered { can_block: false }, EVENT, BLOCK],
        3 => vec![sleep, wake, run, CameBack, Polled { passes: 1, within_ns: 0 }, FellAsleep],
        _ => {
            vec![SwitchedOut(Off::Preempted), run, sleep, wake, run, sleep, wake, run, EVENT, BLOCK]
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    /// In each round all threads make passes, and then some or all stay out of their waits for a
    /// pause.
    #[test]
    fn a_pause_is_one_stretch_if_no_thread_waits_and_none_otherwise(
        threads in 2..5usize,
        choices in prop::collection::vec(0..12usize, 100..300),
        rounds in prop::collection::vec((prop::option::of(0..2usize), any::<u8>()), 1..4),
    ) {
        let account = |slot| {
            let mut account = Account::zeroed();
            account.head.slot = slot as u32;
            UnsafeCell::new(account)
        };
        let turn = Mutex::new(Turn { now: 1, choices, ..Turn::default() });
        let accounts = (0..threads).map(account).collect();
        let machine = Arc::new(Machine { turn, changed: Condvar::new(), accounts });
        let has_no_listener = || Cpu(machine.clone(), 0).listeners(0).unwrap().listening().has_no_listener();
        machine.round(|_| vec![BLOCK]);
        let mut pauses = Vec::new();
        for (waiting, kinds) in rounds {
            let is_out = |slot| Some(slot) != waiting;
            machine.round(|slot| {
                let passes = (0..3).flat_map(|n| pass(usize::from(kinds) + slot + 3 * n));
                passes.chain(is_out(slot).then_some(EVENT)).collect()
            });
            prop_assert_eq!(has_no_listener(), waiting.is_none());
            let began = machine.turn().now;
            machine.turn().now += PAUSE_NS;
            pauses.extend(waiting.is_none().then_some(began..began + PAUSE_NS));
            machine.round(|slot| is_out(slot).then_some(BLOCK).into_iter().collect());
            prop_assert!(!has_no_listener());
        }

        let Turn { now, booked, .. } = &*machine.turn();
        prop_assert!(booked.iter().all(|it| 0 < it.start && it.end <= *now));
        let distinct: BTreeSet<_> = booked.iter().map(|it| it.start).collect();
        prop_assert_eq!(distinct.len(), booked.len(), "a stretch is booked twice");
        let long: Vec<_> = booked.iter().filter(|it| it.end.saturating_sub(it.start) >= PAUSE_NS).collect();
        prop_assert_eq!(long.len(), pauses.len(), "{:?} for {:?}", long, pauses);
        for (stretch, pause) in long.into_iter().zip(pauses) {
            prop_assert!(stretch.start <= pause.start && pause.end <= stretch.end);
            prop_assert!(stretch.end - stretch.start < 2 * PAUSE_NS);
        }
    }
}
