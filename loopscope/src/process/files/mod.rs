//! Reads a file as a target could. The target chooses the path and we are root, so the path is
//! resolved inside its root, by a thread that has its user and groups and no capabilities.

pub(super) mod in_root;
pub(super) mod pinned;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::{fmt, thread};

use rustix::fs::{FileType, Mode, OFlags, fstat, fstatfs, open, openat};
use rustix::io::Errno;
use rustix::process::{Gid, getgroups};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_thread_groups};

use self::in_root::find;
use super::launch::account::Caller;
use super::procfs::status::Status;
use crate::record::Pid;

const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// File systems whose regular files are interfaces of the kernel, where a read may have effects.
const KERNEL_INTERFACES: [u32; 13] = [
    0x0000_9fa0, // procfs
    0x6265_6572, // sysfs
    0x6462_6720, // debugfs
    0x7472_6163, // tracefs
    0x7363_6673, // securityfs
    0xf97c_ff8c, // selinuxfs
    0x0027_e0eb, // cgroup
    0x6367_7270, // cgroup2
    0xcafe_4a11, // bpffs
    0x6265_6570, // configfs
    0xde5e_81e4, // efivarfs
    0x6165_676c, // pstore
    0x6e73_6673, // nsfs
];

#[derive(Debug, PartialEq, Eq)]
pub enum Unread {
    Missing,
    Forbidden,
    NotRegular,
    LargerThan(u64),
    Failed(String),
}

/// Follows the file's name in a sentence.
impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "does not exist"),
            Self::Forbidden => write!(f, "is not readable by the process's user"),
            Self::NotRegular => write!(f, "is not a regular file"),
            Self::LargerThan(bytes) => write!(f, "is larger than {} MiB", bytes >> 20),
            Self::Failed(why) => write!(f, "cannot be read ({why})"),
        }
    }
}

impl From<Errno> for Unread {
    fn from(error: Errno) -> Self {
        match error {
            Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG => Self::Missing,
            Errno::ACCESS | Errno::PERM => Self::Forbidden,
            other => Self::Failed(other.to_string()),
        }
    }
}

/// The files under one root.
pub struct Files {
    /// The target's procfs directory, which a reused pid cannot take over.
    process: Option<OwnedFd>,
    /// As last seen. There is no user for a directory of our own.
    root: Root,
    user: Option<User>,
}

impl Files {
    /// What a process can read. This keeps working once it has ended.
    pub fn of(pid: Pid) -> io::Result<Self> {
        let process = open(format!("/proc/{pid}"), DIRECTORY, Mode::empty())?;
        let (root, user) = root_and_user(&process)?;
        Ok(Self { process: Some(process), root, user: Some(user) })
    }

    /// What we can read in a directory that our own user named. No path leads out of it.
    pub fn under(directory: &Path) -> io::Result<Self> {
        let root = Root(open(directory, DIRECTORY, Mode::empty())?);
        Ok(Self { process: None, root, user: None })
    }

    /// Reads a regular file of at most `limit` bytes.
    pub fn read(&mut self, path: &Path, limit: u64) -> Result<Vec<u8>, Unread> {
        self.as_user(|root| root.read(path, limit))?
    }

    /// Does many reads with the process's rights to files, and no others.
    pub fn as_user<T: Send>(&mut self, read: impl FnOnce(&Root) -> T + Send) -> Result<T, Unread> {
        // A server may change its root and drop its privileges after it has started.
        if let Some(Ok((root, user))) = self.process.as_ref().map(root_and_user) {
            (self.root, self.user) = (root, Some(user));
        }
        on_thread_of(self.user.as_ref(), || read(&self.root))
    }
}

/// The directory that paths are resolved in.
pub struct Root(OwnedFd);

