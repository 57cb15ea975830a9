//! Starts a command in two steps, so that probes are in place before its first instruction:
//! `prepare` forks a child that waits at a gate, and `release` lets it exec.

pub mod account;
pub mod ending;
pub mod open_files;

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, mem, ptr};

use rustix::fs::{Access, access};
use rustix::process::{WaitId, WaitIdOptions, waitid};

use self::account::Caller;
use crate::failure::Failure;
use crate::record::Pid;

/// What a shell reports for a command that never ran.
const NEVER_RAN: i32 = 127;
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The step at which the child gave up, which it reports along with `errno`.
const CHANGING_USER: u8 = 0;
const EXECUTING: u8 = 1;

#[derive(Debug)]
pub struct Launch {
    pid: Pid,
    program: PathBuf,
    /// A byte lets the child go. End of file, also when we are killed, makes it exit instead.
    gate: Option<PipeWriter>,
    /// Closed by a successful exec.
    errors: PipeReader,
}

/// How a command's surroundings differ from ours.
#[derive(Default)]
pub struct Extras {
    pub variables: Vec<(OsString, OsString)>,
    pub stdout_to_stderr: bool,
}

impl Launch {
    /// The child holds what is open until it execs, so call it before any probe exists, or else
    /// release it at once.
    pub fn prepare(command: &[OsString], extras: Extras) -> Result<Self, Failure> {
        Self::prepare_as(command, Caller::of_sudo()?, extras)
    }

    fn prepare_as(
        command: &[OsString],
        caller: Option<Caller>,
        extras: Extras,
    ) -> Result<Self, Failure> {
        let name = command.first().ok_or_else(|| {
            Failure::Usage("no command was given; try `loopscope run -- node server.js`".into())
        })?;
        let program = resolve(name)?;
        let plan = Plan {
            program: CStrings::new([&program])?,
            arguments: CStrings::new(command)?,
            environment: CStrings::new(environment(caller.as_ref(), extras.variables))?,
            stdout_to_stderr: extras.stdout_to_stderr,
            caller,
        };
        let (gate_reader, gate) = io::pipe().map_err(cannot_start)?;
        let (errors, errors_writer) = io::pipe().map_err(cannot_start)?;
        // SAFETY: the default action installs no handler. Were SIGCHLD ignored, the kernel would
        // discard the command's exit status.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        // SAFETY: the child makes only system calls, on memory prepared above, and never returns.
        match unsafe { libc::fork() } {
            -1 => Err(cannot_start(io::Error::last_os_error())),
            0 => {
                drop((gate, errors));
                plan.follow(gate_reader, errors_writer)
            }
            pid => Ok(Self { pid: Pid(pid.cast_unsigned()), program, gate: Some(gate), errors }),
        }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// The file that will be executed, found as a shell would find it.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Lets the command run, and returns once its exec has succeeded or failed.
    pub fn release(&mut self) -> Result<(), Failure> {
        let Some(mut gate) = self.gate.take() else { return Ok(()) };
        let program = &self.program;
        let mut report = Vec::new();
        if gate.write_all(&[1]).and_then(|()| self.errors.read_to_end(&mut report)).is_err() {
            return Err(Failure::Trace(format!(
                "{program:?} was killed before it could start; run it again"
            )));
        }
        let &[step, errno] = report.as_slice() else { return Ok(()) };
        let error = io::Error::from_raw_os_error(errno.into());
        Err(match (step, error.kind()) {
            (CHANGING_USER, _) => Failure::Trace(format!(
                "cannot become the user who called sudo: {error}; \
                 unset SUDO_UID to run the command as root"
            )),
            (_, io::ErrorKind::NotFound) => Failure::Usage(format!(
                "cannot run {program:?}: its interpreter is missing; check its #! line or loader"
            )),
            _ => Failure::Usage(format!(
                "cannot run {program:?}: {error}; check that it runs without loopscope and sudo"
            )),
        })
    }

    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let pid = rustix::process::Pid::from_raw(self.pid.0.cast_signed());
        !matches!(pid.map(|pid| waitid(WaitId::Pid(pid), options)), Some(Ok(None)))
    }

