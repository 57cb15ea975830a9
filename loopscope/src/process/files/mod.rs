//! Reads a file as a target could. The target chooses the path and we are root, so the path is
//! resolved inside its root, by a thread that has its user and groups and no capabilities.

pub(super) mod in_root;
pub(super) mod pinned;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use rustix::fs::{FileType, Mode, OFlags, fstat, fstatfs, open, openat};
use rustix::io::Errno;
use rustix::process::{Gid, getgroups};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_thread_groups};

use self::in_root::find;
use super::errand::{self, Subject};
use super::launch::account::Caller;
use super::procfs::status::Status;
use crate::record::Pid;

const TIME_LIMIT: Duration = Duration::from_secs(5);
/// A thread that a hung mount holds cannot be ended, so only this many reads may be under way in
/// one root.
const MOST_READERS: usize = 2;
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
    TooSlow,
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
            Self::TooSlow => write!(f, "is on a file system that does not answer"),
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
#[derive(Clone)]
pub struct Files {
    /// The target's procfs directory, which a reused pid cannot take over.
    process: Option<Arc<OwnedFd>>,
    /// As last seen. There is no user for a directory of our own.
    view: Arc<Mutex<(Arc<OwnedFd>, Option<User>)>>,
    readers: Arc<AtomicUsize>,
}

impl Files {
    /// What a process can read. This keeps working once it has ended.
    pub fn of(pid: Pid) -> io::Result<Self> {
        // NFS may ask its server about a root.
        errand::run_io(Subject::Process(pid), move || {
            let process = open(format!("/proc/{pid}"), DIRECTORY, Mode::empty())?;
            let (root, user) = root_and_user(&process)?;
            let view = Arc::new(Mutex::new((root, Some(user))));
            Ok(Self { process: Some(Arc::new(process)), view, readers: Arc::default() })
        })
    }

    /// What we can read in a directory that our own user named. No path leads out of it.
    pub fn under(directory: &Path) -> io::Result<Self> {
        let root = Arc::new(open(directory, DIRECTORY, Mode::empty())?);
        Ok(Self {
            process: None,
            view: Arc::new(Mutex::new((root, None))),
            readers: Arc::default(),
        })
    }

    /// Reads a regular file of at most `limit` bytes, and gives up after a few seconds.
    pub fn read(&self, path: &Path, limit: u64) -> Result<Vec<u8>, Unread> {
        let (files, path) = (self.clone(), path.to_owned());
        in_time(&self.readers, MOST_READERS, TIME_LIMIT, move || {
            let (root, user) = files.view();
            user.map_or(Ok(()), |user| user.assume()).map_err(cannot_assume)?;
            read_regular(&root, &path, limit)
        })
    }

    /// A server may change its root and drop its privileges after it has started.
    fn view(&self) -> (Arc<OwnedFd>, Option<User>) {
        let now = self.process.as_ref().and_then(|process| root_and_user(process).ok());
        let mut view = self.view.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((root, user)) = now {
            *view = (root, Some(user));
        }
        view.clone()
    }
}

/// Many reads on one thread, for code that [`in_time`] runs.
pub(super) struct Reader {
    root: Arc<OwnedFd>,
}

impl Reader {
    /// Leaves the calling thread with the process's rights to files and no others, for good.
    pub fn become_user_of(pid: Pid) -> io::Result<Self> {
        let (root, user) = root_and_user(&open(format!("/proc/{pid}"), DIRECTORY, Mode::empty())?)?;
        user.assume()?;
        Ok(Self { root })
    }

    pub fn read(&self, path: &Path, limit: u64) -> Result<Vec<u8>, Unread> {
        read_regular(&self.root, path, limit)
    }

    /// In seconds and nanoseconds since 1970.
    pub fn modified(&self, path: &Path) -> Option<(i64, u64)> {
        let stat = fstat(find(&self.root, path).ok()?).ok()?;
        Some((stat.st_mtime, stat.st_mtime_nsec))
    }

    /// At most `limit` of the names in a directory.
    pub fn names(&self, directory: &Path, limit: usize) -> Vec<OsString> {
        let Ok(found) = find(&self.root, directory) else { return Vec::new() };
        let entries = fs::read_dir(crate::fd::path(&found));
        entries.into_iter().flatten().take(limit).flatten().map(|it| it.file_name()).collect()
    }
}

