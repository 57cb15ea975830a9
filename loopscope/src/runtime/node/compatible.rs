//! What the runtimes have in common that offer Node's interface for addons, and are not Node.

use std::sync::Arc;

use super::START;
use super::v8::V8;
use crate::process::{Elf, Memory, Modules};
use crate::record::{self, LimitKind};
use crate::runtime::native::TOKIO_SLACK;
use crate::runtime::{Facts, MainLoop, Runtime};
use crate::stack::interpreter::Interpreter;

const NO_SCRIPTS: &str = "Stacks have native frames only: script frames are missing, as only \
                          those of Node and Deno can be read.";

pub fn is_such(elf: &Elf) -> bool {
    elf.symbol("napi_module_register").is_some() && elf.symbol(START).is_none()
}

pub struct Compatible {
    pub name: record::Runtime,
    /// A variable of the environment that only this runtime reads.
    pub variable: &'static str,
    /// What precedes its version in its `User-Agent`.
    pub user_agent: &'static str,
    /// Its engine, if that is V8.
    pub v8: fn(&Arc<Elf>) -> Option<V8>,
}

impl Runtime for Compatible {
    fn name(&self) -> record::Runtime {
        self.name
    }

    fn recognises(&self, modules: &Modules) -> bool {
        modules.executable().is_some_and(|it| is_such(&it.elf) && it.elf.has_text(self.variable))
    }

    /// Each reaches its wait by several paths, as tokio does.
    fn facts(&self, modules: &Modules, _: &dyn Memory) -> Facts {
        let mut facts = Facts {
            version: modules.executable().and_then(|it| it.elf.version_after(self.user_agent)),
            main_loop: MainLoop::Yes,
            limit: self
                .interpreter(modules)
                .is_none()
                .then(|| LimitKind::NoScriptFrames.because(NO_SCRIPTS)),
            ..Facts::default()
        };
        facts.rules.slack = TOKIO_SLACK;
        facts
    }

    fn interpreter(&self, modules: &Modules) -> Option<Box<dyn Interpreter>> {
        Some(Box::new((self.v8)(&modules.executable()?.elf)?))
    }
}
