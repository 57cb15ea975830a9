//! A backend whose threads do what a script says. Their accounts are kept by the probes' own state machine.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use bytemuck::Zeroable;
use loopscope_common::account::{Account, Head, Off, Stretch};
use loopscope_common::activity::Activity;
use loopscope_common::call::{Site, WaitKind};
use loopscope_common::cpu::Registers;
use loopscope_common::edge::listeners::Listeners;
use loopscope_common::edge::{self, Edge};
use loopscope_common::own_wait::{Certainty, OwnWait};
use loopscope_common::profile::Sampling;
use loopscope_common::thread::{Life, Rules, Thread};
use loopscope_common::wire::{Hits, StallEnded, Tag};

use super::MS;
use crate::probe::first_state::{self, Arrival};
use crate::probe::hazards::Hazard;
use crate::probe::prices::Prices;
use crate::probe::*;
use crate::process::kernel::{Kernel, Task};
use crate::process::sockets::Connection;
use crate::process::{Elf, Handle};
use crate::record::{Detail, Pid, Tid};

pub const START: u64 = 1000 * MS;
const THRESHOLD_NS: u64 = 50 * MS;
const WAIT: Site = Site { kind: WaitKind::Epoll, fd: 3, sp: 0x1000 };
/// No real thread has an id above this.
const PID_LIMIT: u32 = 1 << 22;

#[derive(Default)]
pub struct World {
    /// The Records, and what the tracer has done to the probes.
    pub log: Vec<String>,
    now: u64,
    pid: Pid,
    is_main_running: bool,
    /// The next try at following it fails, after the probes have counted its futile reads.
    is_main_moving: bool,
    replaced: Option<u32>,
    /// Both by their slot. The lowest that is free is used next.
    threads: BTreeMap<u32, Thread>,
    accounts: BTreeMap<u32, Account>,
    new_threads: Vec<ThreadSlot>,
    new_loops: Vec<(LoopSlot, ThreadSlot)>,
    ring: Ring,
    are_calls_off: bool,
    calls_a_ms: u64,
    calls: u64,
}

#[derive(Default)]
struct Ring {
    messages: Vec<Message>,
    is_full: bool,
    lost: u64,
}

impl World {
    pub fn new(pid: Pid) -> Self {
        Self { now: START, pid, ..Self::default() }
    }

    /// Lets time pass, and returns whether it is still before `until`.
    pub fn advance(&mut self, ns: u64, until: u64) -> bool {
        let ns = ns.min(until - self.now);
        self.calls += if self.are_calls_off { 0 } else { self.calls_a_ms * ns / MS };
        self.now += ns;
        self.now < until
    }

    /// A thread is `main` or a number.
    pub fn act(&mut self, action: &str) {
        let (subject, verb) = action.split_once(' ').unwrap();
        let tid = subject.parse::<u32>().map_or(self.pid.0, |number| PID_LIMIT + number);
        let slot = self.threads.values().find(|it| it.tid == tid && it.life == Life::Traced);
        match (subject, verb, slot.map(|thread| thread.slot)) {
            ("ring", "fills" | "empties", _) => self.ring.is_full = verb == "fills",
            ("calls", rate, _) => {
                self.calls_a_ms = rate.strip_suffix(" a ms").unwrap().parse().unwrap()
            }
            ("main", "runs", None) => self.is_main_running = true,
            ("main", "moves", None) => self.is_main_moving = true,
            (_, "starts", None) => {
                let pid = self.pid.0;
                self.add(Thread { life: Life::Traced, pid, tid, ..Thread::zeroed() }, None);
            }
            (_, "waits", Some(slot)) => {
                if self.threads[&slot].account == 0 {
                    self.open(
                        slot,
                        Head {
                            pid: self.pid.0,
                            created: self.now,
                            booked: self.now,
                            ..Head::zeroed()
                        },
                    );
                }
                let head = &mut self.accounts.get_mut(&self.threads[&slot].account).unwrap().head;
                (head.site, head.certainty) = (WAIT, Certainty::Confirmed);
                self.step(slot, Edge::WaitEntered { can_block: true });
            }
            (_, "wakes", Some(slot)) => self.step(slot, Edge::WaitLeft { result: 1 }),
            (_, "execs" | "exits" | "exits between two tries", Some(slot)) => {
                self.step(slot, Edge::Ended);
                if verb == "exits between two tries" {
                    self.replaced = Some(slot);
                }
                let thread = self.threads.get_mut(&slot).unwrap();
                match verb {
                    "execs" => (thread.execs, thread.account) = (thread.execs + 1, 0),
                    _ => (thread.life, thread.exited_at) = (Life::Exited, self.now),
                }
            }
            _ => panic!("{action:?} cannot be done"),
        }
    }

    fn add(&mut self, thread: Thread, head: Option<Head>) -> u32 {
        let slot = lowest_free(&self.threads);
        self.threads.insert(slot, Thread { slot, ..thread });
        self.new_threads.push(ThreadSlot(slot));
        head.into_iter().for_each(|head| self.open(slot, head));
        slot
    }

