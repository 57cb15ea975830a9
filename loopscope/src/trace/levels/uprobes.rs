//! The uprobes of one process. Attaching one may wait for the process, so its reader does that.

use std::sync::Arc;

use loopscope_common::account::Phase;
use loopscope_common::call::WaitKind;
use loopscope_common::thread::Rules;
use loopscope_common::wire::cookie;

use crate::analysis::gaps::Gaps;
use crate::probe::hazards::Hazard;
use crate::probe::{Links, Point};
use crate::process::{Elf, Handle, Modules};
use crate::reader::{Libuv, Reader, Request};
use crate::record::{self, Limit, LimitKind};
use crate::runtime::libuv::PointKind;
use crate::runtime::markers;
use crate::runtime::node::out_of_memory_handler;
use crate::trace::tracer::Context;

/// A set of uprobes that come and go together.
#[derive(Default)]
pub enum Attachment {
    #[default]
    Off,
    Asked(Request<Result<Vec<Links>, String>>),
    On {
        _links: Vec<Links>,
    },
    Refused(String),
}

impl Attachment {
    /// Has the reader attach what `find` gives for each binary. It is on if any of that could be.
    pub fn start(
        cx: &Context,
        (process, reader): (&Handle, &Reader),
        find: impl FnOnce(Option<&Modules>) -> Vec<(Arc<Elf>, Vec<Point>)> + Send + 'static,
    ) -> Self {
        let (uprobes, process) = (cx.backend.uprobes(), process.clone());
        Self::Asked(reader.run(move |modules| {
            let (mut links, mut why) = (Vec::new(), "there is no place for one".to_owned());
            for (elf, points) in find(modules) {
                match uprobes.attach(&process, &elf, &points) {
                    Ok(more) => links.push(more),
                    Err(error) => why = format!("{error:#}"),
                }
            }
            if links.is_empty() { Err(why) } else { Ok(links) }
        }))
    }

    /// Returns whether there was one.
    pub fn take_answer(&mut self) -> bool {
        let Self::Asked(request) = self else { return false };
        *self = match request.take_answer() {
            None => return false,
            Some(Ok(Ok(_links))) => Self::On { _links },
            Some(Ok(Err(why))) => Self::Refused(why),
            Some(Err(_)) => Self::Refused("its code cannot be read at present".into()),
        };
        true
    }

    pub fn is_on(&self) -> bool {
        matches!(self, Self::On { .. })
    }

    pub fn is_asked(&self) -> bool {
        matches!(self, Self::Asked(_))
    }
}

/// What the level calls for.
pub struct Wanted {
    pub phases: bool,
    /// The marker, in libuv and for these waits of the loops that libuv does not run.
    pub marker: Option<Vec<WaitKind>>,
}

#[derive(Default)]
pub struct Uprobes {
    libuv: Option<Arc<Libuv>>,
    /// It counts its passes, and the clock may read that count.
    counts_passes: bool,
    /// These stay on at every level. They fire when a loop starts and when it ends.
    start_and_end: Attachment,
    /// So does this one, which fires as Node dies for lack of memory.
    out_of_memory: Attachment,
    phases: Attachment,
    /// By the wait that they mark, or `None` for libuv's.
    markers: Vec<(Option<WaitKind>, Attachment)>,
    phase_gaps: Gaps,
}

impl Uprobes {
    /// Drops all that is attached, and starts over with this libuv.
    pub fn reset(
        &mut self,
        cx: &Context,
        libuv: Option<Arc<Libuv>>,
        process: Option<(&Handle, &Reader)>,
    ) {
        let attach = |(libuv, process)| {
            in_libuv(cx, libuv, process, |kind| match kind {
                PointKind::RunEntry => Some(cookie::RUN_ENTRY),
                PointKind::RunReturn => Some(cookie::RUN_RETURN | Phase::Outside as u64),
                _ => None,
            })
        };
        *self = Self {
            counts_passes: libuv.as_ref().is_some_and(|it| it.layout.version >= Some((1, 45, 0)))
                && !cx.backend.hazards().contains(&Hazard::Usercopy),
            start_and_end: libuv.as_ref().zip(process).map(attach).unwrap_or_default(),
            libuv,
            phase_gaps: std::mem::take(&mut self.phase_gaps),
            ..Self::default()
        };
    }

    /// Attaches and detaches to suit the level.
    pub fn equip(&mut self, cx: &Context, process: (&Handle, &Reader), wanted: &Wanted) {
        let libuv = self.libuv.as_ref().filter(|_| !self.is_refused());
        match libuv.filter(|_| wanted.phases) {
            None => self.phases = Attachment::Off,
            Some(_) if self.phases.is_on() || self.phases.is_asked() => {}
            Some(libuv) => {
                self.phases = in_libuv(cx, libuv, process, |kind| match kind {
                    PointKind::Entry(phase) => Some(cookie::ENTRY | Phase::from(phase) as u64),
                    PointKind::Inside(phase) => Some(cookie::INSIDE | Phase::from(phase) as u64),
                    _ => None,
                });
            }
        }
        // A process without libuv has no phases to miss.
        self.phase_gaps.set(wanted.phases && !self.phases.is_asked(), cx.readers.kernel.now());
        let Some(waits) = &wanted.marker else { return self.markers.clear() };
        for wait in libuv.map(|_| None).into_iter().chain(waits.iter().copied().map(Some)) {
            if self.markers.iter().any(|&(known, _)| known == wait) {
                continue;
            }
            let at_poll =
                |kind| (kind == PointKind::Entry(record::Phase::Poll)).then_some(cookie::MARKER);
            let in_libc =
                |wait| Attachment::start(cx, process, move |modules| wait_markers(modules, wait));
            let marker = wait.map(in_libc).or_else(|| Some(in_libuv(cx, libuv?, process, at_poll)));
            self.markers.extend(marker.map(|marker| (wait, marker)));
        }
    }

