//! The flight recorder: Records in rotating files under a size cap, each a recording of its own.

mod folder;
mod splitter;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use crate::failure::Failure;
use crate::output::live::queue::{Ending, Next, Queue, SizedRecord};
use crate::record::{Record, writer};
use folder::Folder;
use splitter::Splitter;

/// After a failed write, how long Records are dropped before a new file is tried.
const PAUSE: Duration = Duration::from_secs(10);
/// How long the daemon's end waits for a disk that does not answer.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);
const BATCH_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Options {
    pub folder: PathBuf,
    pub most_bytes: u64,
    pub on_error: Arc<dyn Fn(String) + Send + Sync>,
}

pub struct Recorder {
    pub queue: Arc<Queue>,
    done: Receiver<()>,
}

struct Writer {
    options: Options,
    folder: Folder,
    splitter: Splitter,
    lines: Vec<u8>,
    paused_until: Option<Instant>,
}

impl Recorder {
    pub fn spawn(options: Options) -> Result<Self, Failure> {
        let folder = Folder::open(&options.folder, options.most_bytes)?;
        let splitter = Splitter::default();
        let mut writer = Writer { options, folder, splitter, lines: vec![], paused_until: None };
        let (queue, (finished, done)) = (Arc::<Queue>::default(), mpsc::channel());
        let recorder = Self { queue: queue.clone(), done };
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(move || {
            writer.write_until_end(&queue);
            let _ = finished.send(());
        });
        thread.map_err(|error| Failure::Trace(format!("cannot start the recorder: {error}")))?;
        Ok(recorder)
    }

    pub fn finish(self, last: &[SizedRecord], ending: Ending) {
        self.queue.close(last, ending);
        let _ = self.done.recv_timeout(FINISH_TIMEOUT);
    }
}

impl Writer {
    fn write_until_end(&mut self, queue: &Queue) {
        loop {
            let timeout = Duration::from_secs(if self.lines.is_empty() { 60 } else { 0 });
            match queue.pop(timeout) {
                Next::Record(record) => {
                    let records = self.splitter.note(&record);
                    self.add(&records);
                    if self.lines.len() >= BATCH_BYTES {
                        self.flush();
                    }
                }
                Next::Empty => self.flush(),
                Next::End(_) => return self.end_file(),
            }
        }
    }

    fn add(&mut self, records: &[Record]) {
        for record in records {
            if let Err(error) = writer::write_line(record, &mut self.lines) {
                (self.options.on_error)(format!("a Record was not recorded: {error}"));
            }
        }
    }

    fn flush(&mut self) {
        if self.paused_until.take_if(|until| Instant::now() >= *until).is_some() {
            self.lines.clear();
            self.splitter.end_recording();
        }
        self.write();
        if self.folder.is_file_full() {
            self.end_file();
        }
    }

    fn end_file(&mut self) {
        let last = self.splitter.end_recording();
        self.add(&last);
        self.write();
        self.folder.close_file();
    }

    fn write(&mut self) {
        if self.paused_until.is_none()
            && !self.lines.is_empty()
            && let Err(message) = self.folder.write(&self.lines)
        {
            let pause = PAUSE.as_secs();
            (self.options.on_error)(format!("{message}; the recorder tries again in {pause} s"));
            self.folder.close_file();
            self.paused_until = Some(Instant::now() + PAUSE);
        }
        self.lines.clear();
    }
}
