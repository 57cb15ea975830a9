//! Uprobes, each scoped to one process.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};

use super::{Links, Probes};
use crate::process::{Elf, Pid};

/// One place to probe.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub program: &'static str,
    /// A link-time address, on an instruction that was decoded.
    pub address: u64,
    pub cookie: u64,
}

impl Probes {
    /// Attaches all of the points or none.
    pub fn attach_uprobes(&mut self, pid: Pid, elf: &Elf, points: &[Point]) -> Result<Links> {
        let scope = UProbeScope::OneProcess(NonZeroU32::new(pid.0).context("pid 0")?);
        let mut uprobes = self.hold(Vec::new());
        for point in points {
            let offset =
                elf.file_offset(point.address).context("the address is not in the file")?;
            let program: &mut UProbe = self.program(point.program)?;
            let at = UProbeAttachPoint { location: offset.into(), cookie: Some(point.cookie) };
            let id = program.attach(at, elf.probe_path(), scope)?;
            uprobes.add(Box::new(program.take_link(id)?));
        }
        Ok(uprobes)
    }
}
