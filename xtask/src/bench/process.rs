//! A child process that cannot outlive the benchmark, and its counters.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// The longest wait for a child to answer or to end.
const PATIENCE: Duration = Duration::from_secs(10);

/// A command that the kernel ends with the thread that starts it. Each wrapper keeps the pid.
pub fn command(program: impl AsRef<OsStr>, core: Option<usize>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]);
    if let Some(core) = core {
        command.args(["taskset", "--cpu-list", &core.to_string()]);
    }
    command.arg(program);
    command
}

/// A running child. Dropping it kills it.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
    diagnostics: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let diagnostics = NamedTempFile::new()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&diagnostics)?);
        let mut child = command.spawn().context("cannot start setpriv: install util-linux")?;
        let stdout = BufReader::new(child.stdout.take().context("the child has no stdout")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Ok(Self { child, lines, diagnostics })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the first line of output that `pick` accepts.
    pub fn expect<T>(&self, mut pick: impl FnMut(&str) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let line = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            if let Some(found) = pick(&line.map_err(|_| self.failure("it did not answer"))?) {
                return Ok(found);
            }
        }
    }

    /// The lines printed and not yet taken.
    pub fn printed(&self) -> impl Iterator<Item = String> {
        self.lines.try_iter()
    }

    /// Sends a line, and gives the next that is printed.
    pub fn ask(&mut self, line: &str) -> Result<String> {
        let stdin = self.child.stdin.as_mut().context("the child has no stdin")?;
        stdin.write_all(format!("{line}\n").as_bytes())?;
        self.expect(|answer| Some(answer.to_owned()))
    }

    /// The same, where the answer has to be `ok`.
    pub fn tell(&mut self, line: &str) -> Result<()> {
        let answer = self.ask(line)?;
        ensure!(answer == "ok", "{answer}");
        Ok(())
    }

    /// Waits until `ready`, unless the process ends first.
    pub fn wait_until(&mut self, mut ready: impl FnMut() -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !ready() {
            self.check_running()?;
            ensure!(Instant::now() < deadline, self.failure("it did not get ready"));
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    pub fn check_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => Err(self.failure(&format!("it ended early ({status})"))),
            None => Ok(()),
        }
    }

    /// Ends it as Ctrl-C does. It is an error if it had ended already.
    pub fn interrupt(self) -> Result<()> {
        self.finish().map(drop)
    }

    /// The same, giving the lines that were not yet taken.
    pub fn finish(mut self) -> Result<Vec<String>> {
        self.check_running()?;
        let mut next_signal = Instant::now();
        let deadline = next_signal + PATIENCE;
        while self.child.try_wait()?.is_none() {
            // bpftrace can miss one that comes as it starts.
            if Instant::now() >= next_signal {
                kill_process(Pid::from_child(&self.child), Signal::INT)?;
                next_signal += Duration::from_millis(300);
            }
            ensure!(Instant::now() < deadline, self.failure("it did not end on SIGINT"));
            thread::sleep(Duration::from_millis(5));
        }
        Ok(std::iter::from_fn(|| self.lines.recv_timeout(PATIENCE).ok()).collect())
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        let diagnostics = fs::read_to_string(&self.diagnostics).unwrap_or_default();
        let words: Vec<_> = diagnostics.split_whitespace().take(60).collect();
        if words.is_empty() { anyhow!("{what}") } else { anyhow!("{what}: {}", words.join(" ")) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either call fails only if the process is gone already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Runs a command that has to succeed. Gives its wall time in seconds, and its peak resident memory in MB.
pub fn time_and_memory(command: &mut Command) -> Result<(f64, f64)> {
    let began = Instant::now();
    let pid = command.spawn().with_context(|| format!("cannot start {command:?}"))?.id();
    let mut status = 0;
    // SAFETY: all zeroes is a valid `rusage`, and both pointers outlive the call.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid.cast_signed(), &mut status, 0, &mut usage), usage)
    };
    ensure!(reaped > 0 && status == 0, "it ended with status {status:#x}");
    Ok((began.elapsed().as_secs_f64(), usage.ru_maxrss as f64 * 1024.0 / 1e6))
}

/// The number after `name:` in a file of `/proc/PID`.
pub fn counter(pid: u32, file: &str, name: &str) -> Result<u64> {
    let path = format!("/proc/{pid}/{file}");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next())
        .and_then(|number| number.parse().ok())
        .with_context(|| format!("{path} has no {name}"))
}

/// The CPU time of all the threads of a process.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes only to the local that it is given.
    let read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(read, "cannot read the CPU clock of process {pid}");
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}
