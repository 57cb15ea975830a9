//! The recorder's files. Their names sort by time, and the oldest go to keep all under the cap.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::{Access, AtFlags, CWD, accessat};

use crate::failure::Failure;
use crate::output::file::destination;

const FILES: u64 = 8;
/// Larger ones are slow to open, and may have more processes than a reader takes.
const MOST_FILE_BYTES: u64 = 64_000_000;
const NAME: &str = "loopscope-%Y%m%dT%H%M%S%.6fZ.jsonl";

pub struct Folder {
    path: PathBuf,
    most_bytes: u64,
    /// With their sizes, the oldest first. The last is `open`, if any is.
    files: VecDeque<(PathBuf, u64)>,
    open: Option<File>,
}

impl Folder {
    /// Files of earlier runs count towards the cap. No other file is touched.
    pub fn open(path: &Path, most_bytes: u64) -> Result<Self, Failure> {
        let entries = fs::create_dir_all(path)
            .and_then(|()| Ok(accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?))
            .and_then(|()| fs::read_dir(path))
            .map_err(|error| Failure::Usage(format!("cannot record in {path:?}: {error}; give --record-dir a folder that can be written")))?;
        let own = entries.flatten().filter_map(|entry| {
            jiff::fmt::strtime::parse(NAME, entry.file_name().to_str()?).ok()?;
            Some((entry.path(), entry.metadata().ok().filter(|it| it.is_file())?.len()))
        });
        let mut files: Vec<_> = own.collect();
        files.sort();
        Ok(Self { path: path.into(), most_bytes, files: files.into(), open: None })
    }

    pub fn is_file_full(&self) -> bool {
        let current = self.files.back().filter(|_| self.open.is_some());
        current.is_some_and(|(_, size)| *size >= (self.most_bytes / FILES).min(MOST_FILE_BYTES))
    }

    pub fn close_file(&mut self) {
        self.open = None;
    }

    /// Adds to the current file, or begins one.
    pub fn write(&mut self, lines: &[u8]) -> Result<(), String> {
        let more = lines.len() as u64;
        while self.files.iter().map(|(_, size)| size).sum::<u64>() + more > self.most_bytes {
            if self.files.len() <= usize::from(self.open.is_some()) {
                return Err("the Records of one moment do not fit --record-size; raise it".into());
            }
            // Somebody may have removed it already.
            let _ = self.files.pop_front().map(|(oldest, _)| fs::remove_file(oldest));
        }
        let file = match &mut self.open {
            Some(file) => file,
            None => {
                let path = self.path.join(Timestamp::now().strftime(NAME).to_string());
                let file =
                    destination::create(&path, false).map_err(|failure| failure.to_string())?;
                self.files.push_back((path, 0));
                self.open.insert(file)
            }
        };
        let Some((path, size)) = self.files.back_mut() else { return Ok(()) };
        let written = file.write_all(lines);
        *size = match written {
            Ok(()) => *size + more,
            Err(_) => file.metadata().map_or(*size, |it| it.len()),
        };
        let written =
            written.map_err(|error| destination::incomplete(&format!("{path:?}"), &error));
        if *size == 0 {
            let _ = self.files.pop_back().map(|(empty, _)| fs::remove_file(empty));
        }
        written
    }
}
