//! Which container a process is in, read from its cgroup paths (v1 and v2).

use std::fs;

use super::Pid;

/// The length of an id as `docker ps` prints it.
const SHORT_ID: usize = 12;

/// The short id of the process's container.
pub fn container_id(pid: Pid) -> Option<String> {
    let cgroups = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    id_in(&String::from_utf8_lossy(&cgroups)).map(str::to_owned)
}

/// The innermost id wins: a container may run containers of its own.
fn id_in(cgroups: &str) -> Option<&str> {
    cgroups.lines().find_map(|line| line.rsplit('/').find_map(id_of_group))
}

/// Docker, containerd, CRI-O and Podman all end a group's name with 64 hex digits.
fn id_of_group(group: &str) -> Option<&str> {
    let id = group.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    // conmon watches a container from outside it, in a group named after it.
    let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && !group.contains("conmon")).then(|| &id[..SHORT_ID])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(cgroups: &str) -> Option<String> {
        let cgroups = cgroups.replace("ID", &"0123456789abcdef".repeat(4));
        id_in(&cgroups.replace("OUTER", &"f".repeat(64))).map(str::to_owned)
    }

    #[test]
    fn each_engine_s_cgroup_path_gives_the_id() {
        for cgroups in [
            "9:name=systemd:/\n4:memory:/docker/ID\n0::/",
            "0::/system.slice/docker-ID.scope",
            "0::/kubepods.slice/kubepods-pod12_34.slice/cri-containerd-ID.scope",
            "3:cpu:/kubepods/burstable/pod12-34/ID",
            "0::/system.slice/containerd.service/kubepods-pod12.slice:cri-containerd:ID",
            "0::/kubepods.slice/crio-ID.scope",
            "0::/user.slice/libpod-ID.scope/container",
            "0::/docker/OUTER/docker/ID",
        ] {
            assert_eq!(found(cgroups).as_deref(), Some("0123456789ab"), "{cgroups}");
        }
    }

    #[test]
    fn a_process_of_the_host_has_no_id() {
        for cgroups in ["", "0::/system.slice/docker.service", "0::/libpod-conmon-ID.scope"] {
            assert_eq!(found(cgroups), None, "{cgroups}");
        }
    }
}
