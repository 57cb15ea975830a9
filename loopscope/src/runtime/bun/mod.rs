//! Bun, which runs an epoll loop of its own making on its main thread.

use super::node::compatible;
use super::{Profile, Runtime};
use crate::process::{Memory, Modules};
use crate::record;
use crate::stack::interpreter::Interpreter;

pub struct Bun;

impl Runtime for Bun {
    fn name(&self) -> record::Runtime {
        record::Runtime::Bun
    }

    fn recognises(&self, modules: &Modules) -> bool {
        compatible::reads_variable(modules, "BUN_RUNTIME_TRANSPILER_CACHE_PATH")
    }

    fn profile(&self, modules: &Modules, _: &dyn Memory) -> Profile {
        compatible::profile(modules, "Bun/")
    }

    fn interpreter(&self, _: &Modules) -> Option<Box<dyn Interpreter>> {
        None
    }
}
