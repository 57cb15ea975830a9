//! Opens the file for a recording or a report. We are root and the path may lie where others can
//! write, so nothing that exists there is overwritten or given away.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;
use std::time::{Duration, Instant};

use super::pinned_path::PinnedPath;
use crate::failure::Failure;
use crate::process::launch::account;

const PRIVATE: u32 = 0o600;

/// How long a FIFO's reader may take to open its end.
const READER_TIMEOUT: Duration = Duration::from_secs(2);

pub const EXISTS: &str = "it already exists; choose another name, or pass --force";

/// The sentence for a write that failed.
pub fn incomplete(name: &str, error: &io::Error) -> String {
    let why = match error.kind() {
        io::ErrorKind::StorageFull => "the disk is full (no space left on device)".into(),
        _ => error.to_string(),
    };
    format!(
        "cannot write to {name}: {why}, so it is incomplete; free some space or write elsewhere"
    )
}

/// Opens `path` for a recording, private to the user who called sudo. With `force` it replaces
/// an existing file.
pub fn create(path: &Path, force: bool) -> Result<File, Failure> {
    create_for(path, force, Owner::of_this_run()).map_err(|it| {
        Failure::Usage(format!("cannot record to {path:?}: {}", it.words("--record")))
    })
}

/// The same for a report.
pub fn create_output(path: &Path, force: bool) -> Result<File, Failure> {
    create_for(path, force, Owner::of_this_run())
        .map_err(|it| Failure::Usage(format!("cannot write to {path:?}: {}", it.words("--output"))))
}

/// The same, to add to a file of the user's that may exist.
pub fn append_output(path: &Path) -> Result<File, Failure> {
    let owner = Owner::of_this_run();
    let entry = PinnedPath::of(path).and_then(|pinned| pin(&pinned.path, libc::O_NOFOLLOW)).ok();
    let is_own = |it: Metadata| it.is_file() && it.uid() == owner.uid && it.nlink() == 1;
    match entry.filter(|entry| entry.metadata().is_ok_and(is_own)) {
        Some(entry) => reopen(&entry).and_then(|file| {
            rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND).map_err(io::Error::from)?;
            Ok(file)
        }),
        None => create_for(path, false, owner).map_err(|refusal| match refusal {
            Refusal::Exists => Refusal::Foreign,
            other => other,
        }),
    }
    .map_err(|it| Failure::Usage(format!("cannot write to {path:?}: {}", it.words("the flag"))))
}

#[derive(Clone, Copy)]
struct Owner {
    uid: u32,
    gid: u32,
}

impl Owner {
    fn of_this_run() -> Self {
        let own = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let (uid, gid) = account::sudo_ids().ok().flatten().unwrap_or(own);
        Self { uid, gid }
    }

    fn trusts(self, entry: &Metadata) -> bool {
        entry.uid() == 0 || entry.uid() == self.uid
    }
}

#[derive(Debug)]
enum Refusal {
    Exists,
    Link,
    NotAFile,
    Foreign,
    NoReader,
    Io(io::Error),
}

impl Refusal {
    fn words(&self, flag: &str) -> String {
        match self {
            Self::Exists => EXISTS.into(),
            Self::Link => {
                "it is a symbolic link, which even --force does not follow; name the file itself"
                    .into()
            }
            Self::NotAFile => format!("it is not a file or a pipe; give {flag} a file name"),
            Self::Foreign => "it belongs to another user; choose another name".into(),
            Self::NoReader => "nothing reads from this pipe; start its reader first".into(),
            Self::Io(error) => format!("{error}; give {flag} a path that can be written"),
        }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::AlreadyExists { Self::Exists } else { Self::Io(error) }
    }
}

fn create_for(path: &Path, force: bool, owner: Owner) -> Result<File, Refusal> {
    let pinned = PinnedPath::of(path)?;
    let path = &pinned.path;
    match create_new(path, owner) {
        Err(Refusal::Exists) => {}
        created => return created,
    }
    // What is checked and what is opened must be the same inode, so hold it by an fd.
    let entry = pin(path, libc::O_NOFOLLOW)?;
    let found = entry.metadata()?;
    if found.is_symlink() {
        return if owner.trusts(&found) { follow_link(path) } else { Err(Refusal::Link) };
    }
    if is_stream(&found) {
        return if owner.trusts(&found) { reopen(&entry) } else { Err(Refusal::Foreign) };
    }
    if !found.is_file() {
        return Err(Refusal::NotAFile);
    }
    if found.len() == 0 && found.uid() == owner.uid && found.nlink() == 1 {
        // Whoever made it, say with mktemp, may still hold it open.
        let file = reopen(&entry)?;
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
        return Ok(file);
    }
    if found.len() > 0 && !force {
        return Err(Refusal::Exists);
    }
    // Replacing the name leaves the old inode, and any other link to it, as it was.
    fs::remove_file(path)?;
    create_new(path, owner)
}

