//! Messages from the probes.

use std::iter::from_fn;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use bytemuck::Pod;
use loopscope_common::profile::ProfileHead;
use loopscope_common::wire::Tag;

use super::Programs;
use crate::probe::Message;
use crate::record::Pid;
use crate::stack::capture::Capture;

/// These bound the work of one call, so that a target that never lets up cannot hold the agent here.
const MOST_EVENTS: usize = 16_384;
const MOST_SAMPLES: usize = 256;
const MOST_PROFILE_SAMPLES: usize = 1024;
const MOST_FIRST_CALLS: usize = 2048;
const MOST_NOTICES: usize = 16_384;

pub struct Rings {
    events: RingBuf<MapData>,
    samples: RingBuf<MapData>,
    profile: RingBuf<MapData>,
    first_calls: RingBuf<MapData>,
    notices: RingBuf<MapData>,
}

impl Rings {
    pub fn take(programs: &Programs) -> Result<Self> {
        Ok(Self {
            events: programs.take_map("EVENTS")?,
            samples: programs.take_map("SAMPLES")?,
            profile: programs.take_map("PROFILE_SAMPLES")?,
            first_calls: programs.take_map("FIRST_CALLS")?,
            notices: programs.take_map("NOTICES")?,
        })
    }

    /// A stall's samples were sent before its end, so they are read after it and given first.
    pub fn messages(&mut self) -> Vec<Message> {
        let events: Vec<_> = from_fn(|| self.next_event()).take(MOST_EVENTS).flatten().collect();
        let samples = from_fn(|| Some(Message::Sample(padded(&self.samples.next()?))));
        let calls = from_fn(|| Some(Message::FirstCall(padded(&self.first_calls.next()?))));
        let profile = from_fn(|| profile_sample(&self.profile.next()?)).take(MOST_PROFILE_SAMPLES);
        let stacks = samples.take(MOST_SAMPLES).chain(calls.take(MOST_FIRST_CALLS));
        stacks.chain(events).chain(profile).collect()
    }

    pub fn notices(&mut self) -> Vec<Pid> {
        let next = || Some(Pid(u32::from_ne_bytes(*self.notices.next()?.first_chunk()?)));
        from_fn(next).take(MOST_NOTICES).collect()
    }

    /// The inner `None` is an event that only wakes the agent.
    fn next_event(&mut self) -> Option<Option<Message>> {
        let bytes = self.events.next()?;
        let is = |tag: Tag| bytes.starts_with(&(tag as u32).to_ne_bytes());
        // SAFETY: only the probes write to this ring, and each event is a valid value of the type
        // that its tag names.
        Some(unsafe {
            match (is(Tag::Stall), is(Tag::Iteration)) {
                (true, _) => value_in(&bytes).map(Message::Stall),
                (_, true) => value_in(&bytes).map(Message::Iteration),
                _ => None,
            }
        })
    }
}

impl AsFd for Rings {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

fn profile_sample(bytes: &[u8]) -> Option<Message> {
    let (head, rest) = bytes.split_at_checked(size_of::<ProfileHead>())?;
    let head = bytemuck::pod_read_unaligned(head);
    Some(Message::Profile(Box::new((head, Capture::from_profile(&head, rest)))))
}

/// A message that may have been sent without its end.
fn padded<T: Pod>(bytes: &[u8]) -> Box<T> {
    let mut value = Box::new(T::zeroed());
    let len = bytes.len().min(size_of::<T>());
    bytemuck::bytes_of_mut(&mut *value)[..len].copy_from_slice(&bytes[..len]);
    value
}

/// # Safety
/// If there are enough bytes, they begin with a valid `T`.
unsafe fn value_in<T: Copy>(bytes: &[u8]) -> Option<T> {
    // SAFETY: the length is checked here, and the caller vouches for the rest.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}
