//! The program that a process is running now, as its reader holds it. Any use of it may wait for the
//! process.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use crate::process::{Elf, ElfCache, LiveMemory, Modules};
use crate::record::{self, Limit, LimitKind, Phase, Pid};
use crate::runtime::libuv::{self, Layout, PoolLayout};
use crate::runtime::{self, Facts, Runtime};
use crate::stack::capture::Capture;
use crate::stack::interpreter::CallbackOf;
use crate::stack::reader::StackReader;
use crate::stack::{NativeFrame, Stack};

/// What the tracer is told of a program.
#[derive(Clone)]
pub struct Program {
    pub runtime: record::Runtime,
    pub facts: Facts,
    pub executable: Option<Arc<Elf>>,
    /// See `Interpreter::large_binary`.
    pub large_binary: Option<Arc<Elf>>,
    pub libuv: Option<Arc<Libuv>>,
    /// Its frames are in the heap, where they show a thread as it is when they are read.
    pub must_read_at_once: bool,
    pub callback_of: Option<CallbackOf>,
}

/// One build of libuv.
pub struct Libuv {
    pub elf: Arc<Elf>,
    pub layout: Layout,
    pub pool: Option<PoolLayout>,
}

impl Libuv {
    /// In the first of these binaries that has one.
    pub fn among<'a>(mut binaries: impl Iterator<Item = &'a Arc<Elf>>) -> Option<Arc<Self>> {
        let elf = binaries.find(|elf| libuv::is_in(elf))?.clone();
        Some(Arc::new(Self { layout: Layout::of(&elf)?, pool: PoolLayout::of(&elf), elf }))
    }
}

pub struct Image {
    pub modules: Modules,
    pub memory: LiveMemory,
    pub runtime: &'static dyn Runtime,
    pub stacks: StackReader,
    /// When the last stretch began for whose stacks the map was read again.
    pub refreshed_for: Option<u64>,
    /// When it was last read again for a profile.
    pub refreshed_at: Option<Instant>,
    facts: Facts,
    libuv: Option<Arc<Libuv>>,
}

impl Image {
    pub fn open(pid: Pid, binaries: &ElfCache) -> io::Result<Self> {
        let (modules, memory) = (Modules::read(pid, binaries)?, LiveMemory::open(pid)?);
        let (runtime, stacks) = (runtime::of(&modules), StackReader::default());
        let mut image = Self {
            modules,
            memory,
            runtime,
            stacks,
            refreshed_for: None,
            refreshed_at: None,
            facts: Facts::default(),
            libuv: None,
        };
        image.study();
        Ok(image)
    }

    /// A runtime shows itself bit by bit, as its libraries are mapped and set up.
    pub fn refresh(&mut self) {
        self.modules.refresh();
        if self.facts.version.is_none() {
            self.runtime = runtime::of(&self.modules);
        }
        self.study();
    }

    fn study(&mut self) {
        let facts = self.runtime.facts(&self.modules, &self.memory);
        if self.facts.version.is_none() {
            self.stacks = StackReader::new(self.runtime.interpreter(&self.modules));
        }
        // A process that has ended shows nothing, and keeps what it had.
        if self.facts.version.is_none() || facts.version.is_some() {
            self.facts = facts;
        }
        self.facts.rules.v8_shared = self.stacks.v8_shared();
        self.libuv = Libuv::among(self.modules.iter().map(|module| &module.elf));
    }

    pub fn program(&self) -> Program {
        Program {
            runtime: self.runtime.name(),
            facts: self.facts.clone(),
            executable: self.modules.executable().map(|module| module.elf.clone()),
            large_binary: self.stacks.large_binary(),
            libuv: self.libuv.clone(),
            must_read_at_once: self.stacks.must_read_at_once(),
            callback_of: self.stacks.callback_of(),
        }
    }

    /// What its stacks cannot show, and why.
    pub fn limits(&self) -> Vec<Limit> {
        let cut = self.modules.what_is_cut().map(|it| LimitKind::PartialStacks.because(it));
        self.facts.limit.clone().or_else(|| self.stacks.limit()).into_iter().chain(cut).collect()
    }

    pub fn stack(&mut self, capture: &Capture) -> Stack {
        self.stacks.read(&self.modules, capture, &self.memory)
    }

    /// Whether a stack ends in no known binary, as in one that was loaded since the map was read.
    pub fn ends_unmapped(&self, stack: &Stack) -> bool {
        stack.native.last().is_some_and(|frame| self.modules.at(frame.pc).is_none())
    }

    /// The phase of libuv that a stack is in.
    pub fn phase_of(&self, frames: &[NativeFrame], is_startup: bool) -> Option<Phase> {
        let Libuv { elf, layout, .. } = self.libuv.as_deref()?;
        // The outermost `uv_run` is the loop's own.
        let in_run = frames.iter().rev().find_map(|frame| {
            let (module, address) = self.modules.at(frame.pc)?;
            (Arc::ptr_eq(&module.elf, elf) && layout.run.contains(&address)).then_some(address)
        });
        match in_run.and_then(|address| layout.phase_of_return(address)) {
            // Before its first poll a loop can only have run timers. Any other `uv_run` is nested.
            Some(phase) if !is_startup || phase == Phase::Timers => Some(phase),
            _ => is_startup.then_some(Phase::Outside),
        }
    }
}
