//! A reader for each process. It holds all that is known of the process's image, makes every read of
//! its memory and files, and answers by message, so that a process that hangs holds up no other.

pub mod detail;
mod idle;
mod image;
mod lane;
mod loops;
mod pool;
mod profile;
mod requests;
mod samples;
mod sources;
mod threads;

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use self::idle::{IdleLook, IdleQuery};
pub use self::image::{Image, Libuv, Program};
pub use self::lane::{
    Health, Lane, Request, Unanswered, Wake, thread_cpu_time, wait_for, wait_for_all,
};
pub use self::loops::{HungQuery, IdleEpoll, Searched, ThreadStart};
pub use self::pool::PoolState;
pub use self::profile::Named;
pub use self::samples::{Glance, Observation, Sample, Sleeper, StretchRef};
pub use self::sources::Sources;
pub use self::threads::is_reader_thread;
use crate::locked;
use crate::process::identity::describe::describe;
use crate::process::kernel::Kernel;
use crate::process::procfs::status::may_have_shadow_stack;
use crate::process::{Elf, ElfCache, Handle, Modules};
use crate::record::{Limit, LimitKind, Pid};

const NO_FILES: &str = "Some frames have generated positions or no source lines: its source \
                        files and maps could not be read in time, as on a hung mount.";

/// What the readers of one trace have in common.
#[derive(Clone)]
pub struct Readers {
    pub kernel: Arc<dyn Kernel>,
    pub binaries: ElfCache,
    /// Directories with source maps that are not beside their scripts.
    pub map_folders: Arc<[PathBuf]>,
    pub gives_source_lines: bool,
    pub wake: Wake,
}

/// Stacks must be read before the heap moves on, and a source map may take seconds. So memory and
/// files each have a lane, and so does the copying of a sleeping thread's stack.
pub struct Reader {
    memory: Lane<View>,
    copies: Lane<(Pid, Arc<dyn Kernel>)>,
    files: Lane<Sources>,
    /// Those of the memory's lane and the files', as of its last work.
    limits: Arc<[Mutex<Vec<Limit>>; 2]>,
    /// Something was asked since all lanes were last found idle.
    has_asked: Cell<bool>,
}

/// A process as its memory's lane sees it.
struct View {
    pid: Pid,
    kernel: Arc<dyn Kernel>,
    binaries: ElfCache,
    /// `None` until the program has been read.
    image: Option<Image>,
}

pub struct Look {
    /// As `describe` gives it.
    pub name: String,
    pub program: io::Result<Program>,
    pub has_shadow_stack: bool,
    /// It outlived the look, so the pid was its own all along.
    pub is_alive: bool,
}

/// Something that is being written with the help of a process's source files.
pub struct Draft<T> {
    request: Request<T>,
    write: Arc<dyn Fn(&mut Sources) -> T + Send + Sync>,
}

impl<T> Draft<T> {
    /// Gives it once. If the files do not answer, it is written without them.
    pub fn take(&mut self) -> Option<T> {
        Some(self.request.take_answer()?.unwrap_or_else(|_| (self.write)(&mut Sources::default())))
    }
}

impl Reader {
    /// Takes hold of the process's root at once, so that its files can be read after it has ended.
    pub fn new(pid: Pid, readers: &Readers) -> Self {
        let Readers { kernel, binaries, map_folders, gives_source_lines, wake } = readers.clone();
        let files = Lane::new(Sources::default(), wake.clone());
        files.tell(move |sources| *sources = Sources::open(pid, &map_folders, gives_source_lines));
        let copies = Lane::new((pid, kernel.clone()), wake.clone());
        let memory = Lane::new(View { pid, kernel, binaries, image: None }, wake);
        Self { memory, copies, files, limits: Arc::default(), has_asked: true.into() }
    }

    /// Applies the deadline, and gives the health of the lanes that read memory. `None` if there can
    /// be no answer to take, and no change.
    pub fn check(&self) -> Option<Health> {
        self.has_asked.get().then_some(())?;
        self.has_asked
            .set(!(self.memory.is_idle() && self.copies.is_idle() && self.files.is_idle()));
        if self.files.check() != Health::Answering {
            let (mut limits, limit) =
                (locked(&self.limits[1]), LimitKind::SourceMaps.because(NO_FILES));
            if !limits.contains(&limit) {
                limits.push(limit);
            }
        }
        Some(self.memory.check().max(self.copies.check()))
    }

    pub fn may_have_answers(&self) -> bool {
        self.has_asked.get()
    }

    /// What its stacks cannot show, and which of its source maps could not be used.
    pub fn limits(&self) -> [Vec<Limit>; 2] {
        self.limits.each_ref().map(|limits| locked(limits).clone())
    }

    /// Finds out what the process runs. With `has_execed` the last program is forgotten.
    pub fn look(&self, process: Handle, has_execed: bool) -> Request<Look> {
        self.ask_view(move |view| {
            let name = describe(view.pid);
            let image = match view.image.take().filter(|_| !has_execed) {
                Some(mut image) => {
                    image.refresh();
                    Ok(image)
                }
                None => Image::open(view.pid, &view.binaries),
            };
            let program = image.map(|image| view.image.insert(image).program());
            let has_shadow_stack = may_have_shadow_stack(view.pid);
            Some(Look { name, program, has_shadow_stack, is_alive: process.is_alive() })
        })
    }

    /// Runs other work that may wait for the process. It is given its binaries, once those are known.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Option<&Modules>) -> T + Send + 'static,
    ) -> Request<T> {
        self.ask_view(|view| Some(work(view.image.as_ref().map(|image| &image.modules))))
    }

    /// Builds the indexes of a binary, and leaves the memory's lane free meanwhile.
    pub fn index(&self, binary: Arc<Elf>) {
        self.has_asked.set(true);
        self.files.tell(move |_| binary.index());
    }

    pub fn draft<T: Send + 'static>(
        &self,
        write: impl Fn(&mut Sources) -> T + Send + Sync + 'static,
    ) -> Draft<T> {
        let (write, limits) = (Arc::new(write), self.limits.clone());
        let shared = write.clone();
        self.has_asked.set(true);
        let request = self.files.ask(move |sources| {
            let written = shared(sources);
            let mut known = locked(&limits[1]);
            let new: Vec<_> =
                sources.limits().into_iter().filter(|it| !known.contains(it)).collect();
            known.extend(new);
            Some(written)
        });
        Draft { request, write }
    }

    /// Unanswered if the program could not be read.
    fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Image, &dyn Kernel) -> Option<T> + Send + 'static,
    ) -> Request<T> {
        self.ask_view(|view| work(view.image.as_mut()?, &*view.kernel))
    }

    fn ask_view<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut View) -> Option<T> + Send + 'static,
    ) -> Request<T> {
        let limits = self.limits.clone();
        self.has_asked.set(true);
        self.memory.ask(move |view| {
            let answer = work(view);
            let now = view.image.as_ref().map(Image::limits).unwrap_or_default();
            *locked(&limits[0]) = now;
            answer
        })
    }
}
