//! Where a thread is, as far as can be told without probes. That is nothing while it runs.

use std::time::Duration;

use loopscope_common::account::Off;
use loopscope_common::cpu::Registers;
use procfs::process::{Process, Stat};
use rustix::time::{ClockId, clock_gettime};

use super::status::Status;
use super::text;
use crate::process::kernel::Task;
use crate::record::{Pid, Tid};

/// It has no frame pointer, and no registers at all if it runs. `None` if it is gone.
pub fn task(pid: Pid, tid: Tid) -> Option<Task> {
    let own = format!("{pid}/task/{tid}");
    let (registers, status) = (registers(&text(&own, "syscall")?), text(&own, "status")?);
    let status = Status::read_from(status.as_bytes()).ok()?;
    let state = status.field("State")?.chars().next()?;
    let switches = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
        .map(|name| status.field(name).and_then(|it| it.parse().ok()).unwrap_or(0));
    Some(Task {
        host_tid: tid.0,
        off: match registers {
            None => Off::No,
            Some(_) if matches!(state, 'T' | 't') => Off::Stopped,
            Some(registers) => Off::asleep(1, 0, &registers),
        },
        is_on_cpu: registers.is_none(),
        is_exiting: matches!(state, 'Z' | 'X'),
        switches: switches.into_iter().sum(),
        registers: registers.unwrap_or_else(Registers::outside_call),
    })
}

/// The line has a call's number and its six arguments, or -1; and then the stack pointer and the pc.
fn registers(line: &str) -> Option<Registers> {
    let mut words = line.split_whitespace();
    let call = words.next()?.parse().ok()?;
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let [ref arguments @ .., sp, pc] = words.map(hex).collect::<Option<Vec<_>>>()?[..] else {
        return None;
    };
    Some(Registers { sp, pc, ..Registers::in_call(call, arguments.try_into().unwrap_or_default()) })
}

fn thread(pid: Pid, tid: Tid) -> Option<procfs::process::Task> {
    Process::new(pid.0.cast_signed()).ok()?.task_from_tid(tid.0.cast_signed()).ok()
}

/// An address in the mapping of a thread's stack. glibc keeps a thread's robust list at the top of that.
pub fn address_on_stack(pid: Pid, tid: Tid) -> Option<u64> {
    if tid == pid.main_thread() {
        return Some(thread(pid, tid)?.stat().ok()?.startstack);
    }
    let (mut head, mut len) = (0_u64, 0_usize);
    // SAFETY: the kernel writes one word to each of the two.
    let failed =
        unsafe { libc::syscall(libc::SYS_get_robust_list, tid.0, &raw mut head, &raw mut len) };
    (failed == 0).then_some(head)
}

/// A number that grows as it calls `read`, `write` or their like, or spends time in other calls.
pub fn kernel_work(pid: Pid, tid: Tid) -> Option<u64> {
    let task = thread(pid, tid)?;
    let calls = task.io().map_or(0, |it| it.syscr.wrapping_add(it.syscw));
    Some(calls.wrapping_add(task.stat().ok()?.stime))
}

/// Its CPU time, in ticks of 10 ms.
pub fn cpu_ticks(pid: Pid, tid: Tid) -> Option<u64> {
    thread(pid, tid)?.stat().ok().map(|it| it.utime.wrapping_add(it.stime))
}

/// Since the process was started.
pub fn age(pid: Pid) -> Option<Duration> {
    age_of(&thread(pid, pid.main_thread())?.stat().ok()?)
}

/// To within a clock tick of 10 ms.
pub(super) fn age_of(stat: &Stat) -> Option<Duration> {
    let started =
        Duration::from_secs_f64(stat.starttime as f64 / procfs::ticks_per_second() as f64);
    Some(Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.saturating_sub(started))
}
