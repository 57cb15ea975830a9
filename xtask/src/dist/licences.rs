//! The notices that must go with a binary: loopscope's, and those of all that is linked into it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::command::Run;
use crate::workspace;

const PREFACE: &str = "\
loopscope is under the MIT licence or Apache-2.0, at your choice. Its probes are under the MIT licence
or GPL-2.0-only.

This binary holds the GNU C Library, which is under LGPL-2.1-or-later. To link loopscope with another
version of that, build it from its source. It also holds Rust's standard library, which is under the
MIT licence or Apache-2.0, and these crates:
";

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    manifest_path: PathBuf,
}

pub fn notices() -> Result<String> {
    let tree = workspace::cargo("tree")
        .args(["--locked", "--package=loopscope", "--edges=normal,no-proc-macro", "--prefix=none"])
        .read()?;
    let linked: BTreeSet<Vec<_>> = tree.lines().map(|it| it.split(' ').take(2).collect()).collect();
    let metadata = workspace::cargo("metadata").args(["--locked", "--format-version=1"]).read()?;
    let Metadata { packages } = serde_json::from_str(&metadata)?;

    let (mut notices, mut texts) = (format!("{PREFACE}\n"), BTreeMap::<_, Vec<_>>::new());
    for Package { name, version, license, manifest_path } in &packages {
        if linked.contains(&vec![name, &format!("v{version}")[..]]) {
            let license = license.as_ref().with_context(|| format!("{name} names no licence"))?;
            writeln!(notices, "  {name} {version}: {license}")?;
            for text in texts_beside(manifest_path)? {
                texts.entry(text).or_default().push(name.as_str());
            }
        }
    }
    for (text, names) in texts {
        write!(notices, "\n==== {}\n\n{text}\n", names.join(", "))?;
    }
    Ok(notices)
}

fn texts_beside(manifest: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for file in fs::read_dir(manifest.with_file_name(""))? {
        let (name, path) = file.map(|it| (it.file_name().to_ascii_uppercase(), it.path()))?;
        let is_named = |start| name.to_string_lossy().starts_with(start);
        if ["LICEN", "COPY", "NOTICE"].into_iter().any(is_named) && path.is_file() {
            texts.push(String::from_utf8_lossy(&fs::read(path)?).trim().to_owned());
        }
    }
    Ok(texts)
}
