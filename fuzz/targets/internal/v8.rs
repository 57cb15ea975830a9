//! A V8 whose constants, stack and heap all come from a fuzzer's input.

use std::cell::LazyCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::layout::{Layout, Version};
use super::{Knowledge, V8};
use crate::fuzz::image::Image;
use crate::process::Memory;
use crate::record::Language;
use crate::stack::Stack;
use crate::stack::fuzz::{BUILD, MODULES, interpret};
use crate::stack::request::Origin;

/// The major version, and how many sizes of bytecodes follow.
const HEAD: u64 = BUILD;
const SIZES: u64 = BUILD + 8;
/// Each constant has a word of its own, whose top half is 0 if the build lacks it.
const CONSTANTS: u64 = 1 << 46;

fn place_of(constant: &str) -> u64 {
    CONSTANTS + 8 * u64::from(BuildHasherDefault::<DefaultHasher>::new().hash_one(constant) as u32)
}

pub fn read(input: &[u8]) -> bool {
    interpreted(input).is_some_and(|(stack, _)| {
        stack.frames.iter().any(|frame| frame.language == Language::Javascript)
    })
}

fn interpreted(input: &[u8]) -> Option<(Stack, Option<Origin>)> {
    let image = Image::of(input);
    let [major, sizes]: [u32; 2] = image.get(HEAD);
    let constant = |name: &str| {
        let [value, is_there]: [u32; 2] = image.get(place_of(name));
        (is_there != 0).then_some(value)
    };
    let sizes = image.bytes(SIZES, sizes.min(3 * 256) as usize).unwrap();
    let layout = Layout::of(major, constant, sizes)?;
    let version = Version { major, minor: 0 };
    let knowledge = match Knowledge::of_deno(version) {
        Knowledge::None(_) => Knowledge::Described {
            shared_offset: 0,
            layout: LazyCell::new(Box::new(|| Some(Arc::new(layout)))),
        },
        learnt => learnt,
    };
    let mut v8 = V8::new(knowledge, MODULES.executable().unwrap().elf.clone(), version);
    interpret(&image, &mut v8)
}

#[cfg(test)]
pub use seeds::seeds;

#[cfg(test)]
mod seeds {
    use super::super::tests::target::Target;
    use super::super::tests::{EXACT, NATIVES};
    use super::super::{Heap, Objects, Shapes, Walk, layout, requests};
    use super::*;
    use crate::fuzz::image::Recorder;
    use crate::process::fixtures::node_builds;
    use crate::record::RequestDetail;
    use crate::runtime::node::v8::Scripts;
    use crate::stack::blocks::Blocks;
    use crate::stack::capture::Capture;
    use crate::stack::interpreter::Thread;
    use crate::stack::reader::StackReader;

