//! One look at a process, through procfs and reads of its memory alone. It needs no probes, and never
//! stops the process.

pub mod access;
mod contents;
mod loops;
mod sampling;
mod sources;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::sources::Draft;
use crate::failure::Failure;
use crate::process::identity::describe::describe;
use crate::process::launch::open_files;
use crate::process::procfs::offspring::untraced_loops;
use crate::process::sockets::Sockets;
use crate::process::{ElfCache, Handle};
use crate::reader::{self, Image};
use crate::record::{LimitKind, Limits, LoopId, Process, RequestDetail, Snapshot};

/// From the start: when lists are cut short, and when source maps are done without.
const LISTS_END: Duration = Duration::from_millis(780);
const SOURCES_END: Duration = Duration::from_millis(880);
/// Where the binaries took long to read, as on a slow machine, lists still get this much.
const LEAST_FOR_LISTS: Duration = Duration::from_millis(300);
const NO_LOOP: &str = "No event loop was found, so this is its main thread.";

#[derive(Clone, Default)]
pub struct Options {
    pub requests: RequestDetail,
    pub source_maps: Vec<PathBuf>,
    /// Give a culprit the source lines around it.
    pub source: bool,
}

pub struct Inspection {
    pub process: Process,
    /// One for each loop, and at least one.
    pub snapshots: Vec<Snapshot>,
}

/// Looks at the processes side by side, and numbers their loops.
pub fn inspect(processes: &[Handle], options: &Options) -> Vec<Result<Inspection, Failure>> {
    open_files::raise_limit();
    let binaries = ElfCache::default();
    let looks = processes.iter().map(|process| {
        let (process, options, binaries) = (process.clone(), options.clone(), binaries.clone());
        move || look(&process, &options, &binaries)
    });
    let (mut ids, pids) = ((1..).map(LoopId), Vec::from_iter(processes.iter().map(Handle::pid)));
    let answers =
        reader::wait_for_all(looks).into_iter().zip(processes).map(|(answer, process)| {
            let mut inspection = answer.map_err(|_| access::unresponsive(process.pid()))??;
            inspection.process.limits.0.extend(untraced_loops(process.pid(), &pids, "inspect"));
            inspection.snapshots.iter_mut().zip(&mut ids).for_each(|(it, id)| it.of.id = id);
            Ok(inspection)
        });
    answers.collect()
}

fn look(process: &Handle, options: &Options, binaries: &ElfCache) -> Result<Inspection, Failure> {
    let (began, pid) = (Instant::now(), process.pid());
    let mut image = Image::open(pid, binaries).map_err(|error| access::refusal(pid, &error))?;
    let (program, sockets) = (image.program(), Sockets::of(pid));
    let found = loops::find(process, &image, &program);
    let has_loop = !found.is_empty();
    let found = if has_loop { found } else { Vec::from_iter(loops::main_thread(process, &image)) };
    let mut drafts: Vec<Draft> = sampling::sample(&mut image, &program, &sockets, &found);
    contents::add(
        &mut drafts,
        contents::Parts { process, image: &mut image, program: &program, sockets, loops: &found },
        options,
        (began + LISTS_END).max(Instant::now() + LEAST_FOR_LISTS),
    );
    let (mut snapshots, of_sources) = sources::finish(pid, drafts, options, began + SOURCES_END);
    let Some(first) = snapshots.first_mut().filter(|_| process.is_alive()) else {
        return Err(access::ended(pid));
    };
    if !has_loop {
        first.state = Default::default();
        first.limits.0.push(LimitKind::Inexact.because(NO_LOOP));
    }
    let process = Process {
        pid,
        name: describe(pid),
        runtime: program.runtime,
        runtime_version: program.facts.version,
        layers: vec!["stacks".into()],
        limits: Limits([image.limits(), of_sources].concat()),
        identity: None,
    };
    Ok(Inspection { process, snapshots })
}
