//! An output that writes lines to a file descriptor, on a thread of its own.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::queue::{Ending, Next, Queue, SizedRecord};
use crate::failure::Failure;
use crate::output::file::destination;
use crate::output::{Stop, StopOnDrop};
use crate::record::compression::Compressor;
use crate::record::{Record, writer};

/// How often an idle stream checks that it still has a reader.
const HANGUP_CHECK: Duration = Duration::from_millis(200);
/// The pause after a compressed write. Flushing each Record by itself would add a quarter to the file.
const GATHERING: Duration = Duration::from_millis(250);
/// How long the end of a trace waits for a reader that takes nothing.
const READER_TIMEOUT: Duration = Duration::from_secs(2);

/// Turns Records into whole lines.
pub trait Format: Send + 'static {
    fn record(&mut self, record: &Record, lines: &mut Vec<u8>) -> io::Result<()>;

    /// Follows the last Record of a trace that did not fail.
    fn end(&mut self, _lines: &mut Vec<u8>) -> io::Result<()> {
        Ok(())
    }
}

pub struct Json;

impl Format for Json {
    fn record(&mut self, record: &Record, lines: &mut Vec<u8>) -> io::Result<()> {
        writer::write_line(record, lines)
    }
}

pub struct Stream {
    pub queue: Arc<Queue>,
    name: String,
    is_file: bool,
    writes: Arc<AtomicU64>,
    outcome: mpsc::Receiver<io::Result<()>>,
}

impl Stream {
    /// `name` is for error messages. `stop` is raised if the stream cannot go on.
    pub fn spawn(
        name: String,
        file: File,
        mut format: impl Format,
        compressor: Compressor,
        stop: Option<Stop>,
    ) -> io::Result<Self> {
        let (report, outcome) = mpsc::channel();
        let (queue, writes) = (Arc::<Queue>::default(), Arc::<AtomicU64>::default());
        let is_file = file.metadata()?.is_file();
        let stream = Self { queue: queue.clone(), name, is_file, writes: writes.clone(), outcome };
        std::thread::Builder::new().name("output".into()).spawn(move || {
            let _stop = stop.map(StopOnDrop);
            let to = Destination { file, compressor, writes };
            let result = write_until_end(&queue, &mut format, to);
            queue.abandon();
            let _ = report.send(result);
        })?;
        Ok(stream)
    }

    /// Writes what is queued and then `last`, for as long as the reader keeps reading.
    pub fn finish(self, last: &[SizedRecord], ending: Ending) -> Result<(), Failure> {
        self.queue.close(last, ending);
        let error = loop {
            let writes = self.writes.load(Relaxed);
            match self.outcome.recv_timeout(READER_TIMEOUT) {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => break error,
                Err(RecvTimeoutError::Disconnected) => break io::Error::other("its thread died"),
                Err(RecvTimeoutError::Timeout) => {
                    if !self.is_file && self.writes.load(Relaxed) == writes {
                        warn(&format!("{} is not being read, so its end is missing", self.name));
                        return Ok(());
                    }
                }
            }
        };
        match error.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Ok(()),
            _ => Err(Failure::Trace(destination::incomplete(&self.name, &error))),
        }
    }
}

/// Says something on stderr, unless that is stuck too.
fn warn(message: &str) {
    if ready(&io::stderr(), PollFlags::OUT, Some(&Timespec::default())).contains(PollFlags::OUT) {
        let _ = io::stderr().write_all(format!("loopscope: {message}\n").as_bytes());
    }
}

fn ready(fd: &impl std::os::fd::AsFd, wanted: PollFlags, timeout: Option<&Timespec>) -> PollFlags {
    let mut fds = [PollFd::new(fd, wanted)];
    poll(&mut fds, timeout).map_or(PollFlags::empty(), |_| fds[0].revents())
}

/// Whether the other end of a pipe, socket or terminal is gone.
pub fn hung_up(fd: &impl std::os::fd::AsFd) -> bool {
    ready(fd, PollFlags::empty(), Some(&Timespec::default()))
        .intersects(PollFlags::ERR | PollFlags::HUP)
}

fn write_until_end(queue: &Queue, format: &mut impl Format, mut to: Destination) -> io::Result<()> {
    let mut lines = Vec::new();
    loop {
        match queue.pop(if lines.is_empty() { HANGUP_CHECK } else { Duration::ZERO }) {
            Next::Record(record) => {
                let earlier = lines.len();
                format.record(&record, &mut lines)?;
                // A pipe takes up to PIPE_BUF bytes whole or not at all, so another writer, or
                // giving up on the reader, cannot cut a line.
                if lines.len() > libc::PIPE_BUF {
                    to.write(&lines[..earlier])?;
                    lines.drain(..earlier);
                }
            }
            Next::Empty if lines.is_empty() && hung_up(&to.file) => {
                return Err(ErrorKind::BrokenPipe.into());
            }
            Next::Empty => {
                to.write(&lines)?;
                if !lines.is_empty() && !matches!(to.compressor, Compressor::Plain) {
                    std::thread::sleep(GATHERING);
                }
                lines.clear();
            }
            Next::End(ending) => {
                to.write(&lines)?;
                lines.clear();
                if ending != Ending::Aborted {
                    format.end(&mut lines)?;
                }
                to.write(&lines)?;
                let last = std::mem::take(&mut to.compressor).finish()?;
                return to.append(&last);
            }
        }
    }
}

struct Destination {
    file: File,
    compressor: Compressor,
    writes: Arc<AtomicU64>,
}

impl Destination {
    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        let bytes = self.compressor.push(lines)?;
        self.append(&bytes)
    }

    fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    bytes = &bytes[written..];
                    self.writes.fetch_add(1, Relaxed);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // A Node that shares our stdout makes it non-blocking for us too.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready(&self.file, PollFlags::OUT, None);
                }
                // A terminal that has hung up answers EIO, which is its closed pipe.
                Err(_) if hung_up(&self.file) => return Err(ErrorKind::BrokenPipe.into()),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
