//! The threads that all readers share. A few work at a time. One that has been at its task for long
//! no longer counts among those, so another takes its place.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{getpriority_process, setpriority_process};

use crate::locked;

const NAME: &str = "reader";
const WORKING: usize = 3;
const LONG: Duration = Duration::from_millis(10);
/// Nothing can end a thread that waits for a hung mount, so these may all be stuck.
const MOST: usize = 512;
/// The allocator keeps freed memory for each thread.
const MOST_IDLE: usize = 2;

type Task = Box<dyn FnOnce() + Send>;

struct Threads {
    tasks: VecDeque<Task>,
    /// When each thread that has a task began it.
    busy: Vec<Instant>,
    idle: usize,
}

static THREADS: Mutex<Threads> =
    Mutex::new(Threads { tasks: VecDeque::new(), busy: Vec::new(), idle: 0 });
static HAS_TASK: Condvar = Condvar::new();

/// `task` must not panic.
pub fn run(task: impl FnOnce() + Send + 'static) {
    let mut threads = locked(&THREADS);
    threads.tasks.push_back(Box::new(task));
    threads.keep_one_idle();
    drop(threads);
    HAS_TASK.notify_one();
}

/// Whether the calling thread reads for a process. A panic there leaves the program running.
pub fn is_reader_thread() -> bool {
    thread::current().name() == Some(NAME)
}

impl Threads {
    fn keep_one_idle(&mut self) {
        if self.idle == 0 && self.busy.len() < MOST {
            // A thread does not inherit the priority that `check` gives the tracer.
            let nice = getpriority_process(None).unwrap_or(0);
            let start = move || {
                let _ = setpriority_process(None, nice);
                serve();
            };
            self.idle += usize::from(thread::Builder::new().name(NAME.into()).spawn(start).is_ok());
        }
    }

    fn next_task(&mut self) -> Option<Task> {
        let working = self.busy.iter().filter(|began| began.elapsed() < LONG).count();
        (working < WORKING).then(|| self.tasks.pop_front())?
    }
}

fn serve() {
    let mut threads = locked(&THREADS);
    loop {
        if let Some(task) = threads.next_task() {
            let began = Instant::now();
            threads.busy.push(began);
            threads.idle -= 1;
            if !threads.tasks.is_empty() {
                threads.keep_one_idle();
                HAS_TASK.notify_one();
            }
            drop(threads);
            task();
            threads = locked(&THREADS);
            let own = threads.busy.iter().position(|&it| it == began);
            own.map(|own| threads.busy.swap_remove(own));
            threads.idle += 1;
            continue;
        }
        if !threads.tasks.is_empty() {
            threads =
                HAS_TASK.wait_timeout(threads, LONG).unwrap_or_else(PoisonError::into_inner).0;
        } else if threads.idle > MOST_IDLE {
            threads.idle -= 1;
            return;
        } else {
            threads = HAS_TASK.wait(threads).unwrap_or_else(PoisonError::into_inner);
        }
    }
}
