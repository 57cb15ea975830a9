//! Debian's packages for another CPU. apt fetches them with lists of its own, so the machine's
//! package database stays as it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use anyhow::Result;

use super::apt;
use crate::arch::Arch;
use crate::cache::Entry;
use crate::command::Run;

/// What the guest's tests run.
const ROOT_PACKAGES: [&str; 14] = [
    "busybox-static",
    "coreutils",
    "dash",
    "findutils",
    "gcc",
    "grep",
    "libc6-dev",
    "libpython3-dev",
    "mount",
    "musl-tools",
    "nodejs",
    "openssl",
    "python3",
    "util-linux",
];

/// Links as Debian 12 has them, so that the files can be laid over the host's.
const UNPACK: &str = r#"set -e
    mkdir -p "$1/usr/bin" "$1/usr/lib" "$1/usr/sbin"
    for name in bin lib sbin; do ln -s "usr/$name" "$1/$name"; done
    printf '%s\0' "$2"/archives/*.deb | xargs -0 -n1 -P2 sh -c \
        'dpkg-deb --fsys-tarfile "$1" | tar -x --keep-directory-symlink -C "$0"' "$1""#;

/// A root file system with [`ROOT_PACKAGES`] and all that they need, unpacked and not configured.
pub fn root(arch: Arch) -> Result<PathBuf> {
    let name = format!("root-{}_{}", arch.debian(), ROOT_PACKAGES.join("_"));
    Entry::named(&name)?.or_fetch(|root| {
        let downloads = tempfile::tempdir()?;
        let mut apt = apt("apt-get", arch)?;
        apt.arg(format!("-oDir::Cache={}", downloads.path().display()));
        apt.args(["install", "-qq", "--download-only", "--no-install-recommends"]);
        apt.args(ROOT_PACKAGES).read()?;
        Command::new("sh").args(["-c", UNPACK, "sh"]).args([root, downloads.path()]).run_aside()
    })
}

/// `apt-get` or `apt-cache`, as on a machine with this CPU.
pub fn apt(program: &str, arch: Arch) -> Result<Command> {
    if arch == Arch::HOST {
        return Ok(Command::new(program));
    }
    let with_state = |program: &str, state: &Path| {
        let mut apt = Command::new(program);
        apt.args(
            ["Architecture", "Architectures"].map(|it| format!("-oAPT::{it}={}", arch.debian())),
        );
        apt.args(["State", "Cache"].map(|it| format!("-oDir::{it}={}", state.display())));
        apt.args(["-oDir::State::status=/dev/null", "-oDebug::NoLocking=true"]);
        apt
    };
    let state = Entry::named(&format!("apt-{}", arch.debian()))?
        .or_fetch(|state| Ok(fs::create_dir_all(state.join("lists/partial"))?))?;
    // Debian removes old versions, so each task gets new lists.
    static UPDATE: Once = Once::new();
    UPDATE.call_once(|| apt::update(&mut with_state("apt-get", &state)));
    Ok(with_state(program, &state))
}
