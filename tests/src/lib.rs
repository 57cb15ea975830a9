//! The harness of the end-to-end tests. It treats `loopscope` as a black box: start a [`Workload`],
//! [`Trace`] it, and compare the [`Records`] with what the workload measured about itself.
//!
//! The tests need root, and most must run one at a time: `cargo xtask test` sees to both.
//! `LOOPSCOPE_NODE=name` narrows them to one Node build, and `LOOPSCOPE_LEVEL=light` traces at
//! another level than `full`. Every instant is in nanoseconds on `CLOCK_MONOTONIC`, which the
//! tests and the workloads share.

mod chatter;
mod clock;
mod daemon;
mod host;
mod node;
mod programs;
mod python;
mod records;
mod running;
mod terminal;
mod trace;
mod workload;

pub use chatter::Chatter;
pub use clock::{MS, assert_near, now, wait_until};
pub use daemon::Daemon;
pub use host::cgroup::Cgroup;
pub use host::contention::{Quota, SharedCore, beside_hogs};
pub use host::footprint::{BpfObject, fd_infos, has_breakpoints, verifier_steps};
pub use host::namespace::{Namespace, pids_of};
pub use host::pauses::{again_if_paused, panic_text, stolen_ns};
pub use node::{Node, default_node, for_each_node};
pub use programs::{compile, copy_program, loopscope, npm_modules, program, under, workload_path};
pub use python::{for_each_python, web_packages, web_python};
pub use records::{Fields, Records};
pub use running::{Ended, Running, run};
pub use rustix::process::Signal;
pub use serde_json::Value;
pub use terminal::Terminal;
pub use trace::{Trace, level};
pub use workload::Workload;
