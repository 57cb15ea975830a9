//! Ways to keep a workload from the CPU or from memory: a quota, and neighbours.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, process, thread};

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::clock::PATIENCE;

/// A cgroup of the test's own with a quota. Dropping it frees its process and removes it.
pub struct Quota {
    folder: PathBuf,
    pid: u32,
}

impl Quota {
    /// Gives the process this much of every 100 ms.
    pub fn impose(pid: u32, quota: Duration) -> Self {
        let (v1, micros) = (Path::new("/sys/fs/cgroup/cpu"), quota.as_micros());
        let (root, file, setting) = if v1.join("cpu.cfs_quota_us").exists() {
            (v1, "cpu.cfs_quota_us", micros.to_string())
        } else {
            (Path::new("/sys/fs/cgroup"), "cpu.max", format!("{micros} 100000"))
        };
        Self::under(root, pid, file, setting)
    }

    /// Lets the process take this many more bytes.
    pub fn of_memory(pid: u32, bytes: u64) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let (root, file) = match own.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, path)) => (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"),
            None => ("/sys/fs/cgroup".into(), "memory.max"),
        };
        let quota = Self::under(Path::new(&root), pid, file, bytes.to_string());
        // Each version has one of these, if the machine can swap.
        for no_swap in ["memory.swappiness", "memory.swap.max"] {
            let _ = fs::write(quota.folder.join(no_swap), "0");
        }
        quota
    }

    fn under(root: &Path, pid: u32, file: &str, setting: String) -> Self {
        let folder = root.join(format!("loopscope-test-{}", process::id()));
        fs::create_dir(&folder).expect("the tests need a writable cgroup file system");
        let quota = Self { folder, pid };
        fs::write(quota.folder.join(file), setting)
            .expect("the tests need the cpu and memory controllers");
        fs::write(quota.folder.join("cgroup.procs"), pid.to_string()).unwrap();
        quota
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let _ = fs::write(self.folder.with_file_name("cgroup.procs"), self.pid.to_string());
        if let Err(error) = fs::remove_dir(&self.folder) {
            eprintln!("cannot remove {}: {error}", self.folder.display());
        }
    }
}

/// Does `work` while two threads spin for each CPU.
pub fn beside_hogs<T>(work: impl FnOnce() -> T) -> T {
    let (is_done, end) = (AtomicBool::new(false), Instant::now() + PATIENCE);
    thread::scope(|scope| {
        for _ in 0..2 * sched_getaffinity(None).unwrap().count() {
            scope.spawn(|| {
                while !is_done.load(Relaxed) && Instant::now() < end {
                    std::hint::spin_loop()
                }
            });
        }
        let result = work();
        is_done.store(true, Relaxed);
        result
    })
}

/// A core to which a workload's thread is pinned.
pub struct SharedCore(CpuSet);

impl SharedCore {
    pub fn with(tid: u32) -> Self {
        let allowed = sched_getaffinity(None).unwrap();
        let mut core = CpuSet::new();
        core.set((0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap());
        sched_setaffinity(Pid::from_raw(tid as i32), &core).unwrap();
        Self(core)
    }

    /// Spins on the core for a time, as an ordinary thread.
    pub fn compete(&self, time: Duration) {
        self.spin(libc::SCHED_OTHER, 0, time);
    }

    /// Spins on the core for a time, as a real-time thread, so that no ordinary one gets a turn.
    pub fn monopolise(&self, time: Duration) {
        self.spin(libc::SCHED_FIFO, 1, time);
    }

    fn spin(&self, policy: i32, sched_priority: i32, time: Duration) {
        let neighbour = || {
            sched_setaffinity(None, &self.0).unwrap();
            let priority = libc::sched_param { sched_priority };
            // SAFETY: the call only reads `priority`, which outlives it.
            let status = unsafe { libc::sched_setscheduler(0, policy, &priority) };
            assert_eq!(status, 0, "cannot set the policy: {}", io::Error::last_os_error());
            let end = Instant::now() + time;
            while Instant::now() < end {}
        };
        thread::scope(|scope| scope.spawn(neighbour).join().unwrap());
    }
}
