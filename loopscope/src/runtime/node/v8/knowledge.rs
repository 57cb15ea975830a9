//! How one build of V8 can be read, and what its stacks then lack.

use std::cell::LazyCell;
use std::sync::Arc;

use super::layout::{self, Layout, Version};
use super::learning::Learner;
use crate::process::Elf;
use crate::record::{Limit, LimitKind};
use crate::stack::interpreter::Thread;

const UNDESCRIBED: &str =
    "this build of V8 does not describe its objects (`v8dbg_*` symbols) in a known way";
const IN_DENO: &str = "Deno keeps a function's lines only once an error has needed them, so most \
    frames have a function and a file alone. A stall that computes in an inlined function may have \
    no culprit. Garbage collection and microtasks are not recognised.";

type LazyLayout = LazyCell<Option<Arc<Layout>>, Box<dyn FnOnce() -> Option<Arc<Layout>> + Send>>;

pub enum Knowledge {
    /// Reading the layout takes hundreds of symbols, so it waits for the first stack.
    Described {
        shared_offset: u32,
        layout: LazyLayout,
    },
    Learnt(Box<Layout>, Learner),
    /// For the reason that is given.
    None(String),
}

impl Knowledge {
    pub fn of_node(elf: &Arc<Elf>, version @ Version { major, minor }: Version) -> Self {
        let file = elf.clone();
        match layout::shared_offset(elf) {
            _ if !version.is_known() => {
                Self::None(format!("V8 {major}.{minor} is not that of Node 18, 20, 22, 24 or 26"))
            }
            Some(shared_offset) => {
                let layout: LazyLayout = LazyCell::new(Box::new(move || Layout::shared(&file)));
                Self::Described { shared_offset, layout }
            }
            None => Self::None(UNDESCRIBED.into()),
        }
    }

    pub fn of_deno(version @ Version { major, minor }: Version) -> Self {
        match Layout::of_deno(version) {
            Some(layout) => Self::Learnt(layout.into(), Learner::default()),
            None => Self::None(format!("V8 {major}.{minor} is not that of Deno 2.8.0 to 2.9.10")),
        }
    }

    /// Where a JSFunction keeps its SharedFunctionInfo.
    pub fn shared_offset(&self) -> Option<u32> {
        match self {
            Self::Described { shared_offset, .. } => Some(*shared_offset),
            Self::Learnt(layout, _) => layout.function_shared.try_into().ok(),
            Self::None(_) => None,
        }
    }

    pub fn layout(&self) -> Option<&Layout> {
        match self {
            Self::Described { layout, .. } => layout.as_deref(),
            Self::Learnt(layout, _) => Some(layout),
            Self::None(_) => None,
        }
    }

    /// The same, once it has learnt what it can from a thread.
    pub fn layout_for(&mut self, thread: &Thread) -> Option<&Layout> {
        if let Self::Learnt(layout, learner) = self {
            learner.learn(layout, thread);
        }
        self.layout()
    }

    pub fn limit(&self) -> Option<Limit> {
        let why = match self {
            Self::Described { layout, .. } => {
                matches!(LazyCell::get(layout), Some(None)).then_some(UNDESCRIBED)?
            }
            Self::Learnt(..) => return Some(LimitKind::PartialStacks.because(IN_DENO)),
            Self::None(why) => why,
        };
        Some(
            LimitKind::NoScriptFrames.because(format!("Stacks have native frames only, as {why}.")),
        )
    }
}
