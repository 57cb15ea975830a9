//! Which of a thread's waits is its loop's own: the recurring one with the shallowest stack.

use bytemuck::Zeroable;

use crate::call::{Site, Wait, WaitKind};
use crate::thread::Rules;

/// How much deeper the same wait may be called from and still be the same. libc's wrappers grow a
/// frame once a process has threads, and a loop may reach its epoll fd by more than one path.
const POLL_SLACK: u64 = 96;
const EPOLL_SLACK: u64 = 384;
/// How often a deeper wait must recur, with no own wait between, to replace a provisional one.
const TAKEOVER_CALLS: u32 = 8;

/// How sure it is that a wait is the loop's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Zeroable)]
#[repr(u32)]
pub enum Certainty {
    None = 0,
    /// Seen once.
    Provisional,
    /// It has recurred.
    Confirmed,
    /// The runtime's own data says that it is the loop's.
    Known,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitRole {
    Own,
    /// The own wait from now on; what went before was not this loop.
    New,
    Nested,
}

#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct OwnWait {
    pub site: Site,
    pub certainty: Certainty,
    /// A deeper wait that may replace it, and how often that has recurred.
    candidate_calls: u32,
    candidate: Site,
}

impl OwnWait {
    #[inline(always)]
    pub fn set(&mut self, site: Site, certainty: Certainty) {
        self.site = site;
        self.certainty = certainty;
        self.candidate_calls = 0;
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        self.set(Site::zeroed(), Certainty::None);
    }

    /// Whether a call from this site is the own wait.
    #[inline(always)]
    pub fn is_at(&self, site: &Site, rules: &Rules) -> bool {
        let slack = if site.kind.has_fd() { EPOLL_SLACK } else { POLL_SLACK };
        site.same_object(&self.site)
            && site.sp > rules.floor
            && site.sp.saturating_add(slack.max(rules.slack)) >= self.site.sp
    }

    /// Says what a wait is to this loop, and updates the own wait if it has changed.
    #[inline(always)]
    pub fn classify(&mut self, wait: &Wait, rules: &Rules, cannot_begin_loop: bool) -> WaitRole {
        let site = wait.site;
        if site.sp <= rules.floor {
            return WaitRole::Nested;
        }
        if self.certainty != Certainty::Known
            && site.kind == WaitKind::Epoll
            && rules.is_own_fd(site.fd)
        {
            self.set(site, Certainty::Known);
            return WaitRole::Own;
        }
        let same = site.same_object(&self.site);
        if self.is_at(&site, rules) {
            self.site.sp = self.site.sp.max(site.sp);
            self.candidate_calls = 0;
            if self.certainty == Certainty::Provisional {
                self.certainty = Certainty::Confirmed;
            }
            return WaitRole::Own;
        }
        if self.certainty == Certainty::Known
            || rules.has(Rules::NAMED_LOOPS_ONLY)
            || cannot_begin_loop
        {
            return WaitRole::Nested;
        }
        let is_provisional = self.certainty == Certainty::Provisional;
        // Where the standard library polls for socket timeouts, an epoll wait always replaces a
        // `poll`.
        if rules.has(Rules::LONE_POLL_BLOCKS)
            && site.kind == WaitKind::Epoll
            && self.site.kind == WaitKind::Poll
        {
            self.set(site, Certainty::Provisional);
            return WaitRole::New;
        }
        if self.certainty == Certainty::Confirmed && site.sp.abs_diff(self.site.sp) <= POLL_SLACK {
            // A loop that waits in two ways from one frame. Deeper by any amount is a callback.
            return if site.sp >= self.site.sp { WaitRole::Own } else { WaitRole::Nested };
        }
        if site.sp >= self.site.sp
            || (is_provisional && site.kind.has_fd() && !self.site.kind.has_fd())
        {
            self.set(site, Certainty::Provisional);
            return WaitRole::New;
        }
        if self.candidate != site {
            self.candidate = site;
            self.candidate_calls = 0;
        }
        // A callback that keeps its loop's fd served, as a busy Redis script does, never blocks.
        if (is_provisional && !same && !self.site.kind.has_fd()) || (same && wait.can_block) {
            self.candidate_calls = self.candidate_calls.wrapping_add(1);
            if self.candidate_calls >= TAKEOVER_CALLS {
                self.set(site, Certainty::Confirmed);
                return WaitRole::New;
            }
        }
        WaitRole::Nested
    }
}
