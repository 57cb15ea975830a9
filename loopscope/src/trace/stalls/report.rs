//! The Records of one stall. Each waits for the samples so far, and then for the source files.

use loopscope_common::account::Stretch;

use super::Scope;
use super::parking::Parking;
use super::passes::Passes;
use super::samples::Samples;
use crate::analysis::stall::{Lengths, MOST_STACKS, MOST_STACKS_SO_FAR, describe};
use crate::reader::Draft;
use crate::record::{Body, LimitKind, Stall};

/// A stall is reported this often at first, and less often as it goes on.
const REPORT_GAP_NS: std::ops::Range<u64> = 250_000_000..1_000_000_000;
/// A report on a stall that goes on waits no longer than this for more samples, once it has some.
const PATIENCE_NS: u64 = 50_000_000;
const UNSEEN: &str = "Some stalls may be missed: at the light level, long runs without a sleep \
                      could not be told from busy polling; --level full sees them all.";

#[derive(Clone, Copy, PartialEq)]
pub enum Report {
    SoFar,
    /// It goes on, and the trace does not.
    CutShort,
    Ended,
}

#[derive(Clone, Copy)]
struct Asked {
    kind: Report,
    stretch: Stretch,
    until: u64,
    uncertain_ns: u64,
}

#[derive(Default)]
pub struct Reports {
    /// Given with the first.
    id: Option<u64>,
    asked: Option<Asked>,
    draft: Option<(Asked, Draft<Stall>)>,
    next_due: u64,
    /// It was reported as ended when the thread left its loop.
    is_closed: bool,
    /// Its thread was seen asleep where only a callback of the loop can be.
    pub is_in_callback: bool,
    /// There was one, and the last was not saturated.
    pub is_of_slow_callback: bool,
}

impl Reports {
    pub fn is_idle(&self) -> bool {
        self.asked.is_none() && self.draft.is_none()
    }

    pub fn is_due(&self, now: u64) -> bool {
        self.is_idle() && now >= self.next_due
    }

    pub fn has_begun(&self) -> bool {
        self.id.is_some() || !self.is_idle()
    }

    pub fn asked_for(&self) -> Option<&Stretch> {
        self.asked.as_ref().map(|asked| &asked.stretch)
    }

    /// Asks for a Record of the stretch up to `until`, unless that is no stall for certain.
    pub fn ask(
        &mut self,
        scope: &mut Scope,
        passes: &Passes,
        kind: Report,
        stretch: Stretch,
        until: u64,
    ) {
        let Scope { cx, target, .. } = scope;
        let duration_ns = until.saturating_sub(stretch.began);
        if !cx.journal.admits(duration_ns) {
            return;
        }
        let (unseen_ns, uncertain_ns) = passes.hidden_in(&stretch, until);
        if duration_ns - unseen_ns >= cx.settings.threshold_ns() / 2 {
            self.asked = Some(Asked { kind, stretch, until, uncertain_ns });
        } else if kind == Report::Ended {
            self.asked = None;
            target.state_limit(cx, LimitKind::StallsMissed, UNSEEN, until);
        }
    }

    pub fn advance(&mut self, scope: &mut Scope, samples: &Samples, parking: &mut Parking) {
        if let Some((asked, draft)) = &mut self.draft {
            let (asked, Some(stall)) = (*asked, draft.take()) else { return };
            self.draft = None;
            if self.id.is_some()
                || self.is_in_callback
                || !parking.park_if_idle(scope, &stall, asked.stretch.began)
            {
                self.write(scope, asked, stall);
            }
        }
        let has_waited = |asked: &Asked| {
            asked.kind == Report::SoFar
                && samples.evidence().samples > 0
                && scope.cx.now() > asked.until + PATIENCE_NS
        };
        if let Some(asked) = self.asked.take_if(|asked| samples.are_all_read() || has_waited(asked))
        {
            self.draft = self.start_draft(scope, samples, asked);
        }
    }

    fn start_draft(
        &mut self,
        scope: &Scope,
        samples: &Samples,
        mut asked: Asked,
    ) -> Option<(Asked, Draft<Stall>)> {
        let (settings, is_at_once) = (&scope.cx.settings, scope.target.must_read_at_once());
        let (threshold_ns, mut evidence) = (settings.threshold_ns(), samples.evidence().clone());
        evidence.began_unwatched = scope.cx.levels.missed_calls(asked.stretch.began..asked.until);
        if is_at_once && !scope.owner.is_programs() {
            let part = samples
                .inside
                .cut(scope.owner, &asked.stretch, asked.until)
                .filter(|_| !self.is_closed);
            (asked.stretch, asked.until) =
                part.filter(|(part, until)| *until >= part.began + threshold_ns)?;
            if samples.inside.is_over() {
                (asked.kind, self.is_closed) = (Report::Ended, true);
            }
        }
        let duration_ns = asked.until.saturating_sub(asked.stretch.began);
        let lengths = Lengths { threshold_ns, slow_ns: settings.slow_callback.as_nanos() as u64 };
        let most_stacks = match asked.kind {
            Report::SoFar => MOST_STACKS_SO_FAR,
            _ if settings.all_stacks => usize::MAX,
            _ => MOST_STACKS,
        };
        self.next_due =
            asked.until + (duration_ns / 4).clamp(REPORT_GAP_NS.start, REPORT_GAP_NS.end);
        let is_mostly_unnamed = samples.are_mostly_unnamed();
        let draft = scope.target.reader.draft(move |sources| {
            let mut evidence = evidence.clone();
            sources.place(&mut evidence.frames);
            evidence.origins.place(|frames| sources.place(frames));
            let mut stall = describe(&asked.stretch, duration_ns, &evidence, lengths, most_stacks);
            // Fewer samples are read in time than are taken, which may be too few to show saturation.
            if is_at_once && evidence.runs.show_no_slow_callback(threshold_ns) {
                stall.culprit = None;
            }
            // The few that have frames are no fair sample of it.
            if is_mostly_unnamed && stall.saturated {
                (stall.stack, stall.stacks) = (None, None);
            }
            stall.source = stall.blamed().and_then(|frame| sources.excerpt(frame));
            stall
        });
        Some((asked, draft))
    }

    fn write(&mut self, scope: &mut Scope, asked: Asked, mut stall: Stall) -> Option<()> {
        let is_new = self.id.is_none();
        self.is_of_slow_callback = !stall.saturated;
        (stall.of, stall.ongoing) = (scope.row.of()?, asked.kind != Report::Ended);
        stall.runtime = scope.target.program.as_ref().map(|program| program.runtime);
        stall.uncertain_ns = Some(asked.uncertain_ns).filter(|&ns| ns > 0);
        stall.id = *self.id.get_or_insert_with(|| scope.cx.journal.next_stall());
        scope.row.note_stall(&stall, is_new);
        scope.target.announce_again(scope.cx, asked.until);
        scope.cx.journal.write(asked.stretch.began, Body::Stall(Box::new(stall)));
        Some(())
    }
}
