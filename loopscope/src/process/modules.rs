//! The binaries that a process has loaded, and the way from its addresses to theirs.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use super::elf::cache::{MOST_WEIGHT, vdso};
use super::files::pinned::Pinned;
use super::launch::open_files;
use super::procfs::mappings::{self, Backing, FileId, Mapping};
use super::{Elf, ElfCache};
use crate::record::Pid;

/// Each module holds a file descriptor.
const MAX_MODULES: usize = 512;
/// How many mappings of one file are tried as the place where it was loaded.
const MAX_PLACES: usize = 64;
/// A map longer than this is read again only after `REST` times as long as the last read took.
const LONG_MAP: usize = 4096;
const REST: u32 = 20;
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

/// A process's binaries as of the last [`Modules::read`] or [`Modules::refresh`].
#[derive(Clone, Debug, Default)]
pub struct Modules {
    pid: Pid,
    mappings: Arc<[Mapping]>,
    /// The executable first, then by address, and the vDSO last.
    modules: Arc<[Module]>,
    executable: Option<Backing>,
    cache: ElfCache,
    /// Binaries or mappings were left out for their number or size.
    is_cut: bool,
    rests_until: Option<Instant>,
}

impl Modules {
    pub fn read(pid: Pid, cache: &ElfCache) -> io::Result<Self> {
        Self { pid, cache: cache.clone(), ..Self::default() }.loaded(mappings::read(pid)?)
    }

    /// Reads the map again. A process that has ended keeps its last map, so that its last stacks
    /// can still be named.
    pub fn refresh(&mut self) {
        let began = Instant::now();
        if self.rests_until.is_some_and(|end| began < end) {
            return;
        }
        if let Ok(map) = mappings::read(self.pid)
            && !map.0.is_empty()
            && map.0 != *self.mappings
            && let Ok(loaded) = self.loaded(map)
        {
            *self = loaded;
        }
        self.rests_until = (self.mappings.len() > LONG_MAP).then(|| began + began.elapsed() * REST);
    }

    /// What was left out, in one sentence.
    pub fn what_is_cut(&self) -> Option<String> {
        let cut = self.iter().find(|module| module.elf.is_cut());
        let why = match cut {
            _ if self.is_cut => "it has more binaries, symbols or mappings than are read".into(),
            Some(module) => format!("{} is too large to be read in full", module.name),
            None => return None,
        };
        Some(format!("Some native frames may lack names or callers: {why}."))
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
            let offset = mapping.offset.checked_add(address - mapping.range.start)?;
            Some((module, module.elf.address_of(offset)?))
        };
        // Neither `.bss` nor code that was moved to huge pages has the file behind it.
        let in_image = || {
            let mut linked = self.iter().map(|module| (module, address.wrapping_sub(module.bias)));
            linked.find(|(module, linked)| {
                module.elf.loads().any(|load| linked.wrapping_sub(load.address) < load.memory_size)
            })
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

    /// Whether code that is compiled at run time may lie at `address`.
    pub fn may_be_compiled(&self, address: u64) -> bool {
        mappings::containing(&self.mappings, address).is_some_and(|mapping| !mapping.is_data)
            && self.at(address).is_none()
    }

    /// The modules of a new map. It fails if we have no fd left: a program without some of its
    /// binaries would pass for another.
    fn loaded(&self, (mappings, is_cut): (Vec<Mapping>, bool)) -> io::Result<Self> {
        let mut next = Self { mappings: mappings.into(), is_cut, ..self.clone() };
        let program = fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
        let mut places: HashMap<_, Vec<_>> = HashMap::new();
        for mapping in next.mappings.iter() {
            places.entry(mapping.backing).or_default().push(mapping);
        }
        let (mut modules, mut seen) = (Vec::new(), HashSet::new());
        for mapping in next.mappings.iter() {
            let Some(path) = mapping.code_path.as_deref() else { continue };
            let backing = mapping.backing;
            if !seen.insert(backing) {
                continue;
            } else if path == program.as_os_str().as_bytes() {
                next.executable = Some(backing);
            } else if seen.len() > MAX_MODULES {
                next.is_cut = true;
                continue;
            }
            let path = path.strip_suffix(DELETED).unwrap_or(path);
            let elf = match (self.iter().find(|known| known.backing == backing), backing) {
                (Some(known), _) => Some(known.elf.clone()),
                (None, Backing::File(id)) => {
                    let file = pin_mapped(self.pid, mapping.range.clone(), id, path)?;
                    file.map_or(Ok(None), |file| unless_out_of_fds(self.cache.open(&file)))?
                }
                (None, _) => vdso(),
            };
            modules.extend(elf.and_then(|elf| {
                let path = String::from_utf8_lossy(path).into_owned();
                let name = path.rsplit('/').next()?.to_owned();
                Some(Module { bias: next.bias(&places[&backing], &elf)?, path, name, elf, backing })
            }));
        }
        modules.sort_by_key(|module| {
            (Some(module.backing) != next.executable, module.backing == Backing::Vdso)
        });
        let libraries = usize::from(modules.first().map(|it| it.backing) == next.executable);
        // The heaviest libraries are left out, and never the executable.
        while modules.iter().map(|module| module.elf.weight()).sum::<u64>() > MOST_WEIGHT
            && let Some(at) = (libraries..modules.len()).max_by_key(|&at| modules[at].elf.weight())
        {
            modules.remove(at);
            next.is_cut = true;
        }
        next.modules = modules.into();
        Ok(next)
    }

    /// A file may be mapped more than once, in part or as plain data. The loaded image is the place
    /// where most of its segments lie as they were linked.
    fn bias(&self, places: &[&Mapping], elf: &Elf) -> Option<u64> {
        let (first, backing) = (elf.loads().next()?, places.first()?.backing);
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
        let biases = places.iter().filter_map(|mapping| {
            let address =
                mapping.range.start.checked_add(first.offset.checked_sub(mapping.offset)?)?;
            mapping.range.contains(&address).then(|| address.wrapping_sub(first.address))
        });
        biases.take(MAX_PLACES).max_by_key(segments_in_place)
    }
}

/// `map_files` gives the very file that is mapped, but takes `CAP_SYS_ADMIN`. The other ways go by
/// name, and the name may since have been given to another file.
fn pin_mapped(pid: Pid, range: Range<u64>, id: FileId, path: &[u8]) -> io::Result<Option<Pinned>> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let mapped = process.join(format!("map_files/{:x}-{:x}", range.start, range.end));
    let by_name = || {
        let in_root = process.join("root").join(OsStr::from_bytes(path.strip_prefix(b"/")?));
        let places = [in_root, process.join("exe"), OsStr::from_bytes(path).into()];
        places.iter().flat_map(|path| Pinned::at(path)).find(|file| file.is_mapped_as(id))
    };
    Ok(unless_out_of_fds(Pinned::at(&mapped))?.or_else(by_name))
}

