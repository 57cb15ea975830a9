//! The CPython builds that the tests run, and the PyPI packages for one of them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{apt, conda};
use crate::cache::Entry;
use crate::command::Run;

pub const SERIES: [&str; 6] = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"];
/// The series that gets [`PACKAGES`], if it can be had.
pub const WEB_SERIES: &str = "3.13";
const PACKAGES: [&str; 9] = [
    // A cancel scope of this version can spin.
    "anyio==4.13.0",
    "py-spy==0.4.4",
    "django==5.2.20",
    "fastapi==0.168.4",
    "gevent==26.9.0",
    "uvicorn==0.58.0",
    "uvloop==0.24.0",
    "opentelemetry-proto==1.46.2",
    "protobuf==7.37.1",
];

/// conda-forge's build of a series.
pub fn build(series: &str) -> Result<PathBuf> {
    let abi = format!("python_abi={series}=*_cp{}", series.replace('.', ""));
    let prefix = Entry::named(&format!("python-conda-{series}"))?
        .or_fetch(|prefix| conda::create(prefix, &[&format!("python={series}"), &abi]))?;
    Ok(prefix.join("bin/python"))
}

/// A Python that has web frameworks, their server, uvloop, gevent, py-spy and OTLP's messages. Only wheels
/// are installed.
pub fn with_packages() -> Result<PathBuf> {
    let (series, python) = match build(WEB_SERIES) {
        Ok(python) => (WEB_SERIES, python),
        Err(_) => apt::install(&["python3-venv"]).map(|()| ("system", "python3".into()))?,
    };
    let name = format!("python-{series}_{}", PACKAGES.join("_").replace("==", "-"));
    let prefix = Entry::named(&name)?.or_fetch(|prefix| {
        Command::new(python).args(["-m", "venv"]).arg(prefix).run_aside()?;
        Command::new(prefix.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "--only-binary", ":all:"])
            .args(PACKAGES)
            .run_aside()
    })?;
    Ok(prefix.join("bin/python"))
}
