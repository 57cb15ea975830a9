//! The OCI settings of the containers, in the cgroups that a kubelet would give them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use yaml_rust2::{Yaml, YamlLoader};

use super::image::Image;
use crate::workspace;

const DAEMON_GROUP: &str = "/kubepods.slice/kubepods-burstable.slice/\
    kubepods-burstable-poddddddddd_dddd_dddd_dddd_dddddddddddd.slice/cri-containerd-\
    dddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddd.scope";
pub const APP_GROUP: &str = "/kubepods.slice/kubepods-besteffort.slice/\
    kubepods-besteffort-podaaaaaaaa_aaaa_aaaa_aaaa_aaaaaaaaaaaa.slice/cri-containerd-\
    aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.scope";
pub const OUTSIDER_GROUP: &str = "/machine.slice/kubepods.slice";

/// The DaemonSet's container, and the port that the kubelet probes.
pub fn daemon(image: &Image) -> Result<(Value, i64)> {
    let text = fs::read_to_string(workspace::root().join("deploy/kubernetes/daemonset.yaml"))?;
    let documents = YamlLoader::load_from_str(&text)?;
    let set = documents.iter().find(|it| it["kind"].as_str() == Some("DaemonSet"));
    let pod = &set.context("the manifest has no DaemonSet")?["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let security = &container["securityContext"];
    let is_set = |switch: &Yaml| switch.as_bool() == Some(true);
    ensure!(words(&security["capabilities"]["drop"])? == ["ALL"], "it keeps default capabilities");
    let added = words(&security["capabilities"]["add"])?;
    let capabilities: Vec<_> = added.iter().map(|name| format!("CAP_{name}")).collect();
    let selector = vec!["--cgroup=/kubepods.slice".into()];
    let args = [image.entrypoint.clone(), words(&container["args"])?, selector].concat();

    let volumes = container["volumeMounts"].as_vec().into_iter().flatten();
    let volumes =
        volumes.map(|it| bind(Path::new("/run/recordings"), it["mountPath"].as_str(), "rw"));
    let mut spec = base("/run/image", DAEMON_GROUP, !is_set(&pod["hostPID"]), volumes);
    spec["root"]["readonly"] = is_set(&security["readOnlyRootFilesystem"]).into();
    spec["process"] = json!({
        "args": args,
        // Nothing listens there. Without certificate authorities, the daemon refuses to start.
        "env": ["OTEL_EXPORTER_OTLP_ENDPOINT=https://127.0.0.1:4318"],
        "cwd": "/",
        "user": { "uid": security["runAsUser"].as_i64().context("it has no runAsUser")?, "gid": 0 },
        "noNewPrivileges": security["allowPrivilegeEscalation"].as_bool() == Some(false),
        "capabilities":
            { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
    });
    let port = container["ports"][0]["containerPort"].as_i64().context("it has no port")?;
    Ok((spec, port))
}

/// `frozen.js` as an ordinary user, at a path that only its container has.
pub fn app(node: &Path, files: &Path, cgroup: &str) -> Value {
    let mut spec = base("/run/host", cgroup, true, [bind(files, Some("/srv"), "ro")]);
    spec["process"] = json!({
        "args": [node, "frozen.js"],
        "env": ["PATH=/usr/bin"],
        "cwd": "/srv",
        "user": { "uid": 1000, "gid": 1000 },
    });
    spec
}

fn base(
    root: &str,
    cgroup: &str,
    has_own_pids: bool,
    volumes: impl IntoIterator<Item = Value>,
) -> Value {
    let kinds = ["cgroup", "ipc", "mount", "network", "uts"].into_iter();
    let namespaces = kinds.chain(has_own_pids.then_some("pid")).map(|it| json!({ "type": it }));
    let mounts = [
        ("/proc", "proc", "rw"),
        ("/dev", "tmpfs", "mode=755"),
        ("/sys", "sysfs", "ro"),
        ("/sys/fs/cgroup", "cgroup", "ro"),
    ];
    let mounts = mounts.map(|(at, kind, option)| {
        json!({ "destination": at, "type": kind, "source": kind, "options": [option] })
    });
    json!({
        "ociVersion": "1.0.2",
        "root": { "path": root },
        "mounts": mounts.into_iter().chain(volumes).collect::<Vec<_>>(),
        "linux": {
            "cgroupsPath": cgroup,
            "namespaces": namespaces.collect::<Vec<_>>(),
            // containerd's, as far as this kernel has them.
            "maskedPaths": ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
        },
    })
}

fn bind(folder: &Path, at: Option<&str>, mode: &str) -> Value {
    json!({ "destination": at, "type": "bind", "source": folder, "options": ["bind", mode] })
}

fn words(list: &Yaml) -> Result<Vec<String>> {
    let words =
        list.as_vec().and_then(|all| all.iter().map(|it| it.clone().into_string()).collect());
    words.with_context(|| format!("the manifest has {list:?} for a list of words"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dockerfile_and_the_manifest_can_be_followed() {
        let (spec, _) = daemon(&Image::read().unwrap()).unwrap();
        assert_eq!(spec["process"]["args"][1], "daemon");
    }
}
