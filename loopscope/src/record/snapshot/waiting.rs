//! Requests that get no answer from a process that has time for them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RequestGroup, StackGroup};
use crate::record::{Pid, StuckSign};

/// Written at each look while it lasts, and once more as it ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Waiting {
    pub pid: Pid,
    /// If not, it is over, and the rest is as it was last seen.
    pub ongoing: bool,
    /// How many have had no reply for 5 s or more.
    pub requests: u32,
    /// The longest of those waits, with its time before the trace.
    pub oldest_ns: u64,
    /// What tells them from long polls. With none, they may be just that.
    pub evidence: Vec<StuckSign>,
    /// Of those that have been read so far. The largest group comes first, as in the other lists.
    pub routes: Vec<RequestGroup>,
    pub peers: Vec<SilentPeer>,
    pub threads: Vec<StackGroup>,
}

/// An address that was sent something, and has replied on no connection since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SilentPeer {
    pub peer: String,
    pub connections: u32,
    /// Those of them that it has yet to accept.
    pub connecting: u32,
    /// At least.
    pub silent_ns: u64,
}

impl Waiting {
    pub fn is_stuck(&self) -> bool {
        !self.evidence.is_empty()
    }
}
