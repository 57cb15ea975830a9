//! Shows and stores Records. Each output has its own thread and queue, so a slow or dead one never
//! holds up the tracer; what it has no room for is counted as lost.

pub mod export;
pub mod file;
mod live;
pub mod report;
#[cfg(test)]
pub mod samples;
#[cfg(test)]
mod tests;
mod tui;
pub mod words;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use tokio::sync::watch;

use crate::failure::Failure;
use crate::record::Record;
use crate::record::compression::Compressor;
use crate::trace::Sink;
use file::destination;
use file::recorder::{self, Recorder};
use live::queue::{Ending, Queue, SizedRecord};
use live::stream::{Format, Json, Stream};
use live::text::Text;
use tui::Tui;
#[cfg(any(fuzzing, test))]
pub use tui::fuzz;
pub use tui::{Picker, replay};
use words::summary::Digest;

#[derive(Clone, Default)]
pub struct Options {
    pub view: View,
    /// Also write the Records to this file.
    pub record: Option<PathBuf>,
    /// Replace that file if it exists.
    pub force: bool,
    /// Print the summary to stderr beside `View::Json` or `View::None`. The other views have their own.
    pub summary_to_stderr: bool,
    /// Gets every Record. It has no bound, so its reader has to keep up with the tracer.
    pub tap: Option<Sender<Arc<Record>>>,
    pub recorder: Option<recorder::Options>,
}

/// What goes to stdout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    /// Falls back to `Text` where there is no terminal that can show it.
    Tui,
    Text,
    /// Nothing until the trace ends.
    Summary,
    Json,
    #[default]
    None,
}

/// An output's request that the trace stop.
type Stop = watch::Sender<bool>;

/// Makes the request when an output's thread ends, however it does.
struct StopOnDrop(Stop);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.send_replace(true);
    }
}

enum Output {
    Stream(Stream),
    Tui(Tui),
    Recorder(Recorder),
}

impl Output {
    fn queue(&self) -> &Queue {
        match self {
            Self::Stream(stream) => &stream.queue,
            Self::Tui(tui) => &tui.queue,
            Self::Recorder(recorder) => &recorder.queue,
        }
    }

    fn finish(self, last: &[SizedRecord], ending: Ending) -> Result<(), Failure> {
        match self {
            Self::Stream(stream) => stream.finish(last, ending),
            Self::Tui(tui) => tui.finish(last, ending),
            Self::Recorder(recorder) => {
                recorder.finish(last, ending);
                Ok(())
            }
        }
    }
}

#[derive(Default)]
pub struct Outputs {
    /// In the order in which they finish: the recording is safe before the TUI waits for a key,
    /// and the summary comes once the TUI has left the screen.
    outputs: Vec<Output>,
    tap: Option<Sender<Arc<Record>>>,
    stop: Stop,
    lost: u64,
}

impl Outputs {
    pub fn open(options: Options) -> Result<Self, Failure> {
        let mut outputs = Self::default();
        outputs.tap.clone_from(&options.tap);
        let cannot_start = |error| Failure::Trace(format!("cannot start the output: {error}"));
        if let Some(path) = &options.record {
            let file = destination::create(path, options.force)?;
            let compressor = Compressor::for_name(path).map_err(cannot_start)?;
            let (name, stop) = (format!("{path:?}"), Some(outputs.stop.clone()));
            let stream = Stream::spawn(name, file, Json, compressor, stop).map_err(cannot_start)?;
            outputs.outputs.push(Output::Stream(stream));
        }
        if let Some(recorder) = &options.recorder {
            outputs.outputs.push(Output::Recorder(Recorder::spawn(recorder.clone())?));
        }
        outputs.add_view(&options).map_err(cannot_start)?;
        Ok(outputs)
    }

    fn add_view(&mut self, options: &Options) -> io::Result<()> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        match options.view {
            View::Tui => match Tui::spawn(self.stop.clone()) {
                Ok(tui) => {
                    self.outputs.push(Output::Tui(tui));
                    self.add("stdout", stdout, Digest::default())
                }
                Err(_) => self.add("stdout", stdout, Text::default()),
            },
            View::Text => self.add("stdout", stdout, Text::default()),
            View::Summary => self.add("stdout", stdout, Digest::default()),
            View::Json => self.add("stdout", stdout, Json),
            View::None => Ok(()),
        }?;
        if options.summary_to_stderr && matches!(options.view, View::Json | View::None) {
            // A closed stderr is no reason to stop the trace.
            let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
            let digest = Digest::default();
            let stream = Stream::spawn("stderr".into(), stderr, digest, Compressor::Plain, None)?;
            self.outputs.push(Output::Stream(stream));
        }
        Ok(())
    }

    fn add(&mut self, name: &str, file: File, format: impl Format) -> io::Result<()> {
        let stop = Some(self.stop.clone());
        let stream = Stream::spawn(name.into(), file, format, Compressor::Plain, stop)?;
        self.outputs.push(Output::Stream(stream));
        Ok(())
    }

    fn tapped(&self, record: Record) -> Arc<Record> {
        let record = Arc::new(record);
        if let Some(tap) = &self.tap {
            // This fails only if the reader has gone.
            let _ = tap.send(record.clone());
        }
        record
    }

    fn close(&mut self, last: &[SizedRecord], ending: Ending) -> Result<(), Failure> {
        let mut result = Ok(());
        for output in self.outputs.drain(..) {
            // An error must not wait behind the TUI's last screen.
            let failed = result.is_err() && ending == Ending::TargetEnded;
            let ending = if failed { Ending::Stopped } else { ending };
            result = result.and(output.finish(last, ending));
        }
        result
    }
}

impl Sink for Outputs {
    fn send(&mut self, record: Record) {
        let record = self.tapped(record);
        if self.outputs.is_empty() {
            return;
        }
        let sized = SizedRecord::new(record);
        let refusals = self.outputs.iter().filter(|output| !output.queue().push(&sized)).count();
        self.lost += u64::from(refusals > 0);
    }

    /// Those that at least one output has dropped.
    fn lost(&self) -> u64 {
        self.lost
    }

    /// The user quit the TUI, stdout was closed, or a write failed.
    fn closed(&self) -> watch::Receiver<bool> {
        self.stop.subscribe()
    }

    /// Returns the first write error. If the target ended, the TUI stays until the user leaves it.
    fn finish(mut self: Box<Self>, last: Vec<Record>, target_ended: bool) -> Result<(), Failure> {
        let last: Vec<_> = last.into_iter().map(|it| SizedRecord::new(self.tapped(it))).collect();
        self.close(&last, if target_ended { Ending::TargetEnded } else { Ending::Stopped })
    }
}

/// A trace that fails still flushes its Records and gives the terminal back.
impl Drop for Outputs {
    fn drop(&mut self) {
        let _ = self.close(&[], Ending::Aborted);
    }
}
