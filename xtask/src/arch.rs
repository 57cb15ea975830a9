//! The CPUs that loopscope is built for, and how cargo builds for one that is not this machine's.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::cache::Entry;
use crate::fetch::apt;
use crate::{ebpf, workspace};

/// Apart from the machine's own builds, whose macros would be built anew at each change between the two.
const CROSS: &str = "cross";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// As `uname -m` prints it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// The folder under which [`Self::cargo`] builds.
    pub fn target(self) -> PathBuf {
        match self == Self::HOST {
            true => workspace::target(),
            false => workspace::target().join(CROSS).join(self.triple()),
        }
    }

    /// A cargo command for this CPU. For another machine's, it builds `std` too, so that the
    /// toolchain need not have it.
    pub fn cargo(self, subcommand: &str) -> Result<Command> {
        if self == Self::HOST {
            return Ok(workspace::cargo(subcommand));
        }
        let (mut cargo, tools) = (ebpf::cargo_with_library(subcommand)?, self.c_tools()?);
        let triple = self.triple().replace('-', "_");
        cargo
            .args(["--target", &self.triple(), "-Zbuild-std=std"])
            .env("CARGO_TARGET_DIR", workspace::target().join(CROSS))
            .env(format!("CARGO_TARGET_{}_LINKER", triple.to_uppercase()), tools.join("gcc"))
            .env(format!("CC_{triple}"), tools.join("gcc"))
            .env(format!("AR_{triple}"), tools.join("ar"));
        Ok(cargo)
    }

    /// A folder with `gcc` and `ar`. They are unpacked, as installing them would remove the
    /// `gcc-multilib` that the tests use.
    fn c_tools(self) -> Result<PathBuf> {
        let prefix = format!("{}-linux-gnu", self.name());
        let package = format!("gcc-{}", prefix.replace('_', "-"));
        Entry::named(&package)?.or_fetch(|root| {
            let libc = format!("libc6-dev-{}-cross", self.debian());
            apt::unpack_with_missing(&[&package, &libc], root)?;
            let start = format!(
                "#!/bin/sh\nroot=${{0%/*}}\nexport LD_LIBRARY_PATH=\"$root/usr/lib/{}-linux-gnu\"",
                Self::HOST.name()
            );
            for (tool, options) in [("gcc", "--sysroot=\"$root\""), ("ar", "")] {
                let run = format!("exec \"$root/usr/bin/{prefix}-{tool}\" {options} \"$@\"");
                fs::write(root.join(tool), format!("{start}\n{run}\n"))?;
                fs::set_permissions(root.join(tool), Permissions::from_mode(0o755))?;
            }
            Ok(())
        })
    }
}
