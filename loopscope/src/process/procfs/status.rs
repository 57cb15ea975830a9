//! The fields of `/proc/<pid>/status`. A process chooses its own name, which need not be UTF-8,
//! so the file is not read as a string.

use std::sync::LazyLock;
use std::{env, fs, io};

use crate::record::Pid;

/// Present if the kernel supports shadow stacks.
const CPU_FEATURES: &str = "x86_Thread_features";

pub struct Status(String);

impl Status {
    pub fn read(pid: Pid) -> io::Result<Self> {
        Self::read_from(fs::File::open(format!("/proc/{pid}/status"))?)
    }

    pub fn read_from(mut file: impl io::Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    pub fn numbers(&self, name: &str) -> Vec<u32> {
        let words = self.field(name).unwrap_or_default().split_whitespace();
        words.filter_map(|word| word.parse().ok()).collect()
    }

    pub fn parent(&self) -> Option<Pid> {
        self.number("PPid").map(Pid)
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.numbers(name).first().copied()
    }

    fn has_shadow_stack(&self) -> bool {
        self.field(CPU_FEATURES).is_some_and(|it| it.split_whitespace().any(|name| name == "shstk"))
    }

    /// The pid in the process's own PID namespace, if that is not ours.
    pub fn inner_pid(&self) -> Option<u32> {
        self.numbers("NStgid").into_iter().skip(1).next_back()
    }
}

/// Whether a process has a shadow stack, or its C library may yet turn one on. Most kernels leave
/// that out of step when they carry out a call that has a uprobe on it, and the return then faults.
pub fn may_have_shadow_stack(pid: Pid) -> bool {
    static OURS: LazyLock<Option<bool>> = LazyLock::new(|| {
        Status::read(Pid(std::process::id())).ok()?.field(CPU_FEATURES)?;
        // A command that we start inherits this.
        Some(env::var("GLIBC_TUNABLES").is_ok_and(|it| it.contains("SHSTK")))
    });
    OURS.is_some_and(|is_asked| is_asked || Status::read(pid).is_ok_and(|it| it.has_shadow_stack()))
}

/// The entries of a procfs directory whose names are numbers (pids, tids, fds), in order.
pub fn numbered_entries(directory: &str) -> io::Result<Vec<u32>> {
    let names = fs::read_dir(directory)?.flatten().map(|entry| entry.file_name());
    let mut numbers: Vec<u32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub fn all_pids() -> impl Iterator<Item = Pid> {
    numbered_entries("/proc").unwrap_or_default().into_iter().map(Pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_field() {
        let status = Status("Name:\tPPid:\t9\nPPid:\t4\nPid:\t5\n".into());
        assert_eq!((status.number("PPid"), status.number("Pid")), (Some(4), Some(5)));
    }

    #[test]
    fn a_shadow_stack_counts_if_it_is_on_and_not_if_it_is_only_locked() {
        let has = |on: &str| {
            let text = format!("x86_Thread_features:\t{on}\nx86_Thread_features_locked:\tshstk \n");
            Status(text).has_shadow_stack()
        };
        assert_eq!([has("shstk wrss "), has("")], [true, false]);
    }

    #[test]
    fn the_inner_pid_is_that_of_the_deepest_namespace() {
        assert_eq!(Status("NStgid:\t900\t30\t1\n".into()).inner_pid(), Some(1));
        assert_eq!(Status("NStgid:\t900\n".into()).inner_pid(), None);
    }
}
