//! CPU time spent asking for I/O that is not there.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Detail, Frame, LoopRef, Source, WasteKind};

/// One kind of waste in one interval of a loop.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Waste {
    #[serde(flatten)]
    pub of: LoopRef,
    pub kind: WasteKind,
    pub duration_ns: u64,
    /// All calls of the sort that wastes: waits, or receives and futile sends.
    pub calls: u64,
    pub calls_per_second: f64,
    /// The share of them that found nothing to do; for `scan`, of the fds that were not ready.
    pub futile_share: f64,
    pub waste_ns: u64,
    /// For `scan`: the fds that were passed, and those that were ready.
    pub fds_scanned: Option<u64>,
    pub fds_ready: Option<u64>,
    pub fd: Option<i32>,
    /// For `ready_unserved`: what the fd reports, such as `out` or `hup`.
    pub ready: Option<Vec<String>>,
    pub detail: Option<Detail>,
    pub stack: Option<Vec<Frame>>,
    pub culprit: Option<Frame>,
    pub source: Option<Source>,
    /// Present if the figures are estimated: the share of the interval in which calls were seen.
    pub coverage: Option<f64>,
    /// What usually fixes it.
    pub advice: String,
}
