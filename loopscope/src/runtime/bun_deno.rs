//! Bun and Deno. Each runs an epoll loop of its own making on its main thread.

use super::native::TOKIO_SLACK;
use super::{MainLoop, Profile};
use crate::process::Modules;
use crate::record::Runtime;

pub fn bun(modules: &Modules) -> Profile {
    profile(Runtime::Bun, modules, "Bun/")
}

pub fn deno(modules: &Modules) -> Profile {
    profile(Runtime::Deno, modules, "Deno/")
}

/// The version is that in its `User-Agent`. Deno's loop is tokio's, and Bun too reaches its wait by
/// several paths.
fn profile(runtime: Runtime, modules: &Modules, mark: &'static str) -> Profile {
    let version = modules.executable().and_then(|program| program.elf.version_after(mark));
    let mut profile = Profile::plain(runtime, version);
    (profile.main_loop, profile.rules.slack) = (MainLoop::Yes, TOKIO_SLACK);
    profile
}
