//! Debian packages: installed on the machine, or unpacked beside it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::foreign;
use crate::arch::Arch;
use crate::command::{self, Run};

/// The packages that start a service of the same name when they are installed.
const SERVICES: [&str; 4] = ["memcached", "nginx", "prometheus", "redis-server"];

/// Installs those of `packages` that are missing. Only then does it need root.
pub fn install(packages: &[&str]) -> Result<()> {
    if command::find("apt-get").is_none() {
        eprintln!(
            "xtask: no apt here; install your system's equivalents of {}",
            packages.join(", ")
        );
        return Ok(());
    }
    let missing: Vec<_> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing {}", missing.join(", "));
    update(&mut command::as_root("apt-get")?);
    let absent: Vec<_> = SERVICES.into_iter().filter(|name| !is_installed(name)).collect();
    let installed = command::as_root("env")?
        // Offline, systemd starts none of the services that the packages bring.
        .arg("SYSTEMD_OFFLINE=1")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--yes"])
        .args(["--no-install-recommends", "--no-remove"])
        .args(&missing)
        .run_aside()
        .with_context(|| format!("cannot install {}", missing.join(", ")));
    // The tests start servers of their own. A service that was here before is left as it is.
    for service in absent.into_iter().filter(|name| is_installed(name)) {
        command::as_root("invoke-rc.d")?.args([service, "stop"]).run_aside()?;
        command::as_root("update-rc.d")?.args([service, "disable"]).run_aside()?;
    }
    installed
}

/// One broken source fails the update, yet the packages may well come from another.
pub fn update(apt_get: &mut Command) {
    if let Err(error) = apt_get.args(["update", "-qq"]).run_aside() {
        eprintln!("xtask: {error:#}; trying the package lists as they are");
    }
}

fn is_installed(package: &str) -> bool {
    Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}\n", package])
        .read()
        .is_ok_and(|states| states.lines().any(|state| state == "installed"))
}

/// The newest version of `package` that apt can download.
pub fn available_version(package: &str) -> Result<String> {
    let table = Command::new("apt-cache").args(["madison", package]).read()?;
    let version = table.split('|').nth(1).map(|version| version.trim().to_owned());
    version.with_context(|| {
        format!("apt does not know {package}: it takes Debian 12 and `apt-get update`")
    })
}

/// What `package` needs, directly or not, and this machine lacks, apart from `provided`.
pub fn missing_dependencies(package: &str, provided: &str) -> Result<BTreeSet<String>> {
    let mut missing = BTreeSet::new();
    let mut unread = vec![package.to_owned()];
    while let Some(package) = unread.pop() {
        for name in direct_dependencies(Arch::HOST, &package)? {
            if name != provided && !is_installed(&name) && missing.insert(name.clone()) {
                unread.push(name);
            }
        }
    }
    Ok(missing)
}

pub fn direct_dependencies(arch: Arch, package: &str) -> Result<Vec<String>> {
    let listing = foreign::apt("apt-cache", arch)?
        .args(["depends", "--important", "-o", "APT::Cache::ShowOnlyFirstOr=true", package])
        .env("LC_ALL", "C")
        .read()?;
    Ok(dependencies(&listing).map(str::to_owned).collect())
}

/// The real packages in a listing of `apt-cache depends`, which puts virtual ones in `<>`.
fn dependencies(listing: &str) -> impl Iterator<Item = &str> {
    listing
        .lines()
        .filter_map(|line| Some(line.split_once("Depends: ")?.1))
        .filter(|name| !name.starts_with('<'))
}

/// Downloads `packages` and unpacks their files under `root`, without installing them.
pub fn unpack(arch: Arch, packages: &[String], root: &Path) -> Result<()> {
    let downloads = tempfile::tempdir()?;
    foreign::apt("apt-get", arch)?.arg("download").args(packages).current_dir(&downloads).read()?;
    for archive in fs::read_dir(&downloads)? {
        Command::new("dpkg-deb").arg("--extract").arg(archive?.path()).arg(root).run_aside()?;
    }
    Ok(())
}

/// The same, with what they need and this machine lacks.
pub fn unpack_with_missing(packages: &[&str], root: &Path) -> Result<()> {
    let mut all = BTreeSet::new();
    for &package in packages {
        available_version(package)?;
        all.insert(package.to_owned());
        all.extend(missing_dependencies(package, package)?);
    }
    unpack(Arch::HOST, &Vec::from_iter(all), root)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn virtual_packages_and_their_providers_are_not_dependencies() {
        let listing = "node-acorn\n  PreDepends: dpkg\n  Depends: <nodejs:any>\n    nodejs\n  Depends: node-xtend";
        assert_eq!(dependencies(listing).collect::<Vec<_>>(), ["dpkg", "node-xtend"]);
    }
}
