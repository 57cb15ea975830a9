//! Reads what the loops hold: handles, requests, threads, tasks and the heap.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::Options;
use super::loops::{FoundLoop, Thread};
use super::sources::Draft;
use crate::analysis::idle::waiting::Watch;
use crate::analysis::idle::{full_pool, handles, request_groups, stack_groups};
use crate::process;
use crate::process::procfs::threads::age;
use crate::process::sockets::{Sender, Sockets};
use crate::reader::{Image, Program, detail};
use crate::record::{
    Activity, Handle, HandleKind, Limit, LimitKind, Snapshot, StackGroup, Tid, Waiting, WorkKind,
};
use crate::runtime::{LoopSign, libuv};
use crate::stack::interpreter::Interpreter;
use crate::stack::survey::{Cut, List, Survey};

const MOST_HANDLES: usize = 500;
const MOST_STACK_GROUPS: usize = 64;
const NO_TIMES: &str = "Requests have no ages, and unanswered ones are not looked for: sock_diag cannot \
    be asked here. In another network namespace that takes sudo.";

pub struct Parts<'a> {
    pub process: &'a process::Handle,
    pub image: &'a mut Image,
    pub program: &'a Program,
    pub sockets: Sockets,
    pub loops: &'a [FoundLoop],
}

/// `drafts` has one for each loop.
pub fn add(drafts: &mut [Draft], parts: Parts, options: &Options, deadline: Instant) {
    let mut work = Some(pool_work(&parts));
    let Parts { image: Image { stacks, modules, memory, .. }, program, sockets, loops, .. } = parts;
    // Requests matter most, so they come first, and leave some of the time.
    let (survey, uv_loops) = (
        &Survey::new(modules, memory, deadline),
        Vec::from_iter(loops.iter().filter_map(|it| Some(it.uv_loop?.address))),
    );
    let Some(Draft { snapshot: first, .. }) = drafts.first_mut() else { return };
    if uv_loops.is_empty() {
        first.handles = sockets_as_handles(&sockets);
    }
    if let Some(interpreter) = stacks.interpreter() {
        first.threads = interpreter.threads(survey).map(|it| largest(survey, List::Threads, it));
        first.pool = interpreter.full_pool(survey).map(|it| full_pool(first.of.pid, it));
    }
    if !program.facts.waits_only_if_asked {
        let sooner = deadline - deadline.saturating_duration_since(Instant::now()) / 3;
        let own = Survey::new(modules, memory, sooner);
        add_requests(first, &own, stacks.interpreter(), (&uv_loops, &sockets), options);
        own.cuts().into_iter().for_each(|(list, why)| survey.cut(list, why));
    }
    for (Draft { snapshot, .. }, found) in drafts.iter_mut().zip(loops) {
        let Some(uv_loop) = found.uv_loop.map(|it| it.address) else { continue };
        let mut listed = libuv::handles_of(survey, uv_loop);
        listed.iter_mut().for_each(|it| _ = describe_fd(&mut it.handle, snapshot.of.tid, &sockets));
        if let Some(interpreter) = stacks.interpreter() {
            match interpreter.heap(survey, uv_loop) {
                Some(Ok(reading)) => snapshot.heap = Some(reading.heap),
                Some(Err(limit)) => snapshot.limits.0.push(limit),
                None => {}
            }
            interpreter.describe_handles(survey, uv_loop, &mut listed);
        }
        snapshot.handles = listed.into_iter().map(|it| it.handle).collect();
        let requests = libuv::active_requests(memory, uv_loop).unwrap_or(0);
        snapshot.handles.extend(requests_as_handles(requests, work.take().unwrap_or_default()));
        // uvloop keeps its loop running until it is told to stop.
        if program.facts.loop_sign != LoopSign::Marked {
            snapshot.handles.iter_mut().for_each(|it| it.keeps_alive = None);
        }
    }
    let Some(Draft { snapshot: first, .. }) = drafts.first_mut() else { return };
    first.tasks = stacks
        .interpreter()
        .and_then(|it| it.tasks(survey))
        .map(|it| largest(survey, List::Tasks, it));
    first.limits.0.extend(survey.cuts().into_iter().map(cut_limit));
    for Draft { snapshot, .. } in drafts {
        let all = std::mem::take(&mut snapshot.handles);
        snapshot.handles = handles::fold(all, Handle::MOST_ALIKE, MOST_HANDLES);
    }
}

fn describe_fd(handle: &mut Handle, tid: Tid, sockets: &Sockets) -> Option<()> {
    let fd = handle.detail.as_ref()?.fd?.try_into().ok()?;
    let (about, accepted) =
        sockets.all.get(&fd).cloned().unwrap_or_else(|| (detail::of_file(tid, fd, || None), false));
    (handle.detail, handle.accepted) = (Some(about), accepted);
    Some(())
}

