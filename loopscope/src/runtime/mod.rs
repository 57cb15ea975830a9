//! What is known about each runtime: how to recognise it and where to probe it.

mod bun_deno;
pub mod drivers;
mod jvm;
pub mod libuv;
pub mod markers;
mod native;
mod nginx;
pub mod node;
pub mod python;
pub mod recognise;
pub mod redis;
mod x86_64;

use bytemuck::Zeroable;
use loopscope_common::thread::Rules;

use crate::process::{Memory, Modules};
use crate::record::Runtime;

pub struct Profile {
    pub runtime: Runtime,
    pub version: Option<String>,
    /// What the probes need to know about it.
    pub rules: Rules,
    /// What runs its epoll loops, where that is the same for all of them.
    pub library: Option<Library>,
    pub main_loop: MainLoop,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    pub name: &'static str,
    pub version: Option<String>,
}

/// Whether an epoll fd in the process means that its main thread is a loop, waiting or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MainLoop {
    No,
    /// If there is no other thread that the fd could belong to.
    IfAlone,
    Yes,
}

impl Profile {
    /// A runtime that needs no rules.
    fn plain(runtime: Runtime, version: Option<String>) -> Self {
        Self { runtime, version, rules: Rules::zeroed(), library: None, main_loop: MainLoop::No }
    }

    /// What runs the epoll loop of the thread with this name, whose wait is called at `sp`.
    pub fn library_of(
        &self,
        modules: &Modules,
        memory: &dyn Memory,
        thread: &str,
        sp: u64,
    ) -> Option<Library> {
        match self.runtime {
            Runtime::Jvm => jvm::library(modules, memory, thread, sp),
            _ => self.library.clone(),
        }
    }
}

/// This runs at every look at a process, so whatever takes long is cached with the binary.
pub fn profile(modules: &Modules, memory: &dyn Memory) -> Profile {
    match recognise::recognise(modules) {
        Runtime::Node => node::profile(modules, memory),
        Runtime::Bun => bun_deno::bun(modules),
        Runtime::Deno => bun_deno::deno(modules),
        Runtime::Python => python::profile(modules),
        Runtime::Nginx => nginx::profile(modules),
        Runtime::Redis => redis::profile(modules),
        Runtime::Jvm => jvm::profile(modules),
        _ => native::profile(modules),
    }
}
