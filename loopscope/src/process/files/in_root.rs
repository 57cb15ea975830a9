//! Finds a file by a path that must not lead out of a root directory, whatever links it has.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{
    FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, Stat, fstat, fstatfs, openat, openat2,
    readlinkat,
};
use rustix::io::Errno;

/// O_PATH opens nothing: no driver runs, and the writer of a FIFO is not woken.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// In a path and its links together. This bounds the time of a walk, and the fds that it holds.
const MOST_NAMES: usize = 256;
/// The flag of a mount on which no link is followed.
const ST_NOSYMFOLLOW: u64 = 0x2000;

/// An `O_PATH` descriptor of what `path` would name if `root` were `/`.
pub fn find(root: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    match find_in_kernel(root, path) {
        // The kernel gives up on a path with `..` at a rename or a mount anywhere on the host.
        Err(Errno::AGAIN) => walk(root, path),
        // The call itself is refused, with whichever error a seccomp filter chose. A filter cannot
        // read openat2's flags, so systemd's `RestrictSUIDSGID` refuses every use of it.
        Err(_) if find_in_kernel(root, "/".as_ref()).is_err() => walk(root, path),
        found => found,
    }
}

fn find_in_kernel(root: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    openat2(root, path, HANDLE, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS)
}

/// Opens one name at a time. The kernel is never asked to follow a link or `..`, which returns to
/// a directory that is still held, so no rename meanwhile can lead above the root.
fn walk(root: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let open =
        |at: &OwnedFd, name: &[u8]| openat(at, name, HANDLE | OFlags::NOFOLLOW, Mode::empty());
    let (mut entered, mut names) = (Vec::new(), Vec::new());
    push_names(&mut names, path.as_os_str().as_bytes())?;
    for _ in 0..MOST_NAMES {
        let here = entered.last().unwrap_or(root);
        let Some(name) = names.pop() else {
            return entered.pop().map_or_else(|| open(root, b"."), Ok);
        };
        if matches!(&name[..], b"" | b"." | b"..") {
            // This fails unless it is a directory that may be searched.
            open(here, b".")?;
            entered.pop_if(|_| name == b"..");
            continue;
        }
        let found = open(here, &name)?;
        let stat = fstat(&found)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
            entered.push(found);
            continue;
        }
        let system = fstatfs(&found)?;
        if system.f_type == PROC_SUPER_MAGIC || system.f_flags as u64 & ST_NOSYMFOLLOW != 0 {
            return Err(Errno::LOOP);
        }
        if names.iter().all(Vec::is_empty) && is_protected(&stat, &fstat(here)?) {
            return Err(Errno::ACCESS);
        }
        let target = readlinkat(&found, "", Vec::new())?.into_bytes();
        if target.starts_with(b"/") {
            entered.clear();
        }
        push_names(&mut names, &target)?;
    }
    Err(Errno::LOOP)
}

/// The first name goes on top.
fn push_names(names: &mut Vec<Vec<u8>>, path: &[u8]) -> Result<(), Errno> {
    match path.len() {
        0 => return Err(Errno::NOENT),
        length if length >= libc::PATH_MAX as usize => return Err(Errno::NAMETOOLONG),
        _ => names.extend(path.rsplit(|&byte| byte == b'/').map(Vec::from)),
    }
    Ok(())
}

/// The rule of `fs.protected_symlinks`: a path may not end in another user's link in a directory
/// such as `/tmp`.
fn is_protected(link: &Stat, directory: &Stat) -> bool {
    // SAFETY: the call takes an integer and touches no memory. With an invalid id it changes
    // nothing, and returns the id that is in force on this thread.
    let follower = unsafe { libc::setfsuid(u32::MAX) } as u32;
    Mode::from_raw_mode(directory.st_mode).contains(Mode::SVTX | Mode::WOTH)
        && ![follower, directory.st_uid].contains(&link.st_uid)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File, Permissions};
    use std::os::unix::fs::{PermissionsExt, lchown, symlink};

    use proptest::prelude::*;

    use super::*;

    fn open(directory: impl AsRef<Path>) -> OwnedFd {
        File::open(directory).unwrap().into()
    }

    fn inode(found: Result<OwnedFd, Errno>) -> Result<u64, Errno> {
        found.map(|found| fstat(found).unwrap().st_ino)
    }

    #[test]
    fn a_walk_finds_what_the_kernel_finds() {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("a");
        fs::create_dir_all(root.join("a/a")).unwrap();
        for folder in [outside.path(), &root, &root.join("a"), &root.join("a/a")] {
            fs::write(folder.join("file"), "").unwrap();
            let links = [("up", "../.."), ("top", "/"), ("deep", "/a/a"), ("last", "../file")];
            for (name, target) in links.into_iter().chain([("loop", "loop"), ("chain", "deep/..")])
            {
                symlink(target, folder.join(name)).unwrap();
            }
            symlink(outside.path().join("file"), folder.join("out")).unwrap();
        }
        let root = open(root);
        let name = r"(a|a|\.\.|\.\.|\.||file|up|top|deep|last|loop|chain|out)";
        let paths = proptest::string::string_regex(&format!("({name}/){{0,4}}{name}")).unwrap();
        proptest!(ProptestConfig { cases: 5000, ..crate::seeded() }, |(path in paths)| {
            let expected = inode(find_in_kernel(&root, path.as_ref()));
            prop_assume!(expected != Err(Errno::AGAIN));
            prop_assert_eq!(inode(walk(&root, path.as_ref())), expected);
        });
    }

    #[test]
    fn a_walk_follows_no_link_of_procfs() {
        let path = format!("/proc/{}/root/etc", std::process::id());
        assert_eq!(inode(walk(&open("/"), path.as_ref())), Err(Errno::LOOP));
    }

    /// This needs root.
    #[test]
    fn a_walk_follows_no_link_that_another_user_left_in_a_shared_directory() {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o1777)).unwrap();
        fs::write(folder.path().join("file"), "").unwrap();
        symlink("file", folder.path().join("link")).unwrap();
        let follow = || walk(&open(&folder), "link".as_ref()).map(drop);
        assert_eq!(follow(), Ok(()));
        lchown(folder.path().join("link"), Some(54_321), None).unwrap();
        assert_eq!(follow(), Err(Errno::ACCESS));
    }
}
