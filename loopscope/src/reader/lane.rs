//! Work on one piece of state, done in order by the readers' threads, and answered by message.
//!
//! A read of a process waits for its mmap lock and for the page, and a read of a file for its mount.
//! No signal ends such a wait. So a lane whose work passes the deadline is **stuck**: it refuses all
//! requests at once, until that work returns.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::threads;
use crate::locked;

const DEADLINE: Duration = Duration::from_secs(3);
/// Work that computes gets this many times its CPU time on top, as the CPU may be scarce, but no
/// more than `LONGEST` in all. Nor does a request wait longer than that for its turn.
const CPU_ALLOWANCE: u32 = 5;
const LONGEST: Duration = Duration::from_secs(15);

/// Called when there is an answer to take.
pub type Wake = Arc<dyn Fn() + Send + Sync>;
/// With when it was asked for.
type Job<S> = (Instant, Box<dyn FnOnce(&mut S) + Send>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    #[default]
    Answering,
    Stuck,
    /// Its work panicked, which may have left its state half changed. It answers no more.
    Faulted,
}

/// There will be no answer, as the lane is not answering or had nothing to read.
#[derive(Debug, PartialEq, Eq)]
pub struct Unanswered;

/// An answer that is still to come. The default is no request. Work is skipped once this is dropped.
pub struct Request<T>(Option<(oneshot::Receiver<T>, Arc<Mutex<Health>>)>);

impl<T> Default for Request<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Request<T> {
    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    /// Gives the outcome once, and `None` before and after.
    pub fn take_answer(&mut self) -> Option<Result<T, Unanswered>> {
        let (receiver, health) = self.0.as_mut()?;
        let answer = match receiver.try_recv() {
            Err(TryRecvError::Empty) if *locked(health) == Health::Answering => return None,
            answer => answer.map_err(|_| Unanswered),
        };
        self.0 = None;
        Some(answer)
    }
}

pub struct Lane<S>(Arc<Shared<S>>);

struct Shared<S> {
    state: Mutex<S>,
    queue: Mutex<Queue<S>>,
    /// It changes only while `queue` is locked.
    health: Arc<Mutex<Health>>,
    wake: Wake,
}

struct Queue<S> {
    jobs: VecDeque<Job<S>>,
    /// The next is the last.
    spare_time_jobs: Vec<(u64, Job<S>)>,
    /// `None` while there is nothing to do.
    work: Option<Work>,
}

impl<S> Queue<S> {
    fn is_behind(&self) -> bool {
        let spare = self.spare_time_jobs.iter().map(|(_, job)| job);
        let oldest = self.jobs.front().into_iter().chain(spare).map(|(asked_at, _)| asked_at).min();
        oldest.is_some_and(|asked_at| asked_at.elapsed() > LONGEST)
    }

    fn clear(&mut self) {
        (self.jobs, self.spare_time_jobs) = Default::default();
    }
}

/// The job that is being done, or else the wait for a thread.
#[derive(Clone, Copy, PartialEq)]
struct Work {
    began: Instant,
    /// Its thread, and the CPU time that this had used by then.
    thread: Option<(i32, Duration)>,
}

impl Work {
    fn is_overdue(&self) -> bool {
        let used = |(tid, before)| {
            let stat = Process::myself().ok()?.task_from_tid(tid).ok()?.stat().ok()?;
            let ms = (stat.utime + stat.stime) * 1000 / procfs::ticks_per_second();
            Duration::from_millis(ms).checked_sub(before)
        };
        let allowance = || self.thread.and_then(used).unwrap_or_default() * CPU_ALLOWANCE;
        let age = self.began.elapsed();
        age > DEADLINE && age > LONGEST.min(DEADLINE + allowance())
    }
}

