//! `cargo xtask build-ebpf`: builds the probes so that any checkout yields the same bytes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::cache::Entry;
use crate::command::{self, Run};
use crate::fetch::conda;
use crate::workspace;

const RUST: &str = "1.95.0";
/// The last version that uses rustc's own LLVM; later ones need a system LLVM.
const BPF_LINKER: &str = "0.10.3";
const TARGET: &str = "bpfel-unknown-none";
const COMMITTED: &str = "loopscope/src/probe/bpf/objects";
/// Where a sysroot keeps the source of `core`.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// Rebuilds the committed objects, or with `check` only compares them.
pub fn build(check: bool) -> Result<()> {
    for arch in Arch::ALL {
        let mut cargo = cargo("build", arch)?;
        cargo.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", bpf_linker()?).run()?;
        let built = fs::read(workspace::target().join(TARGET).join("ebpf/probes"))?;

        let name = format!("{COMMITTED}/{}.bpf.o", arch.name());
        let committed = workspace::root().join(&name);
        if fs::read(&committed).is_ok_and(|bytes| bytes == built) {
            eprintln!("xtask: {name} is up to date");
            continue;
        }
        ensure!(
            !check,
            "{name} does not match its source: run `cargo xtask build-ebpf` and commit it"
        );
        fs::write(&committed, &built).with_context(|| format!("cannot write {name}"))?;
        eprintln!("xtask: wrote {name} ({} bytes)", built.len());
    }
    Ok(())
}

/// A cargo command on the probes for a kernel of this CPU.
pub fn cargo(subcommand: &str, arch: Arch) -> Result<Command> {
    let mut cargo = cargo_with_library(subcommand)?;
    cargo
        .args(["--package", "loopscope-ebpf", "--bin", "probes", "--profile", "ebpf"])
        .args((arch == Arch::Aarch64).then_some("--features=loopscope-common/aarch64-probes"))
        .args(["--target", TARGET, "-Zbuild-std=core"])
        // This form overrides every other source of flags, so a user's own cannot change the bytes.
        .env("CARGO_ENCODED_RUSTFLAGS", rustflags(&rust_library()?)?.join("\x1f"))
        .env("RUSTC_WRAPPER", workspace::root().join("xtask/src/ebpf/stable-rustc.sh"))
        .env("CARGO_INCREMENTAL", "0");
    Ok(cargo)
}

/// A stable cargo that takes `-Zbuild-std`, for a target whose `core` the toolchain lacks.
pub fn cargo_with_library(subcommand: &str) -> Result<Command> {
    require_pinned_rust()?;
    let mut cargo = workspace::cargo(subcommand);
    cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_library()?);
    Ok(cargo)
}

fn rustflags(library: &Path) -> Result<Vec<String>> {
    let cargo_home = workspace::cargo_home()?;
    let remap = |from: &Path, to| format!("--remap-path-prefix={}={to}", from.display());
    Ok(vec![
        "-Ctarget-cpu=v3".into(),
        // aya wants one, for accessors of registers that the probes do not use.
        "--cfg=bpf_target_arch=\"x86_64\"".into(),
        // Otherwise each struct is cleared by a loop over its bytes. That is slow to run, and older
        // verifiers walk every pass of it.
        "-Clink-arg=--disable-expand-memcpy-in-order".into(),
        // Two lookups in a map may give the same value. See the probes' `maps.rs`.
        "-Zmutable-noalias=no".into(),
        // Panic locations name files, and a dependency's path includes its registry's name.
        "-Zlocation-detail=none".into(),
        remap(&cargo_home, "/cargo"),
        remap(library, "/library"),
    ])
}

fn require_pinned_rust() -> Result<()> {
    let version = Command::new("rustc").arg("--version").read()?;
    ensure!(
        version.split(' ').nth(1) == Some(RUST),
        "the probes are pinned to Rust {RUST}, but this is {version}: \
         run `rustup toolchain install {RUST}`, then this task with `cargo +{RUST} xtask`"
    );
    Ok(())
}

/// The source of the standard library: the toolchain's own, else conda-forge's, else rustup's.
fn rust_library() -> Result<PathBuf> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let installed = Path::new(&sysroot).join(LIBRARY);
    if installed.exists() {
        return Ok(installed);
    }
    let entry = Entry::named(&format!("rust-src-{RUST}"))?;
    if entry.is_complete() || command::find("micromamba").is_some() {
        let spec = format!("rust-src={RUST}");
        let prefix = entry.or_fetch(|prefix| conda::create(prefix, &["--no-deps", &spec]))?;
        return Ok(prefix.join(LIBRARY));
    }
    Command::new("rustup").args(["component", "add", "rust-src"]).run().context(
        "the probes need Rust's source: install your toolchain's rust-src, or micromamba",
    )?;
    Ok(installed)
}

fn bpf_linker() -> Result<PathBuf> {
    let root = Entry::named(&format!("bpf-linker-{BPF_LINKER}"))?.or_fetch(|root| {
        let build = tempfile::tempdir()?;
        workspace::cargo("install")
            .args(["bpf-linker", "--locked", "--version", BPF_LINKER, "--root"])
            .arg(root)
            .env("CARGO_TARGET_DIR", build.path())
            // LLVM does its work, so optimising the rest would only make it slow to install.
            .envs([("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"), ("CARGO_PROFILE_RELEASE_LTO", "off")])
            .run()
    })?;
    Ok(root.join("bin/bpf-linker"))
}
