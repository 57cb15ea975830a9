//! `cargo xtask test-install`: installs loopscope in each way of `docs/install.md`, with that page's
//! own commands, and has it name a stall. The installing is done in a guest, so the host keeps none
//! of it.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::command::{self, Run};
use crate::dist::{Dist, VERSION};
use crate::fetch::{apt, node};
use crate::vm::guest::{Guest, quote};
use crate::{frozen, workspace};

/// All that a build from source may find on its `PATH`, beside cargo and rustc.
const BUILD_TOOLS: [&str; 6] = ["ar", "as", "cc", "git", "ld", "sh"];

#[derive(clap::Args)]
pub struct TestInstall {
    /// Test only these ways
    #[arg(value_enum)]
    ways: Vec<Way>,
    #[command(flatten)]
    dist: Dist,
    #[command(flatten)]
    guest: Guest,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Way {
    Git,
    Crates,
    Tarball,
    Deb,
}

impl TestInstall {
    pub fn run(&self) -> Result<()> {
        ensure!(
            self.dist.arch == Arch::HOST,
            "only the packages for this machine can be installed"
        );
        apt::install(&["curl", "man-db", "sudo"])?;
        let wants = |way| self.ways.is_empty() || self.ways.contains(&way);
        let home = tempfile::tempdir()?;
        let home = home.path();
        fs::set_permissions(home, PermissionsExt::from_mode(0o755))?;
        frozen::write(home)?;
        fs::write(home.join("pm2.js"), include_str!("../install/pm2.js"))?;
        let mut script = format!(
            "checkout={} home={} node={}\n{}\n{}\n",
            quote(workspace::root()),
            quote(home),
            quote(node::at_least(18)?),
            include_str!("../install/common.sh"),
            include_str!("../install/guest.sh"),
        );

        let [cargo_install, copy] = &documented("From source")?[..] else {
            anyhow::bail!("docs/install.md no longer has two commands under \"From source\"");
        };
        if wants(Way::Git) {
            let url = format!("file://{}", workspace::root().display());
            let words = cargo_install.split(' ').skip(1).map(|it| it.replace("URL", &url));
            bare_cargo(home)?.args(words).arg("--root").arg(home.join("git")).run()?;
            script += &format!("from_source git {}\n", quote(copy));
        }
        if wants(Way::Crates) {
            let [tool, common] = unpacked_crates(home)?;
            let patch = format!("patch.crates-io.loopscope-common.path={common:?}");
            let mut cargo = bare_cargo(home)?;
            cargo.args(["install", "--config", &patch, "--path"]).arg(tool);
            cargo.arg("--root").arg(home.join("crates")).run()?;
            script += &format!("from_source crates {}\n", quote(copy));
        }
        if wants(Way::Tarball) || wants(Way::Deb) {
            let packages = self.dist.run()?;
            Command::new("cp").args([&packages.tarball, &packages.deb, home]).run()?;
        }
        for (way, step, heading) in [
            (Way::Deb, "from_deb", "The Debian package"),
            (Way::Tarball, "from_tarball", "The tarball"),
        ] {
            if wants(way) {
                script += &format!("{step} {}\n", quote(documented(heading)?.join("\n")));
            }
        }
        self.guest.run_under_systemd(&script)
    }
}

/// The commands under a heading of the page.
fn documented(heading: &str) -> Result<Vec<String>> {
    let page = fs::read_to_string(workspace::root().join("docs/install.md"))?;
    let section = page.lines().skip_while(|line| line.strip_prefix("## ") != Some(heading));
    let block = section.skip_while(|&line| line != "```sh").skip(1);
    let commands: Vec<_> = block.take_while(|&line| line != "```").map(str::to_owned).collect();
    ensure!(!commands.is_empty(), "docs/install.md has no commands under {heading:?}");
    Ok(commands)
}

/// cargo outside the checkout, with no way to find LLVM, bpf-linker or another toolchain.
fn bare_cargo(folder: &Path) -> Result<Command> {
    let tools = folder.join("tools");
    if fs::create_dir(&tools).is_ok() {
        let sysroot = PathBuf::from(Command::new("rustc").args(["--print", "sysroot"]).read()?);
        for name in ["cargo", "rustc"] {
            symlink(sysroot.join("bin").join(name), tools.join(name))?;
        }
        for name in BUILD_TOOLS {
            symlink(
                command::find(name).with_context(|| format!("install {name}"))?,
                tools.join(name),
            )?;
        }
    }
    let mut cargo = Command::new(tools.join("cargo"));
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if ["RUST", "CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| text.starts_with(start)) {
            cargo.env_remove(&name);
        }
    }
    cargo.env("PATH", &tools).current_dir(folder);
    // A packaged crate has no profile. With the workspace's, both builds share their dependencies.
    cargo.env("CARGO_TARGET_DIR", workspace::target());
    cargo.envs([("CARGO_PROFILE_RELEASE_LTO", "thin"), ("CARGO_PROFILE_RELEASE_STRIP", "true")]);
    Ok(cargo)
}

/// The two crates as they would be published.
fn unpacked_crates(folder: &Path) -> Result<[PathBuf; 2]> {
    let names = ["loopscope", "loopscope-common"];
    workspace::cargo("package")
        .args(["--no-verify", "--allow-dirty"])
        .args(names.map(|name| format!("--package={name}")))
        .run()?;
    for name in names {
        let archive = workspace::target().join(format!("package/{name}-{VERSION}.crate"));
        Command::new("tar")
            .args(["--extract", "--touch", "--file"])
            .arg(archive)
            .current_dir(folder)
            .run()?;
    }
    Ok(names.map(|name| folder.join(format!("{name}-{VERSION}"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_installs_the_packages_of_this_version() {
        for heading in ["The Debian package", "The tarball"] {
            assert!(documented(heading).unwrap()[0].contains(VERSION), "{heading}");
        }
    }
}
