//! Loads, attaches and drains the kernel probes.

pub mod host;

use crate::failure::Failure;

/// Whether the kernel accepts the probes.
pub fn self_test() -> Result<(), Failure> {
    Err(Failure::Trace("this build has no probes".into()))
}