fn sockets_as_handles(sockets: &Sockets) -> Vec<Handle> {
    let handles = sockets.all.values().cloned().map(|(detail, accepted)| {
        let kind = match detail.fd_type.as_deref() {
            Some("tcp") => HandleKind::Tcp,
            Some("udp") => HandleKind::Udp,
            _ => HandleKind::Pipe,
        };
        Handle { kind, detail: Some(detail), accepted, ..Handle::default() }
    });
    handles.collect()
}

/// What libuv's pool is running, and what waits for it.
fn pool_work(Parts { process, image, program, loops, .. }: &Parts) -> Vec<WorkKind> {
    let read = || {
        let mut uv_loops = loops.iter().filter_map(|it| it.uv_loop);
        uv_loops.find(|it| libuv::active_requests(&image.memory, it.address) > Some(0))?;
        let libuv = program.libuv.as_ref()?;
        let bias = image.modules.iter().find(|it| Arc::ptr_eq(&it.elf, &libuv.elf))?.bias;
        let layout = libuv.pool.as_ref().filter(|it| it.size(&image.memory, bias).is_some())?;
        let running = Thread::all(process, image).into_iter().filter_map(|it| {
            layout.running(&image.memory, bias, it.task.registers.sp..it.stack.end)
        });
        Some(
            running
                .chain(layout.queued(&image.memory, bias).unwrap_or_default())
                .map(Into::into)
                .collect(),
        )
    };
    read().unwrap_or_default()
}

/// libuv only counts a loop's requests. Those that the pool does not account for are of any kind.
fn requests_as_handles(requests: u32, mut work: Vec<WorkKind>) -> impl Iterator<Item = Handle> {
    work.truncate(requests as usize);
    let (others, keeps_alive) = (requests - work.len() as u32, Some(true));
    let count = Some(others).filter(|&it| it > 1);
    let rest = Handle { kind: HandleKind::Request, keeps_alive, count, ..Handle::default() };
    let of_work = move |kind| Handle {
        kind: HandleKind::Work,
        keeps_alive,
        work: Some(kind),
        ..Handle::default()
    };
    work.into_iter().map(of_work).chain((others > 0).then_some(rest))
}

fn add_requests(
    snapshot: &mut Snapshot,
    survey: &Survey,
    interpreter: Option<&mut (dyn Interpreter + 'static)>,
    (uv_loops, sockets): (&[u64], &Sockets),
    options: &Options,
) -> Option<()> {
    let by_fd: BTreeMap<_, _> =
        sockets.connections.iter().flatten().map(|it| (it.fd, it)).collect();
    let mut fds: Vec<_> =
        sockets.all.iter().filter(|(_, it)| it.0.state.as_deref() != Some("listen")).collect();
    // Those that are likeliest to have a request are read before the time is up.
    fds.sort_by_key(|(fd, (_, is_accepted))| {
        (!is_accepted, by_fd.get(fd).and_then(|it| it.last_sender()) == Some(Sender::Process))
    });
    let fds: Vec<_> = fds.into_iter().map(|(&fd, _)| fd).collect();
    let served = interpreter.and_then(|it| it.served(survey, uv_loops, &fds, options.requests));
    snapshot.requests = served.as_ref().map(|served| {
        request_groups(served.connections.iter().flat_map(|(fd, requests)| {
            let age_ns = by_fd.get(fd).map(|it| it.received.age_ns);
            requests.iter().flatten().map(move |it| (it, age_ns))
        }))
    });
    let Some(connections) = sockets.connections.clone() else {
        snapshot.limits.0.push(LimitKind::NoSockets.because(NO_TIMES));
        return None;
    };
    let (pid, mut watch) = (snapshot.of.pid, Watch::since(0));
    watch.observe(age(pid)?.as_nanos() as u64, connections);
    watch.learn(served.as_ref());
    let waiting =
        watch.finding(snapshot.pool.is_some()).filter(|_| snapshot.state == Activity::Waiting);
    snapshot.waiting = waiting.map(|it| Waiting { pid, ..it });
    Some(())
}

fn largest(survey: &Survey, list: List, groups: Vec<StackGroup>) -> Vec<StackGroup> {
    let mut groups = stack_groups(groups);
    if groups.len() > MOST_STACK_GROUPS {
        groups.truncate(MOST_STACK_GROUPS);
        survey.cut(list, Cut::TooLong);
    }
    groups
}

fn cut_limit((list, why): (List, Cut)) -> Limit {
    LimitKind::ListCut.because(match why {
        Cut::Changed => {
            format!(
                "Some {list} may be missing: their list changed while it was read, or is damaged."
            )
        }
        Cut::TooLong => format!("Some {list} are missing: there are more than one look can take."),
        Cut::NotFound => {
            format!("Its {list} are missing: they are not where they are expected in this build.")
        }
    })
}
