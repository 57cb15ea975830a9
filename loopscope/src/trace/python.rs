//! A Python thread leaves its loop and comes back, as between two calls of `run_until_complete`,
//! and the standard library waits in `poll` for reasons of its own. The probes see neither, so it
//! takes Python frames to tell which stretches are a loop's.

use bytemuck::Zeroable;
use loopscope_common::account::{Head, State, Stretch};
use loopscope_common::call::{Site, WaitKind};
use loopscope_common::own_wait::Certainty;
use loopscope_common::thread::Thread;

use super::sampling::holder;
use super::target::Target;
use crate::probe::Probes;
use crate::record::Runtime;
use crate::runtime::python::cpython::{ASYNCIO, UVLOOP};
use crate::runtime::python::{Inside, inside};
use crate::stack::Stack;

const LOOK_GAP_NS: u64 = 50_000_000;
/// A callback's wait may come from this much higher up the next time.
const NESTED_DRIFT: u64 = 128;

/// What drives a loop of a Python process.
#[derive(Default)]
pub struct Driver {
    pub library: Option<&'static str>,
    /// The program or a package waits by itself, so the loop has no known extent.
    is_programs: bool,
    /// The wait that this is about.
    wait: Option<(WaitKind, u32)>,
    /// When it was last looked at, and how often it had waited by then.
    looked: Option<(u64, u64)>,
}

impl Driver {
    /// Finds out whose wait it is, unless that is known.
    pub fn look(&mut self, probes: &Probes, target: &Target, head: &Head, now: u64) {
        let wait = Some((head.site.kind, head.site.fd)).filter(|_| head.state != State::Ended);
        if wait != self.wait {
            *self = Self { wait, ..Self::default() };
        }
        let waits = head.totals.waits;
        let is_due = self.looked.is_none_or(|(at, then)| then != waits && now > at + LOOK_GAP_NS);
        let is_known = self.library.is_some() || self.is_programs;
        if target.runtime() != Runtime::Python || wait.is_none() || is_known || !is_due {
            return;
        }
        let sp = match head.site.sp {
            0 if head.certainty == Certainty::None && !head.stretch.has(Stretch::BEFORE_TRACE) => {
                return;
            }
            0 => probes.task(holder(probes, head)).map_or(0, |task| task.registers.sp),
            sp => sp,
        };
        self.looked = Some((now, waits));
        let found = thread_inside(target, sp);
        let later = probes.head(head.slot);
        let stayed = head.state == State::Waiting
            && (later.state, later.totals.waits) == (State::Waiting, waits);
        match found {
            Some(Inside::Asyncio { .. }) => self.library = Some(ASYNCIO),
            Some(Inside::Uvloop(_)) => self.library = Some(UVLOOP),
            // A loop that never sleeps cannot be caught in its wait.
            Some(Inside::Program) => self.is_programs = stayed || head.totals.blocking_waits == 0,
            // It was found hung, and has the epoll fd that nothing waits on.
            Some(Inside::StandardLibrary) if head.site.sp == 0 => {
                self.is_programs = head.certainty == Certainty::Provisional;
            }
            _ => {}
        }
    }

    /// Whether a stretch counts even where no stack shows a loop.
    pub fn is_programs(&self) -> bool {
        self.is_programs && self.library.is_none()
    }
}

fn thread_inside(target: &Target, sp: u64) -> Option<Inside> {
    let image = target.image.as_ref().filter(|image| image.profile.runtime == Runtime::Python)?;
    image.ask(move |modules, memory| inside(modules, memory, sp))?
}

/// Whether a thread that is found at attach is in a loop. If it is, any wait but the loop's own is
/// kept from passing for that.
pub fn adopt(target: &Target, thread: &mut Thread, sp: u64, is_asleep: bool) -> bool {
    match thread_inside(target, sp) {
        Some(Inside::Uvloop(found)) => {
            let site = Site { kind: WaitKind::Epoll, fd: found.backend_fd as u32, sp: 0 };
            thread.own.set(site, Certainty::Known);
            true
        }
        Some(Inside::Asyncio { in_callback }) => {
            if in_callback && is_asleep {
                thread.rules.floor = sp.saturating_add(NESTED_DRIFT);
            }
            true
        }
        _ => false,
    }
}

/// The part of a stretch that the thread spent inside its loop, as far as its stacks tell.
#[derive(Default)]
pub struct Stay {
    was_inside: bool,
    /// The stretch as it was when the thread was last seen on its way in, and the time.
    before: Option<(Stretch, u64)>,
    /// The same, when it was first seen to have left.
    after: Option<(Stretch, u64)>,
}

impl Stay {
    /// Notes a stack that was read at `now`, and tells whether it belongs to the stay.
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

    /// Cuts a stretch, and the time at which it was seen, down to the stay.
    pub fn cut(&self, driver: &Driver, stretch: &Stretch, until: u64) -> Option<(Stretch, u64)> {
        if !self.was_inside && (self.before.is_some() || driver.library.is_none()) {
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
