//! What cannot be seen in a process and why, and the `process` Record that says so.

use std::io;

use super::{Libuv, Target};
use crate::probe::host;
use crate::process::Handle;
use crate::process::errand::{self, Subject};
use crate::process::launch::open_files;
use crate::record::{self, LimitKind, Limits, Runtime};
use crate::trace::journal::Journal;

const SILENT: &str = "Stacks, phases and thread pool figures may have gaps: its memory or its \
                      binaries did not answer in time, as on a hung mount.";
const FAULTED: &str = "Stacks, phases and thread pool figures may have gaps: reading this process \
                       ran into a fault in loopscope; please report it.";
const NO_SCRIPTS: &str = "Stacks have native frames only: script frames are missing, as only \
                          those of Node can be read.";

impl Target {
    pub fn limit(&mut self, kind: LimitKind, sentence: impl Into<String>) {
        let limit = kind.because(sentence);
        if !self.limits.contains(&limit) {
            self.limits.push(limit);
        }
    }

    pub fn may_hide_stalls(&self) -> bool {
        self.limits.iter().any(|limit| limit.kind.may_hide_stalls())
    }

    /// Says why its program could not be read.
    pub(super) fn limit_for(&mut self, error: &io::Error, is_alive: bool) {
        if error.kind() == io::ErrorKind::TimedOut {
            self.limit_for_silence();
        } else if is_alive && !is_ending(error) {
            self.limit(LimitKind::Unreadable, why_unreadable(error));
        }
    }

    pub(super) fn answers(&self) -> bool {
        !errand::is_given_up(Subject::Process(self.pid))
    }

    fn limit_for_silence(&mut self) {
        match errand::has_faulted(Subject::Process(self.pid)) {
            true => self.limit(LimitKind::Unreadable, FAULTED),
            false => self.limit(LimitKind::Unresponsive, SILENT),
        }
    }

    /// States that the process or one of its mounts was given up on, and starts over once they
    /// answer again. Returns whether a look is due for that.
    pub fn note_silence(&mut self, journal: &mut Journal, now: u64) -> bool {
        let is_silent =
            !self.answers() || self.image.as_ref().is_some_and(|it| it.modules.has_hung_mount());
        match (std::mem::replace(&mut self.is_silent, is_silent), is_silent) {
            (false, true) => {
                self.limit_for_silence();
                if self.announced.is_some() {
                    self.announce(journal, now);
                }
                false
            }
            (true, false) if self.handle.as_ref().is_some_and(Handle::is_alive) => {
                (self.image, self.next_look) = (None, Some(now));
                self.libuv.take_if(|libuv| libuv.uprobes.is_err());
                self.gear.reset();
                true
            }
            _ => false,
        }
    }

    /// Writes a `process` Record, if there is anything new to say.
    pub fn announce(&mut self, journal: &mut Journal, at: u64) {
        let record = self.record();
        if self.announced.as_ref() != Some(&record) {
            journal.write(at, record::Body::Process(record.clone()));
            self.announced = Some(record);
        }
    }

    fn record(&self) -> record::Process {
        let mut limits = self.limits.clone();
        let mut layers = vec!["kernel".to_owned()];
        match &self.libuv {
            // Nothing is known of a program that was not read.
            None if self.image.is_none() || !self.answers() => {}
            None => limits.push(
                LimitKind::NoLibuv
                    .because("No phases: it does not run on libuv, or hides its symbols."),
            ),
            Some(Libuv { uprobes: Err(error), .. }) => limits.push(
                LimitKind::UprobesRefused
                    .because(format!("No phases: it could not be given uprobes ({error}).")),
            ),
            Some(Libuv { layout, .. }) => {
                layers.push("uprobes".into());
                limits.extend(layout.merged.iter().map(|(phase, into)| {
                    let into: Vec<_> = into.iter().map(ToString::to_string).collect();
                    LimitKind::MergedPhase.because(format!(
                        "The {phase} phase cannot be found in this libuv: its time counts as {}.",
                        into.join(" or ")
                    ))
                }));
            }
        }
        if let Some(image) = &self.image {
            layers.push("stacks".into());
            match image.profile.runtime {
                Runtime::Bun | Runtime::Deno => {
                    limits.push(LimitKind::NoScriptFrames.because(NO_SCRIPTS));
                }
                _ => limits.extend(image.reader.limit()),
            }
            limits
                .extend(image.modules.what_is_cut().map(|it| LimitKind::PartialStacks.because(it)));
        }
        let no_pool = self.libuv.as_ref().and_then(|libuv| libuv.pool.as_ref().err());
        limits.extend(no_pool.map(|why| LimitKind::NoPool.because(why)));
        limits.extend(
            self.source_maps.limits().into_iter().map(|it| LimitKind::SourceMaps.because(it)),
        );
        record::Process {
            pid: self.pid,
            name: self.name.clone(),
            runtime: self.runtime(),
            runtime_version: self.image.as_ref().and_then(|image| image.profile.version.clone()),
            layers,
            limits: Limits(limits),
            identity: self.identity.clone(),
        }
    }
}

/// A process that is on its way out has no memory left, though it is still there.
fn is_ending(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}

fn why_unreadable(error: &io::Error) -> String {
    let why = match error.kind() {
        _ if open_files::are_used_up(error) => {
            "loopscope has as many files open as it may; raise the hard limit of `ulimit -n`".into()
        }
        io::ErrorKind::PermissionDenied if !host::can_read_any_process() => {
            "reading another user's process needs CAP_DAC_READ_SEARCH; grant that, or use sudo"
                .into()
        }
        io::ErrorKind::PermissionDenied => {
            "reading it is refused; check that AppArmor or SELinux lets loopscope use ptrace".into()
        }
        _ => format!("its memory cannot be read ({error})"),
    };
    format!("No phases or stacks: {why}.")
}
