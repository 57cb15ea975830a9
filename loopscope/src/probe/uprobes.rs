//! Uprobes, each scoped to one process.

use std::num::NonZeroU32;
use std::sync::mpsc::{Sender, channel};

use anyhow::{Context, Result};
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};

use super::Probes;
use crate::process::{Elf, Pid};

/// One place to probe.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub program: &'static str,
    /// A link-time address, on an instruction that was decoded.
    pub address: u64,
    pub cookie: u64,
}

/// Attached for as long as this lives.
pub struct Uprobes {
    links: Vec<UProbeLink>,
    detacher: Sender<UProbeLink>,
}

impl Drop for Uprobes {
    fn drop(&mut self) {
        for link in self.links.drain(..) {
            // If the thread is gone, the link comes back in the error and is dropped here.
            let _ = self.detacher.send(link);
        }
    }
}

/// Closing a uprobe blocks for about 100 ms, so it is done on a thread of its own.
pub(super) fn spawn_detacher() -> Result<Sender<UProbeLink>> {
    let (sender, links) = channel();
    std::thread::Builder::new().name("detach".into()).spawn(move || links.iter().for_each(drop))?;
    Ok(sender)
}

impl Probes {
    /// Attaches all of the points or none.
    pub fn attach_uprobes(&mut self, pid: Pid, elf: &Elf, points: &[Point]) -> Result<Uprobes> {
        let scope = UProbeScope::OneProcess(NonZeroU32::new(pid.0).context("pid 0")?);
        let mut uprobes = Uprobes { links: Vec::new(), detacher: self.detacher.clone() };
        for point in points {
            let offset =
                elf.file_offset(point.address).context("the address is not in the file")?;
            let program: &mut UProbe = self.program(point.program)?;
            let at = UProbeAttachPoint { location: offset.into(), cookie: Some(point.cookie) };
            let id = program.attach(at, elf.probe_path(), scope)?;
            uprobes.links.push(program.take_link(id)?);
        }
        Ok(uprobes)
    }
}
