//! The cache of fetched tools and test programs, shared by all checkouts of one user.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Written last into an entry. Conda prefixes and virtual environments hold their own path, so
/// they cannot be filled elsewhere and renamed.
const COMPLETE: &str = ".complete";

/// One directory of the cache.
pub struct Entry {
    path: PathBuf,
}

impl Entry {
    /// The entry of this name, fetched or not. A name includes the version that it pins.
    pub fn named(name: &str) -> Result<Self> {
        let base = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| env::home_dir().map(|home| home.join(".cache")))
            .context("there is no cache directory: set HOME or XDG_CACHE_HOME")?;
        Ok(Self { path: base.join("loopscope").join(name) })
    }

    pub fn is_complete(&self) -> bool {
        self.path.join(COMPLETE).exists()
    }

    /// The entry's directory. Unless it is complete, `fetch` first has to create and fill it.
    pub fn or_fetch(self, fetch: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        if !self.is_complete() {
            self.fill(fetch).with_context(|| format!("cannot fetch {}", self.path.display()))?;
        }
        Ok(self.path)
    }

    fn fill(&self, fetch: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
        let lock = File::create(self.path.with_added_extension("lock"))?;
        lock.lock()?;
        // Another task may have filled it while we waited for the lock.
        if self.is_complete() {
            return Ok(());
        }
        if self.path.exists() {
            fs::remove_dir_all(&self.path)?;
        }
        eprintln!("xtask: fetching {}", self.path.display());
        fetch(&self.path)?;
        Ok(fs::write(self.path.join(COMPLETE), "")?)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    fn put(directory: &Path, file: &str) -> Result<()> {
        fs::create_dir(directory)?;
        Ok(fs::write(directory.join(file), "")?)
    }

    #[test]
    fn an_interrupted_fetch_is_discarded_and_a_complete_one_is_kept() {
        let cache = tempfile::tempdir().unwrap();
        let entry = || Entry { path: cache.path().join("tool-1.2") };

        let interrupted = entry().or_fetch(|directory| {
            put(directory, "half")?;
            bail!("the connection broke")
        });
        assert!(interrupted.is_err());
        assert!(!entry().is_complete());

        let directory = entry().or_fetch(|directory| put(directory, "whole")).unwrap();
        assert!(directory.join("whole").exists());
        assert!(!directory.join("half").exists());

        assert_eq!(entry().or_fetch(|_| bail!("fetched twice")).unwrap(), directory);
    }
}
