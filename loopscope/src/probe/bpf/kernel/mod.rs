//! Where a thread is right now, read from the kernel's own structs. procfs gives a sleeping
//! thread's stack pointer but not its frame pointer, nor the id by which the probes know it, and
//! ptrace would stop it. These reads cannot fault and touch nothing.

pub mod btf;
mod connections;
mod files;

use std::sync::Arc;

use anyhow::{Context, Result};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use bytemuck::Pod;
use loopscope_common::account::{Off, Stretch};
use loopscope_common::wire::{ANSWER_SIZE, Shared};
use rustix::time::{ClockId, clock_gettime};

use super::maps::{Maps, field};
use super::programs::Programs;
use crate::process::kernel::{Kernel, Task, ThreadSlot};
use crate::process::sockets::Connection;
use crate::record::{Detail, Tid};

const PF_EXITING: u32 = 4;
/// An xarray entry with these low bits points at a node of 64 more.
const XA_NODE_TAG: u64 = 2;

pub struct LiveKernel {
    programs: Arc<Programs>,
    maps: Arc<Maps>,
    layout: btf::Layout,
    own: OwnPlace,
}

/// What the agent learns about itself from the kernel's side.
#[derive(Default)]
struct OwnPlace {
    namespace: u64,
    registers_offset: u64,
    /// How far the probes' clock is ahead of the agent's, as in a time namespace.
    clock_offset: i64,
}

impl LiveKernel {
    pub fn new(programs: &Arc<Programs>, maps: &Arc<Maps>, layout: btf::Layout) -> Result<Self> {
        let (programs, maps) = (programs.clone(), maps.clone());
        let kernel = Self { programs, maps, layout, own: OwnPlace::default() };
        Ok(Self { own: kernel.locate_self()?, ..kernel })
    }

    /// Each answer has one place for all threads, and is taken before another can ask.
    fn run<T>(&self, program: &str, arguments: [u64; 2], take: impl FnOnce() -> T) -> Result<T> {
        self.programs.with(program, |program| {
            let program: &mut RawTracePoint = program.try_into()?;
            let mut options = RawTracePointRunOptions::new();
            options.args[..2].copy_from_slice(&arguments);
            anyhow::ensure!(
                program.test_run(options)?.return_value == 0,
                "unreadable kernel memory"
            );
            Ok(take())
        })
    }

    fn ask<T: Pod>(&self, program: &str, address: u64) -> Result<T> {
        const { assert!(size_of::<T>() <= ANSWER_SIZE) };
        self.run(program, [address, size_of::<T>() as u64], || {
            let answer = self.maps.shared.get(0, field!(Shared, answer));
            bytemuck::pod_read_unaligned(&answer[..size_of::<T>()])
        })
    }

    fn peek<T: Pod>(&self, base: u64, offset: u32) -> Option<T> {
        self.ask("peek", base.wrapping_add(offset.into())).ok()
    }

    fn locate_self(&self) -> Result<OwnPlace> {
        let before = self.now();
        let [task, registers, time]: [u64; 3] = self.ask("locate_self", 0)?;
        let is_shifted = !(before..=self.now()).contains(&time);
        let layout = self.layout;
        let locate = || {
            let pid = self.peek(task, layout.probes.task_thread_pid)?;
            let level: u32 = self.peek(pid, layout.pid_level)?;
            let number = layout.probes.pid_numbers + level * layout.probes.upid_size;
            self.maps.shared.set(0, field!(Shared, namespace_level), level.into());
            Some(OwnPlace {
                namespace: self.peek(pid, number + layout.upid_namespace)?,
                registers_offset: registers.wrapping_sub(self.peek(task, layout.task_stack)?),
                clock_offset: if is_shifted { time.wrapping_sub(before) as i64 } else { 0 },
            })
        };
        locate().context("the kernel is locked down against reads by probes")
    }

    /// Looks a thread up as the kernel does, in the radix tree of the agent's PID namespace.
    fn task_address(&self, tid: Tid) -> Option<u64> {
        let layout = &self.layout;
        let mut entry: u64 = self.peek(self.own.namespace, layout.namespace_ids)?;
        for _ in 0..6 {
            if entry & 3 != XA_NODE_TAG {
                break;
            }
            let node = entry - XA_NODE_TAG;
            let shift: u8 = self.peek(node, layout.node_shift)?;
            entry =
                self.peek(node, layout.node_slots + 8 * (tid.0.checked_shr(shift.into())? & 63))?;
        }
        let level = self.maps.shared.get(0, field!(Shared, namespace_level)) as u32;
        let number: u32 =
            self.peek(entry, layout.probes.pid_numbers + level * layout.probes.upid_size)?;
        let link: u64 = self.peek(entry, layout.pid_tasks)?;
        link.checked_sub(layout.task_pid_links.into()).filter(|_| number == tid.0)
    }
}

impl Kernel for LiveKernel {
    fn now(&self) -> u64 {
        let time = clock_gettime(ClockId::Monotonic);
        (time.tv_sec * 1_000_000_000 + time.tv_nsec).wrapping_add(self.own.clock_offset) as u64
    }

    fn task(&self, tid: Tid) -> Option<Task> {
        let layout = &self.layout;
        let task = self.task_address(tid)?;
        let [voluntary, forced] = layout.task_switches.map(|offset| self.peek::<u64>(task, offset));
        let state: u32 = self.peek(task, layout.probes.task_state)?;
        let on_cpu: u8 = self.peek(task, layout.task_on_cpu)?;
        let stack: u64 = self.peek(task, layout.task_stack)?;
        let registers = self.peek(stack.wrapping_add(self.own.registers_offset), 0)?;
        let jobctl = self.peek(task, layout.probes.task_jobctl)?;
        Some(Task {
            host_tid: self.peek(task, layout.probes.task_pid)?,
            off: if state == 0 || on_cpu != 0 {
                Off::No
            } else {
                Off::asleep(state, jobctl, &registers)
            },
            is_on_cpu: on_cpu != 0,
            is_exiting: self.peek::<u32>(task, layout.task_flags)? & PF_EXITING != 0,
            switches: voluntary?.wrapping_add(forced?),
            registers,
        })
    }

    fn stretch(&self, thread: ThreadSlot, now: u64) -> Stretch {
        let mut head = self.maps.head_of_thread(thread.0);
        head.advance_to(now, &self.maps.rules_of(&head));
        head.stretch
    }

    fn socket(&self, tid: Tid, fd: u32) -> Option<Detail> {
        self.describe_socket(self.object_of(tid, fd)?)
    }

    fn unread(&self, tid: Tid, connections: &[u32], listeners: &[u32]) -> Option<u32> {
        let table = self.files_of(tid)?;
        let sock = |&fd: &u32| self.sock_of(self.file_in(&table, fd)?);
        let with_input =
            connections.iter().filter_map(sock).filter(|&it| self.has_input(it)).count();
        let backlogs = listeners.iter().filter_map(sock).filter_map(|it| self.backlog(it));
        Some(backlogs.fold(with_input as u32, u32::saturating_add))
    }

    fn reads_connections(&self) -> bool {
        self.layout.socket_words.is_some()
    }

    fn connections(&self, tid: Tid) -> Option<Box<dyn Iterator<Item = Connection> + '_>> {
        Some(Box::new(self.connections_in(self.files_of(tid)?)?))
    }

    fn idle_epoll(&self, tid: Tid, fd: u32) -> Option<u64> {
        self.object_of(tid, fd).filter(|&epoll| self.is_awaited(epoll) == Some(false))
    }
}
