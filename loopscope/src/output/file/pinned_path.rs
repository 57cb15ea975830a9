//! Finds the folder that an output goes to. We are root, and a traced process may have put a link
//! on the way, which must not lead where its user could not write.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, fstatfs, openat, readlinkat};
use rustix::io::Errno;

const MOST_LINKS: usize = 40;
const HOLD: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A name in a folder that is held open, so that nothing on the way to it can change.
pub(super) struct PinnedPath {
    pub path: PathBuf,
    _folder: Option<File>,
}

impl PinnedPath {
    pub fn of(path: &Path) -> io::Result<Self> {
        let is_root = rustix::process::geteuid().is_root() && Path::new("/proc/self/fd").exists();
        let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| is_root) else {
            return Ok(Self { path: path.into(), _folder: None });
        };
        let mut links = Vec::new();
        let folder = walk(openat(CWD, ".", HOLD, Mode::empty())?.into(), folder, &mut links)?;
        let found = folder.metadata()?;
        if !links.iter().all(|link| may_write(link, &found)) {
            return Err(io::Error::other(
                "a user's symbolic link on the way leads to a folder that is not that user's",
            ));
        }
        let path = crate::fd::path(&folder).join(name);
        Ok(Self { path, _folder: Some(folder) })
    }
}

/// Follows `path` from `at`, and notes each link on the way.
fn walk(mut at: File, path: &Path, links: &mut Vec<Metadata>) -> io::Result<File> {
    for name in path {
        let entry = File::from(openat(&at, name, HOLD | OFlags::NOFOLLOW, Mode::empty())?);
        let found = entry.metadata()?;
        at = if !found.is_symlink() {
            entry
        } else if links.len() >= MOST_LINKS {
            return Err(Errno::LOOP.into());
        } else if fstatfs(&entry)?.f_type == PROC_SUPER_MAGIC {
            // The text of such a link is no path, and its owner chooses where it leads.
            links.push(found);
            openat(&at, name, HOLD, Mode::empty())?.into()
        } else {
            links.push(found);
            let text = OsString::from_vec(readlinkat(&entry, "", Vec::new())?.into_bytes());
            walk(at, text.as_ref(), links)?
        };
    }
    Ok(at)
}

/// Whether the maker of a link could write in a folder, as far as the link tells.
fn may_write(link: &Metadata, folder: &Metadata) -> bool {
    [0, folder.uid()].contains(&link.uid())
        || folder.gid() == link.gid() && folder.mode() & 0o020 != 0
        || folder.mode() & 0o002 != 0
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, chown, lchown, symlink};

    use super::*;

    const USER: Option<u32> = Some(54_321);

    /// This needs root.
    #[test]
    fn a_users_link_leads_only_to_that_users_folders() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        for name in ["roots", "users"] {
            fs::create_dir(at(name)).unwrap();
            fs::set_permissions(at(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        chown(at("users"), USER, USER).unwrap();
        for (name, to, owner) in [
            ("planted", at("roots"), USER),
            ("own", "users".into(), USER),
            ("admins", "roots".into(), Some(0)),
            ("chain", "planted".into(), Some(0)),
            ("loop", "loop".into(), Some(0)),
        ] {
            symlink(to, at(name)).unwrap();
            lchown(at(name), owner, owner).unwrap();
        }
        for path in ["planted/a", "chain/a", "own/../roots/a", "loop/a"] {
            assert!(PinnedPath::of(&at(path)).is_err(), "{path}");
        }
        for (path, real) in [("own/b", "users/b"), ("admins/c", "roots/c"), ("roots/d", "roots/d")]
        {
            let pinned = PinnedPath::of(&at(path)).unwrap();
            fs::write(&pinned.path, path).unwrap();
            assert_eq!(fs::read_to_string(at(real)).unwrap(), path);
        }
    }
}
