//! A software clock that runs a program at each tick. aya's keeps no fd by which to change its period.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use anyhow::Result;
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK, PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE,
    perf_event_attr,
};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::Programs;
use crate::failure::Failure;
use crate::record::Tid;

/// A period is varied by a share in this range. It is never near 0, as work tends to have round periods too.
const SPREAD: std::ops::Range<f64> = 0.01..0.03;

#[derive(Clone, Copy)]
pub enum Scope {
    Cpu(u32),
    Thread(Tid),
}

pub struct Clock {
    event: OwnedFd,
    period_ns: u64,
}

impl Clock {
    pub fn start(programs: &Programs, program: &str, scope: Scope, period_ns: u64) -> Result<Self> {
        programs.with(program, |program| {
            let started = open(scope, period_ns, program.fd()?.as_fd().as_raw_fd());
            let event = started.map_err(|error| {
                Failure::Trace(format!(
                    "the sampling clock was refused ({error}); allow perf_event_open in the seccomp \
                     profile, or add CAP_SYS_ADMIN if kernel.perf_event_paranoid is over 2"
                ))
            })?;
            Ok(Self { event, period_ns })
        })
    }

    /// Goes on with a period that is a little off its own, by chance, so that no periodic work can
    /// keep step with it.
    pub fn vary(&self) {
        let share = SPREAD.start + fastrand::f64() * (SPREAD.end - SPREAD.start);
        let factor = if fastrand::bool() { 1.0 + share } else { 1.0 - share };
        let mut period_ns = (self.period_ns as f64 * factor) as u64;
        // SAFETY: the kernel reads one word at the pointer. If it refuses, the clock goes on as it was.
        unsafe { ioctls::PERIOD(self.event.as_raw_fd(), &raw mut period_ns as u64) };
    }
}

fn open(scope: Scope, period_ns: u64, program: i32) -> io::Result<OwnedFd> {
    let (clock, tid, cpu) = match scope {
        Scope::Cpu(cpu) => (PERF_COUNT_SW_CPU_CLOCK, -1, cpu as i32),
        Scope::Thread(tid) => (PERF_COUNT_SW_TASK_CLOCK, tid.0 as i32, -1),
    };
    let mut attr = perf_event_attr::default();
    (attr.type_, attr.config) = (PERF_TYPE_SOFTWARE, clock.into());
    (attr.size, attr.__bindgen_anon_1.sample_period) = (size_of_val(&attr) as u32, period_ns);
    attr.set_disabled(1);
    let checked =
        |result: i32| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    // SAFETY: `attr` gives its own size. The new fd is owned by nothing else, and the two requests take
    // numbers alone.
    unsafe {
        let fd = checked(perf_event_open(&mut attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC.into()))?;
        let event = OwnedFd::from_raw_fd(fd);
        checked(ioctls::SET_BPF(fd, program as u32))?;
        checked(ioctls::ENABLE(fd, 0))?;
        Ok(event)
    }
}
