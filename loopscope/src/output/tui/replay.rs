//! The TUI on a recording, which is read on a thread of its own, a little ahead of what is shown.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use super::player::Origin;
use super::screen::Screen;
use super::session::{self, Feed};
use crate::failure::Failure;
use crate::output::live::queue::{Ending, Next};
use crate::record::Record;
use crate::record::reader::Reader;

const READ_AHEAD: usize = 64;
const READ_TIMEOUT: Duration = Duration::from_millis(20);

type Records = Receiver<Result<Record, Failure>>;

struct Recording {
    path: PathBuf,
    first: Option<Record>,
    records: Records,
    failure: Option<Failure>,
}

/// Returns when the user leaves. A fault in the recording is reported then, too.
pub fn replay(path: &Path) -> Result<(), Failure> {
    let no_terminal = || {
        let instead = "`loopscope report <file>` writes a recording as text, Markdown or HTML";
        Failure::Usage(format!("replay needs a terminal; {instead}"))
    };
    if !Screen::is_possible() {
        return Err(no_terminal());
    }
    let origin = if path != Path::new("-") && path.is_file() { Origin::File } else { Origin::Pipe };
    let records = read(path);
    // What is no recording at all is refused before the screen is taken.
    let first = records.recv().ok().transpose()?;
    let mut recording = Recording { path: path.into(), first, records, failure: None };
    let screen = Screen::enter().map_err(|_| no_terminal())?;
    match session::run(screen, &mut recording, origin) {
        Err(error) if !Screen::has_hung_up() => {
            Err(Failure::Usage(format!("the TUI failed: {error}; use `loopscope report`")))
        }
        _ => recording.failure.map_or(Ok(()), Err),
    }
}

fn read(path: &Path) -> Records {
    let (sender, records) = mpsc::sync_channel(READ_AHEAD);
    let (path, refusal) = (path.to_owned(), sender.clone());
    let forward = move || match Reader::open(&path) {
        Ok(mut reader) => reader.try_for_each(|record| sender.send(record).ok()),
        Err(failure) => sender.send(Err(failure)).ok(),
    };
    if let Err(error) = std::thread::Builder::new().name("replay".into()).spawn(forward) {
        let _ = refusal.send(Err(Failure::Usage(format!("cannot start reading: {error}"))));
    }
    records
}

impl Feed for Recording {
    fn next(&mut self) -> Next {
        let first = self.first.take().map(Ok);
        match first.map_or_else(|| self.records.recv_timeout(READ_TIMEOUT), Ok) {
            Ok(Ok(record)) => return Next::Record(Arc::new(record)),
            Err(RecvTimeoutError::Timeout) => return Next::Empty,
            Ok(Err(failure)) => self.failure = Some(failure),
            Err(RecvTimeoutError::Disconnected) => {}
        }
        Next::End(Ending::TargetEnded)
    }

    fn rewind(&mut self) {
        self.records = read(&self.path);
    }

    fn failure(&self) -> Option<String> {
        self.failure.as_ref().map(Failure::to_string)
    }
}
