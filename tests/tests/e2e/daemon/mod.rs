//! `loopscope daemon`, always on a cgroup or in a PID namespace of the test's own.

mod cgroup_namespace;
mod deploy;
mod discovery;
mod identity;
mod listen;
mod metrics;
pub mod otlp;
mod prometheus;
mod recorder;
mod seccomp;
mod turns;

use loopscope_tests::{Cgroup, Workload, default_node};

/// `watched.js`, in the cgroup from its start.
fn watched(cgroup: &Cgroup) -> Workload {
    Workload::start(cgroup.around(&default_node().command("watched.js")))
}