fn root_and_user(process: &OwnedFd) -> io::Result<(Arc<OwnedFd>, User)> {
    let root = openat(process, "root", DIRECTORY, Mode::empty())?;
    let status = openat(process, "status", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let status = Status::read_from(File::from(status))?;
    // The ids are the real, effective, saved and file system ones.
    let for_files = |name| status.numbers(name).get(3).copied().ok_or(io::ErrorKind::InvalidData);
    let groups = status.numbers("Groups").into_iter().map(Gid::from_raw_unchecked).collect();
    Ok((Arc::new(root), User { uid: for_files("Uid")?, gid: for_files("Gid")?, groups }))
}

#[derive(Clone)]
struct User {
    uid: u32,
    gid: u32,
    groups: Vec<Gid>,
}

impl User {
    /// Changes the calling thread alone, and for good. Its real and effective ids stay, so the
    /// user gains no right to signal or trace it.
    fn assume(&self) -> io::Result<()> {
        if getgroups()? != self.groups {
            set_thread_groups(&self.groups)?;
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

/// Runs `read` with the rights that a launched command has to files, and gives up after a few seconds.
pub fn as_caller<T: Send + 'static>(
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unread> {
    let caller = Caller::of_sudo().map_err(|failure| Unread::Failed(failure.to_string()))?;
    in_time(&Arc::default(), 1, TIME_LIMIT, move || {
        if let Some(Caller { uid, gid, groups, .. }) = caller {
            let groups = groups.into_iter().map(Gid::from_raw_unchecked).collect();
            User { uid, gid, groups }.assume().map_err(cannot_assume)?;
        }
        Ok(read())
    })
}

fn cannot_assume(error: io::Error) -> Unread {
    Unread::Failed(format!("acting as its user needs CAP_SETUID and CAP_SETGID: {error}"))
}

/// Runs `read` on a thread of its own, which is left behind if it takes too long.
pub(super) fn in_time<T: Send + 'static>(
    readers: &Arc<AtomicUsize>,
    most_readers: usize,
    limit: Duration,
    read: impl FnOnce() -> Result<T, Unread> + Send + 'static,
) -> Result<T, Unread> {
    if readers.load(Ordering::SeqCst) >= most_readers {
        return Err(Unread::TooSlow);
    }
    readers.fetch_add(1, Ordering::SeqCst);
    let ((sender, receiver), count) = (mpsc::channel(), readers.clone());
    let started = thread::Builder::new().name("file-reader".into()).spawn(move || {
        let fault = || Err(Unread::Failed("a fault in loopscope".into()));
        let result = errand::catch(read).unwrap_or_else(fault);
        count.fetch_sub(1, Ordering::SeqCst);
        let _ = sender.send(result);
    });
    if let Err(error) = started {
        readers.fetch_sub(1, Ordering::SeqCst);
        return Err(Unread::Failed(error.to_string()));
    }
    receiver.recv_timeout(limit).unwrap_or(Err(Unread::TooSlow))
}

pub(super) fn is_kernel_interface(file: impl AsFd) -> bool {
    fstatfs(file).is_ok_and(|system| KERNEL_INTERFACES.contains(&(system.f_type as u32)))
}

fn read_regular(root: &OwnedFd, path: &Path, limit: u64) -> Result<Vec<u8>, Unread> {
    let found = find(root, path)?;
    let stat = fstat(&found)?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile || is_kernel_interface(&found)
    {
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

        let files = Files::of(unprivileged().pid()).unwrap();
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
        let files = Files::of(Pid(std::process::id())).unwrap();
        assert_eq!(files.read(&path, 100), Err(Unread::Forbidden));
    }

    #[test]
    fn only_regular_files_within_the_limit_are_read() {
        let folder = folder();
        let (fifo, file) = (folder.path().join("fifo"), folder.path().join("file"));
        mknodat(CWD, &fifo, FileType::Fifo, Mode::from_raw_mode(0o666), 0).unwrap();
        fs::write(&file, "12345").unwrap();
        let files = Files::of(Pid(std::process::id())).unwrap();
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
        let files = Files::under(&root).unwrap();
        assert_eq!(files.read("in".as_ref(), 100), Ok(b"inside".to_vec()));
        assert_eq!(files.read("out".as_ref(), 100), Err(Unread::Missing));
        assert_eq!(files.read("../outside".as_ref(), 100), Err(Unread::Missing));
    }

    #[test]
    fn reads_that_hang_are_given_up_and_leave_few_threads_behind() {
        let (readers, mut holds) = (Arc::default(), Vec::new());
        for _ in 0..5 {
            let (hold, held) = mpsc::channel();
            holds.push(hold);
            let hang = move || held.recv().map_err(|_| Unread::Missing);
            let read: Result<(), _> =
                in_time(&readers, MOST_READERS, Duration::from_millis(5), hang);
            assert_eq!(read, Err(Unread::TooSlow));
        }
        assert_eq!(readers.load(Ordering::SeqCst), MOST_READERS);
    }
}
