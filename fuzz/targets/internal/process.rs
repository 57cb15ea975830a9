//! One text as each of the procfs files that are parsed here.

use super::Elf;
use super::identity::{self, container, describe, pm2, unit};
use super::procfs::status::Status;
use super::procfs::{epoll, mappings, ports};

pub fn read(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let found = [maps(input), cgroup(&text), status(input), command_line(&text)];
    let listeners = ports::listeners(input).count();
    let fd = epoll::registered_with(input, 0x10);
    assert!(fd.is_none_or(|fd| text.contains(&fd.to_string())));
    found.contains(&true) || listeners > 0 || fd.is_some()
}

fn maps(input: &[u8]) -> bool {
    let all: Vec<_> = input.split(|&byte| byte == b'\n').filter_map(mappings::parse).collect();
    for address in all.iter().flat_map(|mapping| [mapping.range.start, mapping.range.end]) {
        assert!(mappings::containing(&all, address).is_none_or(|it| it.range.contains(&address)));
    }
    !all.is_empty()
}

fn cgroup(text: &str) -> bool {
    let (id, pod, unit) =
        (container::id_in(text), container::pod_uid_in(text), unit::unit_in(text));
    assert!(id.is_none_or(|id| id.len() == 64 && id.is_ascii()));
    assert!(pod.iter().all(|uid| [32, 36].contains(&uid.len())));
    assert!(unit.iter().all(|unit| unit.ends_with(".service") && !unit.contains('/')));
    id.is_some() || pod.is_some() || unit.is_some()
}

fn status(input: &[u8]) -> bool {
    let status = Status::read_from(input).unwrap();
    pm2::is_daemon(&status) | status.inner_pid().is_some() | status.parent().is_some()
}

/// The first line is the executable's path.
fn command_line(text: &str) -> bool {
    let (executable, line) = text.split_once('\n').unwrap_or(("", text));
    let name = describe::name(line, executable);
    identity::program_and_script(&name, executable.rsplit('/').next().unwrap_or_default(), 4242);
    line.contains('\0') && !name.is_empty()
}

/// Follows a binary's dynamic section.
pub fn read_needs(elf: &Elf) {
    elf.needs();
}

#[cfg(test)]
pub fn seeds() -> Vec<Vec<u8>> {
    let id = "0123456789abcdef".repeat(4);
    let pod = "kubepods-burstable-pod01234567_89ab_cdef_0123_456789abcdef.slice";
    let texts = [
        "55d0c0a00000-55d0c0a21000 r-xp 00002000 fe:01 1234    /app/a b (deleted)\n\
         7ffc00000000-7ffc00021000 rw-p 00000000 00:00 0 \n\
         7ffc00100000-7ffc00102000 r-xp 00000000 00:00 0       [vdso]\n",
        &format!("0::/kubepods.slice/{pod}/cri-containerd-{id}.scope\n"),
        &format!("4:cpu,cpuacct:/kubepods/pod{}/{id}\n", &id[..32]),
        "1:name=systemd:/system.slice/run-p12-i34.service\n0::/system.slice/shop@3-a.service\n",
        "Name:\tPM2 v5.4.2: God\nPPid:\t1\nNStgid:\t4242\t7\nUid:\t0\t0\t0\t0\n",
        "  sl  local_address rem_address   st\n\
         0: 0100007F:0BB8 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 4711 1\n",
        "pos:\t0\ntfd:        7 events:       19 data:               10  pos:0 ino:9\n",
        "/usr/bin/node\nnode\0-r\0hook\0--inspect=1\0--\0/app/worker-4242.js\0secret\0",
        "/usr/bin/python3.12\npython3\0-X\0dev\0-um\0uvicorn\0app:app\0",
        "/opt/jdk/bin/java\njava\0-cp\0a.jar\0-jar\0shop.jar\0",
        "/usr/sbin/nginx\nnginx: worker process\0\0",
    ];
    texts.map(Vec::from).into()
}
