//! Has the probes follow threads that are running already. Each is read by the process's reader, and
//! read again if it has moved on by the time that it is followed.

use std::collections::{BTreeMap, BTreeSet};

use super::hung::has_no_loop;
use super::target::Target;
use crate::probe::Followed;
use crate::probe::first_state::{Arrival, Claim};
use crate::reader::{Request, ThreadStart};
use crate::record::Tid;
use crate::runtime::{LoopSign, MainLoop};
use crate::trace::tracer::Context;

const MOST_ROUNDS: usize = 8;

#[derive(Default)]
pub struct Adoption {
    /// The threads of this round.
    waiting: BTreeMap<Tid, Option<Claim>>,
    /// All that have been listed. `None` where only some threads are to be followed.
    listed: Option<BTreeSet<Tid>>,
    request: Request<Vec<ThreadStart>>,
    rounds: usize,
    has_any: bool,
}

impl Adoption {
    pub fn of_all_threads() -> Self {
        Self { listed: Some(BTreeSet::new()), ..Self::default() }
    }

    /// Takes on threads that are followed already once more, now as ones that serve loops.
    pub fn of_claims(claims: impl Iterator<Item = (Tid, Claim)>) -> Self {
        Self { waiting: claims.map(|(tid, claim)| (tid, Some(claim))).collect(), ..Self::default() }
    }

    pub fn is_of_all_threads(&self) -> bool {
        self.listed.is_some()
    }

    /// Once it is over, gives whether any thread is followed.
    pub fn advance(&mut self, cx: &mut Context, target: &mut Target) -> Option<bool> {
        if self.request.is_open() {
            let unread = |_| {
                self.waiting
                    .keys()
                    .filter_map(|&tid| ThreadStart::of(&*cx.readers.kernel, tid))
                    .collect()
            };
            let starts = self.request.take_answer()?.unwrap_or_else(unread);
            self.follow(cx, target, &starts);
        }
        // A thread may be started by one that is not followed yet, so they are listed until none is new.
        if let Some(listed) = &mut self.listed {
            let new =
                target.handle.iter().flat_map(|it| it.threads()).filter(|&tid| listed.insert(tid));
            self.waiting.extend(new.map(|tid| (tid, None)));
        }
        if self.waiting.is_empty() || self.rounds == MOST_ROUNDS {
            return Some(self.has_any);
        }
        self.rounds += 1;
        self.request = target.reader.thread_starts(self.waiting.keys().copied().collect());
        None
    }

    fn follow(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        starts: &[ThreadStart],
    ) -> Option<()> {
        let (claims, process) = (std::mem::take(&mut self.waiting), target.handle.as_ref()?);
        for start in starts {
            let claim = claims.get(&start.tid).copied().flatten();
            if claim.and_then(|it| it.replaces).is_some_and(|slot| !has_no_loop(cx, slot)) {
                continue;
            }
            let facts = target.facts().filter(|_| start.tid == target.pid.main_thread());
            let arrival = Arrival {
                pid: target.pid,
                start,
                rules: target.rules(start.tid),
                main_loop: match facts.map_or(MainLoop::No, |facts| facts.main_loop) {
                    MainLoop::IfAlone if process.threads().len() != 1 => MainLoop::No,
                    main_loop => main_loop,
                },
                marks_loops: target.loop_sign() == LoopSign::Marked,
                has_phases: target.uprobes.has_phases(),
                claim,
                is_last_try: self.rounds == MOST_ROUNDS,
            };
            match cx.backend.follow(&arrival, process) {
                Followed::Yes => self.has_any = true,
                Followed::Moved => {
                    self.waiting.insert(start.tid, claim.map(|it| Claim { replaces: None, ..it }));
                }
                Followed::Gone => {}
                Followed::NoRoom => {
                    let limit = cx.backend.room().limit();
                    target.status.limit(limit.kind, limit.text);
                }
            }
        }
        Some(())
    }
}
