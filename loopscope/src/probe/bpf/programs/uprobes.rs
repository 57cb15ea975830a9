//! Uprobes, each scoped to one process.

use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};

use super::Programs;
use crate::probe::{Links, Point, Uprobes};
use crate::process::procfs::status::may_have_shadow_stack;
use crate::process::{Elf, Handle, wait_for_mmap_lock};

impl Uprobes for Programs {
    fn attach(&self, process: &Handle, elf: &Elf, points: &[Point]) -> Result<Links> {
        // The kernel takes the process's mmap lock and reads each page, and no fork on the host goes
        // on meanwhile. So both are waited for first, where that holds up nothing.
        wait_for_mmap_lock(process.pid());
        let is_read = |point: &Point| elf.read(point.address, 1).is_some();
        ensure!(points.iter().all(is_read), "its code cannot be read at present");
        ensure!(
            !may_have_shadow_stack(process.pid()),
            "one on a call would crash it, as it has a shadow stack"
        );
        // They are scoped by pid, which may have gone to another process. And 0 means all of them.
        let pid = NonZeroU32::new(process.pid().0).filter(|_| process.is_alive());
        let (pid, mut links) = (pid.context("it has ended")?, Links::default());
        for points in points.chunk_by(|a, b| a.program == b.program) {
            let offsets: Option<Vec<_>> =
                points.iter().map(|point| elf.file_offset(point.address)).collect();
            let offsets = offsets.context("the address is not in the file")?;
            let cookies: Vec<_> = points.iter().map(|point| point.cookie).collect();
            let mut more =
                self.link_uprobes(points[0].program, pid, &elf.probe_path(), &offsets, &cookies)?;
            links.0.append(&mut more.0);
        }
        Ok(links)
    }
}

impl Programs {
    pub fn link_uprobes(
        &self,
        name: &str,
        pid: NonZeroU32,
        path: &Path,
        offsets: &[u64],
        cookies: &[u64],
    ) -> Result<Links> {
        if let Some(multi) = &self.multi {
            let link = multi.attach(name, path, pid.get(), offsets, cookies)?;
            return Ok(Links(vec![Box::new(link)]));
        }
        self.with(name, |program| {
            let (program, mut links) = (<&mut UProbe>::try_from(program)?, Links::default());
            for (&offset, &cookie) in offsets.iter().zip(cookies) {
                let at = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
                let id = program.attach(at, path, UProbeScope::OneProcess(pid))?;
                links.0.push(Box::new(program.take_link(id)?));
            }
            Ok(links)
        })
    }
}