    const HOT: &str = "const loaded = require('vm').runInThisContext(`(function hot(n) { let sum = 0;
          const add = (i) => /a+$/.test('a' + i) ? sum : Math.sin(i);
          for (let i = 0; i < 3000; i++) sum += add(i); return sum })
        //# sourceMappingURL=data:,`, { filename: ['file:///', 'x'.repeat(20), '%20.js'].join(''), columnOffset: -1 });
        ready(); setTimeout(function timer() { for (;;) loaded(1) })";

    /// It pauses in a handler, behind promises, in a callback and in a store, under routers like Express's.
    const SERVER: &str = r"const store = new (require('async_hooks').AsyncLocalStorage)();
        const restore = (fn) => () => fn(), route = { path: '/:id' }, tick = () => new Promise(setImmediate);
        function handle(req, stack, removed, out) {
          const idx = 1, done = restore(out), next = () => done(stack, idx, removed);
          return Object.assign(req, { next, route, baseUrl: '/a' }).next }
        async function helper() { await tick(); pause() }
        const query = (done) => setImmediate(() => done(pause())), detached = () => pause();
        const server = require('http').createServer(async (req) => {
          const mount = { regexp: /^(?:\/([^/]+?))\/?(?=\/|$)/i, keys: [{ name: 'shop' }] };
          handle(req, [{ route }], '', handle(req, [mount], '/a'));
          pause(); await Promise.all([helper()]); await new Promise(query);
          store.run(new Map([[0, req]]), setImmediate, detached);
        }).listen(0, '127.0.0.1', () => require('http').get({ ...server.address(), host: '127.0.0.1',
          path: '/a/b?c', headers: { traceparent: `00-${'1'.repeat(32)}-${'2'.repeat(16)}-01` } }))";
    const PAUSES: usize = 4;

    /// What real stacks touch, in every tier: of every build for the fuzzer, and else of one.
    pub fn seeds() -> Vec<Vec<u8>> {
        let builds = if crate::fuzz::corpus().is_some() { usize::MAX } else { 1 };
        let mut seeds = Vec::new();
        for node in node_builds().iter().take(builds) {
            let mut target = Target::start(node, NATIVES, EXACT);
            let mut seen = std::collections::HashSet::new();
            while let line = target.line()
                && line != "end"
            {
                let capture = target.asleep();
                let kind = (line.split(',').next().map(str::to_owned), line.contains("abandoned"));
                if seen.insert(kind) {
                    seeds.push(snapshot(&target, &capture));
                }
                target.wake();
            }
            let mut target = Target::start(node, &[], SERVER);
            for pause in 0..PAUSES {
                target.line();
                let seed = snapshot(&target, &target.asleep());
                let request = interpreted(&seed).and_then(|(_, origin)| origin?.request);
                let pattern = request.and_then(|it| it.trace_id.and(it.route.pattern));
                assert_eq!(pattern.as_deref(), Some("/:shop/:id"), "pause {pause} in {node:?}");
                seeds.push(seed);
                target.wake();
            }
            for flags in [&[][..], &["--no-opt"]] {
                let target = Target::start(node, flags, HOT);
                for _ in 0..6 {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                    // A running thread may be anywhere, even outside JavaScript.
                    seeds.extend(Some(snapshot(&target, &target.running())).filter(|it| read(it)));
                }
            }
        }
        seeds
    }

    fn snapshot(target: &Target, capture: &Capture) -> Vec<u8> {
        let (modules, to) = (&target.modules, Recorder::new(&target.memory));
        let V8 { elf, version, .. } = V8::find(modules).unwrap();
        let (constant, sizes) = (layout::constants(&elf), layout::bytecode_sizes(&elf));
        to.put(HEAD, &[version.major, sizes.len() as u32]);
        to.put_bytes(SIZES, &sizes);
        let noted = |name: &str| constant(name).inspect(|&it| to.put(place_of(name), &[it, 1]));
        let layout = &Layout::of(version.major, noted, sizes).unwrap();

        let mut reader = StackReader::default();
        let native = reader.unwind_capture(modules, capture);
        let mut frames = reader.name(modules, &native);
        // The way in from the loop matters only for a timer, and is the same for all the rest.
        if capture.is_asleep {
            frames.drain(..frames.iter().position(|it| it.is_generated).unwrap() - 1);
            frames.truncate(12);
        }
        let thread = Thread { frames: &frames, capture, modules, live: &to };
        crate::stack::fuzz::record(&thread, &to);
        let (heap, shapes) = (Heap::new(layout, Blocks::new(&to, 8)), Shapes::default());
        Walk::through(&thread, &heap, &mut Scripts::default());
        heap.memory.forget();
        let objects = Objects::new(&heap, &shapes).unwrap();
        let origin =
            requests::origin(objects, &thread, &mut Scripts::default(), RequestDetail::Path);
        if origin.is_some_and(|it| it.request.is_some()) {
            let uv_loop = target.uv_loop();
            to.put(crate::stack::fuzz::UV_LOOP, &uv_loop);
            heap.memory.forget();
            assert_eq!(
                requests::connections::of_loop(objects, uv_loop).map(|it| it.in_flight),
                Some(1)
            );
        }
        to.input()
    }
}
