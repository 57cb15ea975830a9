//! What tracing leaves in a target and in the kernel.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

/// Each kind of BPF object: its name in `fdinfo`, and the command that gives the next id.
const KINDS: [(&str, libc::c_int); 3] = [("prog_id:", 11), ("map_id:", 12), ("link_id:", 31)];

/// A BPF program, map or link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BpfObject {
    next_id: libc::c_int,
    id: u32,
}

impl BpfObject {
    /// Those that a process holds, itself or through links.
    pub fn held_by(pid: u32) -> BTreeSet<Self> {
        let object = |line: &str| {
            let (name, next_id) = KINDS.into_iter().find(|(name, _)| line.starts_with(name))?;
            Some(Self { next_id, id: line[name.len()..].trim().parse().ok()? })
        };
        fd_infos(pid).lines().filter_map(object).collect()
    }

    pub fn exists(&self) -> bool {
        let mut ids = [self.id - 1, 0];
        // SAFETY: the call reads the first id and writes the next, both within the size that it is given.
        let result = unsafe {
            libc::syscall(libc::SYS_bpf, self.next_id, ids.as_mut_ptr(), size_of_val(&ids))
        };
        result == 0 && ids[1] == self.id
    }
}

/// What each BPF program of a process cost the verifier.
pub fn verifier_steps(pid: u32) -> Vec<u64> {
    let steps = |line: &str| line.strip_prefix("verified_insns:")?.trim().parse().ok();
    fd_infos(pid).lines().filter_map(steps).collect()
}

/// The `fdinfo` of all of a process's fds.
pub fn fd_infos(pid: u32) -> String {
    let fds = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    fds.filter_map(|fd| fs::read_to_string(fd.path()).ok()).collect()
}

/// Whether a process's code differs from its files, as it does under a uprobe.
pub fn has_breakpoints(pid: u32) -> bool {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines().filter(|line| line.contains(" r-xp ") && line.contains(" /")).any(|line| {
        let words: Vec<_> = line.split([' ', '-']).collect();
        let [start, end, offset] = [0, 1, 4].map(|at| u64::from_str_radix(words[at], 16).unwrap());
        // Code comes and goes in a process that starts and ends workers.
        let path = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
        let [mut loaded, mut stored] = [(); 2].map(|()| vec![0; (end - start) as usize]);
        let read = File::open(&path).and_then(|file| {
            memory.read_exact_at(&mut loaded, start)?;
            file.read_at(&mut stored, offset)
        });
        match read {
            Ok(length) => loaded[..length] != stored[..length],
            Err(error) => {
                let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
                assert!(!maps.is_empty() && !maps.contains(line), "cannot read {path}: {error}");
                false
            }
        }
    })
}
