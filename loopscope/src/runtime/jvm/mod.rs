//! HotSpot, and which of its threads run Netty or a plain NIO selector.

pub mod perf_map;

use std::fs;

use loopscope_common::thread::Rules;

use self::perf_map::PerfMap;
use super::{Facts, Library, LoopSign, Runtime, hung};
use crate::process::{Memory, Modules};
use crate::record;
use crate::stack::interpreter::Interpreter;

/// The JIT reshapes every frame above the wait, and Netty reaches it by several paths.
const SLACK: u64 = 16 << 10;
/// How Netty and the frameworks on it name their loops' threads, cut to the kernel's 15 bytes.
const NETTY_THREADS: [&str; 6] = [
    "nioEventLoopGro",
    "epollEventLoopG",
    "multiThreadIoEv",
    "reactor-http-",
    "reactor-tcp-",
    "vert.x-eventloo",
];
const NETTY_NATIVE: &str = "netty_transport_native_epoll";
/// The caller of libc's wrapper lies within this many bytes of the wait.
const WRAPPER_SIZE: usize = 256;
/// The class path is opened early, so its jars have low fds.
const FDS_SEARCHED: u32 = 512;
const HOTSPOT: &str = "gHotSpotVMStructs";

pub struct Jvm;

impl Runtime for Jvm {
    fn name(&self) -> record::Runtime {
        record::Runtime::Jvm
    }

    fn recognises(&self, modules: &Modules) -> bool {
        modules.find_symbol(HOTSPOT).is_some()
    }

    fn facts(&self, modules: &Modules, _: &dyn Memory) -> Facts {
        let version = modules.find_symbol(HOTSPOT).and_then(|it| it.0.elf.version_after(" JRE ("));
        let rules = Rules { flags: Rules::LONE_POLL_BLOCKS, slack: SLACK, ..Rules::default() };
        Facts { version, rules, loop_sign: LoopSign::WaitsOfAnyLibrary, ..Facts::default() }
    }

    fn interpreter(&self, modules: &Modules) -> Option<Box<dyn Interpreter>> {
        Some(Box::new(PerfMap::of(modules.pid())?))
    }

    /// Netty's NIO transport waits as any selector does, so on a thread with an unknown name it is `nio`.
    fn library(
        &self,
        modules: &Modules,
        memory: &dyn Memory,
        thread: &str,
        sp: u64,
    ) -> Option<Library> {
        let netty = || Library { name: "netty", version: netty_version(modules) };
        let nio = Library { name: "nio", version: None };
        if is_nettys(thread) {
            return Some(netty());
        }
        if !modules.iter().any(|module| module.name.contains(NETTY_NATIVE)) {
            return Some(nio);
        }
        memory.words(sp, WRAPPER_SIZE)?.into_iter().find_map(|word| {
            match &*modules.at(word)?.0.name {
                caller if caller.contains(NETTY_NATIVE) => Some(netty()),
                "libnio.so" => Some(nio.clone()),
                _ => None,
            }
        })
    }

    /// It has many threads and selectors, and no loop in native code.
    fn hung_threads(&self, search: &hung::Search) -> hung::Found {
        search.by_name()
    }
}

pub fn is_nettys(thread: &str) -> bool {
    NETTY_THREADS.iter().any(|prefix| thread.starts_with(prefix))
}

/// From the name of an open jar. One that is packed into another has none.
fn netty_version(modules: &Modules) -> Option<String> {
    (0..FDS_SEARCHED).find_map(|fd| {
        let path = fs::read_link(format!("/proc/{}/fd/{fd}", modules.pid())).ok()?;
        let name = path.file_name()?.to_str()?.strip_suffix(".jar")?;
        let version = name.strip_prefix("netty-transport-").or(name.strip_prefix("netty-all-"))?;
        let version = version.trim_end_matches(".Final");
        let is_plain = version.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        (is_plain && !version.is_empty()).then(|| version.to_owned())
    })
}
