//! The binaries that a process has loaded, and the way from its addresses to theirs.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::fs::{FileType, MemfdFlags, Mode, OFlags};

use super::mappings::{self, Backing, FileId, Mapping};
use super::{Elf, LiveMemory, Memory, Pid};

/// Each module holds a file descriptor.
const MAX_MODULES: usize = 512;
/// Short-lived processes come one after another, and indexing Node anew takes longer than they live.
const MOST_RECENT: usize = 64;
/// How long `ElfCache::close_unused` lets a binary stay open for the next process.
const KEPT_UNUSED: Duration = Duration::from_secs(20);
const DELETED: &[u8] = b" (deleted)";

#[derive(Clone, Debug)]
pub struct Module {
    /// As the kernel reports it; the file may be gone, or in another mount namespace.
    pub path: String,
    /// The last part of `path`.
    pub name: String,
    pub elf: Arc<Elf>,
    /// Added, with wrapping, to a link-time address to give the runtime address.
    pub bias: u64,
    backing: Backing,
}

/// Shares each binary, and so its indexes, among the processes that have loaded it. A binary is
/// closed once no [`Module`] uses it and it is not among those that were asked for last.
#[derive(Debug, Default)]
pub struct ElfCache {
    /// The size and the modification time tell when a file was rewritten in place.
    files: HashMap<(FileId, u64, i64, i64), Weak<Elf>>,
    vdso: Weak<Elf>,
    /// Each with when it was last seen in use.
    recent: VecDeque<(Arc<Elf>, Instant)>,
    shares_among_copies: bool,
}

impl ElfCache {
    /// From now on copies of one build, as containers have them, share indexes and layouts. Each
    /// file is then hashed, which a short trace is better off without.
    pub fn share_among_copies(&mut self) {
        self.shares_among_copies = true;
    }

    /// Closes the binaries that no process uses, if they were deleted or have been unused for a
    /// while. An open file keeps its disk space, and its mount.
    pub fn close_unused(&mut self, now: Instant) {
        self.recent.retain_mut(|(elf, used)| {
            if Arc::strong_count(elf) > 1 {
                *used = now;
                return true;
            }
            now < *used + KEPT_UNUSED && !elf.is_deleted()
        });
    }

    /// Opens a binary by its path. Processes that load it later share the result while it is held.
    pub fn open(&mut self, path: &Path) -> io::Result<Arc<Elf>> {
        self.share(open_regular(path)?)
    }

    fn share(&mut self, file: File) -> io::Result<Arc<Elf>> {
        let status = file.metadata()?;
        let key = (id_of(&status), status.size(), status.mtime(), status.mtime_nsec());
        let elf = match self.files.get(&key).and_then(Weak::upgrade) {
            Some(elf) => elf,
            None => {
                let elf = Elf::open(file)?;
                let elf = Arc::new(if self.shares_among_copies { elf.among_copies() } else { elf });
                self.files.retain(|_, elf| elf.strong_count() > 0);
                self.files.insert(key, Arc::downgrade(&elf));
                elf
            }
        };
        self.recent.retain(|(known, _)| !Arc::ptr_eq(known, &elf));
        self.recent.push_front((elf.clone(), Instant::now()));
        self.recent.truncate(MOST_RECENT);
        Ok(elf)
    }

    /// The kernel's own library has no file, but every 64-bit process has the same one as this.
    fn vdso(&mut self) -> Option<Arc<Elf>> {
        self.vdso.upgrade().or_else(|| {
            let own = Pid(fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?);
            let range = mappings::read(own)
                .ok()?
                .into_iter()
                .find(|mapping| mapping.backing == Backing::Vdso)?
                .range;
            let image = LiveMemory::open(own)
                .ok()?
                .bytes(range.start, (range.end - range.start) as usize)?;
            let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
            file.write_all(&image).ok()?;
            let elf = Arc::new(Elf::open(file).ok()?);
            self.vdso = Arc::downgrade(&elf);
            Some(elf)
        })
    }
}

/// A process's binaries as of the last [`Modules::read`] or [`Modules::refresh`].
#[derive(Debug)]
pub struct Modules {
    pid: Pid,
    mappings: Vec<Mapping>,
    /// The executable first, then by address, and the vDSO last.
    modules: Vec<Module>,
    executable: Option<Backing>,
}

impl Modules {
    pub fn read(pid: Pid, cache: &mut ElfCache) -> io::Result<Self> {
        let mut modules =
            Self { pid, mappings: mappings::read(pid)?, modules: Vec::new(), executable: None };
        modules.load(cache);
        Ok(modules)
    }

