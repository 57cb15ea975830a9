//! Traces processes from start to finish: probes in, Records out.

use std::time::Duration;

use crate::failure::Failure;
use crate::process::{Handle, Launch};
use crate::{output, probe, record};

pub struct Settings {
    pub interval: Duration,
    pub threshold: Duration,
    pub duration: Option<Duration>,
    pub iterations: bool,
    pub children: bool,
    pub level: record::Level,
}

pub enum Targets<'a> {
    Running(Vec<Handle>),
    Launched(&'a mut Launch),
}

pub fn trace(_: Targets<'_>, _: &Settings, _: output::Options) -> Result<(), Failure> {
    probe::host::require()?;
    Err(Failure::Trace("this build has no probes".into()))
}
