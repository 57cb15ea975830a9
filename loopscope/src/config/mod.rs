//! Settings as people type them, in flags and in TOML files. Each complaint about a file names the
//! line and the fix.

mod deserialize;
pub mod duration;
mod entries;
pub mod keys;
pub mod rate;
pub mod share;
pub mod size;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use crate::failure::Failure;
use crate::record::compression;
use crate::text;
pub use deserialize::deserialize;
pub(crate) use deserialize::key_parser;
pub use entries::{Entry, parse};

const MOST_BYTES: u64 = 1 << 20;

/// The text of a small file that a person may have edited, or compressed.
pub fn read_text(path: &Path) -> Result<String, Failure> {
    let refuse = |why: String| Failure::Usage(format!("cannot read {path:?}: {why}"));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| {
            compression::decompress(file)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)
        })
        .map_err(|error| match error.kind() {
            ErrorKind::Unsupported => refuse(error.to_string()),
            _ => refuse(format!("{error}; check the path")),
        })?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(refuse("it is over 1 MB; check the path".into()));
    }
    let decoded = text::decode(&bytes);
    if decoded.is_malformed || decoded.text.contains('\0') {
        return Err(refuse("it is not UTF-8; save it as UTF-8".into()));
    }
    Ok(decoded.text.into())
}

pub fn read(path: &Path) -> Result<Vec<Entry>, Failure> {
    parse(&read_text(path)?, &path.display().to_string())
}
