//! A long stretch, and what was seen of it, as a stall.

use loopscope_common::account::{Phase, Stretch};

use crate::record::{LoopRef, Stall};

/// What the agent has gathered about one stretch while it lasted.
#[derive(Default)]
pub struct Evidence {
    /// The phase that its stacks showed.
    pub phase: Option<Phase>,
}

/// `stretch` is settled up to `duration_ns` after it began.
pub fn describe(of: LoopRef, stretch: &Stretch, duration_ns: u64, evidence: &Evidence) -> Stall {
    let probed = Some(stretch.phase).filter(|&phase| phase != Phase::Unknown);
    Stall {
        of,
        duration_ns,
        startup: stretch.has(Stretch::STARTUP),
        began_before_trace: stretch.has(Stretch::BEFORE_TRACE),
        events: u32::try_from(stretch.result).ok().filter(|_| stretch.has(Stretch::HAS_RESULT)),
        phase: probed.or(evidence.phase).map(Into::into),
        ..Stall::default()
    }
}
