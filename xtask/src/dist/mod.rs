//! `cargo xtask dist`: a static binary with its man pages, completions and unit, as a tarball and
//! as a Debian package.

mod licences;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::command::Run;
use crate::fetch::apt;
use crate::{vm, workspace};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/loopscope"),
    ("fish", "share/fish/vendor_completions.d/loopscope.fish"),
    ("zsh", "share/zsh/vendor-completions/_loopscope"),
];
const DOCS: &str = "share/doc/loopscope";
const CONFIG: &str = "etc/loopscope/daemon.toml";

#[derive(clap::Args)]
pub struct Dist {
    /// Pack this static loopscope instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// The CPU that the packages are for
    #[arg(long, value_enum, default_value_t = Arch::HOST)]
    pub arch: Arch,
}

pub struct Packages {
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

impl Dist {
    pub fn run(&self) -> Result<Packages> {
        apt::install(&["binutils", "xz-utils"])?;
        let binary =
            self.binary.as_ref().map_or_else(|| build(self.arch), |it| Ok(path::absolute(it)?))?;
        let headers =
            Command::new("readelf").args(["--program-headers", "--dynamic"]).arg(&binary).read()?;
        ensure!(
            !headers.contains("INTERP") && !headers.contains("NEEDED"),
            "{} is not static",
            binary.display()
        );

        let (stage, folder) = (tempfile::tempdir()?, workspace::target().join("dist"));
        fs::create_dir_all(&folder)?;
        let packages = Packages {
            tarball: folder.join(format!("loopscope-{VERSION}-{}-linux.tar.gz", self.arch.name())),
            deb: folder.join(format!("loopscope_{VERSION}_{}.deb", self.arch.debian())),
        };
        // With the time of the last commit on each file, one binary always gives the same packages.
        let mut git = Command::new("git");
        let time = git.args(["log", "-1", "--format=%ct"]).current_dir(workspace::root()).read()?;
        // Another CPU's binary cannot be asked for its manual.
        let runnable =
            if self.arch == Arch::HOST { binary.clone() } else { vm::development_build()? };
        lay_out(&binary, &runnable, &stage.path().join("usr"))?;
        pack_tarball(stage.path(), &time, &packages.tarball)?;
        pack_deb(stage.path(), self.arch, &time, &packages.deb)?;

        let mut sums = Command::new("sh");
        sums.arg("-c").arg(format!("sha256sum loopscope?{VERSION}[-_]*"));
        let sums = sums.current_dir(&folder).read()?;
        fs::write(folder.join("SHA256SUMS"), sums + "\n")?;
        println!("{}\n{}", packages.tarball.display(), packages.deb.display());
        Ok(packages)
    }
}

fn build(arch: Arch) -> Result<PathBuf> {
    let remap = |from: &Path, to| format!("--remap-path-prefix={}={to}", from.display());
    let flags = ["-Ctarget-feature=+crt-static".into(), remap(&workspace::cargo_home()?, "/cargo")];
    let mut cargo = arch.cargo("build")?;
    cargo.args(["--release", "--locked", "--package", "loopscope"]);
    let mut folder = arch.target();
    if arch == Arch::HOST {
        // Only with a target named are macros and build scripts spared these flags.
        cargo.args(["--target", &arch.triple()]);
        folder.push(arch.triple());
    }
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).run()?;
    Ok(folder.join("release/loopscope"))
}

/// What goes under `/usr`. `runnable` is a build of `binary` for this machine.
fn lay_out(binary: &Path, runnable: &Path, usr: &Path) -> Result<()> {
    put(&usr.join("bin/loopscope"), fs::read(binary)?)?;
    fs::set_permissions(usr.join("bin/loopscope"), PermissionsExt::from_mode(0o755))?;
    for (shell, path) in COMPLETIONS {
        put(&usr.join(path), Command::new(runnable).args(["completions", shell]).read()? + "\n")?;
    }
    let pages = usr.join("share/man/man1");
    Command::new(runnable).arg("manual").arg(&pages).run()?;
    Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(pages).run()?;

    let root = workspace::root();
    put(&usr.join("lib/systemd/system/loopscope.service"), read("deploy/loopscope.service")?)?;
    put(&usr.join(DOCS).join("copyright"), licences::notices()?)?;
    let mut listing = Command::new("git");
    listing.args(["ls-files", "README.md", "docs", "deploy/daemon.toml", "deploy/grafana"]);
    for file in listing.arg("deploy/prometheus/alerts.yml").current_dir(root).read()?.lines() {
        put(&usr.join(DOCS).join(file), read(file)?)?;
    }
    // Whatever the umask was.
    Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(usr).run()
}

fn pack_tarball(stage: &Path, time: &str, tarball: &Path) -> Result<()> {
    let mut tar = Command::new("tar");
    tar.args(["--create", "--use-compress-program=gzip --best --no-name", "--sort=name"]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", &format!("--mtime=@{time}")]);
    tar.arg(format!("--transform=s/^usr/loopscope-{VERSION}/"));
    tar.arg("--file").arg(tarball).arg("usr").current_dir(stage).run()
}

fn pack_deb(stage: &Path, arch: Arch, time: &str, deb: &Path) -> Result<()> {
    put(&stage.join(CONFIG), read("deploy/daemon.toml")?)?;
    let size =
        Command::new("du").args(["-sk", "--apparent-size", "."]).current_dir(stage).read()?;
    let size = size.split_whitespace().next().context("du gave no size")?;
    let control = stage.join("DEBIAN");
    Command::new("cp")
        .arg("-r")
        .arg(workspace::root().join("deploy/debian"))
        .arg(&control)
        .run()?;
    let fields =
        format!("Architecture: {}\nVersion: {VERSION}\nInstalled-Size: {size}\n", arch.debian());
    put(&control.join("control"), [read("deploy/debian/control")?, fields.into()].concat())?;
    put(&control.join("conffiles"), format!("/{CONFIG}\n"))?;
    Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(stage).run()?;
    // Older dpkg cannot read zstd, which newer ones choose.
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--build", "--root-owner-group", "-Zxz"]).arg(stage).arg(deb);
    dpkg.env("SOURCE_DATE_EPOCH", time).read().map(drop)
}

fn read(file: &str) -> Result<Vec<u8>> {
    fs::read(workspace::root().join(file)).with_context(|| format!("cannot read {file}"))
}

fn put(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}