impl<S: Send + 'static> Lane<S> {
    pub fn new(state: S, wake: Wake) -> Self {
        let queue = Queue { jobs: VecDeque::new(), spare_time_jobs: Vec::new(), work: None };
        Self(Arc::new(Shared {
            state: state.into(),
            queue: queue.into(),
            health: Arc::default(),
            wake,
        }))
    }

    pub fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut S) -> Option<T> + Send + 'static,
    ) -> Request<T> {
        self.request(work, |queue, job| queue.jobs.push_back(job))
    }

    /// For work that may come faster than it can be done. It is done when there is no other: the lowest
    /// rank first, and of those the newest, as what it reads does not last.
    pub fn ask_in_spare_time<T: Send + 'static>(
        &self,
        rank: u64,
        work: impl FnOnce(&mut S) -> Option<T> + Send + 'static,
    ) -> Request<T> {
        self.request(work, |Queue { spare_time_jobs: jobs, .. }, job| {
            jobs.insert(jobs.partition_point(|(other, _)| *other >= rank), (rank, job));
        })
    }

    /// For work that has no answer.
    pub fn tell(&self, work: impl FnOnce(&mut S) + Send + 'static) {
        self.enqueue(|queue| queue.jobs.push_back((Instant::now(), Box::new(work))));
    }

    pub fn is_idle(&self) -> bool {
        locked(&self.0.queue).work.is_none()
    }

    /// Applies the deadline. Whoever waits for an answer calls this now and then.
    pub fn check(&self) -> Health {
        let work = locked(&self.0.queue).work;
        // This may read procfs, so nothing is locked.
        let overdue = work.filter(Work::is_overdue);
        let (mut queue, mut health) = (locked(&self.0.queue), locked(&self.0.health));
        let is_stuck = queue.is_behind() || (overdue.is_some() && queue.work == overdue);
        if *health == Health::Answering && is_stuck {
            *health = Health::Stuck;
            queue.clear();
        }
        *health
    }

    fn request<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut S) -> Option<T> + Send + 'static,
        push: impl FnOnce(&mut Queue<S>, Job<S>),
    ) -> Request<T> {
        let (sender, receiver) = oneshot::channel();
        let job = move |state: &mut S| {
            if let Some(answer) = (!sender.is_closed()).then(|| work(state)).flatten() {
                // It may no longer be wanted.
                let _ = sender.send(answer);
            }
        };
        self.enqueue(|queue| push(queue, (Instant::now(), Box::new(job))));
        Request(Some((receiver, self.0.health.clone())))
    }

    fn enqueue(&self, push: impl FnOnce(&mut Queue<S>)) {
        let mut queue = locked(&self.0.queue);
        if *locked(&self.0.health) != Health::Answering {
            return;
        }
        push(&mut queue);
        if queue.work.is_none() {
            queue.work = Some(Work { began: Instant::now(), thread: None });
            drop(queue);
            let shared = self.0.clone();
            threads::run(move || shared.work_until_idle());
        }
    }
}

impl<S> Shared<S> {
    fn work_until_idle(&self) {
        let tid = rustix::thread::gettid().as_raw_pid();
        let (mut is_sound, mut has_answered) = (true, false);
        loop {
            let cpu = thread_cpu_time();
            let mut queue = locked(&self.queue);
            *locked(&self.health) = if is_sound { Health::Answering } else { Health::Faulted };
            if !is_sound {
                queue.clear();
            }
            let is_spare_time = queue.jobs.is_empty();
            let job = queue.jobs.pop_front().or_else(|| Some(queue.spare_time_jobs.pop()?.1));
            queue.work =
                job.is_some().then(|| Work { began: Instant::now(), thread: Some((tid, cpu)) });
            drop(queue);
            if std::mem::replace(&mut has_answered, !is_spare_time) || job.is_none() {
                (self.wake)();
            }
            let Some((_, job)) = job else { return };
            is_sound = catch_unwind(AssertUnwindSafe(|| job(&mut locked(&self.state)))).is_ok();
        }
    }
}

/// For a command that has nothing else to do: runs the pieces of work side by side, and waits for
/// each until its deadline.
pub fn wait_for_all<T: Send + 'static>(
    work: impl IntoIterator<Item = impl FnOnce() -> T + Send + 'static>,
) -> Vec<Result<T, Unanswered>> {
    let caller = std::thread::current();
    let wake: Wake = Arc::new(move || caller.unpark());
    let lanes = work.into_iter().map(|work| (work, Lane::new((), wake.clone())));
    let started: Vec<_> = lanes.map(|(work, lane)| (lane.ask(|()| Some(work())), lane)).collect();
    let wait = |(mut request, lane): (Request<T>, Lane<_>)| loop {
        lane.check();
        match request.take_answer() {
            Some(answer) => return answer,
            None => std::thread::park_timeout(DEADLINE / 100),
        }
    };
    started.into_iter().map(wait).collect()
}

