//! All of a process's threads and tasks, grouped by their stacks.

use rustc_hash::FxHashMap;

use super::super::chain::{self, RawFrame};
use super::{Call, Namer, all_tasks, tasks};
use crate::record::{Frame, StackGroup};
use crate::stack::blocks::Blocks;
use crate::stack::survey::{Cut, List, Survey};

/// A thread that runs may change its frames while they are read.
const TRIES: usize = 3;
const MOST_GROUPS: usize = 1024;

/// Threads or tasks with one stack.
pub struct Group {
    /// Those of the first, innermost first.
    pub calls: Vec<Call>,
    /// The frames of each, as `calls` has them.
    pub members: Vec<Vec<RawFrame>>,
}

impl Group {
    pub fn has(&self, function: &str, module: &str) -> bool {
        self.calls.iter().any(|it| it.is_in(function, module))
    }

    pub fn record(&self) -> StackGroup {
        let stack = self.calls.iter().map(|it| Frame::clone(&it.frame)).collect();
        StackGroup { count: self.members.len() as u32, stack, culprit: None }
    }
}

pub struct Stacks<'a> {
    pub survey: &'a Survey<'a>,
    /// What the heap of `namer` reads through.
    pub blocks: &'a Blocks<'a>,
    pub namer: Namer<'a>,
}

impl Stacks<'_> {
    /// Those that are in no Python code are left out.
    pub fn threads(&mut self) -> Vec<Group> {
        let (heap, blocks) = (self.namer.heap, self.blocks);
        let states: Vec<_> = chain::threads(heap).collect();
        self.grouped(List::Threads, states, |state| {
            let read = |tries| {
                if tries > 0 {
                    blocks.forget();
                }
                let is_outside = chain::innermost(heap, state)? == 0;
                if is_outside { Some(Vec::new()) } else { chain::raw_frames_of(heap, state) }
            };
            (0..TRIES).find_map(read)
        })
    }

    /// Those that have not ended. `None` if asyncio's list of them is not found.
    pub fn tasks(&mut self, threads: &[Group]) -> Option<Vec<Group>> {
        let heap = self.namer.heap;
        let frames: Vec<_> =
            threads.iter().rev().flat_map(|it| &it.calls).map(|it| it.raw).collect();
        let all = all_tasks::list(self.survey, heap, &frames)?;
        Some(self.grouped(List::Tasks, all, |task| {
            Some(if tasks::is_pending(heap, task) {
                tasks::frames_of(heap, task)
            } else {
                Vec::new()
            })
        }))
    }

    fn grouped(
        &mut self,
        list: List,
        members: Vec<u64>,
        frames_of: impl Fn(u64) -> Option<Vec<RawFrame>>,
    ) -> Vec<Group> {
        let (survey, layout) = (self.survey, self.namer.heap.layout);
        let (mut groups, mut places) = (Vec::<Group>::new(), FxHashMap::default());
        for member in members.into_iter().take_while(|_| survey.has_time_for(list)) {
            self.blocks.renew();
            let mut add = || {
                let mut frames = frames_of(member)?;
                frames.retain(|it| !chain::is_shim(layout, it.owner));
                let key: Vec<_> = frames.iter().map(|it| (it.code, it.instruction)).collect();
                match places.get(&key).and_then(|&at: &usize| groups.get_mut(at)) {
                    _ if frames.is_empty() => {}
                    Some(group) => group.members.push(frames),
                    None if places.len() >= MOST_GROUPS => survey.cut(list, Cut::TooLong),
                    None => {
                        let calls = self.namer.name(&frames)?;
                        places.insert(key, groups.len());
                        groups.push(Group { calls, members: vec![frames] });
                    }
                }
                Some(())
            };
            add().unwrap_or_else(|| survey.cut(list, Cut::Changed));
        }
        groups
    }
}
