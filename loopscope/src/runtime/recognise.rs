//! Tells which runtime a process is from the symbols that it has loaded. Names prove nothing:
//! binaries are renamed and processes retitle themselves.

use crate::process::Modules;
use crate::process::errand::{self, Subject};
use crate::record::Runtime;

/// Each runtime exports these symbols for its addons or modules, so they survive stripping. The
/// first that matches wins: a server comes before the languages that it can embed.
const MARKS: &[(&str, Runtime)] = &[
    ("node_module_register", Runtime::Node),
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
    marked.map_or(Runtime::Native, |&(_, runtime)| runtime)
}
