//! The program that a process is running now. Work that reads much of it is one errand.

use std::io;

use crate::process::errand::{self, Subject};
use crate::process::{ElfCache, LiveMemory, Modules};
use crate::reader::stacks::Reader;
use crate::record::Pid;
use crate::runtime::libuv::{self, Layout};
use crate::runtime::{self, Profile};
use crate::stack::Stack;
use crate::stack::capture::Capture;

pub struct Image {
    pub modules: Modules,
    pub memory: LiveMemory,
    pub profile: Profile,
    pub reader: Reader,
}

impl Image {
    pub fn open(pid: Pid, cache: &mut ElfCache) -> io::Result<Self> {
        let (modules, memory) = (Modules::read(pid, cache)?, LiveMemory::open(pid)?);
        errand::run_io(Subject::Process(pid), move || {
            let (profile, reader) = study(&modules, &memory);
            Ok(Self { modules, memory, profile, reader })
        })
    }

    /// A runtime shows itself bit by bit, as its libraries are mapped and set up.
    pub fn refreshed(mut self, cache: &mut ElfCache) -> Self {
        self.modules.refresh(cache);
        if self.profile.version.is_none()
            && let Some(studied) = self.ask(study)
        {
            (self.profile, self.reader) = studied;
        }
        self
    }

    /// `None` if the process does not answer.
    pub fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Modules, &LiveMemory) -> T + Send + 'static,
    ) -> Option<T> {
        let (modules, memory) = (self.modules.clone(), self.memory.clone());
        errand::run(Subject::Process(modules.pid()), move || work(&modules, &memory))
    }

    pub fn stack(&mut self, capture: &Capture) -> Stack {
        self.stack_by(capture, |reader, modules, capture, live| reader.read(modules, capture, live))
    }

    /// The native frames of a capture that had to be read at once, and was not.
    pub fn late_stack(&mut self, capture: &Capture) -> Stack {
        self.stack_by(capture, |reader, modules, capture, _| reader.read_late(modules, capture))
    }

    /// The reader goes with the errand, and is lost with it. The image is opened anew once the
    /// process answers again.
    fn stack_by(
        &mut self,
        capture: &Capture,
        read: fn(&mut Reader, &Modules, &Capture, &LiveMemory) -> Stack,
    ) -> Stack {
        let (mut reader, capture) = (std::mem::take(&mut self.reader), capture.clone());
        let answer =
            self.ask(move |modules, memory| (read(&mut reader, modules, &capture, memory), reader));
        let Some((stack, reader)) = answer else {
            return Stack { is_partial: true, ..Stack::default() };
        };
        self.reader = reader;
        stack
    }
}

fn study(modules: &Modules, memory: &LiveMemory) -> (Profile, Reader) {
    // The binary keeps this for those who ask outside an errand.
    modules.iter().find(|module| libuv::is_in(&module.elf)).map(|it| Layout::of(&it.elf));
    (runtime::profile(modules, memory), Reader::new(modules, memory))
}
