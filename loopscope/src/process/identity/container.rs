//! Which container and pod a process is in, read from its cgroup paths (v1 and v2).

use crate::process::procfs;
use crate::record::Pid;

/// The length of an id as `docker ps` prints it.
const SHORT_ID: usize = 12;

/// The short id of the process's container.
pub fn container_id(pid: Pid) -> Option<String> {
    id_in(&procfs::text(pid, "cgroup")?).map(|id| id[..SHORT_ID].to_owned())
}

/// The innermost id wins: a container may run containers of its own.
pub fn id_in(cgroups: &str) -> Option<&str> {
    cgroups.lines().find_map(|line| line.rsplit('/').find_map(id_of_group))
}

/// Docker, containerd, CRI-O and Podman all end a group's name with 64 hex digits.
pub fn id_of_group(group: &str) -> Option<&str> {
    let id = group.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    // conmon watches a container from outside it, in a group named after it.
    (is_hex(id, 64) && !group.contains("conmon")).then_some(id)
}

/// The uid of the innermost Kubernetes pod.
pub fn pod_uid_in(cgroups: &str) -> Option<String> {
    cgroups.lines().find_map(|line| line.rsplit('/').find_map(pod_uid_of_group))
}

/// The cgroupfs driver writes `pod<uid>`, and the systemd driver `kubepods-…-pod<uid>.slice` with
/// underscores for dashes. A static pod has a hash for a uid.
fn pod_uid_of_group(group: &str) -> Option<String> {
    let uid = match group.split_once(".slice") {
        Some((slice, _)) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
        None => group.strip_prefix("pod")?.to_owned(),
    };
    let parts: Vec<&str> = uid.split('-').collect();
    let is_uuid = parts.len() == 5 && parts.iter().zip([8, 4, 4, 4, 12]).all(|(p, n)| is_hex(p, n));
    (is_uuid || is_hex(&uid, 32)).then_some(uid)
}

pub fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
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
            "0::/../../kubepods-pod12_34.slice/cri-containerd-ID.scope",
        ] {
            assert_eq!(found(cgroups), Some("0123456789abcdef".repeat(4)), "{cgroups}");
        }
    }

    #[test]
    fn a_process_of_the_host_has_no_id() {
        for cgroups in ["", "0::/system.slice/docker.service", "0::/libpod-conmon-ID.scope"] {
            assert_eq!(found(cgroups), None, "{cgroups}");
        }
    }

    #[test]
    fn each_cgroup_driver_s_path_gives_the_pod_s_uid() {
        const UID: &str = "5f0c1a2e-77b1-4c3d-9e8f-0a1b2c3d4e5f";
        let found = |cgroups: &str| {
            pod_uid_in(&cgroups.replace("U_ID", &UID.replace('-', "_")).replace("UID", UID))
        };
        for cgroups in [
            "4:memory:/kubepods/burstable/podUID/c\n0::/",
            "0::/kubepods.slice/kubepods-podU_ID.slice/crio-c.scope",
            "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/c.scope",
            "0::/system.slice/containerd.service/kubepods-podU_ID.slice:cri-containerd:c",
            "0::/../../../kubepods-besteffort.slice/kubepods-besteffort-podU_ID.slice/c.scope",
            "0::/../../podUID/c",
        ] {
            assert_eq!(found(cgroups).as_deref(), Some(UID), "{cgroups}");
        }
        let hash = "0123456789abcdef".repeat(2);
        assert_eq!(found(&format!("0::/kubepods/pod{hash}/c")), Some(hash));
        for cgroups in ["0::/podman", "0::/kubepods.slice", "0::/my-podcast.slice", "0::/../c"] {
            assert_eq!(found(cgroups), None, "{cgroups}");
        }
    }
}
