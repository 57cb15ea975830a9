//! A cgroup of a test's own, in the v2 hierarchy.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use crate::under;

/// Dropping it ends all that runs in it.
pub struct Cgroup {
    /// Its folder.
    pub path: PathBuf,
}

impl Cgroup {
    pub fn new(name: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("{}-{name}", COUNT.fetch_add(1, Relaxed));
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
        let root = roots.into_iter().find(|root| root.join("cgroup.controllers").exists());
        let path = root
            .expect("the tests need cgroup v2")
            .join(format!("loopscope-test-{}-{name}", process::id()));
        fs::create_dir_all(&path).expect("the tests need a writable cgroup file system");
        Self { path }
    }

    pub fn add(&self, pid: u32) {
        fs::write(self.path.join("cgroup.procs"), pid.to_string()).unwrap();
    }

    /// `command`, in this cgroup from its start.
    pub fn around(&self, command: &Command) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&self.path);
        under(shell, command)
    }
}

fn remove(folder: &Path) -> bool {
    let children = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    children.filter(|child| child.is_dir()).for_each(|child| _ = remove(&child));
    fs::remove_dir(folder).is_ok()
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.path.join("cgroup.kill"), "1");
        for _ in 0..200 {
            if remove(&self.path) {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
        eprintln!("cannot remove {}", self.path.display());
    }
}
