//! V8's heap against its limit.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// The old generation, with its large objects.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heap {
    /// Garbage included.
    pub used_bytes: u64,
    /// As `--max-old-space-size` sets it.
    pub limit_bytes: u64,
    /// What the last major collection left.
    pub live_bytes: Option<u64>,
    /// How fast that has changed, as estimated over the last five minutes.
    pub growth_bytes_per_second: Option<i64>,
    /// The collector's share of the loop's time, from 0 to 1, as estimated from samples.
    pub gc_share: Option<f64>,
}

impl Heap {
    /// V8 collects ever more often from here on, as it lets the heap grow only half way to its limit.
    const NEAR: f64 = 0.75;

    /// How much of the limit the last major collection left in use.
    pub fn live_share(&self) -> Option<f64> {
        Some(self.live_bytes? as f64 / self.limit_bytes.max(1) as f64)
    }

    pub fn is_near_limit(&self) -> bool {
        self.live_share() >= Some(Self::NEAR)
    }
}
