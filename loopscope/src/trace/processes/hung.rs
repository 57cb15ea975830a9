//! Finds the loops that hung before the trace, and so pass no probe.

use loopscope_common::account::State;
use loopscope_common::call::WaitKind;
use loopscope_common::own_wait::Certainty;

use super::adoption::Adoption;
use super::target::Target;
use super::threads::Threads;
use crate::probe::ThreadSlot;
use crate::probe::first_state::Claim;
use crate::reader::{HungQuery, IdleEpoll, Request, Searched};
use crate::record::LimitKind;
use crate::trace::loops::Rows;
use crate::trace::tracer::Context;

/// A loop that is only busy has been back to its wait by then.
const SEARCH_AFTER_NS: u64 = 75_000_000;
/// For as long as a port is found unserved, it is looked at again this often.
const SEARCH_GAP_NS: u64 = 1_000_000_000;
const MOST_THREADS: usize = 256;
const WAS_UNSERVED: &str = "Some stalls may be missed: as the trace began no thread waited on an \
                            epoll fd with a listening socket, and the thread to blame was not found.";

#[derive(Default)]
pub struct HungSearch {
    due: Option<u64>,
    request: Request<Searched>,
    /// The last search found a port that nothing serves.
    has_unserved_port: bool,
}

impl HungSearch {
    pub fn after_adoption(now: u64) -> Self {
        Self { due: Some(now + SEARCH_AFTER_NS), ..Self::default() }
    }

    pub fn due(&self) -> Option<u64> {
        self.due
    }

    pub fn is_under_way(&self) -> bool {
        self.request.is_open()
    }

    pub fn ask_if_due(
        &mut self,
        cx: &mut Context,
        target: &Target,
        threads: &Threads,
        rows: &Rows,
        now: u64,
    ) {
        if self.due.take_if(|due| *due <= now).is_none() {
            return;
        }
        let free =
            threads.ids().filter(|&(slot, _)| !self.has_unserved_port && has_no_loop(cx, slot));
        let named = free
            .take(MOST_THREADS)
            .map(|(_, tid)| (tid, target.thread_name(tid).unwrap_or_default()));
        let threads = named.collect();
        let heads = rows.loops().map(|it| cx.backend.loops().head(it.slot()));
        let served = heads.filter(|it| it.site.kind.has_fd() && it.state != State::Ended);
        let (served, has_loop) = (served.map(|head| head.site.fd).collect(), rows.has_waited());
        self.request = target.reader.search(HungQuery { served, threads, has_loop });
    }

    /// Gives the adoption of the threads that it found inside loops.
    pub fn take_answer(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        threads: &Threads,
        rows: &Rows,
    ) -> Option<Adoption> {
        let (answer, now) = (self.request.take_answer()?, cx.now());
        let Searched { mut epolls, found } =
            answer.inspect_err(|_| self.due = Some(now + SEARCH_GAP_NS)).ok()?;
        let port =
            epolls.first().and_then(|it| it.port.clone()).filter(|_| found.threads.is_empty());
        target.status.keep_limits(|kind| kind != LimitKind::UnservedWait);
        if let Some(port) = &port {
            let sentence = format!(
                "A loop may have hung before the trace: no thread waits on the epoll fd that \
                 watches {port}, and none shows signs of being inside a loop."
            );
            target.status.limit(LimitKind::UnservedWait, sentence);
            self.due = Some(now + SEARCH_GAP_NS);
        } else if self.has_unserved_port {
            target.status.limit(LimitKind::StallsMissed, WAS_UNSERVED);
        }
        self.has_unserved_port = port.is_some();
        if target.status.is_announced() || target.is_of_note() {
            target.announce(cx, now);
        }
        // Beside a loop that runs, an fd may well be idle, and the threads be that loop's.
        epolls.retain(|it| found.each_has_a_loop || !rows.has_waited() || it.port.is_some());
        let claim = |(&tid, &IdleEpoll { fd, .. }): (&_, &_)| {
            let (slot, _) = threads.ids().find(|&(_, known)| known == tid)?;
            Some((tid, Claim { fd, is_sure: epolls.len() == 1, replaces: Some(slot) }))
        };
        Some(Adoption::of_claims(found.threads.iter().zip(&epolls).filter_map(claim)))
    }
}

/// One `poll` or `select` may be the very call in which a callback hangs.
pub fn has_no_loop(cx: &mut Context, slot: ThreadSlot) -> bool {
    let own = cx.backend.threads().own_wait(slot);
    cx.backend.threads().state(slot).exit.is_none()
        && (own.site.kind == WaitKind::None
            || (!own.site.kind.has_fd() && own.certainty == Certainty::Provisional))
}
