//! Programs with no runtime of their own, and the loop libraries that they are built on.

use super::code::constant_of;
use super::{Facts, Library, MainLoop, Runtime, hung};
use crate::process::{Elf, Memory, Modules};
use crate::record;

/// A message in tokio's I/O driver.
const TOKIO_MARK: &str = "unexpected error when polling the I/O driver";
/// Panic messages name the folder of the crate.
const TOKIO_FOLDER: &str = "/tokio-";
/// A worker reaches its one wait by several paths, and an unoptimised build has large frames.
pub const TOKIO_SLACK: u64 = 16 << 10;

pub struct Native;

impl Runtime for Native {
    fn name(&self) -> record::Runtime {
        record::Runtime::Native
    }

    fn recognises(&self, _: &Modules) -> bool {
        true
    }

    fn facts(&self, modules: &Modules, _: &dyn Memory) -> Facts {
        let mut facts = Facts { library: tokio(modules), ..Facts::default() };
        if modules.iter().any(|module| may_wait(modules, &module.elf)) {
            facts.main_loop = MainLoop::IfAlone;
        }
        match facts.library {
            Some(_) => facts.rules.slack = TOKIO_SLACK,
            None => facts.library = libevent(modules),
        }
        facts
    }

    fn hung_threads(&self, search: &hung::Search) -> hung::Found {
        let found = search.by_stack().unwrap_or_else(|| search.by_name());
        // The workers of tokio share one loop.
        let each_has_a_loop = found.each_has_a_loop && tokio(search.modules).is_none();
        hung::Found { each_has_a_loop, ..found }
    }
}

/// libc defines these for every program, so only a static one counts for having them.
fn may_wait(modules: &Modules, elf: &Elf) -> bool {
    modules.iter().all(|module| !module.name.contains(".so"))
        || ["epoll_wait", "epoll_pwait"].iter().any(|call| elf.imports(call))
}

fn tokio(modules: &Modules) -> Option<Library> {
    let program = &modules.executable()?.elf;
    (may_wait(modules, program) && program.has_text(TOKIO_MARK))
        .then(|| Library { name: "tokio", version: program.version_after(TOKIO_FOLDER) })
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
