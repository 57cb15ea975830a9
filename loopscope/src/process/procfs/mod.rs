//! What `/proc` says of a process.

pub mod discovery;
pub mod epoll;
pub(super) mod mappings;
pub mod offspring;
pub(super) mod ports;
pub mod status;
pub mod threads;

/// One of a process's files. `None` if the process has ended.
pub fn text(process: impl std::fmt::Display, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(format!("/proc/{process}/{file}")).ok()?).into())
}

/// The path of a process's program, even if that was deleted. Empty if it cannot be read.
pub fn executable(pid: crate::record::Pid) -> String {
    let path = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    path.to_string_lossy().trim_end_matches(" (deleted)").into()
}
