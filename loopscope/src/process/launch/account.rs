//! User accounts: names for uids, and the user who called sudo.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{env, mem, ptr};

use crate::failure::Failure;

/// Linux's limit on the supplementary groups of a process.
const MAX_GROUPS: usize = 65_536;

pub struct Account {
    pub name: OsString,
    pub home: OsString,
}

impl Account {
    pub fn of(uid: u32) -> Option<Self> {
        // SAFETY: `passwd` holds integers and raw pointers, for which zero is valid.
        let mut entry: libc::passwd = unsafe { mem::zeroed() };
        let mut strings = vec![0; 1 << 16];
        let mut found = ptr::null_mut();
        // SAFETY: each pointer is to a live local, and the length is that of `strings`.
        unsafe {
            libc::getpwuid_r(uid, &mut entry, strings.as_mut_ptr(), strings.len(), &mut found)
        };
        if found.is_null() || entry.pw_name.is_null() || entry.pw_dir.is_null() {
            return None;
        }
        let [name, home] = [entry.pw_name, entry.pw_dir].map(|text| {
            // SAFETY: the call succeeded, so both are C strings inside `strings`.
            OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()).to_owned()
        });
        Some(Self { name, home })
    }
}

/// The user who called sudo.
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub account: Account,
}

impl Caller {
    /// `None` unless sudo made this process root on behalf of another user.
    pub fn of_sudo() -> Result<Option<Self>, Failure> {
        let Some((uid, gid)) = sudo_ids()? else { return Ok(None) };
        let account = Account::of(uid).unwrap_or_else(|| Account {
            name: env::var_os("SUDO_USER").unwrap_or_else(|| uid.to_string().into()),
            home: env::var_os("SUDO_HOME").unwrap_or_else(|| "/".into()),
        });
        let groups = groups_of(&account.name, gid).unwrap_or_else(|| vec![gid]);
        Ok(Some(Self { uid, gid, groups, account }))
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

fn groups_of(user: &OsStr, gid: u32) -> Option<Vec<u32>> {
    let user = CString::new(user.as_bytes()).ok()?;
    let mut groups = vec![0; MAX_GROUPS];
    let mut count = MAX_GROUPS as libc::c_int;
    // SAFETY: `user` is a C string, and `groups` has room for `count` ids.
    let found = unsafe { libc::getgrouplist(user.as_ptr(), gid, groups.as_mut_ptr(), &mut count) };
    groups.truncate(usize::try_from(count).ok()?);
    (found >= 0).then_some(groups)
}
