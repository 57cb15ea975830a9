//! Lets the tracer and its readers run ahead of the command. Stacks are named from a process's heap, and a
//! test's process may end within a second, so on busy cores they would be read too late.

use rustix::process::{getpriority_process, setpriority_process};

const NICE: i32 = -15;

/// For the calling thread alone: what it starts afterwards has the usual priority. A priority or a
/// policy that the user chose stays, as does the usual one without `CAP_SYS_NICE`.
pub fn raise() {
    // SAFETY: it takes one integer and touches no memory.
    let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) };
    if policy != i64::from(libc::SCHED_OTHER) || getpriority_process(None) != Ok(0) {
        return;
    }
    let (policy, priority) = (libc::SCHED_OTHER | libc::SCHED_RESET_ON_FORK, 0_i32);
    // SAFETY: the kernel's `sched_param` is one integer, which outlives the call.
    if unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority) } == 0 {
        let _ = setpriority_process(None, NICE);
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn what_a_raised_thread_starts_has_the_usual_priority() {
        let nice = || getpriority_process(None).unwrap();
        let both = thread::spawn(move || {
            setpriority_process(None, 0).expect("this needs root");
            raise();
            (nice(), thread::spawn(nice).join().unwrap())
        });
        assert_eq!(both.join().unwrap(), (NICE, 0));
    }
}
