//! A kernel from a Debian package, with an initial file system that mounts the host's root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::cache::Entry;
use crate::command::Run;
use crate::fetch::apt;

/// The folders of the modules that `init.sh` loads, and of those that they depend on.
const MODULES: [&str; 7] =
    ["drivers/virtio", "fs/9p", "fs/fscache", "fs/fuse", "fs/netfs", "fs/overlayfs", "net/9p"];

const PACK: &str = r#"set -e
    cd "$1"
    mkdir bin
    cp "$4/bin/busybox" bin/
    cp -r "$2/lib" .
    chmod +x init
    find . | busybox cpio -o -H newc >"$3""#;

/// A folder with `vmlinuz`, and the few modules in `lib/modules`.
pub struct Kernel(PathBuf);

impl Kernel {
    /// `package` holds a kernel, or depends on the one that does.
    pub fn fetch(arch: Arch, package: &str) -> Result<Self> {
        let package = apt::direct_dependencies(arch, package)?
            .into_iter()
            .find(|name| name.starts_with("linux-image-"))
            .unwrap_or(package.to_owned());
        let folder = Entry::named(&package)?.or_fetch(|folder| {
            let unpacked = tempfile::tempdir()?;
            apt::unpack(arch, std::slice::from_ref(&package), unpacked.path())?;
            keep_needed(unpacked.path(), folder)
        })?;
        Ok(Self(folder))
    }

    pub fn image(&self) -> PathBuf {
        self.0.join("vmlinuz")
    }

    /// `root` has a busybox for the kernel's CPU.
    pub fn write_initrd(&self, path: &Path, root: &Path) -> Result<()> {
        let tree = tempfile::tempdir()?;
        fs::write(tree.path().join("init"), include_str!("init.sh"))?;
        Command::new("sh")
            .args(["-c", PACK, "sh"])
            .args([tree.path(), &self.0, path, root])
            .read()?;
        Ok(())
    }
}

fn keep_needed(unpacked: &Path, folder: &Path) -> Result<()> {
    let files = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let modules = ["lib/modules", "usr/lib/modules"]
        .into_iter()
        .find_map(|parent| files(unpacked.join(parent)).next())
        .context("the package holds no kernel")?;
    let release = modules.file_name().to_string_lossy().into_owned();
    let kept = folder.join("lib/modules").join(&release);
    fs::create_dir_all(&kept)?;
    fs::copy(unpacked.join(format!("boot/vmlinuz-{release}")), folder.join("vmlinuz"))?;
    for module in MODULES.iter().flat_map(|part| files(modules.path().join("kernel").join(part))) {
        let copy = kept.join(module.file_name());
        fs::copy(module.path(), &copy)?;
        if copy.extension().is_some_and(|ending| ending == "xz") {
            Command::new("xz").arg("--decompress").arg(copy).run()?;
        }
    }
    Ok(())
}
