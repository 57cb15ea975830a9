//! Whose loop a wait is, where the probes cannot tell and the process's reader has to be asked.

use loopscope_common::account::{Head, State, Stretch};
use loopscope_common::call::WaitKind;
use loopscope_common::own_wait::Certainty;

use crate::probe::{LoopSlot, ThreadSlot};
use crate::reader::Request;
use crate::record::Tid;
use crate::runtime::{Caller, Library, LoopSign, Position};
use crate::trace::processes::Target;
use crate::trace::tracer::Context;

const ASK_GAP_NS: u64 = 50_000_000;

#[derive(Default)]
pub struct Owner {
    /// The wait that this is about.
    wait: Option<(WaitKind, u32)>,
    request: Request<Position>,
    /// When the reader was last asked, and the loop as it was then.
    asked: Option<(u64, Box<Head>)>,
    /// The thread runs a loop that its runtime has marked.
    has_marked_loop: bool,
    /// The library that the runtime gives for the thread, and the one that its script frames show.
    of_thread: Option<Library>,
    of_frames: Option<&'static str>,
    /// The program or a package waits by itself, so the loop has no known extent.
    is_programs: bool,
}

impl Owner {
    pub fn ask_if_unknown(
        &mut self,
        cx: &mut Context,
        target: &Target,
        head: &Head,
        tid: Tid,
        now: u64,
    ) {
        let (sign, site) = (target.loop_sign(), head.site);
        let wait = Some((site.kind, site.fd)).filter(|_| head.state != State::Ended);
        if wait != self.wait && (wait.is_some() || sign == LoopSign::Frames) {
            *self = Self { wait, ..Self::default() };
        }
        let asked = self.asked.as_ref();
        let is_due = match sign {
            LoopSign::Waits => false,
            LoopSign::Marked => {
                asked.is_none() && site.sp != 0 && is_worker(target, tid) && !is_ruled(target, head)
            }
            // Only a wait that was seen shows its caller.
            LoopSign::WaitsOfAnyLibrary => {
                site.kind == WaitKind::Epoll
                    && asked.is_none_or(|(_, then)| then.site.sp == 0 && site.sp != 0)
            }
            LoopSign::Frames => {
                let has_begun = site.sp != 0
                    || head.certainty != Certainty::None
                    || head.stretch.has(Stretch::BEFORE_TRACE);
                wait.is_some()
                    && has_begun
                    && !self.is_known(target)
                    && asked.is_none_or(|(at, then)| {
                        then.totals.waits != head.totals.waits && now > at + ASK_GAP_NS
                    })
            }
        };
        if is_due && !self.is_awaited() {
            let holder =
                (head.holder != 0).then(|| cx.backend.threads().state(ThreadSlot(head.holder)).tid);
            let name =
                (sign == LoopSign::WaitsOfAnyLibrary).then(|| target.thread_name(tid)).flatten();
            self.request =
                target.reader.position(holder.unwrap_or(tid), name.unwrap_or_default(), site.sp);
            self.asked = Some((now, Box::new(*head)));
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.request.is_open()
    }

    /// Returns whether there was one.
    pub fn take_answer(&mut self, cx: &mut Context, target: &Target, slot: LoopSlot) -> bool {
        let Some((answer, (_, head))) = self.request.take_answer().zip(self.asked.as_ref()) else {
            return false;
        };
        let Position { uv_loop, library, caller, .. } = answer.unwrap_or_default();
        match target.loop_sign() {
            LoopSign::Frames => self.of_frames = library.map(|it| it.name).or(self.of_frames),
            _ => (self.has_marked_loop, self.of_thread) = (uv_loop.is_some(), library),
        }
        let later = cx.backend.loops().head(slot);
        let has_stayed = head.state == State::Waiting
            && (later.state, later.totals.waits) == (State::Waiting, head.totals.waits);
        self.is_programs = match caller {
            // A loop that never sleeps cannot be caught in its wait.
            Some(Caller::Program) => has_stayed || head.totals.blocking_waits == 0,
            // It was found hung, and has the epoll fd that nothing waits on.
            Some(Caller::StandardLibrary) => {
                head.site.sp == 0 && head.certainty == Certainty::Provisional
            }
            None => false,
        };
        true
    }

    /// Whether there is no more to find out, for as long as the wait is the same.
    pub fn is_known(&self, target: &Target) -> bool {
        target.loop_sign() != LoopSign::Frames || self.of_frames.is_some() || self.is_programs
    }

    /// Whether the runtime has marked it as a loop. `None` where that is not how loops are told.
    pub fn is_marked(&self, target: &Target, head: &Head, tid: Tid) -> Option<bool> {
        is_worker(target, tid).then(|| match is_ruled(target, head) {
            true => head.certainty == Certainty::Known,
            false => self.has_marked_loop,
        })
    }

    /// A stack has shown the thread inside this library's loop, if any.
    pub fn note_stack(&mut self, library: Option<&'static str>) {
        self.of_frames = library.or(self.of_frames);
    }

    pub fn shown_by_frames(&self) -> Option<&'static str> {
        self.of_frames
    }

    /// What runs it, if it is an epoll loop that neither frames nor libuv account for.
    pub fn epoll_library<'a>(&'a self, target: &'a Target) -> Option<&'a Library> {
        self.of_thread.as_ref().or(target.facts()?.library.as_ref())
    }

    pub fn library_name(&self) -> Option<&'static str> {
        self.of_frames.or(self.of_thread.as_ref().map(|library| library.name))
    }

    /// Whether a stretch counts even where no stack shows a loop.
    pub fn is_programs(&self) -> bool {
        self.is_programs && self.of_frames.is_none()
    }
}

/// Whether the thread may as well be a helper of the runtime's, which waits in epoll too.
fn is_worker(target: &Target, tid: Tid) -> bool {
    target.loop_sign() == LoopSign::Marked && tid != target.pid.main_thread()
}

/// Whether the uprobes that name a loop were there when it began.
fn is_ruled(target: &Target, head: &Head) -> bool {
    target.uprobes.has_phases() && target.ruled_since.is_some_and(|since| since <= head.created)
}
