//! Lists the handles of a loop, from memory alone.

use super::fields;
use crate::process::Memory;

const UV_NAMED_PIPE: u32 = 7;
const UV_TCP: u32 = 12;

/// An open `uv_tcp_t` or `uv_pipe_t`.
pub struct Stream {
    pub fd: u32,
    /// What the program has tied to it.
    pub data: u64,
}

pub fn stream_at(memory: &dyn Memory, handle: u64) -> Option<Stream> {
    let kind = memory.u32(handle.checked_add(fields::HANDLE_TYPE)?)?;
    matches!(kind, UV_NAMED_PIPE | UV_TCP).then_some(())?;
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
