//! `cargo xtask test-container`: runs the daemon as the DaemonSet would, on the Dockerfile's file
//! system, and has it name a stall in a second container. crun runs both, in a guest with cgroup v2.

mod image;
mod spec;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, PathBuf};

use anyhow::Result;

use self::image::Image;
use crate::arch::Arch;
use crate::fetch::{apt, node};
use crate::vm::guest::{Guest, quote};
use crate::{frozen, vm};

#[derive(clap::Args)]
pub struct TestContainer {
    /// Put this loopscope in the image, instead of a development build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    #[command(flatten)]
    guest: Guest,
}

impl TestContainer {
    pub fn run(&self) -> Result<()> {
        apt::install(&["crun", "curl", "util-linux"])?;
        let binary = match &self.binary {
            Some(binary) => path::absolute(binary)?,
            None => vm::development_build()?,
        };
        let (image, node) = (Image::read()?, node::at_least(18)?);
        let files = tempfile::tempdir()?;
        let files = files.path();
        fs::set_permissions(files, PermissionsExt::from_mode(0o755))?;
        frozen::write(files)?;
        let (daemon, port) = spec::daemon(&image)?;
        for (name, spec) in [
            ("daemon", daemon),
            ("app", spec::app(&node, files, spec::APP_GROUP)),
            ("outsider", spec::app(&node, files, spec::OUTSIDER_GROUP)),
        ] {
            fs::write(files.join(format!("{name}.json")), spec.to_string())?;
        }
        self.guest.run(
            Arch::HOST,
            &format!(
                "files={} archive={} binary={} binary_in_image={} port={port}\n{}\n{}",
                quote(files),
                quote(image.archive()?),
                quote(binary),
                quote(&image.binary),
                include_str!("../../install/common.sh"),
                include_str!("guest.sh"),
            ),
        )
    }
}
