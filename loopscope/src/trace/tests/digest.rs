//! Each Record as a short line, with its times in ms.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::MS;
use super::backend::World;
use crate::failure::Failure;
use crate::locked;
use crate::record::{Body, Figures, LimitKind, Record};
use crate::trace::Sink;

pub struct Digest(Arc<Mutex<World>>);

impl Digest {
    pub fn new(world: &Arc<Mutex<World>>) -> Self {
        Self(world.clone())
    }
}

impl Sink for Digest {
    fn send(&mut self, record: Record) {
        locked(&self.0).log.extend(line_of(&record));
    }

    fn lost(&self) -> u64 {
        0
    }

    fn closed(&self) -> watch::Receiver<bool> {
        watch::channel(false).1
    }

    fn finish(mut self: Box<Self>, last: Vec<Record>, _: bool) -> Result<(), Failure> {
        last.into_iter().for_each(|record| self.send(record));
        Ok(())
    }
}

fn line_of(record: &Record) -> Option<String> {
    let at = record.offset_ns / MS;
    let when = |holds: bool, words: &'static str| if holds { words } else { "" };
    Some(match &record.body {
        Body::Process(process) => {
            let kinds =
                process.limits.0.iter().map(|it| it.kind).filter(|&it| it != LimitKind::NoLibuv);
            format!(
                "process {}{}",
                process.name,
                String::from_iter(kinds.map(|it| format!(", {it:?}")))
            )
        }
        Body::Loop(it) => format!(
            "loop {} {} {} at {at}{}",
            it.of.id.0,
            it.name,
            it.state,
            when(it.provisional, ", provisional")
        ),
        Body::Stall(it) => format!(
            "stall {} of loop {} from {at} to {}{}{}",
            it.id,
            it.of.id.0,
            at + it.duration_ns / MS,
            when(it.ongoing, ", ongoing"),
            when(it.began_before_trace, ", begun before the trace"),
        ),
        Body::Interval(it) => {
            format!("interval of loop {} from {at}: {}", it.of.id.0, figures(&it.figures))
        }
        Body::Summary(it) => format!(
            "summary of loop {}: {}, {} stalls",
            it.of.id.0,
            figures(&it.figures),
            it.stalls
        ),
        Body::Exit(it) => match it.status {
            Some(status) => format!("exit {status} at {at}"),
            None => format!("exit without a status at {at}"),
        },
        _ => return None,
    })
}

fn figures(figures: &Figures) -> String {
    let lost = (figures.lost > 0).then(|| format!(", {} lost", figures.lost));
    let calls = figures.sampled.get("calls").map(|it| format!(", calls seen for {it:.2}"));
    let (busy, all) = (figures.busy_ns / MS, figures.duration_ns / MS);
    format!("busy {busy} of {all}{}", String::from_iter(lost.into_iter().chain(calls)))
}
