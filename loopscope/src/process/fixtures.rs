//! Real programs for unit tests to read.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs, ptr};

use loopscope_common::cpu::Registers;
use tempfile::TempDir;

use crate::record::Pid;

/// The `node` on `PATH`, which must exist, and the builds that `cargo xtask test` has fetched.
/// Some are scripts that become Node.
pub fn node_builds() -> Vec<PathBuf> {
    let on_path = output_of("node", &["-p", "process.execPath"]).trim().into();
    // That one has limits of its own.
    let is_whole = |path: &PathBuf| !path.to_string_lossy().contains("node-conda-22.8");
    [on_path].into_iter().chain(fetched(&["bin/node", "node"])).filter(is_whole).collect()
}

/// The files with one of these paths in any folder of `cargo xtask`'s cache, but for Arm's.
pub fn fetched(paths: &[&str]) -> Vec<PathBuf> {
    in_cache(paths, false)
}

/// The builds of libuv for Arm: Debian's, and that in each official Node.
pub fn arm_libuvs() -> Vec<PathBuf> {
    let found = in_cache(&["node", "usr/lib/aarch64-linux-gnu/libuv.so.1"], true);
    assert!(found.len() >= 6, "the builds for Arm are missing; run `cargo xtask fetch`");
    found
}

pub fn arm_libc() -> PathBuf {
    let found = in_cache(&["usr/lib/aarch64-linux-gnu/libc.so.6"], true).pop();
    found.expect("the builds for Arm are missing; run `cargo xtask fetch`")
}

fn in_cache(paths: &[&str], is_for_arm: bool) -> Vec<PathBuf> {
    let cache = env::home_dir().unwrap_or_default().join(".cache/loopscope");
    let folders = fs::read_dir(cache).into_iter().flatten().flatten();
    let folders = folders.filter(|folder| {
        let name = folder.file_name().to_string_lossy().into_owned();
        (name.contains("aarch64") || name.contains("arm64")) == is_for_arm
    });
    let files = folders.flat_map(|folder| paths.iter().map(move |path| folder.path().join(path)));
    files.filter(|file| file.is_file()).collect()
}

pub fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output();
    let output =
        output.unwrap_or_else(|error| panic!("this test needs `{program}` on PATH: {error}"));
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Builds a C program, which lasts as long as the directory.
pub fn compile(source: &str, flags: &[&str]) -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let (input, program) = (directory.path().join("program.c"), directory.path().join("program"));
    fs::write(&input, source).unwrap();
    output_of("cc", &[&[input.to_str().unwrap(), "-o", program.to_str().unwrap()], flags].concat());
    (directory, program)
}

/// Stops a thread of a child of this test, gives `read` its registers, and lets it go on.
pub fn while_stopped<T>(thread: u32, read: impl FnOnce(Registers) -> T) -> T {
    let (thread, none) = (thread.cast_signed(), ptr::null_mut::<libc::c_void>());
    let mut registers = Registers::outside_call();
    let mut into =
        libc::iovec { iov_base: (&raw mut registers).cast(), iov_len: size_of::<Registers>() };
    // SAFETY: the kernel writes at most the length of `into`. Its first registers are those of
    // `Registers`, which are plain integers.
    unsafe {
        let seized = libc::ptrace(libc::PTRACE_SEIZE, thread, none, none);
        assert_eq!(seized, 0, "this test needs ptrace");
        assert_eq!(libc::ptrace(libc::PTRACE_INTERRUPT, thread, none, none), 0);
        assert_eq!(libc::waitpid(thread, ptr::null_mut(), libc::__WALL), thread);
        let general = libc::NT_PRSTATUS as usize;
        assert_eq!(libc::ptrace(libc::PTRACE_GETREGSET, thread, general, &raw mut into), 0);
    }
    let result = read(registers);
    // SAFETY: no pointer is passed.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_DETACH, thread, none, none) }, 0);
    result
}

/// A child process that is killed when this is dropped.
pub struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    /// Waits for the next line that it prints.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "the program ended early");
        line.trim().to_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
