//! Which traced processes had a CPU last. A thread that waited behind others of its own process, as
//! a collector's helpers do on a small machine, was not held up by a neighbour.

use bytemuck::Zeroable;

/// A shorter wait for a CPU is the usual cost of being woken, or of the kernel's own threads.
pub const LEAST_CPU_WAIT_NS: u64 = 200_000;

/// The threads of one process had the CPU in turn.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
struct Run {
    pid: u64,
    from: u64,
    until: u64,
}

/// The newest is first. Only the probe of that CPU's context switches uses it.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct RecentRuns([Run; 4]);

impl RecentRuns {
    /// For how long the threads of `pid` are known to have had the CPU from `since` on.
    #[inline(always)]
    pub fn ran_ns(&self, pid: u32, since: u64) -> u64 {
        self.0.iter().fold(0, |ns, run| {
            let is_its = u64::from(run.pid == pid.into());
            ns.wrapping_add(crate::opaque(is_its * run.until.saturating_sub(run.from.max(since))))
        })
    }

    #[inline(always)]
    pub fn add(&mut self, pid: u32, from: u64, until: u64) {
        let [last, second, third, _] = self.0;
        if last.pid == pid.into() && from.saturating_sub(last.until) < LEAST_CPU_WAIT_NS {
            self.0[0].until = until;
        } else {
            self.0 = [Run { pid: pid.into(), from, until }, last, second, third];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn the_time_that_others_had_is_left_out() {
        let mut cpu = RecentRuns::zeroed();
        for ms in 10..20 {
            cpu.add(7, ms * MS + 20_000, (ms + 1) * MS);
        }
        // A process that is not traced has the CPU for 5 ms.
        cpu.add(7, 25 * MS, 27 * MS);
        cpu.add(8, 27 * MS, 30 * MS);
        cpu.add(7, 30 * MS, 31 * MS);
        assert_eq!([12, 22, 26, 31].map(|ms| cpu.ran_ns(7, ms * MS) / MS), [11, 3, 2, 0]);
        assert_eq!([8, 9].map(|pid| cpu.ran_ns(pid, 0) / MS), [3, 0]);
    }
}
