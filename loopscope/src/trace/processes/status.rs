//! What cannot be seen in a process and why, and the `process` Record that says so.

use std::io;

use crate::probe::host;
use crate::process::launch::open_files;
use crate::reader::Health;
use crate::record::{self, Body, Identity, Limit, LimitKind};
use crate::trace::journal::Journal;

const SILENT: &str = "Stacks, phases and thread pool figures may have gaps: its memory or its \
                      binaries did not answer in time, as on a hung mount.";
const FAULTED: &str = "Stacks, phases and thread pool figures may have gaps: reading this process \
                       ran into a fault in loopscope; please report it.";

#[derive(Default)]
pub struct Status {
    pub name: String,
    pub identity: Option<Identity>,
    limits: Vec<Limit>,
    /// That of its reader, when last seen.
    health: Health,
    /// The last Record that was written.
    announced: Option<record::Process>,
}

impl Status {
    pub fn limit(&mut self, kind: LimitKind, sentence: impl Into<String>) {
        let limit = kind.because(sentence);
        if !self.limits.contains(&limit) {
            self.limits.push(limit);
        }
    }

    pub fn keep_limits(&mut self, is_kept: impl Fn(LimitKind) -> bool) {
        self.limits.retain(|limit| is_kept(limit.kind));
    }

    pub fn has_limit(&self, is_such: impl Fn(LimitKind) -> bool) -> bool {
        self.limits.iter().any(|limit| is_such(limit.kind))
    }

    /// Says why its program could not be read.
    pub fn note_unreadable(&mut self, error: &io::Error) {
        if !is_ending(error) {
            self.limit(LimitKind::Unreadable, why_unreadable(error));
        }
    }

    /// Returns whether it has changed.
    pub fn note_health(&mut self, health: Health) -> bool {
        match health {
            Health::Answering => {}
            Health::Stuck => self.limit(LimitKind::Unresponsive, SILENT),
            Health::Faulted => self.limit(LimitKind::Unreadable, FAULTED),
        }
        std::mem::replace(&mut self.health, health) != health
    }

    pub fn is_announced(&self) -> bool {
        self.announced.is_some()
    }

    /// Adds its own fields to a Record, and writes that if it says anything new.
    pub fn announce(&mut self, mut record: record::Process, journal: &mut Journal, at: u64) {
        record.limits.0.splice(..0, self.limits.iter().cloned());
        (record.name, record.identity) = (self.name.clone(), self.identity.clone());
        if self.announced.as_ref() != Some(&record) {
            journal.write(at, Body::Process(record.clone()));
            self.announced = Some(record);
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
