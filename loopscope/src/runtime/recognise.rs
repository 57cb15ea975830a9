//! Tells which runtime a process is from the symbols that it has loaded. Names prove nothing:
//! binaries are renamed and processes retitle themselves.

use crate::process::Modules;
use crate::record::Runtime;

/// Native addons link against these symbols, so they survive stripping.
const MARKS: &[(&str, Runtime)] = &[("node_module_register", Runtime::Node)];

pub fn recognise(modules: &Modules) -> Runtime {
    let marked = MARKS.iter().find(|(symbol, _)| modules.find_symbol(symbol).is_some());
    marked.map_or(Runtime::Native, |&(_, runtime)| runtime)
}