fn create_new(path: &Path, owner: Owner) -> Result<File, Refusal> {
    let file = OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(path)?;
    // Where a file system has no owners to change, the file is still private and worth having.
    let _ = fchown(&file, Some(owner.uid), Some(owner.gid));
    Ok(file)
}

/// `/dev/stdout` and `/dev/fd/63` are links. They may lead to a stream or to our own output,
/// but not to some other file.
fn follow_link(path: &Path) -> Result<File, Refusal> {
    let target = pin(path, 0).map_err(|_| Refusal::Link)?;
    let found = target.metadata()?;
    for fd in [io::stdout().as_fd(), io::stderr().as_fd()] {
        let ours = File::from(fd.try_clone_to_owned()?);
        if ours.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (found.dev(), found.ino())) {
            return Ok(ours);
        }
    }
    if is_stream(&found) { reopen(&target) } else { Err(Refusal::Link) }
}

fn is_stream(entry: &Metadata) -> bool {
    entry.file_type().is_fifo() || entry.file_type().is_char_device()
}

fn pin(path: &Path, flags: i32) -> io::Result<File> {
    let flags = rustix::fs::OFlags::from_bits_retain((libc::O_PATH | libc::O_CLOEXEC | flags) as _);
    Ok(rustix::fs::open(path, flags, rustix::fs::Mode::empty())?.into())
}

fn reopen(pinned: &File) -> Result<File, Refusal> {
    let path = crate::fd::path(pinned);
    let began = Instant::now();
    loop {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        match OpenOptions::new().write(true).custom_flags(flags).open(&path) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {
                if began.elapsed() > READER_TIMEOUT {
                    return Err(Refusal::NoReader);
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            opened => return Ok(opened?),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::fs::symlink;

    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().mode() & 0o777
    }

    #[test]
    fn a_new_recording_is_private_to_its_owner() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new");
        // Only root can give a file away.
        let root = rustix::process::geteuid().is_root();
        let owner = if root { Owner { uid: 1234, gid: 4321 } } else { Owner::of_this_run() };
        create_for(&path, false, owner).unwrap();
        let made = fs::metadata(&path).unwrap();
        assert_eq!((mode(&path), made.uid(), made.gid()), (0o600, owner.uid, owner.gid));
    }

    #[test]
    fn an_existing_file_needs_force_and_its_other_links_survive() {
        let dir = tempfile::tempdir().unwrap();
        let (path, other) = (dir.path().join("old"), dir.path().join("other"));
        fs::write(&path, "precious").unwrap();
        fs::hard_link(&path, &other).unwrap();

        let failure = create(&path, false).unwrap_err();
        assert_eq!(failure.exit_status(), 2);
        assert!(failure.to_string().contains("--force"), "{failure}");
        assert_eq!(fs::read(&path).unwrap(), b"precious");

        create(&path, true).unwrap().write_all(b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::read(&other).unwrap(), b"precious");
    }

    #[test]
    fn an_empty_file_is_used_and_made_private() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("empty");
        File::create(&path).unwrap().set_permissions(Permissions::from_mode(0o666)).unwrap();
        create(&path, false).unwrap().write_all(b"new").unwrap();
        assert_eq!((fs::read(&path).unwrap(), mode(&path)), (b"new".to_vec(), 0o600));
    }

    #[test]
    fn a_link_to_a_file_is_never_followed() {
        for content in [Some("precious"), Some(""), None] {
            let dir = tempfile::tempdir().unwrap();
            let (link, target) = (dir.path().join("link"), dir.path().join("target"));
            if let Some(content) = content {
                fs::write(&target, content).unwrap();
            }
            symlink(&target, &link).unwrap();
            for force in [false, true] {
                assert!(create(&link, force).unwrap_err().to_string().contains("symbolic link"));
                assert_eq!(fs::read_to_string(&target).ok().as_deref(), content);
            }
        }
    }

    #[test]
    fn a_pipe_named_by_its_fd_is_written_to() {
        let (mut reader, writer) = io::pipe().unwrap();
        let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&writer));
        create(Path::new(&path), false).unwrap().write_all(b"line").unwrap();
        let mut read = [0; 4];
        reader.read_exact(&mut read).unwrap();
        assert_eq!(&read, b"line");
    }

    #[test]
    fn a_directory_or_a_missing_one_is_bad_usage() {
        let dir = tempfile::tempdir().unwrap();
        for path in [dir.path().to_owned(), dir.path().join("missing/file")] {
            assert_eq!(create(&path, true).unwrap_err().exit_status(), 2);
        }
    }
}
