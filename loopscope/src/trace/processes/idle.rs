//! Looks at a process's connections and Python's pools as intervals end, for requests that get no answer.

use super::target::Target;
use crate::analysis::idle::waiting::{OVERDUE_NS, Watch};
use crate::analysis::idle::{full_pool, stack_groups};
use crate::process::procfs::threads::age;
use crate::reader::{IdleLook, IdleQuery, Request, thread_cpu_time};
use crate::record::{Body, LimitKind, Threadpool, Waiting, Work};
use crate::runtime::LoopSign;
use crate::stack::survey::Served;
use crate::trace::loops::Rows;
use crate::trace::tracer::Context;

/// A loop that is busier has no time, which explains any wait.
const MOST_UTILIZATION: f64 = 0.9;
/// Just under a second, so that it passes with each interval of that length.
const GAP_NS: u64 = 900_000_000;
/// Looks take no more than one part in so many of a core, over this long.
const REST: u64 = 250;
const REST_WINDOW_NS: u64 = 30_000_000_000;
const MOST_THREAD_GROUPS: usize = 8;
const NO_SOCKETS: &str = "Unanswered requests are not looked for: this kernel keeps the times of its \
                          sockets in an unknown way.";

#[derive(Default)]
pub struct IdleWatch {
    watch: Option<Watch>,
    request: Request<IdleLook>,
    looked_at: u64,
    rests_until: u64,
    /// Of its loops, as of the last look.
    cpu_ns: u64,
    has_time: bool,
    has_open_requests: bool,
    /// The last Records, while what they say goes on.
    waiting: Option<Waiting>,
    pool: Option<Threadpool>,
    /// When a pool was last found full, unless a look since has found none.
    pool_full_at: Option<u64>,
}

impl IdleWatch {
    pub fn awaits_answer(&self) -> bool {
        self.request.is_open()
    }

    pub fn look_if_due(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        rows: &Rows,
        threads: usize,
    ) -> Option<()> {
        let (now, is_on) = (cx.now(), self.waiting.is_some() || self.pool_full_at.is_some());
        let is_seldom = cx.settings.policy.is_open_ended && !is_on;
        let due = self.looked_at + if is_seldom { OVERDUE_NS - GAP_NS / 9 } else { GAP_NS };
        (now >= due.max(self.rests_until) && !self.request.is_open()).then_some(())?;
        let facts =
            target.facts().filter(|it| !it.waits_only_if_asked && target.handle.is_some())?;
        let loops = || rows.loops().filter(|it| it.is_shown());
        let cpu_ns = loops().map(|it| it.row().cpu_ns()).reduce(u64::saturating_add)?;
        let has_pools = facts.loop_sign == LoopSign::Frames && threads > 1;
        let has_run = std::mem::replace(&mut self.cpu_ns, cpu_ns) != cpu_ns || self.watch.is_none();
        (has_run || self.has_open_requests || is_on).then_some(())?;
        // Node's workers compute, and seldom serve.
        let serving = if facts.loop_sign == LoopSign::Marked { 1 } else { usize::MAX };
        self.has_time = loops().take(serving).all(|it| it.row().utilization() < MOST_UTILIZATION);

        let (began, tid) = (thread_cpu_time(), loops().next()?.row().of()?.tid);
        self.looked_at = now;
        let Some(connections) = cx.readers.kernel.connections(tid) else {
            if !cx.readers.kernel.reads_connections() {
                target.state_limit(cx, LimitKind::NoSockets, NO_SOCKETS, now);
            }
            return None;
        };
        let started = || now.saturating_sub(age(target.pid).map_or(now, |it| it.as_nanos() as u64));
        let watch = self.watch.get_or_insert_with(|| Watch::since(started()));
        watch.observe(now, connections);
        let fds = if self.has_time { watch.questions() } else { Vec::new() };
        self.rest(now, thread_cpu_time().saturating_sub(began).as_nanos() as u64);
        if has_pools || (facts.has_scripts && !fds.is_empty()) {
            let uv_loops = loops().map(|it| cx.backend.loops().wait(it.slot()).uv_loop);
            self.request = target.reader.idle_look(IdleQuery {
                uv_loops: uv_loops.filter(|&it| it != 0).collect(),
                wants_threads: !fds.is_empty() || self.waiting.is_some(),
                fds,
                detail: cx.settings.requests,
            });
        } else {
            let served = facts.has_scripts.then(Served::default);
            self.conclude(cx, target, IdleLook { served, ..IdleLook::default() });
        }
        Some(())
    }

    fn rest(&mut self, now: u64, spent_ns: u64) {
        self.rests_until =
            self.rests_until.max(now.saturating_sub(REST_WINDOW_NS)) + spent_ns * REST;
    }

    pub fn take_answer(&mut self, cx: &mut Context, target: &Target) {
        if let Some(Ok(look)) = self.request.take_answer() {
            self.rest(cx.now(), look.cpu.as_nanos() as u64);
            self.conclude(cx, target, look);
        }
    }

    fn conclude(&mut self, cx: &mut Context, target: &Target, look: IdleLook) -> Option<()> {
        let (at, pid) = (self.looked_at, target.pid);
        self.write_pool(cx, look.pool.map(|it| full_pool(pid, it)));
        let watch = self.watch.as_mut()?;
        let mut found = None;
        if self.has_time {
            watch.learn(look.served.as_ref());
            found = watch.finding(look.pool.is_some());
        } else {
            watch.forget_episode();
        }
        self.has_open_requests = watch.has_open_requests();
        let found = found.map(|waiting| {
            let mut threads = stack_groups(look.threads);
            threads.truncate(MOST_THREAD_GROUPS);
            Waiting { pid, threads, ..waiting }
        });
        let last = std::mem::replace(&mut self.waiting, found.clone());
        let record = found.or(last.map(|it| Waiting { ongoing: false, ..it }))?;
        cx.journal.write(at, Body::Waiting(Box::new(record)));
        Some(())
    }

    /// A pool counts as full from one look to the next if both find it so.
    fn write_pool(&mut self, cx: &mut Context, found: Option<Threadpool>) -> Option<()> {
        let now = self.looked_at;
        let since = std::mem::replace(&mut self.pool_full_at, found.as_ref().map(|_| now))?;
        let last = std::mem::replace(&mut self.pool, found.clone());
        let over = last.map(|it| Threadpool { full: false, work: Work::default(), ..it });
        let record = Threadpool { duration_ns: now - since, ..found.or(over)? };
        cx.journal.write(since, Body::Threadpool(Box::new(record)));
        Some(())
    }
}
