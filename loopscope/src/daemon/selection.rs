//! Which processes are wanted. A process must match one value of each kind that is given.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::cgroups::{Membership, View};
use crate::process::identity::describe::file_name;
use crate::process::procfs::discovery::has_loop;
use crate::process::procfs::{self, status};
use crate::record::{Pid, Runtime};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// The kernel cuts a process's name there.
const COMM_BYTES: usize = 15;
/// So many programs' names are offered in place of one that matches nothing.
const MOST_NAMES: usize = 10;
/// So many processes are searched for a loop, as tracing waits meanwhile.
const MOST_SEARCHED: usize = 128;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    cgroup: Vec<Cgroup>,
    comm: Vec<String>,
    runtime: Vec<Runtime>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cgroup {
    /// As it was given.
    text: String,
    /// With cgroup v1, as the folders under the root name them; `unified` is that of v2.
    hierarchy: Option<String>,
    path: String,
}

/// What selectors ask of a process.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    cgroups: Vec<Membership>,
    comm: String,
    executable: String,
    /// `None` until its binaries have been read.
    pub runtime: Option<Runtime>,
}

pub fn runtime(text: &str) -> Result<Runtime, String> {
    let known =
        Runtime::KNOWN.iter().copied().find(|it| it.to_string().eq_ignore_ascii_case(text.trim()));
    known.ok_or_else(|| {
        format!(
            "{text:?} is not a runtime; use node, bun, deno, python, nginx, redis, jvm or native"
        )
    })
}

impl Cgroup {
    pub fn parse(text: &str) -> Result<Self, String> {
        let has_hierarchies = !Path::new(CGROUP_ROOT).join("cgroup.controllers").exists();
        Self::parse_for(text, has_hierarchies)
    }

    fn parse_for(text: &str, has_hierarchies: bool) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() {
            return Err("the cgroup is empty; give a path such as /system.slice".into());
        }
        let below = Path::new(text).strip_prefix(CGROUP_ROOT).ok().and_then(Path::to_str);
        let mut parts = below.unwrap_or(text).split('/').filter(|part| !part.is_empty());
        let hierarchy = (below.is_some() && has_hierarchies).then(|| parts.next()).flatten();
        let path = parts.flat_map(|part| ["/", part]).collect();
        Ok(Self { text: text.into(), hierarchy: hierarchy.map(Into::into), path })
    }

    fn holds(&self, facts: &Facts) -> bool {
        facts.cgroups.iter().any(|Membership { controllers, path }| {
            let controllers = match controllers.as_str() {
                "" => "unified",
                named => named.trim_start_matches("name="),
            };
            let is_hierarchy = |wanted: &str| {
                controllers.split(',').any(|it| wanted.split(',').any(|name| name == it))
            };
            let is_below = |rest: &str| rest.is_empty() || rest.starts_with('/');
            self.hierarchy.as_deref().is_none_or(is_hierarchy)
                && path.strip_prefix(&self.path).is_some_and(is_below)
        })
    }
}

impl Facts {
    fn is_named(&self, name: &str) -> bool {
        self.comm.as_bytes() == &name.as_bytes()[..name.len().min(COMM_BYTES)]
            || self.executable == name
    }
}

impl Selection {
    pub fn new(cgroup: Vec<Cgroup>, comm: Vec<String>, runtime: Vec<Runtime>) -> Self {
        Self { cgroup, comm, runtime }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_cgroups(&self) -> bool {
        !self.cgroup.is_empty()
    }

    pub fn needs_runtime(&self) -> bool {
        !self.runtime.is_empty()
    }

    /// `None` if the process is gone or cannot match. Of one in another cgroup nothing more is read.
    pub fn look_at(&self, pid: Pid, view: &View) -> Option<Facts> {
        let mut facts = Facts { cgroups: view.of(pid)?, ..Facts::default() };
        any_or_none(&self.cgroup, |it| it.holds(&facts)).then_some(())?;
        facts.comm = procfs::text(pid, "comm")?.trim_end_matches('\n').into();
        facts.executable = file_name(&procfs::executable(pid)).into();
        any_or_none(&self.comm, |name| facts.is_named(name)).then_some(facts)
    }

    pub fn matches(&self, facts: &Facts) -> bool {
        any_or_none(&self.cgroup, |it| it.holds(facts))
            && any_or_none(&self.comm, |name| facts.is_named(name))
            && any_or_none(&self.runtime, |&runtime| facts.runtime == Some(runtime))
    }

    /// The selectors that none of `selected` matches, as flags; with the name, for a `--comm`.
    pub fn unmatched<'a>(
        &self,
        selected: impl Iterator<Item = &'a Facts> + Clone,
    ) -> Vec<(String, Option<&str>)> {
        let lacks = |matches: &dyn Fn(&Facts) -> bool| !selected.clone().any(matches);
        let cgroups = self.cgroup.iter().filter(|it| lacks(&|facts| it.holds(facts)));
        let names = self.comm.iter().filter(|name| lacks(&|facts| facts.is_named(name)));
        let runtimes = self.runtime.iter().filter(|&&it| lacks(&|facts| facts.runtime == Some(it)));
        (cgroups.map(|it| (format!("--cgroup {}", it.text), None)))
            .chain(names.map(|name| (format!("--comm {name}"), Some(name.as_str()))))
            .chain(runtimes.map(|runtime| (format!("--runtime {runtime}"), None)))
            .chain((self.is_empty() && lacks(&|_| true)).then(|| ("--all".into(), None)))
            .collect()
    }