pub fn wait_for<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Unanswered> {
    wait_for_all([work]).pop().unwrap_or(Err(Unanswered))
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn lane() -> Lane<Vec<u8>> {
        Lane::new(Vec::new(), Arc::new(|| ()))
    }

    fn until<T>(mut find: impl FnMut() -> Option<T>) -> T {
        let began = Instant::now();
        loop {
            match find() {
                Some(found) => return found,
                None => std::thread::sleep(Duration::from_millis(1)),
            }
            assert!(began.elapsed() < 2 * LONGEST);
        }
    }

    fn answer<T>(mut request: Request<T>) -> Result<T, Unanswered> {
        until(|| request.take_answer())
    }

    /// Keeps a thread in the lane's work until the sender is dropped.
    fn hold(lane: &Lane<Vec<u8>>) -> (mpsc::Sender<()>, Request<()>) {
        let ((release, released), (begin, begun)) = (mpsc::channel(), mpsc::channel());
        let request = lane.ask(move |_| begin.send(()).ok().map(|()| _ = released.recv()));
        begun.recv().unwrap();
        (release, request)
    }

    fn age(lane: &Lane<Vec<u8>>, by: Duration) {
        locked(&lane.0.queue).work.as_mut().unwrap().began -= by;
    }

    #[test]
    fn a_stuck_lane_refuses_all_requests_until_its_work_returns() {
        let lane = lane();
        let (release, held) = hold(&lane);
        let mut queued = lane.ask(|_| Some(1));
        assert_eq!((lane.check(), queued.take_answer()), (Health::Answering, None));
        age(&lane, DEADLINE + DEADLINE / 10);
        assert_eq!(lane.check(), Health::Stuck);
        assert_eq!((answer(held), answer(queued)), (Err(Unanswered), Err(Unanswered)));
        assert_eq!(lane.ask(|_| Some(2)).take_answer(), Some(Err(Unanswered)));
        drop(release);
        until(|| (lane.check() == Health::Answering).then_some(()));
        assert_eq!(answer(lane.ask(|_| Some(3))), Ok(3));
    }

    #[test]
    fn a_lane_that_is_far_behind_is_given_up_on_though_each_job_is_in_time() {
        let lane = lane();
        let (_held, queued) = (hold(&lane), lane.ask(|_| Some(1)));
        locked(&lane.0.queue).jobs[0].0 -= LONGEST;
        assert_eq!((lane.check(), answer(queued)), (Health::Stuck, Err(Unanswered)));
    }

    #[test]
    fn the_oldest_spare_time_job_counts_whatever_its_rank() {
        let lane = lane();
        let _held = hold(&lane);
        let _queued = [0, 1].map(|rank| lane.ask_in_spare_time(rank, |_| Some(())));
        locked(&lane.0.queue).spare_time_jobs[1].1.0 -= LONGEST;
        assert_eq!(lane.check(), Health::Stuck);
    }

    #[test]
    fn threads_that_are_held_are_replaced() {
        let held: Vec<_> = (0..20).map(|_| hold(&lane())).collect();
        assert_eq!(answer(lane().ask(|_| Some(1))), Ok(1));
        drop(held);
    }

    #[test]
    fn work_that_computes_gets_longer_but_not_without_end() {
        let (lane, (_release, released)) = (lane(), mpsc::channel::<()>());
        let (report, reports) = mpsc::channel();
        lane.tell(move |_| {
            let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
            let enough = cpu() + Duration::from_millis(300);
            while cpu() < enough {}
            report.send(()).unwrap();
            let _ = released.recv();
        });
        reports.recv().unwrap();
        locked(&lane.0.queue).work.as_mut().unwrap().began = Instant::now() - DEADLINE;
        assert_eq!(lane.check(), Health::Answering);
        age(&lane, LONGEST);
        assert_eq!(lane.check(), Health::Stuck);
    }

    #[test]
    fn a_panic_ends_its_own_lane_alone() {
        let (faulty, other) = (lane(), lane());
        assert_eq!(answer(faulty.ask::<u8>(|_| panic!("a fault in a parser"))), Err(Unanswered));
        until(|| (faulty.check() == Health::Faulted).then_some(()));
        assert_eq!(answer(faulty.ask(|_| Some(1))), Err(Unanswered));
        assert_eq!(answer(other.ask(|_| Some(2))), Ok(2));
    }

    #[test]
    fn work_is_done_in_order_and_then_by_rank_in_spare_time_unless_it_is_dropped() {
        let lane = lane();
        let (release, _held) = hold(&lane);
        let note = |number| {
            move |done: &mut Vec<u8>| {
                done.push(number);
                Some(done.clone())
            }
        };
        let _oldest = lane.ask_in_spare_time(0, note(1));
        let last = lane.ask_in_spare_time(1, note(6));
        let _kept = [lane.ask_in_spare_time(0, note(2)), lane.ask(note(3)), lane.ask(note(4))];
        drop((lane.ask(note(5)), release));
        assert_eq!(answer(last), Ok(vec![3, 4, 2, 1, 6]));
    }
}
