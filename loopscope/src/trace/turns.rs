//! In the daemon, a routine burst gives the phase uprobes to one process. This keeps whose turn it
//! was, and when.

use std::collections::VecDeque;
use std::ops::Range;

use crate::record::Pid;

/// More than an interval is likely to span. To forget one can only understate the coverage.
const MOST_TURNS: usize = 256;
/// A process that has run for less since its last turn has nothing new to show.
const LEAST_CPU_NS: u64 = 1_000_000;

#[derive(Default)]
pub struct Turns(VecDeque<(Pid, Range<u64>)>);

/// Takes each process with the CPU time that it has used since its last turn. So every busy one
/// comes round, and the busiest most often.
pub fn next(candidates: impl Iterator<Item = (Pid, u64)>) -> Option<Pid> {
    let busy = candidates.filter(|&(_, cpu_ns)| cpu_ns >= LEAST_CPU_NS);
    busy.max_by_key(|&(_, cpu_ns)| cpu_ns).map(|(pid, _)| pid)
}

impl Turns {
    /// Notes who has the phase uprobes from now on.
    pub fn set(&mut self, holder: Option<Pid>, now: u64) {
        match self.0.back_mut().filter(|(_, span)| span.end == u64::MAX) {
            Some((pid, _)) if Some(*pid) == holder => return,
            Some((_, open)) => open.end = now,
            None => {}
        }
        self.0.extend(holder.map(|pid| (pid, now..u64::MAX)));
        if self.0.len() > MOST_TURNS {
            self.0.pop_front();
        }
    }

    /// For how much of a span the process had them.
    pub fn within(&self, pid: Pid, span: &Range<u64>) -> u64 {
        let recent = self.0.iter().rev().take_while(|(_, turn)| turn.end > span.start);
        let own = recent.filter(|(holder, _)| *holder == pid);
        own.map(|(_, turn)| turn.end.min(span.end).saturating_sub(turn.start.max(span.start))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_covers_its_own_process_only() {
        let mut turns = Turns::default();
        for (holder, now) in [(Some(1), 10), (Some(1), 15), (None, 20), (Some(2), 40)] {
            turns.set(holder.map(Pid), now);
        }
        assert_eq!([1, 2, 3].map(|pid| turns.within(Pid(pid), &(12..45))), [8, 5, 0]);
    }

    #[test]
    fn every_busy_process_gets_turns_and_an_idle_one_none() {
        let rates = [0, 2_000_000, 20_000_000, 900_000_000];
        let (mut used, mut turns) = ([0; 4], [0; 4]);
        for _ in 0..1000 {
            used.iter_mut().zip(rates).for_each(|(used, rate)| *used += rate);
            let Pid(chosen) = next((0..).map(Pid).zip(used)).unwrap();
            used[chosen as usize] = 0;
            turns[chosen as usize] += 1;
        }
        assert!(turns[0] == 0 && turns.is_sorted_by(|a, b| a < b), "{turns:?}");
    }
}