impl Root {
    pub fn read(&self, path: &Path, limit: u64) -> Result<Vec<u8>, Unread> {
        let found = find(&self.0, path)?;
        let stat = fstat(&found)?;
        let is_regular = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
        if !is_regular || is_kernel_interface(&found) {
            return Err(Unread::NotRegular);
        }
        let size = stat.st_size as u64;
        if size > limit {
            return Err(Unread::LargerThan(limit));
        }
        // Going through the descriptor opens the very inode that was checked.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = open(crate::fd::path(&found), flags, Mode::empty())?;
        let mut bytes = Vec::with_capacity(size as usize);
        let read = File::from(file).take(size).read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(|error| Unread::Failed(error.to_string()))
    }

    /// In seconds and nanoseconds since 1970.
    pub fn modified(&self, path: &Path) -> Option<(i64, u64)> {
        let stat = fstat(find(&self.0, path).ok()?).ok()?;
        Some((stat.st_mtime, stat.st_mtime_nsec))
    }

    /// At most `limit` of the names in a directory.
    pub fn names(&self, directory: &Path, limit: usize) -> Vec<OsString> {
        let Ok(found) = find(&self.0, directory) else { return Vec::new() };
        let entries = fs::read_dir(crate::fd::path(&found));
        entries.into_iter().flatten().take(limit).flatten().map(|it| it.file_name()).collect()
    }
}