    /// Reads the map again, and tells whether a module came, went or moved. A process that has
    /// ended keeps its last map, so that its last stacks can still be named.
    pub fn refresh(&mut self, cache: &mut ElfCache) -> bool {
        match mappings::read(self.pid) {
            Ok(mappings) if !mappings.is_empty() && mappings != self.mappings => {
                self.mappings = mappings
            }
            _ => return false,
        }
        let places = |modules: &[Module]| {
            modules.iter().map(|module| (module.backing, module.bias)).collect::<Vec<_>>()
        };
        let before = places(&self.modules);
        self.load(cache);
        before != places(&self.modules)
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn iter(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter()
    }

    pub fn executable(&self) -> Option<&Module> {
        self.modules.first().filter(|module| Some(module.backing) == self.executable)
    }

    /// The module and link-time address behind a runtime address. It goes by file offset, so a
    /// second mapping of the same code, such as V8 makes of its builtins, resolves too.
    pub fn at(&self, address: u64) -> Option<(&Module, u64)> {
        let mapping = mappings::containing(&self.mappings, address)?;
        let in_file = || {
            let module = self.iter().find(|module| module.backing == mapping.backing)?;
            Some((
                module,
                module
                    .elf
                    .address_of(mapping.offset.checked_add(address - mapping.range.start)?)?,
            ))
        };
        // Neither `.bss` nor code that was moved to huge pages has the file behind it.
        let in_image = || {
            self.iter().map(|module| (module, address.wrapping_sub(module.bias))).find(
                |(module, linked)| {
                    module
                        .elf
                        .loads()
                        .any(|segment| linked.wrapping_sub(segment.address) < segment.memory_size)
                },
            )
        };
        in_file().or_else(in_image)
    }

    /// The first module that defines `name`, and the symbol's runtime address.
    pub fn find_symbol(&self, name: &str) -> Option<(&Module, u64)> {
        self.iter().find_map(|module| {
            Some((module, module.elf.symbol(name)?.address.wrapping_add(module.bias)))
        })
    }

    /// The bounds of the mapping, of any kind, that contains `address`.
    pub fn mapping_at(&self, address: u64) -> Option<Range<u64>> {
        mappings::containing(&self.mappings, address).map(|mapping| mapping.range.clone())
    }

    fn load(&mut self, cache: &mut ElfCache) {
        let program = fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
        let (mut modules, mut seen) = (Vec::new(), HashSet::new());
        for mapping in &self.mappings {
            let Some(path) = mapping.code_path.as_deref() else { continue };
            if seen.len() >= MAX_MODULES || !seen.insert(mapping.backing) {
                continue;
            }
            if path == program.as_os_str().as_bytes() {
                self.executable = Some(mapping.backing);
            }
            modules.extend(self.module(mapping, path.strip_suffix(DELETED).unwrap_or(path), cache));
        }
        modules.sort_by_key(|module| {
            (Some(module.backing) != self.executable, module.backing == Backing::Vdso)
        });
        self.modules = modules;
    }

    fn module(&self, mapping: &Mapping, path: &[u8], cache: &mut ElfCache) -> Option<Module> {
        let backing = mapping.backing;
        let elf = match (self.iter().find(|known| known.backing == backing), backing) {
            (Some(known), _) => known.elf.clone(),
            (None, Backing::File(id)) => {
                cache.share(self.open_mapped(&mapping.range, id, path)?).ok()?
            }
            (None, _) => cache.vdso()?,
        };
        let path = String::from_utf8_lossy(path).into_owned();
        let name = path.rsplit('/').next()?.to_owned();
        Some(Module { bias: self.bias(backing, &elf)?, path, name, elf, backing })
    }

    /// `map_files` gives the very file that is mapped, but takes `CAP_SYS_ADMIN`. The other ways go
    /// by name, and the name may since have been given to another file.
    fn open_mapped(&self, range: &Range<u64>, id: FileId, path: &[u8]) -> Option<File> {
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        open_regular(&process.join(format!("map_files/{:x}-{:x}", range.start, range.end)))
            .ok()
            .or_else(|| {
                let in_root =
                    process.join("root").join(OsStr::from_bytes(path.strip_prefix(b"/")?));
                [in_root, process.join("exe"), OsStr::from_bytes(path).into()]
                    .iter()
                    .filter(|path| fs::metadata(path).is_ok_and(|status| id_of(&status) == id))
                    .filter_map(|path| open_regular(path).ok())
                    .find(|file| file.metadata().is_ok_and(|status| id_of(&status) == id))
            })
    }

    /// A file may be mapped more than once, in part or as plain data. The loaded image is the place
    /// where most of its segments lie as they were linked.
    fn bias(&self, backing: Backing, elf: &Elf) -> Option<u64> {
        let first = elf.loads().next()?;
        let segments_in_place = |bias: &u64| {
            let in_place = elf.loads().filter(|segment| {
                let address = segment.address.wrapping_add(*bias);
                mappings::containing(&self.mappings, address).is_some_and(|mapping| {
                    let offset = mapping.offset.wrapping_add(address - mapping.range.start);
                    mapping.backing == backing && offset == segment.offset
                })
            });
            in_place.count()
        };
        let biases = self.mappings.iter().filter(|mapping| mapping.backing == backing).filter_map(
            |mapping| {
                let address =
                    mapping.range.start.checked_add(first.offset.checked_sub(mapping.offset)?)?;
                mapping.range.contains(&address).then(|| address.wrapping_sub(first.address))
            },
        );
        biases.take(64).max_by_key(segments_in_place)
    }
}

fn id_of(status: &fs::Metadata) -> FileId {
    FileId { device: status.dev(), inode: status.ino() }
}

/// Opens a file for reading only if it is a regular one: opening a device can act on it, and
/// opening a FIFO or a leased file can block.
pub(super) fn open_regular(path: &Path) -> io::Result<File> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    if FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty())?
        .into())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::process::fixtures::{Running, compile};

    #[test]
    fn addresses_agree_with_the_linker_of_this_process() {
        let modules = Modules::read(Pid(std::process::id()), &mut ElfCache::default()).unwrap();
        let (libc, address) = modules.find_symbol("epoll_pwait").unwrap();
        assert_eq!(address, libc::epoll_pwait as *const () as u64);
        let (module, linked) = modules.at(address).unwrap();
        assert_eq!((&module.name, linked), (&libc.name, address - libc.bias));
        assert_eq!(
            Path::new(&modules.executable().unwrap().path),
            std::env::current_exe().unwrap()
        );
        let on_stack = &raw const modules as u64;
        assert!(modules.at(on_stack).is_none());
        assert!(modules.mapping_at(on_stack).unwrap().contains(&on_stack));
        assert!(modules.find_symbol("__vdso_clock_gettime").is_some());
    }

    #[test]
    fn a_replaced_binary_is_read_as_it_was_loaded_and_shared_until_unused() {
        let source = r#"#include <stdio.h>
            int marker;
            int main(void) { printf("%lu\n", (unsigned long)&marker); fflush(stdout); return getchar(); }"#;
        let (_directory, program) = compile(source, &[]);
        let [mut first, mut second] = [(); 2].map(|()| Running::start(&mut Command::new(&program)));
        let marker: u64 = first.line().parse().unwrap();
        second.line();
        fs::remove_file(&program).unwrap();
        fs::write(&program, "something else").unwrap();

        let mut cache = ElfCache::default();
        let [mut one, other] =
            [&first, &second].map(|process| Modules::read(process.pid(), &mut cache).unwrap());
        assert_eq!(one.find_symbol("marker").unwrap().1, marker);
        assert_eq!(one.at(marker).unwrap().0.path, program.to_str().unwrap());
        assert!(!one.refresh(&mut cache));
        let elf = Arc::downgrade(&one.executable().unwrap().elf);
        assert!(Arc::ptr_eq(&one.executable().unwrap().elf, &other.executable().unwrap().elf));
        drop((one, other));
        assert_eq!(elf.strong_count(), 1, "a binary that was just used is kept");
        cache.recent.clear();
        assert_eq!(elf.strong_count(), 0);
    }

    #[test]
    fn an_unused_binary_is_closed_once_it_is_deleted_or_after_a_while() {
        let (directory, program) = compile("int main(void) { return 0; }", &[]);
        let mut cache = ElfCache::default();
        let [used, idle, deleted] = ["used", "idle", "deleted"].map(|name| {
            fs::copy(&program, directory.path().join(name)).unwrap();
            Arc::downgrade(&cache.open(&directory.path().join(name)).unwrap())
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

    #[test]
    fn a_fifo_is_not_opened() {
        let directory = tempfile::tempdir().unwrap();
        let fifo = directory.path().join("fifo");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::RUSR).unwrap();
        assert_eq!(open_regular(&fifo).unwrap_err().kind(), io::ErrorKind::InvalidInput);
    }
}
