//! Messages from the probes.

use std::os::fd::{AsFd, BorrowedFd};

use bytemuck::Zeroable;
use loopscope_common::wire::{IterationEnded, Sample, StallEnded, Tag};

use super::Probes;

/// Bounds the work of one drain, so that a target that never lets up cannot hold the agent here.
const MOST_EVENTS: usize = 16_384;
const MOST_SAMPLES: usize = 256;

pub enum Event {
    Stall(StallEnded),
    Iteration(IterationEnded),
}

/// `bytes` is a message that a probe wrote as a `T`.
fn decode<T: Copy>(bytes: &[u8]) -> Option<T> {
    // SAFETY: there are enough bytes, and the probes wrote them from a valid `T`.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

impl Probes {
    /// Becomes readable when there is something that should not wait for the next scan.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    pub fn drain_events(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while events.len() < MOST_EVENTS
            && let Some(bytes) = self.events.next()
        {
            events.extend(match decode(&bytes) {
                Some(Tag::Stall) => decode(&bytes).map(Event::Stall),
                Some(Tag::Iteration) => decode(&bytes).map(Event::Iteration),
                Some(Tag::WakeAgent) | None => None,
            });
        }
        events
    }

    pub fn drain_samples(&mut self) -> Vec<Sample> {
        let mut samples = Vec::new();
        while samples.len() < MOST_SAMPLES
            && let Some(bytes) = self.samples.next()
        {
            let mut sample = Sample::zeroed();
            if let Some(start) = bytemuck::bytes_of_mut(&mut sample).get_mut(..bytes.len()) {
                start.copy_from_slice(&bytes);
                samples.push(sample);
            }
        }
        samples
    }
}
