//! The binaries that are open, each once for all processes.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use rustix::fs::MemfdFlags;

use crate::locked;
use crate::process::files::pinned::Pinned;
use crate::process::procfs::mappings::{self, Backing, FileId};
use crate::process::{Elf, LiveMemory, Memory};
use crate::record::Pid;

/// The most [`Elf::weight`] in one process, and in what is kept for the next. Node has a tenth of it.
pub const MOST_WEIGHT: u64 = 3 << 20;
/// Short-lived processes come one after another, and indexing Node anew takes longer than they live.
const MOST_RECENT: usize = 64;
/// How long `ElfCache::close_unused` lets a binary stay open for the next process.
const KEPT_UNUSED: Duration = Duration::from_secs(20);

/// Shares each binary, and so its indexes, among the processes that have loaded it. A binary is
/// closed once no module uses it and it is not among those that were asked for last.
#[derive(Clone, Debug, Default)]
pub struct ElfCache {
    /// It is never locked while a file is read.
    open: Arc<Mutex<Open>>,
    shares_among_copies: bool,
}

#[derive(Debug, Default)]
struct Open {
    /// The size and the modification time tell when a file was rewritten in place.
    files: HashMap<(FileId, u64, i64, i64), Weak<Elf>>,
    /// Each with when it was last seen in use.
    recent: VecDeque<(Arc<Elf>, Instant)>,
}

impl ElfCache {
    /// With `shares_among_copies`, copies of one build, as containers have them, share indexes and
    /// layouts. Each file is then hashed, which a short trace is better off without.
    pub fn new(shares_among_copies: bool) -> Self {
        Self { open: Arc::default(), shares_among_copies }
    }

    /// Closes the binaries that no process uses, if they were deleted or have been unused for a
    /// while. An open file keeps its disk space, and its mount.
    pub fn close_unused(&self, now: Instant) {
        locked(&self.open).recent.retain_mut(|(elf, used)| {
            if Arc::strong_count(elf) > 1 {
                *used = now;
                return true;
            }
            now < *used + KEPT_UNUSED && !elf.file.is_deleted()
        });
    }

    /// Processes that load the binary later share the result while it is held.
    pub fn open(&self, file: &Pinned) -> io::Result<Arc<Elf>> {
        let status = &file.status;
        let key = (file.id(), status.size(), status.mtime(), status.mtime_nsec());
        let known = locked(&self.open).files.get(&key).and_then(Weak::upgrade);
        let shared = |elf: Elf| if self.shares_among_copies { elf.among_copies() } else { elf };
        let elf = known.map_or_else(|| file.open().map(shared).map(Arc::new), Ok)?;

        let Open { files, recent } = &mut *locked(&self.open);
        // Another reader may have opened it meanwhile.
        let elf = files.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            files.retain(|_, elf| elf.strong_count() > 0);
            files.insert(key, Arc::downgrade(&elf));
            elf
        });
        recent.retain(|(known, _)| !Arc::ptr_eq(known, &elf));
        recent.push_front((elf.clone(), Instant::now()));
        recent.truncate(MOST_RECENT);
        let mut room = MOST_WEIGHT;
        recent.retain(|(elf, _)| room.checked_sub(elf.weight()).map(|left| room = left).is_some());
        Ok(elf)
    }
}

/// The kernel's own library has no file, but every 64-bit process has the same one as this.
pub fn vdso() -> Option<Arc<Elf>> {
    static VDSO: OnceLock<Arc<Elf>> = OnceLock::new();
    VDSO.get().cloned().or_else(|| {
        let own = Pid(fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?);
        let mut mappings = mappings::read(own).ok()?.0.into_iter();
        let range = mappings.find(|mapping| mapping.backing == Backing::Vdso)?.range;
        let len = (range.end - range.start) as usize;
        let image = LiveMemory::open(own).ok()?.bytes(range.start, len)?;
        let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(&image).ok()?;
        let elf = Arc::new(Elf::open(file).ok()?);
        Some(VDSO.get_or_init(|| elf).clone())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::fixtures::compile;

    #[test]
    fn an_unused_binary_is_closed_once_it_is_deleted_or_after_a_while() {
        let (directory, program) = compile("int main(void) { return 0; }", &[]);
        let cache = ElfCache::default();
        let [used, idle, deleted] = ["used", "idle", "deleted"].map(|name| {
            fs::copy(&program, directory.path().join(name)).unwrap();
            Arc::downgrade(&cache.open(&Pinned::at(&directory.path().join(name)).unwrap()).unwrap())
        });
        let (user, now) = (used.upgrade(), Instant::now());
        let open = || [&used, &idle, &deleted].map(|elf| elf.strong_count() > 0);
        fs::remove_file(directory.path().join("deleted")).unwrap();
        cache.close_unused(now);
        assert_eq!(open(), [true, true, false]);
        cache.close_unused(now + KEPT_UNUSED);
        drop(user);
        assert_eq!(open(), [true, false, false]);
    }
}
