//! A process's cgroups by the host's paths. The kernel writes `/proc/PID/cgroup` relative to the
//! reader's cgroup namespace, which in a container is the container's own: another pod is then at
//! `/../../<pod>`, and the name of the ancestor that both share appears nowhere.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::process::procfs::text;
use crate::record::Pid;

const OWN_NAMESPACE: &str = "/proc/thread-self/ns/cgroup";
/// The kernel gives its first cgroup namespace this inode.
const HOST_NAMESPACE: u64 = 0xefff_fffb;

/// Where a process is in one hierarchy.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    /// With commas between them, and empty for cgroup v2.
    pub controllers: String,
    /// Empty if it cannot be told from our namespace.
    pub path: String,
}

/// How the host's cgroups are seen from our namespace.
#[derive(Default)]
pub struct View {
    /// Process 1's `/proc/PID/cgroup`. The way to it leads through the root of each hierarchy.
    of_init: String,
    /// Why some of the host's paths cannot match, with the fix.
    pub limit: Option<String>,
}

impl View {
    /// Moves the calling thread, and the threads that it starts later, to the cgroup namespace of
    /// process 1. They stay in their cgroup, under its limits.
    pub fn enter() -> Self {
        let is_hosts = || fs::metadata(OWN_NAMESPACE).map_or(true, |it| it.ino() == HOST_NAMESPACE);
        let joined = if leads_outside("1") { join_init() } else { Ok(()) };
        let limit = match joined {
            Err(error) => Some(format!(
                "cgroup selectors match nothing in the top-level cgroup that holds this container, \
                 as the host's cgroup namespace cannot be joined ({error}); add CAP_SYS_ADMIN and \
                 allow setns, or start the container in that namespace (--cgroupns host)"
            )),
            Ok(()) if is_hosts() => None,
            Ok(()) => Some(
                "cgroup selectors are paths in a container's cgroup namespace, as process 1 is not \
                 the host's; for the host's paths, use its PID namespace (hostPID, or --pid host)"
                    .into(),
            ),
        };
        Self { of_init: text(1, "cgroup").unwrap_or_default(), limit }
    }

    /// `None` if the process is gone.
    pub fn of(&self, pid: Pid) -> Option<Vec<Membership>> {
        Some(self.memberships(&text(pid, "cgroup")?))
    }

    /// A path is the host's if it first goes up as far as that of process 1 does.
    pub fn memberships(&self, cgroups: &str) -> Vec<Membership> {
        let membership = |(controllers, ups, path): (&str, usize, &str)| {
            let of_init = lines(&self.of_init).find(|line| line.0 == controllers);
            let is_whole = ups == of_init.map_or(0, |(_, ups, _)| ups);
            let path = if is_whole { path.into() } else { String::new() };
            Membership { controllers: controllers.into(), path }
        };
        lines(cgroups).map(membership).collect()
    }
}

fn join_init() -> io::Result<()> {
    let join =
        |to: File| move_into_link_name_space(to.as_fd(), Some(LinkNameSpaceType::ControlGroup));
    let own = File::open(OWN_NAMESPACE)?;
    join(File::open("/proc/1/ns/cgroup")?)?;
    // Process 1 is another container's, whose id does not show from its own namespace.
    if leads_outside("thread-self") {
        join(own)?;
    }
    Ok(())
}

fn leads_outside(process: &str) -> bool {
    text(process, "cgroup").is_some_and(|cgroups| lines(&cgroups).any(|(_, ups, _)| ups > 0))
}

/// For each hierarchy: its controllers, how many `..` the path starts with, and the rest of it.
fn lines(cgroups: &str) -> impl Iterator<Item = (&str, usize, &str)> {
    cgroups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let ups = path.strip_prefix('/')?.split('/').take_while(|&name| name == "..").count();
        Some((controllers, ups, path.get(ups * "/..".len()..)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_a_namespace_only_a_path_through_the_root_is_known() {
        let view = View { of_init: "1:cpu:/\n0::/../../init.scope".into(), limit: None };
        for (cgroups, path) in [
            ("0::/../../system.slice/api.service", "/system.slice/api.service"),
            ("0::/../../..a", "/..a"),
            ("0::/../system.slice", ""),
            ("0::/system.slice", ""),
            ("1:cpu:/system.slice", "/system.slice"),
            ("1:cpu:/../system.slice", ""),
        ] {
            assert_eq!(view.memberships(cgroups)[0].path, path, "{cgroups}");
        }
    }
}
