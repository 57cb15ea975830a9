//! The user who called sudo.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;

use uzers::os::unix::UserExt;

use crate::failure::Failure;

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
        let (name, home) = match uzers::get_user_by_uid(uid) {
            Some(user) => (user.name().into(), user.home_dir().into()),
            None => (
                env::var_os("SUDO_USER").unwrap_or_else(|| uid.to_string().into()),
                env::var_os("SUDO_HOME").unwrap_or_else(|| "/".into()),
            ),
        };
        // The list leaves out a group that has no name, as `gid` may be.
        let named = uzers::get_user_groups::<OsString>(&name, gid).unwrap_or_default();
        let groups = BTreeSet::from_iter(named.iter().map(uzers::Group::gid).chain([gid]));
        Ok(Some(Self { uid, gid, groups: Vec::from_iter(groups), name, home }))
    }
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
