//! The last stage of `deploy/Dockerfile`, carried out with no engine and no registry. Its base is
//! bootstrapped from Debian's packages, as that of `debian:*-slim` is.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::cache::Entry;
use crate::command::{self, Run};
use crate::fetch::apt;
use crate::vm::guest::quote;
use crate::workspace;

#[derive(Default)]
pub struct Image {
    suite: String,
    runs: Vec<String>,
    /// Where the built loopscope is copied to.
    pub binary: String,
    pub entrypoint: Vec<String>,
}

impl Image {
    /// A step that is not carried out here is an error, so that no step goes untested.
    pub fn read() -> Result<Self> {
        let text = fs::read_to_string(workspace::root().join("deploy/Dockerfile"))?;
        let text = text.replace("\\\n", "");
        let (_, stage) = text.rsplit_once("\nFROM debian:").context("the image is not Debian")?;
        let (suite, steps) = stage.split_once("-slim\n").context("the image is not a slim one")?;
        let mut image = Self { suite: suite.into(), ..Self::default() };
        for step in steps.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match step.split_once(' ').unwrap_or_default() {
                ("RUN", command) => image.runs.push(command.into()),
                ("COPY", paths)
                    if let Some(to) =
                        paths.strip_prefix("--from=build /source/target/release/loopscope ") =>
                {
                    image.binary = to.into();
                }
                ("ENTRYPOINT", words) => image.entrypoint = serde_json::from_str(words)?,
                // The manifest's arguments replace CMD.
                ("CMD" | "EXPOSE", _) => {}
                _ => bail!("test-container cannot carry out `{step}`; add it to {}", file!()),
            }
        }
        ensure!(!image.binary.is_empty(), "the Dockerfile copies no loopscope");
        Ok(image)
    }

    /// A tar file of all but the binary. It is cached for as long as the steps stay the same.
    pub fn archive(&self) -> Result<PathBuf> {
        let mut steps = DefaultHasher::new();
        self.runs.hash(&mut steps);
        let name = format!("image-{}-{:016x}", self.suite, steps.finish());
        let folder = Entry::named(&name)?.or_fetch(|folder| {
            apt::install(&["debian-archive-keyring", "mmdebstrap"])?;
            fs::create_dir(folder)?;
            let mut bootstrap = command::as_root("mmdebstrap")?;
            bootstrap.args(["--variant=minbase", "--format=tar"]);
            bootstrap.args(
                ["doc", "locale", "man"]
                    .map(|it| format!("--dpkgopt=path-exclude=/usr/share/{it}/*")),
            );
            // An engine, too, lets a step resolve names.
            bootstrap.arg("--customize-hook=upload /etc/hosts /etc/hosts");
            for run in &self.runs {
                bootstrap.arg(format!("--customize-hook=chroot \"$1\" sh -c {}", quote(run)));
            }
            bootstrap.arg(&self.suite).stdout(fs::File::create(folder.join("root.tar"))?).run()
        })?;
        Ok(folder.join("root.tar"))
    }
}
