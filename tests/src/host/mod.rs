//! The machine around a test: cgroups, namespaces, competition for its CPUs, and its pauses.

pub mod cgroup;
pub mod contention;
pub mod footprint;
pub mod namespace;
pub mod pauses;