    /// Why no selected process has this name, from the processes in the selected cgroups.
    pub fn explain_miss(&self, name: &str, view: &View) -> String {
        let of_any_name = Self { cgroup: self.cgroup.clone(), ..Self::default() };
        let look = |pid| Some((pid, of_any_name.look_at(pid, view)?));
        let others = status::all_pids().filter(|pid| pid.0 != std::process::id());
        let (named, others): (Vec<_>, Vec<_>) =
            others.filter_map(look).partition(|(_, facts)| facts.is_named(name));
        if let Some((pid, _)) = named.iter().take(MOST_SEARCHED).find(|(pid, _)| has_loop(*pid)) {
            let why =
                if self.needs_runtime() { "another runtime" } else { "has only now made its loop" };
            return format!("process {pid} has that name, but {why}");
        } else if let Some((pid, _)) = named.first() {
            return format!(
                "process {pid} has that name, but no event loop; name the child that has one"
            );
        }
        // Of many processes with one name, one stands for all.
        let by_name: BTreeMap<_, _> =
            others.into_iter().map(|(pid, it)| ([it.comm, it.executable], pid)).collect();
        let programs = by_name.into_iter().filter(|([_, executable], _)| !executable.is_empty());
        let with_loops = programs.take(MOST_SEARCHED).filter(|(_, pid)| has_loop(*pid));
        let names: BTreeSet<_> = with_loops.take(MOST_NAMES).flat_map(|(names, _)| names).collect();
        let names = Vec::from_iter(names.iter().map(|it| format!("{it:?}")));
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        let place = if self.has_cgroups() { " in the selected cgroups" } else { "" };
        format!(
            "it is compared with a process's name in the kernel and with its executable's, and not with \
             a script or an argument. The names of those with a loop{place}: {names}"
        )
    }
}

fn any_or_none<T>(values: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_holds_what_is_below_it_however_it_is_written() {
        let (v1, v2) = ("4:cpu,cpuacct:/shop/web\n1:name=systemd:/other\n0::/", "0::/shop/web");
        for (given, cgroups, expected) in [
            ("/shop", v2, true),
            ("shop/web/", v2, true),
            ("/sys/fs/cgroup/shop", v2, true),
            ("/sys/fs/cgroup", v2, true),
            ("/shop", "0::/../../shop/web", false),
            ("/", "0::/../../shop/web", true),
            ("/shop", "0::/shopping", false),
            ("/web", v2, false),
            ("/shop", v1, true),
            ("/sys/fs/cgroup/cpu/shop", v1, true),
            ("/sys/fs/cgroup/systemd/other", v1, true),
            ("/sys/fs/cgroup/unified/shop", v1, false),
        ] {
            let facts = Facts { cgroups: View::default().memberships(cgroups), ..Facts::default() };
            let cgroup = Cgroup::parse_for(given, cgroups == v1).unwrap();
            assert_eq!(cgroup.holds(&facts), expected, "{given} {cgroups}");
        }
    }

    #[test]
    fn kinds_narrow_each_other_and_values_widen() {
        let comm = vec!["node".into(), "a-name-that-is-cut-short".into()];
        let selection = Selection::new(Vec::new(), comm, vec![Runtime::Node]);
        let facts = |comm: &str, executable: &str, runtime| Facts {
            comm: comm.into(),
            executable: executable.into(),
            runtime: Some(runtime),
            ..Facts::default()
        };
        let node = facts("MainThread", "node", Runtime::Node);
        assert!(selection.matches(&node));
        assert!(selection.matches(&facts("a-name-that-is-", "x", Runtime::Node)));
        assert!(!selection.matches(&facts("node", "node", Runtime::Native)));
        let [(flag, _)] = &selection.unmatched([&node].into_iter())[..] else { panic!() };
        assert_eq!(flag, "--comm a-name-that-is-cut-short");
    }
}
