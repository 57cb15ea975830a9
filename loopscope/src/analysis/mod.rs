//! From what the probes gathered to the bodies of Records. Nothing here does I/O or reads a clock.

pub mod advice;
pub mod blame;
pub mod buckets;
pub mod culprits;
mod estimates;
pub mod evidence;
pub mod gaps;
pub mod idle;
pub mod lag;
pub mod ledger;
pub mod origins;
pub mod pool;
pub mod profile;
pub mod recording;
pub mod routes;
pub mod stall;
pub mod waste;

use loopscope_common::account;
use loopscope_common::wire::IterationEnded;

use crate::record::{Iteration, LoopRef, Phase, PhaseSpan};

impl From<account::Phase> for Phase {
    fn from(phase: account::Phase) -> Self {
        match phase {
            account::Phase::Unknown => Self::Unknown,
            account::Phase::Outside => Self::Outside,
            account::Phase::Timers => Self::Timers,
            account::Phase::Pending => Self::Pending,
            account::Phase::Idle => Self::Idle,
            account::Phase::Prepare => Self::Prepare,
            account::Phase::Poll => Self::Poll,
            account::Phase::Check => Self::Check,
            account::Phase::Closing => Self::Closing,
        }
    }
}

impl From<Phase> for account::Phase {
    fn from(phase: Phase) -> Self {
        Self::ALL.into_iter().find(|&known| Phase::from(known) == phase).unwrap_or(Self::Unknown)
    }
}

pub fn iteration(of: LoopRef, event: &IterationEnded) -> Iteration {
    let iteration = &event.iteration;
    let spans = iteration.spans.iter().take(iteration.len as usize);
    let phases = spans.map(|span| PhaseSpan { phase: span.phase.into(), duration_ns: span.ns });
    Iteration {
        of,
        duration_ns: event.ended.saturating_sub(iteration.began),
        poll_wait_ns: iteration.wait_ns,
        phases: (iteration.len > 0).then(|| phases.collect()),
    }
}
