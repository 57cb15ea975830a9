//! A CPython whose version, offsets and heap all come from a fuzzer's input.

use super::heap::Roots;
use super::layout::Layout;
use super::{CPython, Version, uvicorn};
use crate::fuzz::image::Image;
use crate::record::{Language, RequestDetail};
use crate::stack::fuzz::{BUILD, MODULES, assert_bounded, interpret};

/// The version, the roots, and the bounds of the interpreter's function.
type Build = [u64; 7];

pub fn read(input: &[u8]) -> bool {
    let image = Image::of(input);
    let [version, runtime, code_type, string_type, bytes_type, start, end]: Build =
        image.get(BUILD);
    let (version, roots) =
        (Version(version as u32), Roots { runtime, code_type, string_type, bytes_type });
    let mut python = CPython {
        elf: MODULES.executable().unwrap().elf.clone(),
        version,
        is_stripped: false,
        build: Layout::of(&image, version, runtime).map(|layout| (layout, roots)),
        evaluate: Vec::from_iter(Some(start..end)),
        recent: Vec::new(),
        profiler: Default::default(),
        parameters: Default::default(),
    };
    let (stack, _) = interpret(&image, &mut python).unwrap_or_default();
    if let Some((inner, outer)) = stack.native.first().zip(stack.native.last()) {
        python.position(&image, &(inner.sp..outer.sp));
        python.read_running(&image, inner.sp..outer.sp, |it| {
            it.origin(RequestDetail::Path).inspect(assert_bounded);
            uvicorn::connections(it.heap, &it.calls()?)
        });
    }
    stack.frames.iter().any(|frame| frame.language == Language::Python)
}

#[cfg(test)]
pub use seeds::seeds;

#[cfg(test)]
mod seeds {
    use std::path::Path;
    use std::process::Command;

    use super::super::{Heap, Namer, Running as RunningThread, chain};
    use super::*;
    use crate::fuzz::image::Recorder;
    use crate::process::fixtures::{Running, fetched, output_of};
    use crate::process::{ElfCache, LiveMemory, Modules};
    use crate::runtime::node::v8::tests::target::asleep;
    use crate::stack::interpreter::Thread;
    use crate::stack::reader::StackReader;

    /// A child task of a request, under objects like uvicorn's.
    const SERVER: &str = r#"exec(compile("""
import asyncio, os
class O:
    def __init__(self, **fields): [setattr(self, *it) for it in fields.items()]
    async def child(self): print(flush=True); os.read(0, 1)
    async def app(self, scope): await asyncio.gather(self.child())
    async def serve(self, scope): await self.app(scope)
cycles = [O(cycle=O(response_complete=False)), O(cycle=None, transport=O(_sock_fd=7))]
scope = dict(type='http', method='GET', raw_path=b'/a', route=O(path='/{id}'), headers=[(b'x-request-id', b'1')])
asyncio.run(O(server_state=O(connections=set(cycles))).serve(scope))
""", '/uvicorn/a.py', 'exec'))"#;

    const SCRIPTS: [&str; 3] = [
        SERVER,
        "import os\nclass É:\n def __init__(s): print(flush=True); os.read(0, 1)\n\
         def 日本():\n\n\n yield É()\nsorted([1], key=lambda _: next(日本()))",
        "import asyncio, os\nasync def main(): print(flush=True); os.read(0, 1)\nasyncio.run(main())",
    ];

    /// What real stacks touch, in the `python3` on `PATH` and in each that has been fetched.
    pub fn seeds() -> Vec<Vec<u8>> {
        let on_path = output_of("python3", &["-c", "import sys; print(sys.executable)"]);
        let scripts = if crate::fuzz::corpus().is_some() { &SCRIPTS } else { &SCRIPTS[..2] };
        let pythons = [on_path.trim().into()].into_iter().chain(fetched(&["bin/python3"]));
        let seeds = pythons.flat_map(|python| scripts.iter().map(move |it| snapshot(&python, it)));
        let seeds: Vec<_> = seeds.flatten().collect();
        assert!(!seeds.is_empty(), "this test needs a CPython from 3.10 to 3.15");
        seeds
    }

    /// `None` for a build that cannot be read.
    fn snapshot(python: &Path, script: &str) -> Option<Vec<u8>> {
        let mut process = Running::start(Command::new(python).args(["-S", "-c", script]));
        process.line();
        let modules = &Modules::read(process.pid(), &ElfCache::default()).unwrap();
        let memory = LiveMemory::open(process.pid()).unwrap();
        let (capture, to) = (&asleep(process.pid().0, &memory), Recorder::new(&memory));
        let CPython { version, build, evaluate, .. } = CPython::find(modules)?;
        let roots @ Roots { runtime, code_type, string_type, bytes_type } = build.ok()?.1;
        let (start, end) = (evaluate[0].start, evaluate[0].end);
        to.put::<Build>(
            BUILD,
            &[version.0.into(), runtime, code_type, string_type, bytes_type, start, end],
        );

        let mut reader = StackReader::default();
        let native = reader.unwind_capture(modules, capture);
        let frames = reader.name(modules, &native);
        crate::stack::fuzz::record(&Thread { frames: &frames, capture, modules, live: &to }, &to);
        let heap = Heap { layout: &Layout::of(&to, version, runtime).unwrap(), roots, memory: &to };
        let c_stack = native[0].sp..native.last()?.sp;
        let state = chain::thread_on(&heap, &c_stack, &[]).unwrap();
        chain::frames_of(&heap, state).unwrap();
        if script == SERVER {
            let (frames, names, parameters) = (
                chain::raw_frames_of(&heap, state)?,
                &mut Default::default(),
                &mut Default::default(),
            );
            let namer = Namer { heap: &heap, names, parameters };
            let mut running = RunningThread { heap: &heap, state, c_stack, frames, namer };
            let origin = running.origin(RequestDetail::Path).unwrap();
            let pattern = origin.request.and_then(|it| it.request_id.and(it.route.pattern));
            assert_eq!(
                (pattern.as_deref(), origin.awaiting.len()),
                (Some("/{id}"), 2),
                "{python:?}"
            );
            let connections = uvicorn::connections(&heap, &running.calls().unwrap()).unwrap();
            assert_eq!((connections.in_flight, connections.idle), (1, vec![7]), "{python:?}");
        }
        Some(to.input())
    }
}
