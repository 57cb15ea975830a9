//! Cuts a run into slices with a tool on and off, and reads what the server did in each.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use super::stats::{self, Comparison, Slice};
use super::{process, pulse};

/// The length of a slice of the monotonic clock.
pub const SLICE: Duration = Duration::from_millis(150);
/// The time after a tool has switched that is not measured.
const GUARD: Duration = Duration::from_millis(12);
/// The time at the end of a slice that lets the reader wake late.
const MARGIN: Duration = Duration::from_millis(5);
/// A slice with less than this left to measure is discarded.
const SHORTEST: Duration = Duration::from_millis(30);

/// Where to read a server's progress.
#[derive(Clone, Copy)]
pub struct Meter {
    pub pid: u32,
    pub core: usize,
    pub requests_per_write: u32,
}

struct Reading {
    at: Duration,
    writes: u64,
    cpu_seconds: f64,
}

impl Meter {
    /// Slices on the grid of `agent`, a loopscope with `--pulse`.
    pub fn pulsed(self, length: Duration, agent: u32) -> Result<Comparison> {
        self.on_grid(length, |on| pulse::has_switched(agent, on))
    }

    /// Slices on the same grid. `switch` is called as each begins.
    pub fn fine(
        self,
        length: Duration,
        mut switch: impl FnMut(bool) -> Result<()> + Send,
    ) -> Result<Comparison> {
        self.on_grid(length, |on| switch(on).map(|()| true))
    }

    /// A slice is measured from when `has_switched` first says so.
    fn on_grid(
        self,
        length: Duration,
        mut has_switched: impl FnMut(bool) -> Result<bool> + Send,
    ) -> Result<Comparison> {
        self.on_core(|| {
            let slice_ns = SLICE.as_nanos() as u64;
            // Odd at both ends, so that the tool starts and ends off.
            let first = (now().as_nanos() as u64 / slice_ns + 1) | 1;
            let last = (first + length.as_nanos() as u64 / slice_ns) | 1;
            let mut slices = Vec::new();
            for number in first..=last {
                let start = Duration::from_nanos(number * slice_ns);
                sleep_until(start);
                let latest = start + SLICE - MARGIN - SHORTEST;
                while !has_switched(number.is_multiple_of(2))? && now() < latest {
                    thread::sleep(GUARD / 2);
                }
                thread::sleep(GUARD);
                let before = self.read()?;
                sleep_until(start + SLICE - MARGIN);
                let after = self.read()?;
                if before.at < latest && after.at < start + SLICE {
                    slices.push(self.between(number, &before, &after));
                }
            }
            compare(&slices)
        })
    }

    /// Slices of `slice` each, with as long between them as `switch` takes.
    pub fn coarse(
        self,
        length: Duration,
        slice: Duration,
        mut switch: impl FnMut(bool) -> Result<()>,
    ) -> Result<Comparison> {
        let measure = |number| {
            self.on_core(|| {
                thread::sleep(4 * GUARD);
                let before = self.read()?;
                thread::sleep(slice);
                Ok(self.between(number, &before, &self.read()?))
            })
        };
        let deadline = Instant::now() + length;
        let mut slices = vec![measure(1)?];
        while slices.len() == 1 || Instant::now() < deadline {
            for on in [true, false] {
                switch(on)?;
                slices.push(measure(slices.len() as u64 + 1)?);
            }
        }
        compare(&slices)
    }

    /// Runs `work` on the server's core. The server is then off the CPU at each reading, which
    /// makes its CPU clock exact: that of a running process lags by up to a tick.
    fn on_core<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| {
            let reader = scope.spawn(|| {
                let mut cores = CpuSet::new();
                cores.set(self.core);
                sched_setaffinity(None, &cores)?;
                // Where real-time priority is refused, more readings are late and discarded.
                let lowest = libc::sched_param { sched_priority: 1 };
                // SAFETY: it only reads `lowest`, and changes only this thread.
                unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &lowest) };
                work()
            });
            reader.join().map_err(|_| anyhow!("the thread that reads the counters panicked"))?
        })
    }

    fn read(self) -> Result<Reading> {
        Ok(Reading {
            writes: process::counter(self.pid, "io", "syscw")?,
            cpu_seconds: process::cpu_seconds(self.pid)?,
            at: now(),
        })
    }

    fn between(self, number: u64, before: &Reading, after: &Reading) -> Slice {
        Slice {
            number,
            seconds: (after.at - before.at).as_secs_f64(),
            requests: (after.writes - before.writes) as f64 * f64::from(self.requests_per_write),
            cpu_seconds: after.cpu_seconds - before.cpu_seconds,
        }
    }
}

fn compare(slices: &[Slice]) -> Result<Comparison> {
    stats::compare(slices).context("no three slices in a row were read in time and had requests")
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

fn sleep_until(instant: Duration) {
    thread::sleep(instant.saturating_sub(now()));
}
