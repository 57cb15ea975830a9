//! Examines the host and a process for what can be traced. Each finding that is not `ok` says how
//! to get the rest.

mod host;
mod target;

use serde::Serialize;

use crate::failure::Failure;
use crate::process::Handle;
use crate::record::Pid;

#[derive(Serialize)]
pub struct Examination {
    can_trace: bool,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Ok,
    /// Tracing works, but sees less.
    Limited,
    Failed,
}

/// Fails only if `pid` is bad input.
pub fn examine(pid: Option<Pid>) -> Result<Examination, Failure> {
    let of_target = match pid.map(Handle::open) {
        None => Vec::new(),
        Some(Ok(handle)) => target::checks(handle.pid()),
        Some(Err(Failure::Trace(reason))) => vec![Check::failed("process", reason)],
        Some(Err(usage)) => return Err(usage),
    };
    let mut checks = host::checks();
    checks.extend(of_target);
    Ok(Examination { can_trace: !checks.iter().any(Check::has_failed), checks })
}

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Status::Ok, detail: detail.into() }
    }

    fn limited(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Status::Limited, detail: detail.into() }
    }

    fn failed(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Status::Failed, detail: detail.into() }
    }

    fn required(name: &'static str, outcome: Result<(), Failure>, if_met: &str) -> Self {
        match outcome {
            Ok(()) => Self::ok(name, if_met),
            Err(failure) => Self::failed(name, failure.to_string()),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }
}
