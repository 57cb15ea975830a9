//! Runs what may never return on a thread that can be given up on. A read of a process waits for
//! its mmap lock and for the page, and a read of a file for its mount; no signal ends such a wait.
//!
//! An errand costs two thread switches, and inside one all reads are direct. So a single read is
//! safe by itself, and many reads are cheap as one errand.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use procfs::FromRead;
use procfs::process::Stat;
use rustix::process::{getpriority_process, setpriority_process};

use super::handle::Lifetime;
use crate::record::Pid;

/// How often a caller that waits looks at what the errand is doing.
const GLANCE: Duration = Duration::from_millis(10);
/// Time on a CPU counts for this much less than time asleep, and time waiting for one not at all.
const CPU_DISCOUNT: u32 = 5;
/// A subject is forgiven one part in this many of the time that passes.
const FORGIVEN: u32 = 10;
/// How long a subject is left alone once the errand that was given up on has returned.
const PAUSE: Duration = Duration::from_secs(5);
const LEAST_PATIENCE: Duration = Duration::from_millis(100);
/// With this many threads left behind, all errands are refused.
const MOST_LEFT_BEHIND: usize = 512;

/// What an errand may have to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Process(Pid),
    /// The files of one file system.
    Device(u64),
}

enum Standing {
    /// The time at which all its delays are forgiven.
    Owing(Instant),
    /// An errand is out. If a process ends meanwhile, the next with its pid is not blamed.
    Stuck(Option<Lifetime>),
    PausedUntil(Instant),
    /// Reading this process ended in a panic, and would again.
    Faulted(Lifetime),
}

static PATIENCE_MS: AtomicU64 = AtomicU64::new(3000);
static STANDINGS: Mutex<BTreeMap<Subject, Standing>> = Mutex::new(BTreeMap::new());
static LEFT_BEHIND: AtomicUsize = AtomicUsize::new(0);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

thread_local! {
    static RUNNER: RefCell<Option<Runner>> = const { RefCell::new(None) };
    static IS_RUNNER: Cell<bool> = const { Cell::new(false) };
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
    static REFUSALS: Cell<u64> = const { Cell::new(0) };
}

/// For a command that serves many processes, all of which wait while it waits for one.
pub fn be_impatient() {
    PATIENCE_MS.store(1000, Relaxed);
}

/// The result of `work`, or `None` if it panicked or was given up on, or its subject is.
pub fn run<T: Send + 'static>(
    subject: Subject,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if is_inside() {
        return Some(work());
    }
    let result = (!is_given_up(subject)).then(|| send(subject, work)).flatten();
    REFUSALS.set(REFUSALS.get() + u64::from(result.is_none()));
    result
}

/// The same for a call that can fail.
pub fn run_io<T: Send + 'static>(
    subject: Subject,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    run(subject, work).unwrap_or_else(|| Err(unanswered()))
}

/// The result of `work`, or `None` if it panics. One process's data must not end the trace of all,
/// so a panic only ends the reading of that process.
pub fn contain<T>(subject: Subject, work: impl FnOnce() -> T) -> Option<T> {
    let result = catch(work);
    if let (None, Subject::Process(pid)) = (&result, subject)
        && let Some(process) = Lifetime::of(pid)
    {
        standings().insert(subject, Standing::Faulted(process));
        HAS_GIVEN_UP.store(true, Relaxed);
    }
    result
}

/// The same for work whose failure leaves the rest of the process readable.
pub fn catch<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_contained = IS_CONTAINED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(was_contained);
    result.ok()
}

/// Whether a panic of the calling thread leaves the program running.
pub fn is_contained() -> bool {
    IS_CONTAINED.get()
}

/// Whether the subject is given up on for a panic.
pub fn has_faulted(subject: Subject) -> bool {
    has_given_up() && matches!(standings().get(&subject), Some(Standing::Faulted(it)) if it.lasts())
}

pub fn unanswered() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it does not answer, as on a hung mount")
}

/// Whether the calling thread is running an errand.
pub fn is_inside() -> bool {
    IS_RUNNER.get()
}

/// The result of `work`, and whether each of its errands had one. If not, it must not be kept.
pub fn is_whole<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let before = REFUSALS.get();
    (work(), REFUSALS.get() == before)
}

/// Whether any errand was ever given up on.
pub fn has_given_up() -> bool {
    HAS_GIVEN_UP.load(Relaxed)
}

pub fn is_given_up(subject: Subject) -> bool {
    has_given_up()
        && (LEFT_BEHIND.load(Relaxed) >= MOST_LEFT_BEHIND
            || standings().get(&subject).is_some_and(Standing::is_given_up))
}

impl Standing {
    fn is_given_up(&self) -> bool {
        match self {
            Self::Owing(_) => false,
            Self::Stuck(process) => process.as_ref().is_none_or(Lifetime::lasts),
            Self::Faulted(process) => process.lasts(),
            Self::PausedUntil(end) => Instant::now() < *end,
        }
    }
}

fn send<T: Send + 'static>(
    subject: Subject,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let nice = getpriority_process(None).unwrap_or(0);
    let runner = RUNNER.take().filter(|it| it.nice == nice).or_else(|| Runner::start(nice))?;
    let (answer, answers) = mpsc::sync_channel(1);
    let errand = move || drop(answer.send(contain(subject, work)));
    runner.errands.send(Box::new(errand)).ok()?;
    let mut last_cpu = None;
    loop {
        match answers.recv_timeout(GLANCE) {
            Ok(result) => {
                RUNNER.set(Some(runner));
                return result;
            }
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => {}
        }
        let (is_asleep, cpu) = runner.state().unwrap_or((true, Duration::ZERO));
        let worked = cpu.saturating_sub(last_cpu.replace(cpu).unwrap_or(cpu));
        if !charge(subject, if is_asleep { GLANCE } else { worked / CPU_DISCOUNT }) {
            runner.leave_behind(subject);
            return None;
        }
    }
}

