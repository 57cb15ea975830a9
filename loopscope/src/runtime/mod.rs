//! All that is particular to a runtime, in one folder each, behind [`Runtime`].

mod bun;
mod code;
mod deno;
mod facts;
pub mod hung;
pub mod jvm;
pub mod libuv;
pub mod markers;
mod native;
mod nginx;
pub mod node;
pub mod python;
mod redis;

pub use self::facts::{Caller, Facts, Library, LoopSign, MainLoop, Position, ThreadAt};
use crate::process::{ElfCache, Memory, Modules};
use crate::record::{self, Pid};
use crate::stack::interpreter::Interpreter;

/// The first that recognises a process is its runtime, so a server comes before the languages that
/// it can embed.
const ALL: [&dyn Runtime; 7] =
    [&node::Node, &nginx::Nginx, &redis::Redis, &jvm::Jvm, &python::Python, &bun::BUN, &deno::DENO];

/// Each of these may read the process, so only its reader calls them.
pub trait Runtime: Sync {
    fn name(&self) -> record::Runtime;

    /// Goes by the symbols that it exports for its addons or modules, which survive stripping. Names
    /// prove nothing: binaries are renamed and processes retitle themselves.
    fn recognises(&self, modules: &Modules) -> bool;

    /// This runs at every look at a process, so whatever takes long is cached with the binary.
    fn facts(&self, modules: &Modules, memory: &dyn Memory) -> Facts;

    /// What adds script frames to its stacks. Any program may have V8 or CPython linked in.
    fn interpreter(&self, modules: &Modules) -> Option<Box<dyn Interpreter>> {
        let v8 = node::v8::V8::find(modules).map(|it| Box::new(it) as _);
        v8.or_else(|| python::cpython::CPython::find(modules).map(|it| Box::new(it) as _))
    }

    /// What its memory says of a thread's loop.
    fn position(&self, _: &Modules, _: &dyn Memory, _: &ThreadAt) -> Position {
        Position::default()
    }

    /// What runs the epoll loop of a thread, where that differs among threads.
    fn library(&self, _: &Modules, _: &dyn Memory, _name: &str, _sp: u64) -> Option<Library> {
        None
    }

    /// Which threads are inside epoll loops, though they were not seen to wait.
    fn hung_threads(&self, search: &hung::Search) -> hung::Found {
        search.by_stack().unwrap_or_else(|| search.by_name())
    }
}

pub fn of(modules: &Modules) -> &'static dyn Runtime {
    ALL.into_iter().find(|runtime| runtime.recognises(modules)).unwrap_or(&native::Native)
}

/// `None` if the process cannot be read.
pub fn name_of(pid: Pid, binaries: &ElfCache) -> Option<record::Runtime> {
    Some(of(&Modules::read(pid, binaries).ok()?).name())
}