    fn open(&mut self, holder: u32, head: Head) {
        let slot = lowest_free(&self.accounts);
        self.accounts.insert(
            slot,
            Account { head: Head { slot, loop_slot: slot, holder, ..head }, ..Account::zeroed() },
        );
        self.threads.get_mut(&holder).unwrap().account = slot;
        self.new_loops.push((LoopSlot(slot), ThreadSlot(holder)));
    }

    fn step(&mut self, slot: u32, edge: Edge) {
        let thread = &self.threads[&slot];
        if let Some(account) = self.accounts.get_mut(&thread.account) {
            account.step(thread, edge, self.now, &mut self.ring);
        }
    }
}

fn lowest_free<T>(slots: &BTreeMap<u32, T>) -> u32 {
    (1..).find(|slot| !slots.contains_key(slot)).unwrap()
}

impl edge::Sink for Ring {
    fn listeners(&self, _: u32) -> Option<Listeners<'_>> {
        None
    }

    fn stretch_of(&self, _: u32) -> Option<&Stretch> {
        None
    }

    fn wants_iterations(&self) -> bool {
        false
    }

    fn stretch_ended(&mut self, account: &Account, ended: u64) {
        let Head { loop_slot, stretch, .. } = account.head;
        match (ended - stretch.began >= THRESHOLD_NS, self.is_full) {
            (true, false) => self.messages.push(Message::Stall(StallEnded {
                tag: Tag::Stall,
                loop_slot,
                ended,
                stretch,
            })),
            (is_stall, _) => self.lost += u64::from(is_stall),
        }
    }

    fn iteration_ended(&mut self, _: &Account, _: u64) {}
}

#[derive(Clone)]
struct Shared(Arc<Mutex<World>>);

impl Shared {
    fn world(&self) -> MutexGuard<'_, World> {
        crate::locked(&self.0)
    }

    fn thread(&self, slot: ThreadSlot) -> Thread {
        self.world().threads.get(&slot.0).copied().unwrap_or(Thread::zeroed())
    }

    fn say(&self, what: &str) {
        let mut world = self.world();
        let line = format!("{what} at {}", (world.now - START) / MS);
        world.log.push(line);
    }
}

pub struct Scripted(Shared, Arc<dyn Kernel>);

impl Scripted {
    pub fn new(world: &Arc<Mutex<World>>) -> Self {
        Self(Shared(world.clone()), Arc::new(Shared(world.clone())))
    }
}

impl Backend for Scripted {
    fn kernel(&self) -> &Arc<dyn Kernel> {
        &self.1
    }

    fn uprobes(&self) -> Arc<dyn Uprobes> {
        Arc::new(self.0.clone())
    }

    fn threads(&mut self) -> &mut dyn Threads {
        &mut self.0
    }

    fn loops(&mut self) -> &mut dyn Loops {
        &mut self.0
    }

    fn host_wide(&mut self) -> &mut dyn HostWide {
        &mut self.0
    }

    fn room(&self) -> Room {
        Room::FEW
    }

    fn hazards(&self) -> &[Hazard] {
        &[]
    }

    fn lost(&self) -> Lost {
        let stalls = self.0.world().ring.lost;
        Lost { all: stalls, stalls, ..Lost::default() }
    }

    fn messages(&mut self) -> Vec<Message> {
        take(&mut self.0.world().ring.messages)
    }

    fn notices(&mut self) -> Vec<Pid> {
        Vec::new()
    }

    fn follow(&mut self, arrival: &Arrival, _: &Handle) -> Followed {
        let (mut thread, head) = first_state::of(arrival, ThreadSlot(0), self.0.now());
        let mut world = self.0.world();
        if !take(&mut world.is_main_moving) {
            world.add(thread, head);
            return Followed::Yes;
        }
        let counts = &mut thread.activity.counts;
        (counts.receives, counts.futile_receives) = (60, 60);
        (thread.life, thread.exited_at) = (Life::Exited, world.now);
        world.replaced = Some(world.add(thread, None));
        Followed::Moved
    }

    fn tidy(&mut self) {}

    fn open_pool(&mut self, _: Pid, _: u64) -> Option<Box<dyn PoolCounts>> {
        None
    }

    fn sync_calls(&self, _: u64) -> u64 {
        0
    }

    fn forget_sync_calls(&mut self, _: u64, _: u64) {}
}

impl Kernel for Shared {
    fn reads_connections(&self) -> bool {
        true
    }

