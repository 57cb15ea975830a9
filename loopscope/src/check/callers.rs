//! Tells whose a synchronous call is: by its stack, or by its path where the stack was lost.

use super::attribution::{Class, Setting, classify};
use super::rules::{Included, Rules};
use super::tooling;
use super::verdict::Apart;
use crate::record::{Runtime, SyncIo};

const LOADING: Class = Class::Apart(Apart::Loading);

/// What the calls of one process have shown so far.
#[derive(Default)]
pub struct Caller {
    /// It has looked for a module since its start-up.
    has_loaded: bool,
}

impl Caller {
    /// `None` for a call with no known owner: it has no culprit, and a test runner or a module
    /// loader may as well have made it.
    pub fn classify(
        &mut self,
        io: &SyncIo,
        runtime: Runtime,
        has_runner: bool,
        rules: &Rules,
    ) -> Option<Class> {
        let stack = io.stack.as_deref().unwrap_or_default();
        let path = io.detail.as_ref().and_then(|it| it.path.as_deref());
        let spares_loading = !rules.includes(Included::Loading);
        let class =
            classify(stack, Setting { is_startup: io.startup, ..Setting::default() }, rules);
        // CPython's calls never have a stack, so the path alone marks an import.
        let is_python = runtime == Runtime::Python;
        let is_loading = tooling::is_runtimes_file(stack, path)
            || (is_python && path.is_some_and(tooling::is_pythons_file));
        let class =
            if class == Class::Judged && is_loading && spares_loading { LOADING } else { class };
        self.has_loaded |= class == LOADING;
        if class != Class::Judged || io.culprit.is_some() {
            return Some(class);
        }
        let names_module = !is_python && path.is_some_and(tooling::is_nodes_file);
        self.has_loaded |= names_module;
        let may_be_loading = names_module || (self.has_loaded && names_no_file(io));
        let is_in_doubt = (has_runner && !is_python) || (spares_loading && may_be_loading);
        (!is_in_doubt).then_some(class)
    }
}

/// A call on an fd follows the one that opened it, and a path is resolved one folder at a time.
fn names_no_file(io: &SyncIo) -> bool {
    io.detail
        .as_ref()
        .is_some_and(|it| it.fd.is_some() || it.syscall.as_deref() == Some("readlink"))
}