    pub fn watch_for_out_of_memory(&mut self, cx: &Context, process: (&Handle, &Reader)) {
        if matches!(self.out_of_memory, Attachment::Off) && self.has_phases() {
            let place = |(elf, address)| {
                (elf, vec![Point { program: "out_of_memory", address, cookie: 0 }])
            };
            self.out_of_memory = Attachment::start(cx, process, move |modules| {
                Vec::from_iter(modules.and_then(out_of_memory_handler).map(place))
            });
        }
    }

    /// Returns whether there was any.
    pub fn take_answers(&mut self, now: u64) -> bool {
        self.out_of_memory.take_answer();
        let has_phases = self.phases.take_answer();
        if has_phases {
            self.phase_gaps.set(self.phases.is_on(), now);
        }
        let markers = self.markers.iter_mut().map(|(_, marker)| marker);
        markers.chain([&mut self.start_and_end]).fold(has_phases, |any, it| it.take_answer() | any)
    }

    pub fn forget_refused_markers(&mut self) {
        self.markers.retain(|(_, marker)| !matches!(marker, Attachment::Refused(_)));
    }

    pub fn awaits_answers(&self) -> bool {
        self.is_starting() || self.phases.is_asked() || self.awaits_marker()
    }

    pub fn awaits_marker(&self) -> bool {
        self.markers.iter().any(|(_, marker)| marker.is_asked())
    }

    /// Whether it is not yet known if the process can have phases.
    pub fn is_starting(&self) -> bool {
        self.start_and_end.is_asked()
    }

    fn is_refused(&self) -> bool {
        matches!(self.start_and_end, Attachment::Refused(_))
    }

    pub fn libuv(&self) -> Option<&Arc<Libuv>> {
        self.libuv.as_ref()
    }

    /// Whether its loops have phases, at those times when the level gives them.
    pub fn has_phases(&self) -> bool {
        self.start_and_end.is_on()
    }

    pub fn phase_gaps(&self) -> &Gaps {
        &self.phase_gaps
    }

    pub fn counts_passes(&self) -> bool {
        self.counts_passes
    }

    pub fn has_marker(&self) -> bool {
        self.markers.iter().any(|(_, marker)| marker.is_on())
    }

    /// Whether a marker is on for this wait, or with `None` for libuv's.
    pub fn marks(&self, wait: Option<WaitKind>) -> bool {
        self.markers.iter().any(|(known, marker)| *known == wait && marker.is_on())
    }

    /// Adds what the probes should know of these to a runtime's flags.
    pub fn flags(&self, flags: u32) -> u32 {
        let flag = |holds: bool, flag: u32| if holds { flag } else { 0 };
        // It is the uprobes that name a loop.
        (flags & !flag(!self.has_phases(), Rules::NAMED_LOOPS_ONLY))
            | flag(
                self.libuv.as_ref().is_some_and(|it| it.layout.timers_first),
                Rules::TIMERS_FIRST,
            )
            | flag(!self.phases.is_on(), Rules::NO_PHASES)
            | flag(!self.has_marker(), Rules::NO_MARKER)
            | flag(self.counts_passes, Rules::COUNTS_PASSES)
    }

    /// Which phases cannot be seen, and why. `None` if there is no libuv.
    pub fn limits(&self) -> Option<Vec<Limit>> {
        let merged = self.libuv.as_ref()?.layout.merged.iter().map(|(phase, into)| {
            let into: Vec<_> = into.iter().map(ToString::to_string).collect();
            LimitKind::MergedPhase.because(format!(
                "The {phase} phase cannot be found in this libuv: its time counts as {}.",
                into.join(" or ")
            ))
        });
        let Attachment::Refused(why) = &self.start_and_end else { return Some(merged.collect()) };
        let sentence = format!("No phases: it could not be given uprobes ({why}).");
        Some(vec![LimitKind::UprobesRefused.because(sentence)])
    }
}

/// Attaches to the points of a libuv that have a cookie.
fn in_libuv(
    cx: &Context,
    libuv: &Arc<Libuv>,
    process: (&Handle, &Reader),
    cookie: impl Fn(PointKind) -> Option<u64>,
) -> Attachment {
    let points = libuv.layout.points.iter().filter_map(|it| {
        Some(Point { program: "libuv_phase", address: it.address, cookie: cookie(it.kind)? })
    });
    let place = (libuv.elf.clone(), Vec::from_iter(points));
    let is_of_use = !place.1.is_empty() || cookie(PointKind::RunEntry).is_some();
    Attachment::start(cx, process, move |_| Vec::from_iter(is_of_use.then_some(place)))
}

fn wait_markers(modules: Option<&Modules>, wait: WaitKind) -> Vec<(Arc<Elf>, Vec<Point>)> {
    let places = modules.map(|modules| markers::find(modules, wait)).unwrap_or_default();
    let point = |&(_, address): &_| Point { program: "wait_marker", address, cookie: wait as u64 };
    let by_file = places.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0));
    by_file.map(|places| (places[0].0.clone(), places.iter().map(point).collect())).collect()
}
