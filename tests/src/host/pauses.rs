//! A virtual machine stands still now and then, which is a stall to any program that is being traced.
//! A real-time thread on each CPU measures that, as no other thread can keep it waiting.

use std::any::Any;
use std::fs;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::MS;

const PERIOD: Duration = Duration::from_millis(3);
/// A thread that wakes this late has met a pause.
const LEAST_PAUSE: Duration = Duration::from_millis(5);
/// Above that of `SharedCore::monopolise`, whose spin is no pause of the machine.
const PRIORITY: i32 = 2;
const MOST_TRIES: usize = 3;
/// Pauses come in runs, while a neighbour on the host is busy. A run is over after this long without
/// one, and is waited out for at most `LONGEST_RUN`.
const CALM: Duration = Duration::from_secs(2);
const LONGEST_RUN: Duration = Duration::from_secs(40);

/// The time for which the hypervisor has kept any CPU from this machine, by the kernel's count.
pub fn stolen_ns() -> i64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks: i64 = stat.split_whitespace().nth(8).unwrap().parse().unwrap();
    ticks * 1000 * MS / rustix::param::clock_ticks_per_second() as i64
}

/// Runs a scenario. If it fails and the machine paused meanwhile, says so and runs it again.
pub fn again_if_paused(mut scenario: impl FnMut()) {
    for tries in 1.. {
        let (outcome, pause) = watching(|| catch_unwind(AssertUnwindSafe(&mut scenario)));
        let Err(panic) = outcome else { return };
        if pause < LEAST_PAUSE || tries == MOST_TRIES {
            eprintln!("try {tries} failed, and the machine's longest pause was {pause:.1?}");
            resume_unwind(panic);
        }
        let test = thread::current().name().unwrap_or_default().to_owned();
        let why = panic_text(&*panic);
        let notice =
            format!("retry: {test} failed while the machine paused for {pause:.1?}: {why:.300}\n");
        // Written directly, as the test runner hides what a passing test prints.
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
        let end = Instant::now() + LONGEST_RUN;
        while watching(|| thread::sleep(CALM)).1 >= LEAST_PAUSE && Instant::now() < end {}
    }
}

/// A caught panic's message, on one line.
pub fn panic_text(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default().replace('\n', " ")
}

/// The result of `work`, which must not panic, and the longest pause of any CPU while it ran.
fn watching<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let (is_done, cpus) = (&AtomicBool::new(false), sched_getaffinity(None).unwrap());
    thread::scope(|scope| {
        let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| cpus.is_set(cpu));
        let watchers: Vec<_> = cpus.map(|cpu| scope.spawn(move || watch(cpu, is_done))).collect();
        let result = work();
        is_done.store(true, Relaxed);
        (result, watchers.into_iter().map(|it| it.join().unwrap()).max().unwrap_or_default())
    })
}

fn watch(cpu: usize, is_done: &AtomicBool) -> Duration {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).unwrap();
    // SAFETY: it reads the one struct that it is given.
    let refused = unsafe {
        libc::sched_setscheduler(
            0,
            libc::SCHED_FIFO,
            &libc::sched_param { sched_priority: PRIORITY },
        )
    };
    assert_eq!(
        refused,
        0,
        "measuring pauses needs root and real-time scheduling: {}",
        std::io::Error::last_os_error()
    );
    let (mut longest, mut last) = (Duration::ZERO, Instant::now());
    while !is_done.load(Relaxed) {
        thread::sleep(PERIOD);
        let slept = std::mem::replace(&mut last, Instant::now()).elapsed();
        longest = longest.max(slept.saturating_sub(PERIOD));
    }
    longest
}
