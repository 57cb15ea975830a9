//! Holds each stall back until no later Record can correct it.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::record::{Frame, LoopId, Record, Stall};

/// How many ended stalls can still be corrected.
const ENDED_KEPT: usize = 32;
/// The same with those that go on, of which a loop has one unless its end was lost.
const MOST_KEPT: usize = 4096;
const MOST_BYTES: usize = 32 << 20;

pub struct TimedStall {
    pub time: Timestamp,
    pub offset_ns: u64,
    pub stall: Stall,
    bytes: usize,
    arrival: u64,
}

#[derive(Default)]
pub struct FinalStalls {
    latest: HashMap<(LoopId, u64), TimedStall>,
    bytes: usize,
    arrivals: u64,
}

impl FinalStalls {
    /// Gives the stalls that are now final.
    pub fn note(&mut self, record: &Record, stall: &Stall) -> Vec<TimedStall> {
        let (time, offset_ns, bytes) = (record.time, record.offset_ns, stack_bytes(stall));
        self.arrivals += 1;
        let timed =
            TimedStall { time, offset_ns, stall: stall.clone(), bytes, arrival: self.arrivals };
        self.bytes += bytes;
        self.bytes -= self.latest.insert((stall.of.id, stall.id), timed).map_or(0, |it| it.bytes);

        let mut final_stalls = Vec::new();
        while self.latest.len() > MOST_KEPT
            || self.bytes > MOST_BYTES
            || self.latest.values().filter(|it| !it.stall.ongoing).count() > ENDED_KEPT
        {
            let order = |(id, it): (&_, &TimedStall)| (it.stall.ongoing, it.arrival, *id);
            let first = self.latest.iter().map(order).min();
            let Some(timed) = first.and_then(|(.., id)| self.latest.remove(&id)) else { break };
            self.bytes -= timed.bytes;
            final_stalls.push(timed);
        }
        final_stalls
    }

    /// All that are left, the earliest first.
    pub fn rest(&mut self) -> Vec<TimedStall> {
        let mut rest: Vec<_> = std::mem::take(self).latest.into_values().collect();
        rest.sort_by_key(|it| (it.offset_ns, it.stall.of.id, it.stall.id));
        rest
    }
}

fn stack_bytes(stall: &Stall) -> usize {
    let bytes = |Frame { function, file, module, .. }: &Frame| {
        let names = [function, file, module].into_iter().flatten();
        size_of::<Frame>() + names.map(String::len).sum::<usize>()
    };
    let stacks = stall.stacks.iter().flatten().map(|it| &it.stack).chain(&stall.stack);
    stacks.flatten().map(bytes).sum()
}
