//! Tells whose a synchronous call is: by its stack, or by its path where the stack was lost.

use std::collections::BTreeSet;

use super::attribution::{Class, Setting, classify};
use super::tooling;
use crate::check::rules::{Included, Rules};
use crate::check::verdict::Apart;
use crate::record::SyncIo;

const LOADING: Class = Class::Apart(Apart::Loading);
/// An import looks at each folder of `sys.path` in turn, and comes to a module within this time.
const SEARCH_NS: u64 = 5_000_000;
const MOST_FOLDERS: usize = 64;

/// A call and its class. A class is `None` if the call has no culprit, and a test runner or a module loader
/// may as well have made it.
pub type Classed = (SyncIo, Option<Class>);

/// What the calls of one process have shown so far.
#[derive(Default)]
pub struct Caller {
    /// It has looked for a module since its start-up.
    has_loaded: bool,
    /// Python's latest looks at paths, and when. They are an import's if a module comes next.
    looks: Vec<(u64, SyncIo)>,
    /// The paths at which imports have looked.
    folders: BTreeSet<String>,
}

impl Caller {
    pub fn note(&mut self, io: &SyncIo, has_runner: bool, rules: &Rules) -> Option<Class> {
        let class = self.by_stack(io, false, rules);
        if class != Class::Judged || io.culprit.is_some() {
            return Some(class);
        }
        let names_module = path_of(io).is_some_and(tooling::is_nodes_file);
        self.has_loaded |= names_module;
        (!has_runner && !self.may_be_loading(io, names_module, rules)).then_some(class)
    }

    /// CPython's calls never have a stack, so an import is known by its paths. Gives the calls whose
    /// class is now known.
    pub fn note_pythons(&mut self, io: &SyncIo, at: u64, rules: &Rules) -> Vec<Classed> {
        let is_import = path_of(io)
            .is_some_and(|path| tooling::is_pythons_file(path) || self.folders.contains(path));
        let class = Some(self.by_stack(io, is_import, rules))
            .filter(|&it| it != Class::Judged || !self.may_be_loading(io, false, rules));
        let is_look = class == Some(Class::Judged)
            && syscall_of(io).is_some_and(|name| name.contains("stat"))
            && self.looks.len() < MOST_FOLDERS;
        if is_look {
            self.looks.push((at, io.clone()));
            return Vec::new();
        }
        let mut classed = Vec::new();
        for (looked_at, look) in std::mem::take(&mut self.looks) {
            let is_search =
                is_import && class == Some(LOADING) && at.abs_diff(looked_at) < SEARCH_NS;
            if is_search && self.folders.len() < MOST_FOLDERS {
                self.folders.extend(path_of(&look).map(String::from));
            }
            classed.push((look, Some(if is_search { LOADING } else { Class::Judged })));
        }
        classed.push((io.clone(), class));
        classed
    }

    /// The looks that no module followed.
    pub fn rest(&mut self) -> Vec<Classed> {
        self.looks.drain(..).map(|(_, look)| (look, Some(Class::Judged))).collect()
    }

    fn by_stack(&mut self, io: &SyncIo, is_import: bool, rules: &Rules) -> Class {
        let stack = io.stack.as_deref().unwrap_or_default();
        let is_loading = is_import || tooling::is_runtimes_file(stack, path_of(io));
        let setting = Setting { is_startup: io.startup, ..Setting::default() };
        let class = match classify(stack, setting, rules) {
            Class::Judged if is_loading && !rules.includes(Included::Loading) => LOADING,
            class => class,
        };
        self.has_loaded |= class == LOADING;
        class
    }

    /// A call on an fd follows the one that opened it, and a path is resolved one folder at a time.
    fn may_be_loading(&self, io: &SyncIo, names_module: bool, rules: &Rules) -> bool {
        let names_no_file = io.detail.as_ref().is_some_and(|it| it.fd.is_some())
            || syscall_of(io) == Some("readlink");
        !rules.includes(Included::Loading) && (names_module || (self.has_loaded && names_no_file))
    }
}

fn path_of(io: &SyncIo) -> Option<&str> {
    io.detail.as_ref()?.path.as_deref()
}

fn syscall_of(io: &SyncIo) -> Option<&str> {
    io.detail.as_ref()?.syscall.as_deref()
}