fn root_and_user(process: &OwnedFd) -> io::Result<(Root, User)> {
    let root = openat(process, "root", DIRECTORY, Mode::empty())?;
    let status = openat(process, "status", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let status = Status::read_from(File::from(status))?;
    // The ids are the real, effective, saved and file system ones.
    let for_files = |name| status.numbers(name).get(3).copied().ok_or(io::ErrorKind::InvalidData);
    let groups = status.numbers("Groups");
    Ok((Root(root), User { uid: for_files("Uid")?, gid: for_files("Gid")?, groups }))
}

struct User {
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

impl User {
    /// Changes the calling thread alone, and for good. Its real and effective ids stay, so the
    /// user gains no right to signal or trace it.
    fn assume(&self) -> io::Result<()> {
        let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw_unchecked).collect();
        if getgroups()? != groups {
            set_thread_groups(&groups)?;
        }
        for (call, id) in [(libc::SYS_setfsgid, self.gid), (libc::SYS_setfsuid, self.uid)] {
            // SAFETY: both calls take one integer and touch no memory. They report no error, only
            // the id that was in force before, so the second call checks the first.
            let in_force = unsafe {
                libc::syscall(call, id);
                libc::syscall(call, id)
            };
            if in_force as u32 != id {
                return Err(Errno::PERM.into());
            }
        }
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        Ok(set_capabilities(None, sets)?)
    }
}

/// Runs `read` with the rights that a launched command has to files.
pub fn as_caller<T: Send>(read: impl FnOnce() -> T + Send) -> Result<T, Unread> {
    let caller = Caller::of_sudo().map_err(|failure| Unread::Failed(failure.to_string()))?;
    let user = caller.map(|Caller { uid, gid, groups, .. }| User { uid, gid, groups });
    on_thread_of(user.as_ref(), read)
}

/// A thread cannot get its rights back, so each call has a new one. It has the caller's name.
fn on_thread_of<T: Send>(
    user: Option<&User>,
    read: impl FnOnce() -> T + Send,
) -> Result<T, Unread> {
    let Some(user) = user else { return Ok(read()) };
    let name = thread::current().name().unwrap_or_default().to_owned();
    thread::scope(|scope| {
        let read = || user.assume().map(|()| read());
        let started = thread::Builder::new().name(name).spawn_scoped(scope, read);
        let joined = started.map_err(|error| Unread::Failed(error.to_string()))?.join();
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(|error| {
            Unread::Failed(format!("acting as its user needs CAP_SETUID and CAP_SETGID: {error}"))
        })
    })
}

fn is_kernel_interface(file: impl AsFd) -> bool {
    fstatfs(file).is_ok_and(|system| KERNEL_INTERFACES.contains(&(system.f_type as u32)))
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, chown, symlink};
    use std::process::Command;

    use rustix::fs::{CWD, mknodat};
    use tempfile::TempDir;

    use super::*;
    use crate::process::fixtures::Running;

    const USER: u32 = 54_321;
    const GROUP: u32 = 54_322;

    fn folder() -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        folder
    }

    /// This needs root.
    fn unprivileged() -> Running {
        let ids =
            [format!("--reuid={USER}"), format!("--regid={USER}"), format!("--groups={GROUP}")];
        let shell = ["sh", "-c", "echo ready; read line"];
        let mut target = Running::start(Command::new("setpriv").args(ids).args(shell));
        target.line();
        target
    }

    #[test]
    fn the_targets_user_and_groups_decide_even_after_it_has_ended() {
        let folder = folder();
        let make = |name: &str, group, mode| {
            let path = folder.path().join(name);
            fs::write(&path, name).unwrap();
            chown(&path, Some(0), Some(group)).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            path
        };
        let closed = folder.path().join("closed");
        fs::create_dir(&closed).unwrap();
        fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
        let (shared, private) = (make("shared", GROUP, 0o640), make("private", 0, 0o640));
        let behind = make("closed/open", 0, 0o644);

        let mut files = Files::of(unprivileged().pid()).unwrap();
        assert_eq!(files.read(&shared, 100), Ok(b"shared".to_vec()));
        assert_eq!(files.read(&private, 100), Err(Unread::Forbidden));
        assert_eq!(files.read(&behind, 100), Err(Unread::Forbidden));
        assert_eq!(fs::read(private).unwrap(), b"private", "our own rights were changed");
    }

    #[test]
    fn a_target_that_is_root_is_lent_no_capability() {
        let folder = folder();
        let path = folder.path().join("theirs");
        fs::write(&path, "text").unwrap();
        chown(&path, Some(USER), Some(USER)).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        let mut files = Files::of(Pid(std::process::id())).unwrap();
        assert_eq!(files.read(&path, 100), Err(Unread::Forbidden));
    }

    #[test]
    fn only_regular_files_within_the_limit_are_read() {
        let folder = folder();
        let (fifo, file) = (folder.path().join("fifo"), folder.path().join("file"));
        mknodat(CWD, &fifo, FileType::Fifo, Mode::from_raw_mode(0o666), 0).unwrap();
        fs::write(&file, "12345").unwrap();
        let mut files = Files::of(Pid(std::process::id())).unwrap();
        for path in [&fifo, folder.path(), "/dev/zero".as_ref(), "/proc/self/status".as_ref()] {
            assert_eq!(files.read(path, 100), Err(Unread::NotRegular), "{path:?}");
        }
        assert_eq!(files.read(&file, 4), Err(Unread::LargerThan(4)));
        assert_eq!(files.read(&file, 5), Ok(b"12345".to_vec()));
        let through_magic_link = format!("/proc/self/root{}", file.display());
        assert!(matches!(files.read(through_magic_link.as_ref(), 5), Err(Unread::Failed(_))));
    }

    #[test]
    fn no_path_leads_out_of_the_root() {
        let folder = folder();
        let (root, outside) = (folder.path().join("root"), folder.path().join("outside"));
        fs::create_dir(&root).unwrap();
        fs::write(&outside, "outside").unwrap();
        fs::write(root.join("inside"), "inside").unwrap();
        symlink(&outside, root.join("out")).unwrap();
        symlink("/inside", root.join("in")).unwrap();
        let mut files = Files::under(&root).unwrap();
        assert_eq!(files.read("in".as_ref(), 100), Ok(b"inside".to_vec()));
        assert_eq!(files.read("out".as_ref(), 100), Err(Unread::Missing));
        assert_eq!(files.read("../outside".as_ref(), 100), Err(Unread::Missing));
    }
}
