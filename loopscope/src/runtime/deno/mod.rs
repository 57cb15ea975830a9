//! Deno, which runs tokio's loop on its main thread.

use super::node::compatible;
use super::{Profile, Runtime};
use crate::process::{Memory, Modules};
use crate::record;
use crate::stack::interpreter::Interpreter;

pub struct Deno;

impl Runtime for Deno {
    fn name(&self) -> record::Runtime {
        record::Runtime::Deno
    }

    fn recognises(&self, modules: &Modules) -> bool {
        compatible::reads_variable(modules, "DENO_TLS_CA_STORE")
    }

    fn profile(&self, modules: &Modules, _: &dyn Memory) -> Profile {
        compatible::profile(modules, "Deno/")
    }

    fn interpreter(&self, _: &Modules) -> Option<Box<dyn Interpreter>> {
        None
    }
}
