//! Writes the history to a new recording.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::player::history::History;
use crate::output::file::destination;
use crate::output::words;
use crate::record::writer;

/// Saves in the current directory or else in the temporary one, and says how it went.
pub fn save(history: &History) -> String {
    let stem = format!("loopscope-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let saved = save_in(Path::new(""), &stem, history)
        .or_else(|_| save_in(&std::env::temp_dir(), &stem, history));
    let span = words::duration(history.until_ns - history.from_ns);
    match saved {
        Ok(path) => format!("Saved {span} to {}", path.display()),
        Err(error) => format!("Not saved: {error}"),
    }
}

fn save_in(directory: &Path, stem: &str, history: &History) -> io::Result<PathBuf> {
    let mut names = (1..1000).map(|n| match n {
        1 => directory.join(format!("{stem}.jsonl")),
        _ => directory.join(format!("{stem}-{n}.jsonl")),
    });
    let path = names.find(|path| path.symlink_metadata().is_err());
    let path = path.ok_or(io::ErrorKind::AlreadyExists)?;
    let mut file = BufWriter::new(destination::create(&path, false).map_err(io::Error::other)?);
    let mut line = Vec::new();
    let written = history.recording().try_for_each(|record| {
        line.clear();
        writer::write_line(&record, &mut line)?;
        file.write_all(&line)
    });
    if let Err(error) = written.and_then(|()| file.flush()) {
        let _ = std::fs::remove_file(&path);
        return Err(error);
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::samples::found;

    #[test]
    fn a_name_that_is_taken_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let taken = folder.path().join("a.jsonl");
        std::fs::write(&taken, "").unwrap();
        let mut history = History::default();
        history.push(found(1, "main").into());
        let path = save_in(folder.path(), "a", &history).unwrap();
        assert_eq!(path, folder.path().join("a-2.jsonl"));
        assert!(std::fs::read_to_string(path).unwrap().contains(r#""name":"main""#));
        assert_eq!(std::fs::read(taken).unwrap(), b"");
    }
}
