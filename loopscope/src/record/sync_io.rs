//! File-system calls and waits for children that a loop's own thread made.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Detail, Frame, LoopRef, Source};

/// The synchronous I/O of one stack in one interval of a loop.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SyncIo {
    #[serde(flatten)]
    pub of: LoopRef,
    /// System calls since the last Record of this stack.
    pub calls: u64,
    /// The loop had yet to wait for the first time.
    #[serde(default)]
    pub startup: bool,
    /// The first call that was seen from this stack, and its path if it has one.
    pub detail: Option<Detail>,
    pub stack: Option<Vec<Frame>>,
    pub culprit: Option<Frame>,
    pub source: Option<Source>,
}
