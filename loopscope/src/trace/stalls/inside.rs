//! A thread may leave its loop and come back, as between two calls of Python's `run_until_complete`.
//! The probes see neither, so it takes script frames to tell which part of a stretch is the loop's.

use bytemuck::Zeroable;
use loopscope_common::account::Stretch;

use crate::stack::Stack;
use crate::trace::loops::Owner;

/// The part of a stretch that the thread spent inside its loop, as far as its stacks tell.
#[derive(Default)]
pub struct InsideLoop {
    was_inside: bool,
    /// The stretch as it was when the thread was last seen on its way in, and the time.
    before: Option<(Stretch, u64)>,
    /// The same, when it was first seen to have left.
    after: Option<(Stretch, u64)>,
}

impl InsideLoop {
    /// Notes a stack that was read at `now`, and tells whether it belongs to this part.
    pub fn note(&mut self, stack: &Stack, stretch: &Stretch, now: u64) -> bool {
        if self.after.is_some() {
            return false;
        } else if stack.library.is_some() {
            self.was_inside = true;
        } else if !stack.is_partial {
            *(if self.was_inside { &mut self.after } else { &mut self.before }) =
                Some((*stretch, now));
            return false;
        }
        self.was_inside || self.before.is_none()
    }

    pub fn is_on(&self) -> bool {
        self.was_inside && self.after.is_none()
    }

    pub fn is_over(&self) -> bool {
        self.after.is_some()
    }

    /// Cuts a stretch, and the time at which it was seen, down to this part.
    pub fn cut(&self, owner: &Owner, stretch: &Stretch, until: u64) -> Option<(Stretch, u64)> {
        if !self.was_inside && (self.before.is_some() || owner.shown_by_frames().is_none()) {
            return None;
        }
        let (mut stretch, until) = self.after.unwrap_or((*stretch, until));
        if let Some((before, at)) = &self.before {
            (stretch.began, stretch.flags, stretch.callbacks) = (*at, 0, Zeroable::zeroed());
            for (ns, earlier) in stretch.off_ns.iter_mut().zip(before.off_ns) {
                *ns = ns.saturating_sub(earlier);
            }
        }
        Some((stretch, until))
    }
}
