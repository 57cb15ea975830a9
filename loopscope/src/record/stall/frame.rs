//! One frame of a stack.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::record::{FrameKind, Language};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    pub function: Option<String>,
    /// What an anonymous function can be known by: `callback in rank`, or the name that a minifier
    /// has dropped.
    pub name: Option<String>,
    pub file: Option<String>,
    /// From 1, as is `column`.
    pub line: Option<u32>,
    pub column: Option<u32>,
    /// The binary that holds a native frame.
    pub module: Option<String>,
    /// Its address in that binary.
    pub address: Option<u64>,
    #[serde(default)]
    pub language: Language,
    /// The installed package that the code belongs to.
    pub package: Option<String>,
    /// It was inlined into the next frame.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
    /// The stack was cut here: this frame has callers that are not shown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// In a profile: the line and column at which its function begins.
    pub start: Option<(u32, u32)>,
    /// In a profile: what it stands for, if that is no function.
    pub kind: Option<FrameKind>,
    /// The line and UTF-16 column, from 1, where the function's parameters begin. A source map
    /// has its original name just before there.
    #[serde(skip)]
    pub defined_at: Option<(u32, u32)>,
    /// The text that its script was loaded with, where that may differ from the file, as when
    /// a test runner has rewritten it.
    #[serde(skip)]
    pub loaded: Option<LoadedText>,
    /// Present once a source map has rewritten it.
    #[serde(skip)]
    pub generated: Option<Arc<Generated>>,
    /// Until an anonymous function has its `name`: the functions that it is written in, the innermost
    /// first, each at the place where it ends.
    #[serde(skip)]
    pub enclosing: Option<Arc<[Frame]>>,
    /// Its runtime has lines for only some of a function's code, so a line that few samples have says
    /// little.
    #[serde(skip)]
    pub has_rare_lines: bool,
    /// It started the loop, so it is under every callback and to blame for none.
    #[serde(skip)]
    pub runs_loop: bool,
}

/// What a source map knew of a frame besides its place.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generated {
    /// The path of the script that is running.
    pub script: String,
    /// The line and column, from 1, where its function begins in the original.
    pub begins: Option<(u32, u32)>,
    /// The map lists the original as another party's code.
    pub is_ignored: bool,
}

/// A script's text, for as long as the reader of its process keeps that. It is compared by its digest.
#[derive(Clone, Debug)]
pub struct LoadedText(u64, Weak<String>);

impl LoadedText {
    pub fn new(digest: u64, text: &Arc<String>) -> Self {
        Self(digest, Arc::downgrade(text))
    }

    pub fn text(&self) -> Option<Arc<String>> {
        self.1.upgrade()
    }
}

impl Ord for LoadedText {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for LoadedText {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for LoadedText {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for LoadedText {}

impl Hash for LoadedText {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Frame {
    pub fn of_kind(kind: FrameKind) -> Self {
        let name = match kind {
            FrameKind::Collector => "(garbage collector)",
            FrameKind::Gil => "(waiting for the GIL)",
            FrameKind::Cut => "(outer frames)",
            FrameKind::Unknown | FrameKind::Other => "(unknown)",
        };
        Self { function: Some(name.into()), kind: Some(kind), ..Self::default() }
    }

    /// Notes that a stack lacks its outermost frames.
    pub fn mark_cut(stack: &mut [Self]) {
        if let Some(last) = stack.last_mut() {
            last.cut = true;
        }
    }

    pub fn is_anonymous(&self) -> bool {
        matches!(self.function.as_deref(), None | Some("" | "<anonymous>" | "(anonymous)"))
    }
}
