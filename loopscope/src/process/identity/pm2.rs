//! Which PM2 app a process belongs to. PM2 puts the name in the environment, which we never read,
//! and in the name of the file that holds the app's pid: `<home>/pids/<name>-<id>.pid`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::process::files::Root;
use crate::process::memory::command_line;
use crate::process::procfs::status::Status;
use crate::record::Pid;

/// Enough for `npm start`, its shell, a server and the server's worker.
const MOST_ANCESTORS: usize = 5;
const MOST_PID_FILES: usize = 2048;
const MAX_TITLE: u64 = 4200;

/// A process that PM2's daemon started.
pub struct Managed {
    daemon: Pid,
    /// In its own PID namespace.
    pid: u32,
}

impl Managed {
    /// The process itself, or an ancestor.
    pub fn at_or_above(mut pid: Pid) -> Option<Self> {
        let mut status = Status::read(pid).ok()?;
        for _ in 0..MOST_ANCESTORS {
            let parent = status.parent()?;
            let of_parent = Status::read(parent).ok()?;
            if is_daemon(&of_parent) {
                return Some(Self { daemon: parent, pid: status.inner_pid().unwrap_or(pid.0) });
            }
            (pid, status) = (parent, of_parent);
        }
        None
    }

    /// The daemon's title is `PM2 v<version>: God Daemon (<home>)`.
    pub fn home(&self) -> Option<PathBuf> {
        let title = command_line(self.daemon, MAX_TITLE).ok()?;
        let title = String::from_utf8_lossy(&title);
        let rest = title.split('\0').next()?.split_once(": God Daemon (")?.1;
        // A title is cut to the length of the command line. The daemon prints to `<home>/pm2.log`.
        rest.strip_suffix(')').map(PathBuf::from).or_else(|| {
            let log = fs::read_link(format!("/proc/{}/fd/1", self.daemon)).ok()?;
            log.parent().map(Path::to_owned)
        })
    }

    pub fn app(&self, home: &Path, root: &Root) -> Option<String> {
        let (folder, pid) = (home.join("pids"), self.pid.to_string());
        let names = root.names(&folder, MOST_PID_FILES);
        let holders = names.iter().filter_map(|name| {
            let (app, path) = (app_of_file(name.to_str()?)?, folder.join(name));
            (root.read(&path, 16).ok()? == pid.as_bytes()).then(|| (root.modified(&path), app))
        });
        // A daemon that was killed leaves files behind, and pids come round again.
        holders.max().map(|(_, app)| app.to_owned())
    }
}

pub fn is_daemon(status: &Status) -> bool {
    status.field("Name").is_some_and(|name| name.starts_with("PM2 v"))
}

fn app_of_file(name: &str) -> Option<&str> {
    let (app, id) = name.strip_suffix(".pid")?.rsplit_once('-')?;
    (!app.is_empty() && id.parse::<u32>().is_ok()).then_some(app)
}
