//! Stacks for a profile. There are hundreds a second, so each frame is named once and then shared.

use std::hash::Hash;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use loopscope_common::profile::FrameList;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Stack;
use super::interpreter::MachineFrame;
use crate::record::{Frame, FrameKind, Language};

/// Of the native code that a script has called, a stack keeps this many frames: the outermost.
const CALLED_FRAMES: usize = 3;
const MOST_SHARED: usize = 8192;
/// What was read from an object is trusted for this long, and forgotten if it is not used for that.
const TRUSTED_FOR: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_secs(60);

pub static UNKNOWN: LazyLock<Arc<Frame>> =
    LazyLock::new(|| Frame::of_kind(FrameKind::Unknown).into());
/// The line at which a loop waits for the GIL is not to blame, and its holder is gone when a sample is read.
pub static GIL: LazyLock<Arc<Frame>> = LazyLock::new(|| Frame::of_kind(FrameKind::Gil).into());

#[derive(Clone, Default)]
pub struct ProfileStack {
    /// Innermost first. Where there are scripts, the only native frames are on top of them.
    pub frames: Vec<Arc<Frame>>,
    /// The frames are then those that the collector has interrupted.
    pub in_gc: bool,
    /// It lacks its outermost frames.
    pub is_cut: bool,
    /// The probe needs this to copy the thread's script frames.
    pub frame_list: Option<FrameList>,
    /// It was taken before the probe had that, and counts for nothing.
    pub is_void: bool,
}

/// One copy of each frame.
#[derive(Default)]
pub struct SharedFrames(FxHashSet<Arc<Frame>>);

impl SharedFrames {
    pub fn share(&mut self, frame: Frame) -> Arc<Frame> {
        if let Some(known) = self.0.get(&frame) {
            return known.clone();
        } else if self.0.len() >= MOST_SHARED {
            self.0.clear();
        }
        let frame = Arc::new(frame);
        self.0.insert(frame.clone());
        frame
    }

    /// The same for all places in one function.
    pub fn native(&mut self, machine: &MachineFrame) -> Arc<Frame> {
        let address = machine.name.as_ref().and_then(|name| name.unnamed_start);
        self.share(Frame { address, ..machine.to_native() })
    }

    /// `native` is all that runs on top of `scripts`, innermost first.
    pub fn on_top_of(
        &mut self,
        mut scripts: Vec<Arc<Frame>>,
        native: &[&MachineFrame],
    ) -> Vec<Arc<Frame>> {
        let skipped =
            if scripts.is_empty() { 0 } else { native.len().saturating_sub(CALLED_FRAMES) };
        scripts.splice(..0, native[skipped..].iter().map(|it| self.native(it)));
        scripts
    }

    /// From a stack that was read in full.
    pub fn of_stack(&mut self, stack: Stack) -> ProfileStack {
        let Stack { mut frames, in_gc, is_partial, lock, .. } = stack;
        if lock.is_some() {
            return ProfileStack { frames: vec![GIL.clone()], ..ProfileStack::default() };
        }
        let is_cut = frames.last().is_some_and(|frame| frame.cut);
        frames.retain(|frame| !frame.runs_loop);
        let script = frames.iter().position(|frame| frame.language != Language::Native);
        let is_kept = |(at, frame): &(usize, Frame)| {
            frame.language != Language::Native
                || script.is_none_or(|script| *at < script && at + CALLED_FRAMES >= script)
        };
        let kept = frames.into_iter().enumerate().filter(is_kept);
        let kept = kept.map(|(_, it)| self.share(Frame { address: None, cut: false, ..it }));
        let frames = is_partial.then(|| UNKNOWN.clone()).into_iter().chain(kept).collect();
        ProfileStack { frames, in_gc, is_cut, ..ProfileStack::default() }
    }
}

/// What has been read from objects in a heap, by their addresses. An object may be freed and another
/// take its place, so now and then a few of its words, its stamp, are compared with what they were.
pub struct KnownObjects<K, V> {
    entries: FxHashMap<K, Known<V>>,
    most: usize,
    now: Instant,
    pruned_at: Instant,
}

pub type Stamp = [u64; 3];

struct Known<V> {
    stamp: Stamp,
    checked_at: Instant,
    value: V,
}

impl<K: Hash + Eq, V> KnownObjects<K, V> {
    pub fn new(most: usize) -> Self {
        let now = Instant::now();
        Self { entries: FxHashMap::default(), most, now, pruned_at: now }
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
        if now > self.pruned_at + KEPT_FOR {
            self.entries.retain(|_, known| now < known.checked_at + KEPT_FOR);
            self.entries.shrink_to_fit();
            self.pruned_at = now;
        }
    }

    /// An object whose stamp cannot be read stays as it was, as its process may have just ended.
    pub fn get(
        &mut self,
        key: K,
        stamp: impl FnOnce() -> Option<Stamp>,
        read: impl FnOnce() -> Option<V>,
    ) -> Option<&mut V> {
        use std::collections::hash_map::Entry;
        if self.entries.len() >= self.most {
            self.entries.clear();
        }
        let (entry, checked_at) = (self.entries.entry(key), self.now);
        let known = match entry {
            Entry::Vacant(room) => {
                room.insert(Known { stamp: stamp()?, checked_at, value: read()? })
            }
            Entry::Occupied(known) if checked_at < known.get().checked_at + TRUSTED_FOR => {
                known.into_mut()
            }
            Entry::Occupied(mut known) => {
                if let Some(stamp) = stamp().filter(|stamp| *stamp != known.get().stamp) {
                    let Some(value) = read() else {
                        known.remove();
                        return None;
                    };
                    known.insert(Known { stamp, checked_at, value });
                }
                known.get_mut().checked_at = checked_at;
                known.into_mut()
            }
        };
        Some(&mut known.value)
    }

    pub fn forget(&mut self, key: &K) {
        self.entries.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_read_again_only_once_another_has_taken_its_place() {
        let (mut known, began) = (KnownObjects::new(8), Instant::now());
        let mut at = |seconds, stamp: Option<u64>, name: Option<&'static str>| {
            known.set_time(began + Duration::from_secs(seconds));
            known.get(0x1000, || Some([stamp?; 3]), || name).copied()
        };
        assert_eq!(at(0, Some(1), Some("first")), Some("first"));
        assert_eq!(at(3, Some(1), Some("never read")), Some("first"));
        assert_eq!(at(6, Some(2), Some("second")), Some("second"));
        assert_eq!(at(9, None, None), Some("second"), "the process has ended");
        assert_eq!(at(12, Some(3), None), None, "what is there now is of another type");
        assert_eq!(at(12, Some(3), None), None);
    }
}