fn unless_out_of_fds<T>(opened: io::Result<T>) -> io::Result<Option<T>> {
    match opened {
        Err(error) if open_files::are_used_up(&error) => Err(error),
        opened => Ok(opened.ok()),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use super::*;
    use crate::process::fixtures::{Running, compile};

    #[test]
    fn addresses_agree_with_the_linker_of_this_process() {
        let modules = Modules::read(Pid(std::process::id()), &ElfCache::default()).unwrap();
        let (libc, address) = modules.find_symbol("epoll_pwait").unwrap();
        assert_eq!(address, libc::epoll_pwait as *const () as u64);
        let (module, linked) = modules.at(address).unwrap();
        assert_eq!((&module.name, linked), (&libc.name, address - libc.bias));
        let executable = Path::new(&modules.executable().unwrap().path);
        assert_eq!(executable, std::env::current_exe().unwrap());
        let on_stack = &raw const modules as u64;
        assert!(modules.at(on_stack).is_none());
        assert!(modules.mapping_at(on_stack).unwrap().contains(&on_stack));
        assert!(modules.find_symbol("__vdso_clock_gettime").is_some());
    }

    #[test]
    fn compiled_code_is_not_looked_for_in_a_stack_a_heap_or_a_binary() {
        let (local, boxed) = (0_u8, Box::new(0_u8));
        let code = memmap2::MmapMut::map_anon(4096).unwrap().make_exec().unwrap();
        let modules = Modules::read(Pid(std::process::id()), &ElfCache::default()).unwrap();
        let addresses =
            [&raw const local, &raw const *boxed, pin_mapped as *const u8, code.as_ptr()];
        let found = addresses.map(|it| modules.may_be_compiled(it as u64));
        assert_eq!(found, [false, false, false, true]);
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

        let cache = ElfCache::default();
        let [mut one, other] =
            [&first, &second].map(|process| Modules::read(process.pid(), &cache).unwrap());
        assert_eq!(one.find_symbol("marker").unwrap().1, marker);
        assert_eq!(one.at(marker).unwrap().0.path, program.to_str().unwrap());
        one.refresh();
        assert_eq!(one.find_symbol("marker").unwrap().1, marker);
        let elf = Arc::downgrade(&one.executable().unwrap().elf);
        assert!(Arc::ptr_eq(&one.executable().unwrap().elf, &other.executable().unwrap().elf));
        drop((one, other));
        assert_eq!(elf.strong_count(), 1, "a binary that was just used is kept");
        drop(cache);
        assert_eq!(elf.strong_count(), 0);
    }
}
