//! Lists the handles of a loop, from memory alone.

use std::iter::successors;

use super::fields;
use crate::process::Memory;
use crate::record::{Detail, Handle, HandleKind};
use crate::stack::blocks::Blocks;
use crate::stack::survey::{Cut, List, ListedHandle, Survey};

const ACTIVE: u32 = 4;
const REFERENCED: u32 = 8;
const INTERNAL: u32 = 0x10;
const MOST_HANDLES: usize = 1 << 17;

fn kind_at(memory: &dyn Memory, handle: u64) -> Option<HandleKind> {
    Some(match memory.u32(handle.checked_add(fields::HANDLE_TYPE)?)? {
        1 => HandleKind::Async,
        2 => HandleKind::Check,
        3 => HandleKind::FsEvent,
        4 => HandleKind::FsPoll,
        6 => HandleKind::Idle,
        7 => HandleKind::Pipe,
        8 => HandleKind::Poll,
        9 => HandleKind::Prepare,
        10 => HandleKind::Process,
        12 => HandleKind::Tcp,
        13 => HandleKind::Timer,
        14 => HandleKind::Tty,
        15 => HandleKind::Udp,
        16 => HandleKind::Signal,
        _ => return None,
    })
}

/// An open `uv_tcp_t` or `uv_pipe_t`.
pub struct Stream {
    pub fd: u32,
    /// What the program has tied to it.
    pub data: u64,
}

pub fn stream_at(memory: &dyn Memory, handle: u64) -> Option<Stream> {
    matches!(kind_at(memory, handle)?, HandleKind::Pipe | HandleKind::Tcp).then_some(())?;
    let fd = memory.u32(handle.checked_add(fields::STREAM_FD)?)?;
    Some(Stream { fd: u32::try_from(fd.cast_signed()).ok()?, data: memory.word(handle)? })
}

/// `None` if the loop has more than `most` handles of any kind, or its list changes meanwhile.
pub fn streams_of(memory: &dyn Memory, uv_loop: u64, most: usize) -> Option<Vec<Stream>> {
    let head = uv_loop.checked_add(fields::HANDLE_QUEUE)?;
    let (mut link, mut streams) = (head, Vec::new());
    for _ in 0..=most {
        link = memory.word(link)?;
        if link == head {
            return Some(streams);
        }
        streams.extend(stream_at(memory, link.checked_sub(fields::HANDLE_LINK)?));
    }
    None
}

/// The stream that a loop reads on this fd. One that is paused is not found.
pub fn stream_on(memory: &dyn Memory, uv_loop: u64, fd: u32) -> Option<Stream> {
    (fd < memory.u32(uv_loop.checked_add(fields::WATCHER_COUNT)?)?).then_some(())?;
    let watchers = memory.word(uv_loop.checked_add(fields::WATCHERS)?)?;
    let watcher = memory.word(watchers.checked_add(8 * u64::from(fd))?)?;
    stream_at(memory, watcher.checked_sub(fields::STREAM_WATCHER)?).filter(|it| it.fd == fd)
}

/// The addresses of a loop's first handles of one kind.
pub fn first_handles(
    memory: &dyn Memory,
    uv_loop: u64,
    kind: HandleKind,
) -> impl Iterator<Item = u64> {
    const SEARCHED: usize = 32;
    let links = successors(uv_loop.checked_add(fields::HANDLE_QUEUE), |&link| memory.word(link));
    let handles = links.skip(1).take(SEARCHED).map(|link| link.wrapping_sub(fields::HANDLE_LINK));
    handles.filter(move |&it| kind_at(memory, it) == Some(kind))
}

/// All but libuv's own, the oldest first.
pub fn handles_of(survey: &Survey, uv_loop: u64) -> Vec<ListedHandle> {
    let (memory, mut found) = (&Blocks::of_heap(survey.live), Vec::new());
    let head = uv_loop.wrapping_add(fields::HANDLE_QUEUE);
    survey.follow_links((List::Handles, memory), head, |link| {
        match handle_at(memory, link.wrapping_sub(fields::HANDLE_LINK)) {
            Some(_) if found.len() >= MOST_HANDLES => survey.cut(List::Handles, Cut::TooLong),
            Some((handle, is_internal)) => found.extend((!is_internal).then_some(handle)),
            None => survey.cut(List::Handles, Cut::Changed),
        }
    });
    found
}

fn handle_at(memory: &dyn Memory, address: u64) -> Option<(ListedHandle, bool)> {
    let at = |offset| address.wrapping_add(offset);
    let (kind, flags) = (kind_at(memory, address)?, memory.u32(at(fields::HANDLE_FLAGS))?);
    let keeps_alive = Some(flags & (ACTIVE | REFERENCED) == ACTIVE | REFERENCED);
    let mut handle = Handle { kind, keeps_alive, ..Handle::default() };
    let with_fd = |offset| {
        let fd = memory.u32(at(offset)).map(u32::cast_signed).filter(|&fd| fd >= 0);
        fd.map(|_| Detail { fd, ..Detail::default() })
    };
    handle.detail = match kind {
        HandleKind::Tcp | HandleKind::Pipe | HandleKind::Tty => with_fd(fields::STREAM_FD),
        HandleKind::Udp => with_fd(fields::UDP_FD),
        HandleKind::Poll => with_fd(fields::POLL_FD),
        HandleKind::FsEvent => {
            let path = memory.word(at(fields::WATCHED_PATH)).and_then(|it| memory.path(it));
            Some(Detail { path, ..Detail::default() })
        }
        _ => None,
    };
    if kind == HandleKind::Timer {
        let period_ms = memory.word(at(fields::TIMER_REPEAT)).filter(|&ms| ms > 0);
        handle.period_ns = period_ms.and_then(|ms| ms.checked_mul(1_000_000));
        handle.repeats = period_ms.is_some();
    }
    Some((ListedHandle { address, data: memory.word(address)?, handle }, flags & INTERNAL != 0))
}