/// Counts a delay against a subject, and tells whether to go on waiting. One hung mount may hold
/// many processes, so each thread that is left behind shortens the wait for the next.
fn charge(subject: Subject, delay: Duration) -> bool {
    let (now, mut standings) = (Instant::now(), standings());
    standings.retain(|_, it| it.is_given_up() || matches!(it, Standing::Owing(end) if *end > now));
    let Standing::Owing(end) = standings.entry(subject).or_insert(Standing::Owing(now)) else {
        return false;
    };
    *end += delay * FORGIVEN;
    let patience = PATIENCE_MS.load(Relaxed) / (1 + LEFT_BEHIND.load(Relaxed) as u64);
    (*end - now) / FORGIVEN < Duration::from_millis(patience).max(LEAST_PATIENCE)
}

fn standings() -> MutexGuard<'static, BTreeMap<Subject, Standing>> {
    STANDINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The thread that runs one caller's errands, at that caller's priority.
struct Runner {
    errands: Sender<Box<dyn FnOnce() + Send>>,
    stat: Option<File>,
    nice: i32,
}

impl Runner {
    fn start(nice: i32) -> Option<Self> {
        let (errands, asked) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let (greet, greeting) = mpsc::sync_channel(1);
        let serve = move || {
            IS_RUNNER.set(true);
            let _ = setpriority_process(None, nice);
            let _ = greet.send(File::open("/proc/thread-self/stat").ok());
            asked.into_iter().for_each(|errand| errand());
        };
        thread::Builder::new().name("errands".into()).spawn(serve).ok()?;
        Some(Self { errands, stat: greeting.recv().ok()?, nice })
    }

    /// Whether it is asleep, and the CPU time that it has used.
    fn state(&self) -> Option<(bool, Duration)> {
        let mut line = [0; 1024];
        let len = self.stat.as_ref()?.read_at(&mut line, 0).ok()?;
        let stat = Stat::from_read(&line[..len]).ok()?;
        let ms = (stat.utime + stat.stime) * 1000 / procfs::ticks_per_second();
        Some((matches!(stat.state, 'D' | 'S'), Duration::from_millis(ms)))
    }

    /// It ends after its errand, and one more that says so.
    fn leave_behind(self, subject: Subject) {
        let process = match subject {
            Subject::Process(pid) => Lifetime::of(pid),
            Subject::Device(_) => None,
        };
        standings().insert(subject, Standing::Stuck(process));
        LEFT_BEHIND.fetch_add(1, Relaxed);
        HAS_GIVEN_UP.store(true, Relaxed);
        let _ = self.errands.send(Box::new(move || {
            LEFT_BEHIND.fetch_sub(1, Relaxed);
            if let Some(standing) = standings().get_mut(&subject)
                && matches!(standing, Standing::Stuck(_))
                && standing.is_given_up()
            {
                *standing = Standing::PausedUntil(Instant::now() + PAUSE);
            }
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::fixtures::Running;

    /// Leaves a subject with little patience, so that a test need not sit through all of it.
    fn nearly_spent(device: u64) -> Subject {
        let subject = Subject::Device(u64::MAX - device);
        charge(subject, Duration::from_millis(PATIENCE_MS.load(Relaxed)) - 3 * GLANCE);
        subject
    }

    #[test]
    fn an_errand_that_hangs_closes_its_subject_and_no_other() {
        let (hung, other) = (nearly_spent(0), Subject::Device(u64::MAX - 1));
        let (hold, held) = mpsc::channel::<()>();
        assert_eq!(is_whole(|| run(hung, move || held.recv())), (None, false));
        assert_eq!(run(hung, || 1), None);
        assert_eq!(is_whole(|| run(other, move || run(other, || 2))), (Some(Some(2)), true));

        drop(hold);
        while matches!(standings()[&hung], Standing::Stuck(_)) {
            thread::sleep(GLANCE);
        }
        assert_eq!(run(hung, || 3), None, "it is left alone for a while");
        standings().insert(hung, Standing::PausedUntil(Instant::now()));
        assert_eq!(run(hung, || 4), Some(4));
    }

    #[test]
    fn a_panic_ends_the_reading_of_its_process_alone_and_until_that_ends() {
        let [faulty, other] = [(); 2]
            .map(|()| Running::start(std::process::Command::new("sh").args(["-c", "read line"])));
        let [subject, other] = [&faulty, &other].map(|it| Subject::Process(it.pid()));
        assert_eq!(run(subject, || -> u8 { panic!("a fault in a parser") }), None);
        assert_eq!((has_faulted(subject), run(subject, || 1)), (true, None));
        assert_eq!((has_faulted(other), run(other, || 2)), (false, Some(2)));
        drop(faulty);
        assert!(!has_faulted(subject) && !is_given_up(subject));
    }

    #[test]
    fn short_delays_add_up() {
        let slow = nearly_spent(2);
        assert!((0..100).any(|_| run(slow, || thread::sleep(4 * GLANCE)).is_none()));
    }

    #[test]
    fn an_errand_that_computes_without_end_is_given_up_on() {
        let (hold, held) = mpsc::channel::<()>();
        let spin = move || while held.try_recv() != Err(mpsc::TryRecvError::Disconnected) {};
        assert_eq!(run(nearly_spent(3), spin), None);
        drop(hold);
    }
}
