//! Where the programs under test are: the tool, what `cargo xtask fetch` found, and the workloads.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

use serde_json::Value;

use crate::run;

/// `target/debug`, as a test executable lies in `target/debug/deps`.
fn profile_dir() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

pub(crate) fn fetched() -> &'static Value {
    static FETCHED: LazyLock<Value> = LazyLock::new(|| {
        let path = profile_dir().with_file_name("test-programs.json");
        let text = fs::read_to_string(&path).unwrap_or_else(|error| {
            panic!("cannot read {}: {error}; run `cargo xtask fetch`", path.display())
        });
        serde_json::from_str(&text).unwrap()
    });
    &FETCHED
}

/// The tool, with these arguments, as if root had started it without sudo.
pub fn loopscope(args: &[&str]) -> Command {
    assert!(rustix::process::geteuid().is_root(), "tracing needs root; run `cargo xtask test`");
    let path = profile_dir().join("loopscope");
    assert!(path.exists(), "{} is not built; run `cargo xtask test`", path.display());
    let mut command = Command::new(path);
    command.args(args).env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER");
    command
}

/// A program that was fetched, or else the one on `PATH`.
pub fn program(name: &str) -> Command {
    Command::new(fetched()["programs"][name].as_str().unwrap_or(name))
}

/// The `node_modules` of the fetched npm packages.
pub fn npm_modules() -> &'static Path {
    let path = fetched()["programs"]["npm_modules"].as_str();
    Path::new(path.expect("the npm packages are missing; run `cargo xtask fetch`"))
}

/// `inner` as the last arguments of `launcher`, such as `unshare` or `loopscope run --`.
pub fn under(mut launcher: Command, inner: &Command) -> Command {
    launcher.arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => launcher.env(name, value),
            None => launcher.env_remove(name),
        };
    }
    launcher
}

pub fn workload_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads").join(name)
}

/// Compiles a C workload, and gives the command that starts it. Each is built once, as another test may
/// be starting it.
pub fn compile(source: &str, compiler: &str, flags: &[&str]) -> Command {
    static BUILT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    // Not in `target`, where files that belong to root would be in the user's way.
    let folder = env::temp_dir().join("loopscope-workloads");
    let _ = fs::create_dir(&folder);
    let owner = std::os::unix::fs::MetadataExt::uid(&fs::symlink_metadata(&folder).unwrap());
    assert_eq!(owner, rustix::process::geteuid().as_raw(), "remove {}", folder.display());
    let folder =
        folder.join(BuildHasherDefault::<DefaultHasher>::new().hash_one(flags).to_string());
    fs::create_dir_all(&folder).unwrap();
    let binary =
        folder.join(format!("{}-{compiler}", source.trim_end_matches(".c").replace('/', "-")));

    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.contains(&binary) {
        let mut command = program(compiler);
        command
            .args(["-O1", "-g", "-Wall", "-o"])
            .arg(&binary)
            .arg(workload_path(source))
            .args(flags);
        run(command).assert_status(0);
        built.insert(binary.clone());
    }
    Command::new(binary)
}

/// A file that this process writes may still be open in a child that another test is starting, and
/// cannot then be run.
pub fn copy_program(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    let mut command = program("cp");
    command.args([from.as_ref(), to.as_ref()]);
    run(command).assert_status(0);
}
