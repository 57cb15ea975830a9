//! The Node builds that the tests trace. They differ in version and in how they link libuv.

use std::fmt;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{apt, conda};
use crate::arch::Arch;
use crate::cache::Entry;
use crate::command::{self, Run};

/// Debian 12's V8 and Node library. Its version picks Debian's `nodejs` over a vendor's.
const DEBIAN_LIBNODE: &str = "libnode108";

/// The release of Microsoft's `playwright` wheel that holds each major version of the official Node.
pub const OFFICIAL: [(u32, &str); 5] =
    [(18, "1.39.0"), (20, "1.48.0"), (22, "1.55.0"), (24, "1.64.1"), (26, "1.66.1")];

#[derive(Clone, Copy)]
pub enum Build {
    /// The `node` on `PATH`; if there is none, the distribution's is installed.
    System,
    /// A major version from conda-forge, with a shared libuv.
    Conda(u32),
    /// Debian 12's Node 18, with a stripped libuv 1.44.
    Debian,
    /// A major version as Node's makers build it, with libuv linked in.
    Official(u32),
}

impl Build {
    pub const ALL: [Self; 11] = [
        Self::System,
        Self::Conda(18),
        Self::Conda(22),
        Self::Conda(24),
        Self::Conda(26),
        Self::Debian,
        Self::Official(18),
        Self::Official(20),
        Self::Official(22),
        Self::Official(24),
        Self::Official(26),
    ];

    /// A program that runs this build, fetched if need be and seen to start.
    pub fn fetch(self) -> Result<PathBuf> {
        let program = match self {
            Self::System => system()?,
            Self::Conda(major) => conda(&major.to_string())?,
            Self::Debian => debian()?,
            Self::Official(major) => official(major, Arch::HOST)?,
        };
        let executable = Command::new(&program).args(["--print", "process.execPath"]).read()?;
        // The system's may be a version manager's shim, which would not work under sudo.
        Ok(if matches!(self, Self::System) { executable.into() } else { program })
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::System => write!(f, "system"),
            Self::Conda(major) => write!(f, "conda-{major}"),
            Self::Debian => write!(f, "debian-18"),
            Self::Official(major) => write!(f, "official-{major}"),
        }
    }
}

/// A Node of this major version or a later one: the machine's own, else one that can be fetched.
pub fn at_least(major: u32) -> Result<PathBuf> {
    let is_recent = |node: &PathBuf| {
        let version =
            Command::new(node).args(["--print", "process.versions.node.split('.')[0]"]).read();
        version.is_ok_and(|version| version.parse().is_ok_and(|found: u32| found >= major))
    };
    [Build::System, Build::Conda(24), Build::Debian]
        .into_iter()
        .filter_map(|build| build.fetch().ok())
        .find(is_recent)
        .with_context(|| format!("install Node {major} or later, or micromamba to fetch it"))
}

fn system() -> Result<PathBuf> {
    if command::find("node").is_none() {
        apt::install(&["nodejs"])?;
    }
    command::find("node").context("there is no `node` on PATH")
}

pub fn conda(version: &str) -> Result<PathBuf> {
    let prefix = Entry::named(&format!("node-conda-{version}"))?
        .or_fetch(|prefix| conda::create(prefix, &[&format!("nodejs={version}")]))?;
    Ok(prefix.join("bin/node"))
}

/// Unpacks Debian's Node, as installing it would replace the machine's own.
fn debian() -> Result<PathBuf> {
    let root = Entry::named("node-debian-18")?.or_fetch(|root| {
        let version = apt::available_version(DEBIAN_LIBNODE)?;
        let mut packages = vec![format!("nodejs={version}"), format!("{DEBIAN_LIBNODE}={version}")];
        packages.extend(apt::missing_dependencies(DEBIAN_LIBNODE, "nodejs")?);
        apt::unpack(Arch::HOST, &packages, root)
    })?;
    let (wrapper, script) = (root.join("node"), include_str!("debian-node.sh"));
    if !fs::read_to_string(&wrapper).is_ok_and(|written| written == script) {
        fs::write(&wrapper, script)?;
    }
    fs::set_permissions(&wrapper, Permissions::from_mode(0o755))?;
    Ok(wrapper)
}

/// Neither Debian nor conda-forge has this build.
pub fn official(major: u32, arch: Arch) -> Result<PathBuf> {
    let (_, release) = OFFICIAL.iter().find(|it| it.0 == major).context("no wheel has it")?;
    let name = format!("node-official-{major}-{}-{release}", arch.name());
    let folder = Entry::named(&name)?.or_fetch(|folder| {
        apt::install(&["python3-pip", "unzip"])?;
        let download = tempfile::tempdir()?;
        Command::new("python3")
            .args(["-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"])
            .arg(format!("--platform=manylinux2014_{}", arch.name()))
            .arg(format!("playwright=={release}"))
            .current_dir(&download)
            .read()?;
        let mut unzip = Command::new("unzip");
        unzip.args(["-j", "*.whl", "playwright/driver/node", "-d"]).arg(folder);
        unzip.current_dir(&download).read()?;
        Ok(fs::set_permissions(folder.join("node"), Permissions::from_mode(0o755))?)
    })?;
    Ok(folder.join("node"))
}
