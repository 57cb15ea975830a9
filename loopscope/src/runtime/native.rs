//! Programs with no runtime of their own, and the loop libraries that they are built on.

use super::x86_64::constant_of;
use super::{Library, MainLoop, Profile};
use crate::process::{Elf, Modules};
use crate::record::Runtime;

/// A message in tokio's I/O driver.
const TOKIO_MARK: &str = "unexpected error when polling the I/O driver";
/// Panic messages name the folder of the crate.
const TOKIO_FOLDER: &str = "/tokio-";
/// A worker reaches its one wait by several paths, and an unoptimised build has large frames.
pub const TOKIO_SLACK: u64 = 16 << 10;

pub fn profile(modules: &Modules) -> Profile {
    let mut profile = Profile::plain(Runtime::Native, None);
    // libc defines these for every program, so only a static one counts for having them.
    let waits = |elf: &Elf| ["epoll_wait", "epoll_pwait"].iter().any(|call| elf.imports(call));
    let program = modules.executable().map(|program| &*program.elf);
    let is_static = modules.iter().all(|module| !module.name.contains(".so"));
    if is_static || modules.iter().any(|module| waits(&module.elf)) {
        profile.main_loop = MainLoop::IfAlone;
    }
    if let Some(program) =
        program.filter(|elf| (is_static || waits(elf)) && elf.has_text(TOKIO_MARK))
    {
        profile.rules.slack = TOKIO_SLACK;
        profile.library =
            Some(Library { name: "tokio", version: program.version_after(TOKIO_FOLDER) });
    } else {
        profile.library = libevent(modules);
    }
    profile
}

/// Only if the program itself runs a libevent loop: other libraries pull libevent in too.
fn libevent(modules: &Modules) -> Option<Library> {
    let program = &modules.executable()?.elf;
    let runs = ["event_base_loop", "event_base_dispatch", "event_dispatch", "event_loop"];
    let is_used = runs.iter().any(|function| program.imports(function))
        || program.symbol("event_base_loop").is_some();
    is_used.then(|| {
        let version = constant_of(modules, "event_get_version_number").map(|number| {
            let [major, minor, patch, _] = number.to_be_bytes();
            format!("{major}.{minor}.{patch}")
        });
        Library { name: "libevent", version }
    })
}
