//! Reads which threads run loops, where no probe has seen them wait.

use std::collections::BTreeMap;

use loopscope_common::cpu::number;

use super::image::Image;
use super::{Reader, Request, detail};
use crate::process::Memory;
use crate::process::kernel::{Kernel, Task};
use crate::process::procfs::epoll::{own_epoll_fds, watched_by};
use crate::record::{Pid, Tid};
use crate::runtime::hung::{Candidate, Found, Search};
use crate::runtime::{Position, ThreadAt};

/// A thread as it was found, before the probes follow it.
pub struct ThreadStart {
    pub tid: Tid,
    pub task: Task,
    pub position: Position,
    /// The one fd that it polls, and whether that is a connected network socket.
    pub polled: Option<(u32, bool)>,
    /// For the main thread, the first epoll fd that the process keeps for a loop.
    pub epoll_fd: Option<u32>,
}

impl ThreadStart {
    /// All that can be told without the process's memory. `None` if it is gone.
    pub fn of(kernel: &dyn Kernel, tid: Tid) -> Option<Self> {
        let mut task = kernel.task(tid).filter(|task| !task.is_exiting)?;
        if task.resumes_poll(tid) {
            task.registers.call = number::poll as _;
        }
        Some(Self { tid, task, position: Position::default(), polled: None, epoll_fd: None })
    }
}

/// An epoll instance that nothing waits on.
pub struct IdleEpoll {
    /// Its lowest fd.
    pub fd: u32,
    /// The address of a listening socket that it watches.
    pub port: Option<String>,
}

pub struct HungQuery {
    /// The fds that known loops wait on.
    pub served: Vec<u32>,
    /// The threads that have no loop, with their names.
    pub threads: Vec<(Tid, String)>,
    pub has_loop: bool,
}

pub struct Searched {
    /// Those with a port first.
    pub epolls: Vec<IdleEpoll>,
    pub found: Found,
}

impl Reader {
    /// Leaves out those that are gone.
    pub fn thread_starts(&self, tids: Vec<Tid>) -> Request<Vec<ThreadStart>> {
        self.ask(|image, kernel| {
            Some(tids.into_iter().filter_map(|tid| start_of(image, kernel, tid)).collect())
        })
    }

    /// Of a thread whose wait is called at `sp`; with 0, of wherever it is.
    pub fn position(&self, tid: Tid, name: String, sp: u64) -> Request<Position> {
        self.ask(move |image, kernel| {
            let Image { runtime, modules, memory, .. } = image;
            let at =
                Some(sp).filter(|&sp| sp != 0).or_else(|| Some(kernel.task(tid)?.registers.sp));
            // The thread may have started since the map was read.
            if at.is_some_and(|at| modules.mapping_at(at).is_none()) {
                modules.refresh();
            }
            let is_main = tid == modules.pid().main_thread();
            let position = runtime.position(
                modules,
                memory,
                &ThreadAt { is_main, sp: at?, is_waiting: false },
            );
            let library = position.library.or_else(|| runtime.library(modules, memory, &name, sp));
            Some(Position { library, ..position })
        })
    }

    /// Searches for loops that hung before the trace. Such a loop leaves an epoll fd that no thread
    /// waits on.
    pub fn search(&self, query: HungQuery) -> Request<Searched> {
        self.ask_view(move |view| {
            let (kernel, HungQuery { served, threads, has_loop }) = (&*view.kernel, query);
            let epolls = idle_epolls(kernel, view.pid, &served);
            let found = view.image.as_ref().zip(epolls.first()).map(|(image, first)| {
                let candidate =
                    |(tid, name)| Some(Candidate { tid, name, task: kernel.task(tid)? });
                let threads = threads.into_iter().filter_map(candidate).collect();
                let (modules, memory, has_port) =
                    (&image.modules, &image.memory, first.port.is_some());
                image.runtime.hung_threads(&Search { modules, memory, threads, has_loop, has_port })
            });
            Some(Searched { epolls, found: found.unwrap_or_default() })
        })
    }
}

fn start_of(image: &Image, kernel: &dyn Kernel, tid: Tid) -> Option<ThreadStart> {
    let pid = image.modules.pid();
    let is_main = tid == pid.main_thread();
    let epoll_fd = is_main.then(|| own_epoll_fds(pid).next()).flatten();
    let start = ThreadStart::of(kernel, tid)?;
    let (registers, wait) = (start.task.registers, start.task.wait());
    let thread = ThreadAt { is_main, sp: registers.sp, is_waiting: wait.is_some() };
    let polled = wait.filter(|wait| wait.is_lone_poll()).and_then(|_| {
        let fd = image.memory.u32(registers.first_argument())?;
        Some((fd, detail::of_fd(kernel, tid, fd).peer.is_some()))
    });
    let position = image.runtime.position(&image.modules, &image.memory, &thread);
    Some(ThreadStart { position, polled, epoll_fd, ..start })
}

fn idle_epolls(kernel: &dyn Kernel, pid: Pid, served: &[u32]) -> Vec<IdleEpoll> {
    let (main, mut copies) = (pid.main_thread(), BTreeMap::<u64, Vec<u32>>::new());
    for fd in own_epoll_fds(pid) {
        if let Some(epoll) = kernel.idle_epoll(main, fd) {
            copies.entry(epoll).or_default().push(fd);
        }
    }
    let port_of = |fd| {
        let mut sockets = watched_by(pid, fd).into_iter().map(|fd| detail::of_fd(kernel, main, fd));
        sockets.find(|it| it.state.as_deref() == Some("listen"))?.local
    };
    let unserved = copies.into_values().filter(|fds| !fds.iter().any(|fd| served.contains(fd)));
    let mut epolls: Vec<_> =
        unserved.map(|fds| IdleEpoll { fd: fds[0], port: port_of(fds[0]) }).collect();
    epolls.sort_by_key(|it| (it.port.is_none(), it.fd));
    epolls
}
