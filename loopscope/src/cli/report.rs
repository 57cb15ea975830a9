//! `loopscope report`: a recording as text, or in a format for another tool.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use super::print;
use crate::failure::Failure;
use crate::output::file::destination;
use crate::output::report::{ReportFormat, feed};
use crate::record::reader::{self, Reader};

#[derive(clap::Args)]
pub struct Report {
    /// The recording, which may be gzip or zstd; `-` is stdin
    file: PathBuf,
    /// What to write
    #[arg(long, value_enum, default_value = "text")]
    format: ReportFormat,
    /// Write to this file instead of stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Overwrite that file if it exists
    #[arg(long)]
    force: bool,
}

impl Report {
    pub fn execute(self) -> Result<(), Failure> {
        let (file, name) = reader::source(&self.file)?;
        let output = self.output.as_deref().filter(|path| *path != Path::new("-"));
        if let Some(path) = output {
            self.check_output(path, &file)?;
        } else if self.format == ReportFormat::Pprof && io::stdout().is_terminal() {
            return Err(Failure::Usage("pprof is not text; add --output profile.pb.gz".into()));
        }
        let mut report = self.format.start();
        let bar = progress_bar(&file);
        let gaps = feed(&mut *report, Reader::new(bar.wrap_read(file), name.clone())?)?;
        bar.finish_and_clear();
        if let Some(why) = report.refusal() {
            return Err(Failure::Usage(format!("{name} {why}")));
        }
        gaps.iter().for_each(|gap| print::diagnostic(gap));

        // Only now, so that a damaged recording does not cost the report that was there.
        let (name, file) = match output {
            Some(path) => {
                let file = destination::create_output(path, self.force)?;
                let _ = fcntl_getfl(&file).and_then(|it| fcntl_setfl(&file, it - OFlags::NONBLOCK));
                (format!("{path:?}"), Ok(file))
            }
            None => ("stdout".into(), io::stdout().as_fd().try_clone_to_owned().map(File::from)),
        };
        let written = file.map(BufWriter::new).and_then(|mut out| {
            report.finish(&mut out)?;
            out.flush()
        });
        match written {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Failure::Usage(destination::incomplete(&name, &error)))
            }
            _ => Ok(()),
        }
    }

    /// Refuses early what would otherwise be refused after the whole recording was read.
    fn check_output(&self, path: &Path, recording: &File) -> Result<(), Failure> {
        let Some(found) = fs::metadata(path).ok().filter(|it| it.is_file() && it.len() > 0) else {
            return Ok(());
        };
        let is_same = |it: fs::Metadata| (it.dev(), it.ino()) == (found.dev(), found.ino());
        let why = if recording.metadata().is_ok_and(is_same) {
            "it is the recording itself; choose another name"
        } else if !self.force && !path.is_symlink() {
            destination::EXISTS
        } else {
            return Ok(());
        };
        Err(Failure::Usage(format!("cannot write to {path:?}: {why}")))
    }
}

/// Counts the bytes that were read. It is drawn only if stderr is a terminal.
fn progress_bar(file: &File) -> ProgressBar {
    let length = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "Reading {wide_bar} {percent}%, {eta} left"),
        None => (ProgressBar::no_length(), "Reading {spinner} {bytes}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
