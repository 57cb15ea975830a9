//! Reads what servers did in a slice of time.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::process;
use super::stats::Slice;

/// Where to read a server's progress.
#[derive(Clone, Copy)]
pub struct Meter {
    pub pid: u32,
    pub core: usize,
    pub requests_per_write: u32,
}

struct Reading {
    at: Instant,
    writes: u64,
    cpu_seconds: f64,
}

impl Meter {
    fn read(self) -> Result<Reading> {
        Ok(Reading {
            writes: process::counter(self.pid, "io", "syscw")?,
            cpu_seconds: process::cpu_seconds(self.pid)?,
            at: Instant::now(),
        })
    }

    fn since(self, before: &Reading) -> Result<Slice> {
        let after = self.read()?;
        Ok(Slice {
            seconds: (after.at - before.at).as_secs_f64(),
            requests: (after.writes - before.writes) as f64 * f64::from(self.requests_per_write),
            cpu_seconds: after.cpu_seconds - before.cpu_seconds,
        })
    }
}

/// The same slice of servers that share a core. They are read from that core, so that each is off the
/// CPU, which makes its CPU clock exact: that of a running process lags by up to a tick.
pub fn read(meters: &[Meter], length: Duration) -> Result<Vec<Slice>> {
    let read = || {
        let mut cores = CpuSet::new();
        meters.iter().for_each(|meter| cores.set(meter.core));
        sched_setaffinity(None, &cores)?;
        // Where real-time priority is refused, the readings are further apart.
        let lowest = libc::sched_param { sched_priority: 1 };
        // SAFETY: it only reads `lowest`, and changes only this thread.
        unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &lowest) };
        let before: Vec<_> = meters.iter().map(|meter| meter.read()).collect::<Result<_>>()?;
        thread::sleep(length);
        meters.iter().zip(&before).map(|(meter, before)| meter.since(before)).collect()
    };
    thread::scope(|scope| scope.spawn(read).join())
        .map_err(|_| anyhow!("the thread that reads the counters panicked"))?
}