    /// Waits for the command to end. One that was never released ends with status 127.
    pub fn wait(mut self) -> ExitStatus {
        self.gate = None;
        self.reap()
    }

    fn reap(&self) -> ExitStatus {
        let mut status = NEVER_RAN << 8;
        // SAFETY: `status` is a live local.
        while unsafe { libc::waitpid(self.pid.0.cast_signed(), &mut status, 0) } == -1
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
        ExitStatus::from_raw(status)
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        if self.gate.take().is_some() {
            self.reap();
        }
    }
}

/// All that the child needs, made before the fork so that it allocates nothing.
struct Plan {
    program: CStrings,
    arguments: CStrings,
    environment: CStrings,
    stdout_to_stderr: bool,
    caller: Option<Caller>,
}

impl Plan {
    fn follow(&self, mut gate: PipeReader, mut errors: PipeWriter) -> ! {
        reset_signals();
        open_files::restore_limit();
        if self.stdout_to_stderr {
            // With stderr closed, the command keeps its stdout.
            let _ = rustix::stdio::dup2_stdout(rustix::stdio::stderr());
        }
        if gate.read_exact(&mut [0]).is_ok() {
            let step = self.execute();
            let errno = io::Error::last_os_error().raw_os_error().unwrap_or_default();
            // This fails only if nobody is left to tell.
            let _ = errors.write_all(&[step, errno as u8]);
        }
        // SAFETY: ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(NEVER_RAN) }
    }

    /// Returns only on failure, with the step that failed.
    fn execute(&self) -> u8 {
        if let Some(Caller { uid, gid, groups, .. }) = &self.caller {
            // SAFETY: the pointer and length are those of `groups`. The uid goes last, as the
            // other two calls need root.
            let failed = unsafe {
                libc::setgroups(groups.len(), groups.as_ptr()) != 0
                    || libc::setgid(*gid) != 0
                    || libc::setuid(*uid) != 0
            };
            if failed {
                return CHANGING_USER;
            }
        }
        // SAFETY: `CStrings` keeps null-terminated arrays of live C strings.
        unsafe {
            libc::execvpe(
                self.program.pointers[0],
                self.arguments.pointers.as_ptr(),
                self.environment.pointers.as_ptr(),
            )
        };
        EXECUTING
    }
}

/// Ignored and blocked signals survive exec, and Rust ignores SIGPIPE. SIGHUP is left alone, so
/// that `nohup` covers the command too.
fn reset_signals() {
    // SAFETY: no handler is installed, and an all-zero `sigset_t` is the empty set.
    unsafe {
        for signal in (1..=libc::SIGRTMAX()).filter(|&signal| signal != libc::SIGHUP) {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
    }
}

/// A null-terminated array of C strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl CStrings {
    fn new(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Self, Failure> {
        let owned = words.into_iter().map(|word| CString::new(word.as_ref().as_bytes()));
        let owned = owned
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| Failure::Usage("the command holds a NUL byte; remove it".into()))?;
        let pointers = owned.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { pointers, _owned: owned })
    }
}

fn environment(
    caller: Option<&Caller>,
    more: Vec<(OsString, OsString)>,
) -> impl Iterator<Item = OsString> {
    let mut variables: BTreeMap<_, _> = env::vars_os().chain(more).collect();
    if let Some(Caller { name, home, .. }) = caller {
        variables.retain(|name, _| !name.as_bytes().starts_with(b"SUDO_"));
        variables.insert("HOME".into(), home.clone());
        variables.insert("USER".into(), name.clone());
        variables.insert("LOGNAME".into(), name.clone());
    }
    variables.into_iter().map(|(name, value)| [name, value].join(OsStr::new("=")))
}

