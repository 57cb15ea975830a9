//! Uprobes, each scoped to one process.

use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};

use super::{Links, Probes};
use crate::process::procfs::status::may_have_shadow_stack;
use crate::process::{Elf, answers};
use crate::record::Pid;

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
        // The kernel takes the process's mmap lock and reads each page, and no fork on the host goes
        // on meanwhile. So both are tried first, where they can be given up on.
        let is_read = |point: &Point| elf.read(point.address, 1).is_some();
        ensure!(answers(pid) && points.iter().all(is_read), "its code cannot be read at present");
        ensure!(
            !may_have_shadow_stack(pid),
            "one on a call would crash it, as it has a shadow stack"
        );
        // To the kernel, pid 0 means every process.
        let pid = NonZeroU32::new(pid.0).context("pid 0")?;
        let mut links = Links::default();
        for points in points.chunk_by(|a, b| a.program == b.program) {
            let offsets: Option<Vec<_>> =
                points.iter().map(|point| elf.file_offset(point.address)).collect();
            let offsets = offsets.context("the address is not in the file")?;
            let cookies: Vec<_> = points.iter().map(|point| point.cookie).collect();
            let path = elf.probe_path();
            let mut more = self.link_uprobes(points[0].program, pid, &path, &offsets, &cookies)?;
            links.0.append(&mut more.0);
        }
        Ok(links)
    }

    pub(super) fn link_uprobes(
        &mut self,
        name: &str,
        pid: NonZeroU32,
        path: &Path,
        offsets: &[u64],
        cookies: &[u64],
    ) -> Result<Links> {
        if let Some(multi) = &self.multi {
            return Ok(Links(vec![Box::new(multi.attach(
                name,
                path,
                pid.get(),
                offsets,
                cookies,
            )?)]));
        }
        let (program, mut links) = (self.program::<UProbe>(name)?, Links::default());
        for (&offset, &cookie) in offsets.iter().zip(cookies) {
            let at = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
            let id = program.attach(at, path, UProbeScope::OneProcess(pid))?;
            links.0.push(Box::new(program.take_link(id)?));
        }
        Ok(links)
    }
}
