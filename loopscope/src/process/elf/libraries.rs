//! Predicts which shared libraries a program will load, without running it or its linker.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::process::Elf;
use crate::process::files::as_caller;
use crate::process::files::pinned::Pinned;

const MAX_LIBRARIES: usize = 512;
const MAX_DIRECTORIES: usize = 64;
const LINKER_CONFIG: &str = "/etc/ld.so.conf.d";
const DEFAULT_DIRECTORIES: [&str; 5] =
    ["/lib64", "/usr/lib64", "/lib", "/usr/local/lib", "/usr/lib"];

/// A program that is about to be launched, and then its libraries. The program chooses their paths,
/// so they are opened with the rights that it will have.
pub fn binaries_of(program: &Path) -> Vec<Pinned> {
    let pin_all = || {
        let paths = [program.to_owned()].into_iter().chain(libraries_of(program));
        paths.flat_map(|path| Pinned::at(&path)).filter(|file| file.open().is_ok()).collect()
    };
    as_caller(pin_all).unwrap_or_default()
}

/// The libraries that `program` needs, directly or not, in load order. Those not found are left
/// out. The running process has the last word: it may be given another environment, or `dlopen` more.
fn libraries_of(program: &Path) -> Vec<PathBuf> {
    let Ok(program) = program.canonicalize() else { return Vec::new() };
    let Some(elf) = open(&program) else { return Vec::new() };
    let machine = elf.machine();
    let from_environment = directories(env::var_os("LD_LIBRARY_PATH"), &program);
    let system = system_directories();

    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let mut queue = VecDeque::from([(program, elf.needs(), Vec::new())]);
    while let Some((path, needs, inherited)) = queue.pop_front() {
        let Some(needs) = needs else { continue };
        // RPATH also serves a library's own needs. RUNPATH does not, and it overrides RPATH.
        let has_runpath = needs.runpath.is_some();
        let mut rpath =
            [directories(needs.rpath.filter(|_| !has_runpath), &path), inherited].concat();
        rpath.truncate(MAX_DIRECTORIES);
        let runpath = directories(needs.runpath, &path);
        let search =
            [if has_runpath { &[] } else { &rpath[..] }, &from_environment, &runpath, &system]
                .concat();
        for name in needs.libraries {
            if seen.len() >= MAX_LIBRARIES || !seen.insert(name.clone()) {
                continue;
            }
            let library = search.iter().find_map(|directory| {
                let candidate = directory.join(&name);
                let elf = open(&candidate).filter(|elf| elf.machine() == machine)?;
                Some((candidate, elf.needs()))
            });
            if let Some((library, needs)) = library {
                found.push(library.clone());
                queue.push_back((library, needs, rpath.clone()));
            }
        }
    }
    found
}

fn open(path: &Path) -> Option<Elf> {
    Pinned::at(path).ok()?.open().ok()
}

/// Splits a search path, in which `$ORIGIN` is the directory of `owner`.
fn directories(list: Option<OsString>, owner: &Path) -> Vec<PathBuf> {
    let origin = owner.parent().unwrap_or(owner).as_os_str().as_bytes();
    let expand = |directory: PathBuf| {
        let text = directory.as_os_str().as_bytes();
        match text.strip_prefix(b"$ORIGIN").or_else(|| text.strip_prefix(b"${ORIGIN}")) {
            Some(rest) => OsString::from_vec([origin, rest].concat()).into(),
            None => directory,
        }
    };
    let paths = list.iter().filter(|list| !list.is_empty()).flat_map(env::split_paths);
    paths.take(MAX_DIRECTORIES).map(expand).collect()
}

/// The directories that `ldconfig` is told to index, then the linker's built-in ones.
fn system_directories() -> Vec<PathBuf> {
    let entries = fs::read_dir(LINKER_CONFIG).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|file| file.path()).collect();
    files.retain(|file| file.extension() == Some(OsStr::new("conf")));
    files.sort();
    let read = |file| Some(crate::text::decode(&fs::read(file).ok()?).text.into_owned());
    let config = files.iter().filter_map(read).collect::<Vec<_>>().join("\n");
    let configured = config.lines().map(str::trim).filter(|line| line.starts_with('/'));
    configured.chain(DEFAULT_DIRECTORIES).map(PathBuf::from).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::process::fixtures::{node_builds, output_of};

    #[test]
    fn finds_the_libraries_that_the_linker_finds() {
        for node in node_builds().into_iter().filter(|node| open(node).is_some()) {
            let listing = output_of("ldd", &[node.to_str().unwrap()]);
            let real = |path: &Path| path.canonicalize().unwrap();
            let paths = listing.split_whitespace().filter(|word| word.starts_with('/'));
            let expected: BTreeSet<_> = paths.map(|path| real(path.as_ref())).collect();
            assert!(!expected.is_empty());
            let found: BTreeSet<_> = libraries_of(&node).iter().map(|path| real(path)).collect();
            assert_eq!(found, expected);
        }
    }
}
