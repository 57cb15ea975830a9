//! The cells in which the agent falls behind: what the target pays then, against an agent that
//! keeps up. It is asked for every iteration, so that its ring and its queue fill at once.

use std::io::{BufRead, BufReader};
use std::process::{ChildStdout, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::method::Method;
use super::stats::Comparison;
use super::workload::Running;
use super::{Setup, process};

/// Enough for the ring to fill, or to be drained.
const SETTLING: Duration = Duration::from_millis(400);
/// The queue in front of an output holds more than the ring.
const QUEUE_FILLING: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy)]
pub enum Backlog {
    StoppedAgent,
    UnreadPipe,
}

impl Backlog {
    pub const ALL: [Self; 2] = [Self::StoppedAgent, Self::UnreadPipe];

    pub fn name(self) -> &'static str {
        match self {
            Self::StoppedAgent => "stopped-agent",
            Self::UnreadPipe => "unread-pipe",
        }
    }

    pub fn measure(self, setup: &Setup, running: &Running) -> Result<Comparison> {
        let mut command = process::command(&setup.binary, Some(setup.load_core));
        command.args(["attach", &running.traced().to_string(), "--json", "--iterations"]);
        let mut agent = command.stdout(Stdio::piped()).spawn().context("cannot start loopscope")?;
        let (pid, output) = (Pid::from_child(&agent), agent.stdout.take().context("no stdout")?);
        let is_unread = AtomicBool::new(false);
        let switch = |on| {
            match self {
                Self::StoppedAgent => {
                    kill_process(pid, if on { Signal::STOP } else { Signal::CONT })?;
                }
                Self::UnreadPipe => is_unread.store(on, Relaxed),
            }
            let fills_queue = on && matches!(self, Self::UnreadPipe);
            thread::sleep(if fills_queue { QUEUE_FILLING } else { SETTLING });
            Ok(())
        };
        let (comparison, lost) = thread::scope(|scope| {
            let reader = scope.spawn(|| lost_in_all(output, &is_unread));
            thread::sleep(3 * SETTLING);
            let comparison =
                Method::Alternation.compare(&[running.meter()], setup.cell * 2, |_, on| switch(on));
            // It is not waited for until after this, so the pid is still its own.
            _ = switch(false);
            _ = kill_process(pid, Signal::INT);
            (comparison, reader.join().ok().flatten())
        });
        ensure!(agent.wait()?.success(), "loopscope failed");
        ensure!(lost.is_some_and(|lost| lost > 0), "its summary counts nothing as lost");
        comparison
    }
}

/// Reads to the end, but for while `is_unread`, and gives what the summaries count as lost.
fn lost_in_all(output: ChildStdout, is_unread: &AtomicBool) -> Option<u64> {
    let lines = BufReader::new(output).lines().map_while(Result::ok).inspect(|_| {
        while is_unread.load(Relaxed) {
            thread::sleep(Duration::from_millis(5));
        }
    });
    let summaries = lines.filter(|line| line.contains(r#""type":"summary""#));
    summaries.filter_map(|line| serde_json::from_str::<Value>(&line).ok()?["lost"].as_u64()).max()
}