pub fn resolve(name: &OsStr) -> Result<PathBuf, Failure> {
    let runnable = |path: &Path| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or(Path::new(".").join(path));
    if name.as_bytes().contains(&b'/') {
        let path = Path::new(name);
        let fault = match path.metadata() {
            Ok(_) if runnable(path) => return Ok(absolute(path)),
            Ok(file) if file.is_file() => {
                "it is not executable; use `chmod +x`, or put its interpreter first".into()
            }
            Ok(_) => "it is not a file; give the path of a program".into(),
            Err(error) => format!("{error}; check the path"),
        };
        return Err(Failure::Usage(format!("cannot run {name:?}: {fault}")));
    }
    let search = env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let mut candidates = env::split_paths(&search).map(|directory| directory.join(name));
    candidates.find(|path| runnable(path)).map(|path| absolute(&path)).ok_or_else(|| {
        Failure::Usage(match env::var_os("SUDO_UID") {
            Some(_) => format!(
                "{name:?} was not found on sudo's PATH, which may differ from yours; give its \
                 full path, or keep your PATH with `sudo env \"PATH=$PATH\" loopscope ...`"
            ),
            None => format!("{name:?} was not found on PATH; install it or give its full path"),
        })
    })
}

fn cannot_start(error: io::Error) -> Failure {
    Failure::Trace(format!(
        "cannot start the command: {error}; check the limits on processes and open files"
    ))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Mutex;

    use super::*;

    /// A waiting child holds the gates that other tests have open at the time of its fork.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

    fn shell(script: &str) -> Launch {
        Launch::prepare_as(&["sh", "-c", script].map(OsString::from), None, Extras::default())
            .unwrap()
    }

    #[test]
    fn the_command_runs_only_if_released() {
        let _turn = ONE_AT_A_TIME.lock();
        let directory = tempfile::tempdir().unwrap();
        let mark = directory.path().join("ran");
        let script = format!(": > {mark:?}; exit 7");

        drop(shell(&script));
        assert_eq!(shell(&script).wait().code(), Some(NEVER_RAN));
        assert!(!fs::exists(&mark).unwrap());

        let mut launch = shell(&script);
        launch.release().unwrap();
        assert_eq!(launch.wait().code(), Some(7));
        assert!(fs::exists(&mark).unwrap());
    }

    #[test]
    fn the_command_does_not_inherit_an_ignored_sigpipe() {
        let _turn = ONE_AT_A_TIME.lock();
        let mut launch = shell("kill -PIPE $$");
        launch.release().unwrap();
        assert_eq!(launch.wait().signal(), Some(libc::SIGPIPE));
    }

    #[test]
    fn the_command_runs_as_the_caller_or_not_at_all() {
        let _turn = ONE_AT_A_TIME.lock();
        let (name, home) = ("ada".into(), "/home/ada".into());
        let caller = Caller { uid: 61001, gid: 61002, groups: vec![61002, 61003], name, home };
        let script = r#"[ "$(id -ru) $(id -u) $(id -G) $USER $LOGNAME $HOME" = \
            "61001 61001 61002 61003 ada ada /home/ada" ]"#;
        let command = ["/bin/sh", "-c", script].map(OsString::from);
        let mut launch = Launch::prepare_as(&command, Some(caller), Extras::default()).unwrap();
        let outcome = (launch.release().is_ok(), launch.wait().code());
        let is_root = rustix::process::geteuid().is_root();
        assert_eq!(outcome, if is_root { (true, Some(0)) } else { (false, Some(NEVER_RAN)) });
    }

    #[test]
    fn a_failed_exec_is_reported() {
        let _turn = ONE_AT_A_TIME.lock();
        let mut launch = shell(&"x".repeat(8 << 20));
        assert!(launch.release().unwrap_err().to_string().contains("too long"));
        assert_eq!(launch.wait().code(), Some(NEVER_RAN));
    }

    #[test]
    fn what_is_not_a_program_is_refused_before_the_fork() {
        for (name, cause) in [
            ("no-such-program", "PATH"),
            ("", "PATH"),
            ("/no/such/program", "check the path"),
            ("/", "not a file"),
            ("/etc/passwd", "not executable"),
        ] {
            assert!(resolve(name.as_ref()).unwrap_err().to_string().contains(cause), "{name}");
        }
    }
}
