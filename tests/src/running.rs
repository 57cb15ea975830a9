//! A process that a test started. Every wait on it is bounded, and dropping it ends it along with
//! its descendants.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::Instant;

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process, kill_process_group, waitid,
};

use crate::clock::PATIENCE;
use crate::wait_until;

pub struct Running {
    child: Child,
    command: String,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

/// How a process ended, and the output that had not been read by then.
#[derive(Debug)]
pub struct Ended {
    /// `None` if a signal killed it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn assert_status(&self, status: i32) {
        assert_eq!(self.status, Some(status), "wrong exit status; stderr:\n{}", self.stderr);
    }
}

/// Runs a command to its end, with nothing on stdin.
#[track_caller]
pub fn run(command: Command) -> Ended {
    let mut running = Running::spawn(command);
    running.close_stdin();
    running.wait()
}

fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    thread::spawn(move || {
        let mut lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
    });
    receiver
}

fn rest_of(lines: &Receiver<String>) -> String {
    let deadline = Instant::now() + PATIENCE;
    let next = || lines.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok();
    std::iter::from_fn(next).map(|line| line + "\n").collect()
}

impl Running {
    #[track_caller]
    pub fn spawn(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = match command.process_group(0).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command:?}: {error}; is it installed?"),
        };
        let stdout = lines_of(child.stdout.take().unwrap());
        let stderr = lines_of(child.stderr.take().unwrap());
        Self { child, command: format!("{command:?}"), stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn send(&mut self, line: &str) {
        let stdin = self.child.stdin.as_mut().expect("stdin is open");
        stdin.write_all(format!("{line}\n").as_bytes()).expect("the process reads its stdin");
    }

    pub fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    /// The next line of stdout, or why there is none.
    pub(crate) fn line_by(&self, deadline: Instant) -> Result<String, &'static str> {
        let left = deadline.checked_duration_since(Instant::now()).ok_or("the time ran out")?;
        self.stdout.recv_timeout(left).map_err(|error| match error {
            RecvTimeoutError::Timeout => "the time ran out",
            RecvTimeoutError::Disconnected => "its output ended",
        })
    }

    /// The next line of stderr that holds `text`. Those before it are dropped.
    #[track_caller]
    pub fn wait_for_diagnostic(&self, text: &str) -> String {
        let (deadline, mut seen) = (Instant::now() + PATIENCE, String::new());
        while let Ok(line) =
            self.stderr.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            if line.contains(text) {
                return line;
            }
            seen += &(line + "\n");
        }
        panic!("{} never said {text:?}, but:\n{seen}", self.command)
    }

    /// Leaves the process a zombie until it is dropped, so that its id cannot be reused before then.
    fn status(&self) -> Option<WaitIdStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Ended {
        wait_until(&format!("{} ends", self.command), || self.status().is_some());
        Ended {
            status: self.status().and_then(|status| status.exit_status()),
            stdout: rest_of(&self.stdout),
            stderr: rest_of(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let stderr = rest_of(&self.stderr);
            if !stderr.is_empty() {
                eprintln!("--- stderr of {}\n{stderr}", self.command);
            }
        }
    }
}
