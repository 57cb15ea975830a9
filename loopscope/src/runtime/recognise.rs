//! Tells which runtime a process is from the symbols that it has loaded. Names prove nothing:
//! binaries are renamed and processes retitle themselves.

use crate::process::errand::{self, Subject};
use crate::process::{Elf, Modules};
use crate::record::Runtime;

/// `node::Start`. Node's interface for addons proves nothing, as other runtimes offer it too.
const NODE_START: &str = "_ZN4node5StartEiPPc";
const ADDON_INTERFACE: &str = "node_module_register";
/// Those that do, each with a variable of the environment that it reads.
const IMITATORS: [(&str, Runtime); 2] =
    [("BUN_RUNTIME_TRANSPILER_CACHE_PATH", Runtime::Bun), ("DENO_TLS_CA_STORE", Runtime::Deno)];

/// Each runtime exports these symbols for its addons or modules, so they survive stripping. The
/// first that matches wins: a server comes before the languages that it can embed.
const MARKS: &[(&str, Runtime)] = &[
    (NODE_START, Runtime::Node),
    ("ngx_cycle", Runtime::Nginx),
    ("RM_CreateCommand", Runtime::Redis),
    ("VM_CreateCommand", Runtime::Redis),
    ("gHotSpotVMStructs", Runtime::Jvm),
    ("_PyRuntime", Runtime::Python),
];

/// `None` if its binaries do not answer.
pub fn runtime_of(modules: Modules) -> Option<Runtime> {
    let modules = Some(modules).filter(|modules| !modules.has_hung_mount())?;
    errand::run(Subject::Process(modules.pid()), move || recognise(&modules))
}

pub fn recognise(modules: &Modules) -> Runtime {
    let marked = MARKS.iter().find(|(symbol, _)| modules.find_symbol(symbol).is_some());
    let imitator = || {
        let program = &modules.executable().filter(|it| imitates_node(&it.elf))?.elf;
        IMITATORS.iter().find(|(text, _)| program.has_text(text))
    };
    marked.or_else(imitator).map_or(Runtime::Native, |&(_, runtime)| runtime)
}

pub fn imitates_node(elf: &Elf) -> bool {
    elf.symbol(ADDON_INTERFACE).is_some() && elf.symbol(NODE_START).is_none()
}
