//! Which systemd service a process belongs to, read from its cgroup paths (v1 and v2).

use super::container::{id_of_group, is_hex};

/// They start the processes of others, and say nothing of what those are.
const MANAGERS: &[&str] =
    &["containerd", "crio", "docker", "k3s", "k3s-agent", "kubelet", "podman", "user"];

/// The unit's name, less any part that systemd makes up at each start.
pub fn unit_in(cgroups: &str) -> Option<String> {
    // systemd follows every unit in these hierarchies alone.
    let paths = cgroups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        matches!(controllers, "" | "name=systemd").then_some(path)
    });
    paths.filter_map(innermost_service).find_map(lasting_name)
}

fn innermost_service(path: &str) -> Option<&str> {
    // Podman's payload lies in a unit that was made for that one container.
    let is_container = |group: &str| id_of_group(group).is_some() && !group.contains("-payload-");
    path.rsplit('/')
        .take_while(|group| !group.ends_with(".scope") && !is_container(group))
        .find_map(|group| group.strip_suffix(".service"))
}

fn lasting_name(name: &str) -> Option<String> {
    let (template, instance) = name.split_once('@').unwrap_or((name, ""));
    if template.is_empty() || MANAGERS.contains(&template) || is_made_by_systemd_run(name) {
        return None;
    }
    // An instance for one connection starts with its count. A desktop's is a random id.
    let is_made_up =
        instance.split_once('-').is_some_and(|(count, _)| is_number(count)) || is_hex(instance, 32);
    Some(if is_made_up { format!("{template}@.service") } else { format!("{name}.service") })
}

/// `run-u12`, `run-r<32 digits>`, `run-p12-i34` or `run-12`.
fn is_made_by_systemd_run(name: &str) -> bool {
    name.strip_prefix("run-").is_some_and(|rest| {
        let id = rest.trim_start_matches(['u', 'r', 'p']);
        is_hex(id, 32) || id.split("-i").all(is_number)
    })
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(cgroups: &str) -> Option<String> {
        unit_in(&cgroups.replace("ID", &"ab".repeat(32)).replace("RANDOM", &"1f".repeat(16)))
    }

    #[test]
    fn the_innermost_service_is_the_unit() {
        for (cgroups, unit) in [
            ("0::/system.slice/api.service", "api.service"),
            ("4:cpu:/x.service\n1:name=systemd:/system.slice/api.service\n0::/", "api.service"),
            ("0::/../../system.slice/api.service/workers", "api.service"),
            ("0::/system.slice/system-api.slice/api@3000.service", "api@3000.service"),
            ("0::/user.slice/user-9.slice/user@9.service/app.slice/api.service", "api.service"),
            ("0::/system.slice/docker-ID.scope/system.slice/api.service", "api.service"),
            ("0::/system.slice/api.service/libpod-payload-ID", "api.service"),
            ("0::/system.slice/run-reports.service", "run-reports.service"),
            ("0::/system.slice/api@7-127.0.0.1:80-127.0.0.1:4711.service", "api@.service"),
            ("0::/app.slice/app-code@RANDOM.service", "app-code@.service"),
        ] {
            assert_eq!(found(cgroups).as_deref(), Some(unit), "{cgroups}");
        }
    }

    #[test]
    fn sessions_engines_and_made_up_names_are_no_unit() {
        for cgroups in [
            "",
            "0::/user.slice/user-9.slice/session-4.scope",
            "0::/user.slice/user-9.slice/user@9.service/app.slice/tmux-1.scope",
            "0::/user.slice/user-9.slice/user@9.service",
            "0::/system.slice/docker-ID.scope",
            "0::/system.slice/containerd.service",
            "0::/system.slice/rke2-agent.service/kubepods-pod12.slice:cri-containerd:ID",
            "0::/system.slice/run-u12.service",
            "0::/system.slice/run-rRANDOM.service",
            "0::/system.slice/run-p12-i34.service",
        ] {
            assert_eq!(found(cgroups), None, "{cgroups}");
        }
    }
}
