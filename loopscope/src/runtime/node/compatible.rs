//! What the runtimes have in common that offer Node's interface for addons, and are not Node.

use super::START;
use crate::process::{Elf, Modules};
use crate::record::LimitKind;
use crate::runtime::native::TOKIO_SLACK;
use crate::runtime::{MainLoop, Profile};

const NO_SCRIPTS: &str = "Stacks have native frames only: script frames are missing, as only \
                          those of Node can be read.";

pub fn is_such(elf: &Elf) -> bool {
    elf.symbol("node_module_register").is_some() && elf.symbol(START).is_none()
}

/// Whether the program is such a runtime, and the one that reads this variable of the environment.
pub fn reads_variable(modules: &Modules, name: &'static str) -> bool {
    modules.executable().is_some_and(|program| is_such(&program.elf) && program.elf.has_text(name))
}

/// The version is that in its `User-Agent`. Each reaches its wait by several paths, as tokio does.
pub fn profile(modules: &Modules, user_agent: &'static str) -> Profile {
    let mut profile = Profile {
        version: modules.executable().and_then(|program| program.elf.version_after(user_agent)),
        main_loop: MainLoop::Yes,
        limit: Some(LimitKind::NoScriptFrames.because(NO_SCRIPTS)),
        ..Profile::default()
    };
    profile.rules.slack = TOKIO_SLACK;
    profile
}
