//! Where a thread is right now, read from the kernel's own structs. procfs gives a sleeping
//! thread's stack pointer but not its frame pointer, nor the id by which the probes know it, and
//! ptrace would stop it. These reads cannot fault and touch nothing.

use anyhow::{Context, Result};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use bytemuck::Pod;
use loopscope_common::account::Off;
use loopscope_common::call::Family;
use loopscope_common::wire::Shared;
use loopscope_common::x86_64::{Registers, family};

use super::Probes;
use super::slots::field;
use crate::record::Tid;

const PF_EXITING: u32 = 4;
/// An xarray entry with these low bits points at a node of 64 more.
const XA_NODE_TAG: u64 = 2;

/// What the agent learns about itself from the kernel's side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vantage {
    namespace: u64,
    registers_offset: u64,
    /// How far the probes' clock is ahead of the agent's, as in a time namespace.
    pub clock_offset: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub host_tid: u32,
    /// `Off::No` for a thread that runs or could.
    pub off: Off,
    pub is_on_cpu: bool,
    pub is_exiting: bool,
    /// Changes whenever the thread leaves a CPU.
    pub switches: u64,
    /// As of its last entry to the kernel: exact if it is asleep, else stale.
    pub registers: Registers,
}

impl Task {
    /// Whether the thread sleeps in a `poll` that the kernel resumed after a stop. The registers
    /// still hold the arguments, but not which call they were for.
    pub fn resumes_poll(&self, tid: Tid) -> bool {
        family(self.registers.call) == Family::Restart
            && std::fs::read_to_string(format!("/proc/{tid}/wchan"))
                .is_ok_and(|at| at.contains("poll"))
    }

    /// Whether the thread has not run between two looks.
    pub fn slept_until(&self, later: &Task) -> bool {
        self.off != Off::No && later.off != Off::No && self.switches == later.switches
    }
}

impl Probes {
    fn ask<T: Pod>(&self, program: &str, address: u64) -> Result<T> {
        let program: &RawTracePoint =
            self.ebpf.program(program).context("no program")?.try_into()?;
        let mut options = RawTracePointRunOptions::new();
        options.args[..2].copy_from_slice(&[address, size_of::<T>() as u64]);
        anyhow::ensure!(program.test_run(options)?.return_value == 0, "unreadable kernel memory");
        let answer = self.shared.get(0, field!(Shared, answer));
        Ok(bytemuck::pod_read_unaligned(&answer[..size_of::<T>()]))
    }

    pub(super) fn peek<T: Pod>(&self, base: u64, offset: u32) -> Option<T> {
        self.ask("peek", base.wrapping_add(offset.into())).ok()
    }

    pub(super) fn locate_self(&mut self) -> Result<()> {
        let before = self.now();
        let [task, registers, time]: [u64; 3] = self.ask("locate_self", 0)?;
        let is_shifted = !(before..=self.now()).contains(&time);
        let layout = self.layout;
        let locate = || {
            let pid = self.peek(task, layout.probes.task_thread_pid)?;
            let level: u32 = self.peek(pid, layout.pid_level)?;
            let number = layout.probes.pid_numbers + level * layout.probes.upid_size;
            self.shared.set(0, field!(Shared, namespace_level), level.into());
            Some(Vantage {
                namespace: self.peek(pid, number + layout.upid_namespace)?,
                registers_offset: registers.wrapping_sub(self.peek(task, layout.task_stack)?),
                clock_offset: if is_shifted { time.wrapping_sub(before) as i64 } else { 0 },
            })
        };
        self.vantage = locate().context("the kernel is locked down against reads by probes")?;
        Ok(())
    }

    /// Looks a thread up as the kernel does, in the radix tree of the agent's PID namespace.
    pub(super) fn task_address(&self, tid: Tid) -> Option<u64> {
        let layout = &self.layout;
        let mut entry: u64 = self.peek(self.vantage.namespace, layout.namespace_ids)?;
        for _ in 0..6 {
            if entry & 3 != XA_NODE_TAG {
                break;
            }
            let node = entry - XA_NODE_TAG;
            let shift: u8 = self.peek(node, layout.node_shift)?;
            entry =
                self.peek(node, layout.node_slots + 8 * (tid.0.checked_shr(shift.into())? & 63))?;
        }
        let level = self.shared.get(0, field!(Shared, namespace_level)) as u32;
        let number: u32 =
            self.peek(entry, layout.probes.pid_numbers + level * layout.probes.upid_size)?;
        let link: u64 = self.peek(entry, layout.pid_tasks)?;
        link.checked_sub(layout.task_pid_links.into()).filter(|_| number == tid.0)
    }

    pub fn task(&self, tid: Tid) -> Option<Task> {
        let layout = &self.layout;
        let task = self.task_address(tid)?;
        let [voluntary, forced] = layout.task_switches.map(|offset| self.peek::<u64>(task, offset));
        let state: u32 = self.peek(task, layout.probes.task_state)?;
        let on_cpu: u8 = self.peek(task, layout.task_on_cpu)?;
        let stack: u64 = self.peek(task, layout.task_stack)?;
        let registers = self.peek(stack.wrapping_add(self.vantage.registers_offset), 0)?;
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
}
