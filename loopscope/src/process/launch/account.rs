//! The user who called sudo.

use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use uzers::os::unix::UserExt;

use crate::failure::Failure;

/// Linux's limit on the supplementary groups of a process.
const MAX_GROUPS: usize = 65_536;

pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub name: OsString,
    pub home: OsString,
}

impl Caller {
    /// `None` unless sudo made this process root on behalf of another user.
    pub fn of_sudo() -> Result<Option<Self>, Failure> {
        let Some((uid, gid)) = sudo_ids()? else { return Ok(None) };
        let (name, home): (OsString, _) = match uzers::get_user_by_uid(uid) {
            Some(user) => (user.name().into(), user.home_dir().into()),
            None => (
                env::var_os("SUDO_USER").unwrap_or_else(|| uid.to_string().into()),
                env::var_os("SUDO_HOME").unwrap_or_else(|| "/".into()),
            ),
        };
        let groups = groups_of(&name, gid).unwrap_or_else(|| vec![gid]);
        Ok(Some(Self { uid, gid, groups, name, home }))
    }
}

/// `uzers` leaves out a group that has no name, and gives none for a user with more than 1,024.
fn groups_of(user: &OsStr, gid: u32) -> Option<Vec<u32>> {
    let user = CString::new(user.as_bytes()).ok()?;
    let (mut groups, mut count) = (vec![0; MAX_GROUPS], MAX_GROUPS as libc::c_int);
    // SAFETY: `user` is a C string, and `groups` has room for `count` ids.
    let found = unsafe { libc::getgrouplist(user.as_ptr(), gid, groups.as_mut_ptr(), &mut count) };
    groups.truncate(usize::try_from(count).ok()?);
    (found >= 0).then_some(groups)
}

/// The uid and gid of a `Caller`, without a look at the user database.
pub fn sudo_ids() -> Result<Option<(u32, u32)>, Failure> {
    if !rustix::process::geteuid().is_root() || env::var_os("SUDO_UID").is_none() {
        return Ok(None);
    }
    match id_from("SUDO_UID")? {
        0 => Ok(None),
        uid => Ok(Some((uid, id_from("SUDO_GID")?))),
    }
}

fn id_from(variable: &str) -> Result<u32, Failure> {
    // To the kernel, the largest id means "stay as you are", and that is root.
    let id = env::var(variable).ok().and_then(|id| id.parse().ok()).filter(|&id| id != u32::MAX);
    id.ok_or_else(|| {
        Failure::Usage(format!(
            "{variable} does not hold an id, so the user who called sudo is unknown; \
             unset SUDO_UID to run the command as root"
        ))
    })
}