    fn connections(&self, _: Tid) -> Option<Box<dyn Iterator<Item = Connection> + '_>> {
        Some(Box::new(std::iter::empty()))
    }

    fn now(&self) -> u64 {
        self.world().now
    }

    fn task(&self, tid: Tid) -> Option<Task> {
        let is_on_cpu = self.world().is_main_running;
        // `epoll_wait`, with no timeout.
        let registers = Registers {
            call: 232,
            di: WAIT.fd.into(),
            r10: u64::MAX,
            sp: WAIT.sp,
            ..Registers::zeroed()
        };
        let off = if is_on_cpu { Off::No } else { Off::Wait };
        Some(Task { host_tid: tid.0, off, is_on_cpu, is_exiting: false, switches: 0, registers })
    }

    fn stretch(&self, thread: ThreadSlot, _: u64) -> Stretch {
        self.head(LoopSlot(self.thread(thread).account)).stretch
    }

    fn socket(&self, _: Tid, _: u32) -> Option<Detail> {
        None
    }

    fn unread(&self, _: Tid, _: &[u32], _: &[u32]) -> Option<u32> {
        None
    }

    fn idle_epoll(&self, _: Tid, _: u32) -> Option<u64> {
        None
    }
}

impl Threads for Shared {
    fn take_new(&mut self) -> Vec<ThreadSlot> {
        take(&mut self.world().new_threads)
    }

    fn state(&self, slot: ThreadSlot) -> ThreadState {
        let Thread { pid, tid, execs, account, life, exit_code, exited_at, .. } = self.thread(slot);
        let (serves, exit) = (
            (account != 0).then_some(LoopSlot(account)),
            (life == Life::Exited).then_some((exit_code, exited_at)),
        );
        let is_replaced = self.world().replaced == Some(slot.0);
        ThreadState { pid: Pid(pid), tid: Tid(tid), execs, serves, exit, reason: None, is_replaced }
    }

    fn activity(&self, slot: ThreadSlot) -> Activity {
        let mut activity = Activity::zeroed();
        activity.counts = self.thread(slot).activity.counts;
        activity
    }

    fn sampling(&self, slot: ThreadSlot) -> Sampling {
        self.thread(slot).sampling
    }

    fn set_chance(&mut self, _: ThreadSlot, _: u32) {}

    fn has_run(&self, _: ThreadSlot, _: u64) -> bool {
        true
    }

    fn own_wait(&self, slot: ThreadSlot) -> OwnWait {
        self.thread(slot).own
    }

    fn set_rules(&mut self, slot: ThreadSlot, rules: &Rules) {
        self.world().threads.get_mut(&slot.0).unwrap().rules.flags = rules.flags;
    }

    fn tell(&mut self, _: ThreadSlot, hint: Hint) {
        self.say(&format!("{hint:?}"));
    }

    fn unfollow(&mut self, slot: ThreadSlot, now: u64) {
        self.say("a thread is let go");
        self.world()
            .threads
            .entry(slot.0)
            .and_modify(|it| (it.life, it.exited_at) = (Life::Exited, now));
    }

    fn release(&mut self, slot: ThreadSlot) {
        let mut world = self.world();
        world.threads.remove(&slot.0).unwrap();
        world.replaced.take_if(|it| *it == slot.0);
    }
}

impl Loops for Shared {
    fn take_new(&mut self) -> Vec<(LoopSlot, ThreadSlot)> {
        take(&mut self.world().new_loops)
    }

    fn wait(&self, slot: LoopSlot) -> LoopWait {
        let head @ Head { site, certainty, uv_loop, .. } = self.head(slot);
        LoopWait { kind: site.kind, fd: site.fd, certainty, uv_loop, is_listening: head.listens() }
    }

    fn head(&self, slot: LoopSlot) -> Head {
        self.world().accounts[&slot.0].head
    }

    fn advance(&self, head: &mut Head, now: u64) {
        head.advance_to(now, &self.thread(ThreadSlot(head.holder)).rules);
    }

    fn take_reading(&mut self, slot: LoopSlot) -> (Head, Stretches) {
        let mut world = self.world();
        let Account { head, stretches, longest_ns, .. } = world.accounts.get_mut(&slot.0).unwrap();
        (
            *head,
            Stretches {
                lengths: *stretches,
                longest_ns: take(longest_ns),
                own: Zeroable::zeroed(),
            },
        )
    }

    fn release(&mut self, slot: LoopSlot) {
        self.world().accounts.remove(&slot.0).unwrap();
    }
}

impl HostWide for Shared {
    fn see_calls(&mut self, wanted: bool, _: u64) -> Result<()> {
        if std::mem::replace(&mut self.world().are_calls_off, !wanted) == wanted {
            self.say(if wanted { "calls on" } else { "calls off" });
        }
        Ok(())
    }

    fn clock_thread(&mut self, _: Tid) -> Option<Links> {
        None
    }

    fn prices(&mut self) -> Prices {
        Prices::default()
    }

    fn wake_at_exec(&mut self, _: bool) {}

    fn vary_clocks(&mut self) {}

    fn take_hits(&mut self) -> Vec<Hits> {
        vec![Hits { calls: take(&mut self.world().calls), switches: 0 }]
    }
}

impl Uprobes for Shared {
    fn attach(&self, _: &Handle, _: &Elf, points: &[Point]) -> Result<Links> {
        self.say(points[0].program);
        Ok(Links::default())
    }
}
