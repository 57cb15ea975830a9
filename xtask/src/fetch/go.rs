//! `go tool pprof`, which Go builds from its own source on first use.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::conda;
use crate::cache::Entry;
use crate::command::Run;

const GO: &str = "go-nocgo=1.26.3";

pub fn pprof() -> Result<PathBuf> {
    let prefix = Entry::named(&GO.replace('=', "-"))?.or_fetch(|prefix| {
        conda::create(prefix, &[GO])?;
        let mut go = Command::new(prefix.join("bin/go"));
        go.args(["build", "-gcflags=all=-N -l", "-o", "pprof", "cmd/pprof"]).current_dir(prefix);
        go.env("GOCACHE", prefix.join("cache")).run_aside()
    })?;
    Ok(prefix.join("pprof"))
}
