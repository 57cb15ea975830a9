//! Names the stacks from which a loop's thread does synchronous I/O, and reports their calls.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use loopscope_common::sync_io::{Access, FirstCall};

use crate::analysis::blame;
use crate::reader::{Request, Sources, detail};
use crate::record::{Body, Detail, Frame, LoopRef, SyncIo};
use crate::stack::Stack;
use crate::trace::processes::Target;
use crate::trace::tracer::Context;

/// For one loop. Calls from a stack beyond these are reported without it.
const MOST_UNREAD: usize = 2048;
const MOST_FRAMES: usize = 65_536;

/// The places from which one loop has done synchronous I/O.
#[derive(Default)]
pub struct CallSites {
    sites: Vec<Site>,
    /// Each with the index of its site.
    unread: Vec<(usize, Request<Stack>)>,
    /// Stacks share most of their frames.
    frames: HashSet<Arc<Frame>>,
}

#[derive(Clone)]
struct Site {
    key: u64,
    group: u64,
    reported: u64,
    first_at: u64,
    is_startup: bool,
    detail: Detail,
    /// `None` while it is unread, and empty if it cannot be read.
    stack: Option<Arc<[Arc<Frame>]>>,
    is_partial: bool,
    /// It is a nested wait that has not been shown to be for a child.
    is_doubtful: bool,
}

impl CallSites {
    pub fn add(&mut self, target: &Target, first: &FirstCall) {
        let is_read = target.program.is_some() && self.unread.len() < MOST_UNREAD;
        if is_read {
            self.unread.push((self.sites.len(), target.reader.call_stack(first)));
        }
        self.sites.push(Site {
            key: first.key,
            group: first.group,
            reported: 0,
            first_at: first.sample.head.time,
            is_startup: first.is_startup != 0,
            detail: detail_of(first),
            stack: (!is_read).then(Arc::default),
            is_partial: false,
            is_doubtful: matches!(first.sample.head.registers.access(), Access::Wait(_)),
        });
    }

    pub fn awaits_answers(&self) -> bool {
        !self.unread.is_empty()
    }

    pub fn take_answers(&mut self) {
        self.unread.retain_mut(|(index, request)| {
            let Some(answer) = request.take_answer() else { return true };
            let (stack, site) = (answer.unwrap_or_default(), &mut self.sites[*index]);
            let shared = |frame: Frame| {
                self.frames.get(&frame).cloned().or_else(|| {
                    let frame = (self.frames.len() < MOST_FRAMES).then(|| Arc::new(frame))?;
                    self.frames.insert(frame.clone()).then_some(frame)
                })
            };
            let frames: Option<_> = stack.frames.into_iter().map(shared).collect();
            (site.stack, site.is_partial) = (Some(frames.unwrap_or_default()), stack.is_partial);
            site.is_doubtful &= !stack.in_spawn;
            false
        });
    }

    /// Writes a Record for each stack with new calls, in the interval that `began`. A stack that has
    /// yet to be read waits for the next.
    pub fn write(&mut self, cx: &Context, target: &mut Target, of: LoopRef, began: u64) {
        // Code that is compiled anew, or moved, has a new hash and the same stack.
        let mut merged = BTreeMap::<_, (u64, &Site)>::new();
        for site in self.sites.iter_mut().filter(|site| site.stack.is_some() && !site.is_doubtful) {
            let total = cx.backend.sync_calls(site.key);
            let (calls, site) =
                (total.saturating_sub(std::mem::replace(&mut site.reported, total)), &*site);
            let stack = site.stack.as_deref().unwrap_or_default();
            let path = site.detail.path.as_ref().filter(|_| stack.is_empty());
            if calls > 0 {
                let alike = (site.is_startup, stack, &site.detail.syscall, path);
                merged.entry(alike).or_insert((0, site)).0 += calls;
            }
        }
        let mut merged: Vec<_> =
            merged.into_values().map(|(calls, site)| (calls, site.clone())).collect();
        // In the order in which they began, so that a file is opened before it is read.
        merged.sort_by_key(|(_, site)| site.first_at);
        if !merged.is_empty() {
            target.write_later(move |sources| {
                let record = |(calls, site): &(u64, Site)| {
                    (began.max(site.first_at), site.record(of, *calls, sources))
                };
                merged.iter().map(record).collect()
            });
        }
    }

    pub fn release(self, cx: &mut Context) {
        self.sites.iter().for_each(|site| cx.backend.forget_sync_calls(site.key, site.group));
    }
}

impl Site {
    fn record(&self, of: LoopRef, calls: u64, sources: &mut Sources) -> Body {
        let mut frames: Vec<_> =
            self.stack.iter().flat_map(|it| it.iter()).map(|it| Frame::clone(it)).collect();
        sources.place(&mut frames);
        let culprit = blame::culprit(&[(frames.iter().collect(), 1)]).filter(|_| !self.is_partial);
        // A loader's calls would have every file of its package read.
        let source =
            culprit.as_ref().filter(|it| blame::is_users(it)).and_then(|it| sources.excerpt(it));
        let (detail, stack) = (Some(self.detail.clone()), Some(frames).filter(|it| !it.is_empty()));
        Body::SyncIo(Box::new(SyncIo {
            of,
            calls,
            startup: self.is_startup,
            detail,
            stack,
            culprit,
            source,
        }))
    }
}

/// An fd may be another file's by now, so its path is not looked up.
fn detail_of(first: &FirstCall) -> Detail {
    let registers = &first.sample.head.registers;
    let call = detail::name_of_call(registers).unwrap_or_default();
    match registers.access() {
        Access::Path(_) => {
            let path = first.path.split(|&byte| byte == 0).next().filter(|path| !path.is_empty());
            Detail { path: path.map(|path| String::from_utf8_lossy(path).into_owned()), ..call }
        }
        Access::Fd(fd) => Detail { fd: fd.try_into().ok(), fd_type: Some("file".into()), ..call },
        Access::None | Access::Child | Access::Wait(_) => call,
    }
}
