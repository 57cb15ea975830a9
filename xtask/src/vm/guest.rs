//! A virtual machine that sees the host's files, keeps its changes in memory and has no network.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::kernel::Kernel;
use crate::arch::Arch;
use crate::command::{self, Run};
use crate::fetch::{apt, foreign};

/// qemu is ended after this long.
const PATIENCE: &str = "60m";

#[derive(clap::Args)]
pub struct Guest {
    /// The Debian package of the kernel to boot instead of the usual, such as linux-image-6.12-amd64
    #[arg(long, value_name = "PACKAGE")]
    kernel: Option<String>,
}

impl Guest {
    /// Runs a shell script as the guest's root, and fails if it does.
    /// With another CPU, Debian's programs for it are laid over the host's.
    pub fn run(&self, arch: Arch, script: &str) -> Result<()> {
        self.boot(arch, script, "sh")
    }

    /// The same under systemd, which starts nothing else.
    pub fn run_under_systemd(&self, script: &str) -> Result<()> {
        apt::install(&["systemd"])?;
        self.boot(Arch::HOST, script, "systemd")
    }

    fn boot(&self, arch: Arch, script: &str, init: &str) -> Result<()> {
        apt::install(&["busybox-static", "xz-utils"])?;
        let package = self.kernel.clone().unwrap_or(format!("linux-image-{}", arch.debian()));
        let (kernel, job) = (Kernel::fetch(arch, &package)?, tempfile::tempdir()?);
        let programs = (arch != Arch::HOST).then(|| foreign::root(arch)).transpose()?;
        let path = env::var_os("PATH").filter(|_| programs.is_none()).unwrap_or("/usr/bin".into());
        let initrd = job.path().join("initrd");
        kernel.write_initrd(&initrd, programs.as_deref().unwrap_or("/".as_ref()))?;
        let start = format!("export PATH={}:/usr/sbin HOME=/root\nuname -srm", quote(path));
        fs::write(job.path().join("run"), format!("{start}\n{script}\n"))?;

        // As root, because the guest's root must be able to read what the host's can.
        let mut qemu = command::as_root("timeout")?;
        qemu.args(["--foreground", PATIENCE]).args(super::qemu::words(arch)?);
        qemu.args(["-nodefaults", "-no-reboot"]);
        qemu.args(["-display", "none", "-serial", "stdio", "-m", "4G"]);
        // The guest's clock counts its instructions, so a slow or busy host is no stall to it. It
        // has one CPU, as qemu 7.2 cannot start a second one on such a clock.
        qemu.args(["-accel", "tcg", "-icount", "shift=0"]);
        qemu.arg("-kernel").arg(kernel.image()).arg("-initrd").arg(initrd);
        let console = if arch == Arch::Aarch64 { "ttyAMA0" } else { "ttyS0" };
        qemu.arg("-append");
        qemu.arg(format!("console={console} quiet panic=-1 mitigations=off -- {init}"));
        if let Some(programs) = &programs {
            qemu.args(["-virtfs", &share("programs", programs, ",readonly=on")]);
        }
        qemu.args(["-virtfs", &share("host", "/".as_ref(), ",readonly=on,multidevs=remap")]);
        qemu.args(["-virtfs", &share("job", job.path(), "")]).stdin(Stdio::null()).run()?;

        let status = fs::read_to_string(job.path().join("status"));
        let status = status.context("the guest ended before its job did")?;
        ensure!(status.trim() == "0", "the guest's job failed (status {})", status.trim());
        Ok(())
    }
}

fn share(tag: &str, folder: &Path, options: &str) -> String {
    let folder = folder.to_string_lossy().replace(',', ",,");
    format!("local,mount_tag={tag},path={folder},security_model=none{options}")
}

/// One word for a shell.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}
