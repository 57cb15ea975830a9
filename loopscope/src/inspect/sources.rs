//! Applies source maps to what was read, and picks each loop's culprit and stack.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Options;
use crate::analysis::blame;
use crate::reader::{Lane, Sources};
use crate::record::{Activity, Frame, Limit, LimitKind, Pid, Snapshot};

const TOO_SLOW: &str = "Frames have generated positions: its source maps could not be read in the time \
                        of one look. `sudo loopscope attach` waits for them.";

#[derive(Clone)]
pub struct Draft {
    /// Without its stack, its culprit and its source.
    pub snapshot: Snapshot,
    pub stacks: Vec<Vec<Frame>>,
}

/// Gives the limits of the source maps too.
pub fn finish(
    pid: Pid,
    drafts: Vec<Draft>,
    options: &Options,
    deadline: Instant,
) -> (Vec<Snapshot>, Vec<Limit>) {
    let write = |drafts: Vec<Draft>, mut sources: Sources| {
        (drafts.into_iter().map(|it| it.finish(&mut sources)).collect(), sources.limits())
    };
    let (copy, Options { source_maps, source, .. }) = (drafts.clone(), options.clone());
    let caller = std::thread::current();
    let lane = Lane::new((), Arc::new(move || caller.unpark()));
    let mut request =
        lane.ask(move |()| Some(write(copy, Sources::open(pid, &source_maps, source))));
    // Lists that have used up the time must not leave none for a file that is quick to read.
    let deadline = deadline.max(Instant::now() + Duration::from_millis(50));
    while request.is_open() && Instant::now() < deadline {
        match request.take_answer() {
            Some(Ok(written)) => return written,
            _ => std::thread::park_timeout(Duration::from_millis(5)),
        }
    }
    (write(drafts, Sources::default()).0, vec![LimitKind::SourceMaps.because(TOO_SLOW)])
}

/// A frame without a line is placed by where its function begins, and says only that.
fn place(sources: &mut Sources, frames: &mut [Frame]) {
    let lack_lines: Vec<_> = frames.iter().map(|it| it.line.is_none()).collect();
    for frame in frames.iter_mut().filter(|it| it.line.is_none()) {
        (frame.line, frame.column) = frame.defined_at.unzip();
    }
    sources.place(frames);
    for (frame, _) in frames.iter_mut().zip(lack_lines).filter(|it| it.1) {
        frame.start = frame.line.take().zip(frame.column.take());
    }
}

impl Draft {
    fn finish(mut self, sources: &mut Sources) -> Snapshot {
        let callbacks = self.snapshot.handles.iter_mut().filter_map(|it| it.callback.as_mut());
        callbacks.for_each(|it| sources.place(std::slice::from_mut(it)));
        self.stacks.iter_mut().for_each(|frames| place(sources, frames));
        let weighted: Vec<_> = self.stacks.iter().map(|it| (Vec::from_iter(it), 2)).collect();
        let culprit = blame::culprit(&weighted);
        // Of the stacks that have the culprit, the shortest has the fewest calls that had returned.
        let has_culprit =
            |stack: &&Vec<Frame>| culprit.as_ref().is_some_and(|it| stack.contains(it));
        let stack = self
            .stacks
            .iter()
            .filter(has_culprit)
            .min_by_key(|it| it.len())
            .or(self.stacks.first());
        let culprit = culprit
            .filter(|_| self.snapshot.state == Activity::Frozen)
            .map(|it| Frame { cut: false, ..it });
        let source = culprit.as_ref().and_then(|it| sources.excerpt(it));
        Snapshot { stack: stack.cloned(), culprit, source, ..self.snapshot }
    }
}
