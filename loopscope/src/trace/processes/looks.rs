//! When to have a process's program looked at. A new one is looked at again and again, ever less
//! often, while its libraries are mapped.

use crate::process::Handle;
use crate::reader::{Look, Reader, Request, Unanswered};

const FIRST_PAUSE_NS: u64 = 1_000_000;
const NEW_FOR_NS: u64 = 250_000_000;
const RECOVERY_PAUSE_NS: u64 = 5_000_000_000;

#[derive(Default)]
pub struct Looks {
    request: Request<Look>,
    execed_at: u64,
    /// The reader has yet to forget the program from before that.
    is_reader_behind: bool,
    asked_at: u64,
    answered_at: Option<u64>,
    due: Option<u64>,
    has_recovered: bool,
}

impl Looks {
    pub fn note_exec(&mut self, now: u64) {
        (self.execed_at, self.is_reader_behind, self.request) = (now, true, Request::default());
    }

    /// If one is under way, the next follows it.
    pub fn ask(&mut self, process: Option<&Handle>, reader: &Reader, now: u64) {
        self.due = self.request.is_open().then_some(now);
        if let Some(process) = process.filter(|_| self.due.is_none()) {
            (self.request, self.asked_at) =
                (reader.look(process.clone(), self.is_reader_behind), now);
        }
    }

    pub fn take_answer(&mut self, now: u64) -> Option<Result<Look, Unanswered>> {
        let answer = self.request.take_answer()?;
        self.is_reader_behind &= answer.is_err();
        self.answered_at = Some(now);
        let age_ns = self.asked_at.saturating_sub(self.execed_at);
        self.due = self.due.or(self.is_new().then(|| now + FIRST_PAUSE_NS.max(age_ns / 4)));
        Some(answer)
    }

    /// Whether the last look was at a program that may still have been starting.
    pub fn is_new(&self) -> bool {
        self.execed_at != 0 && self.asked_at < self.execed_at + NEW_FOR_NS
    }

    pub fn has_had_any(&self) -> bool {
        self.answered_at.is_some()
    }

    /// The program is known for good.
    pub fn stop(&mut self) {
        self.due = None;
    }

    /// The reader answers again. From the second time on there is a pause, as it may be the very look
    /// and its uprobes that take too long.
    pub fn note_recovery(&mut self, now: u64) {
        let is_again = std::mem::replace(&mut self.has_recovered, true);
        self.due = Some(now + if is_again { RECOVERY_PAUSE_NS } else { 0 });
    }

    pub fn due(&self) -> Option<u64> {
        self.due.filter(|_| !self.request.is_open())
    }

    pub fn is_another_of_use(&self, now: u64) -> bool {
        self.due.is_some() || self.answered_at.is_none_or(|at| now > at + NEW_FOR_NS)
    }

    pub fn is_under_way(&self) -> bool {
        self.request.is_open()
    }

    pub fn are_over(&self) -> bool {
        self.due.is_none() && !self.request.is_open()
    }
}
