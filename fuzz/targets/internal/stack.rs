//! What the fuzz targets of the stack readers share: a thread that is read out of an `Image`.
//! The lowest addresses, where no process has anything, hold its registers and machine frames.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use loopscope_common::wire::SavedFrame;

use super::NativeFrame;
use super::Stack;
use super::capture::Capture;
use super::frame_rule::FrameRule;
use super::interpreter::{Interpreter, MachineFrame, Thread};
use super::native::{self, MAX_NAME, NativeName};
use super::request::{LONGEST_HEADER, LONGEST_TARGET, MOST_AWAITING, Origin};
use super::survey::Survey;
use crate::fuzz::image::Image;
use crate::process::{Elf, ElfCache, Modules};
use crate::record::{Pid, RequestDetail, Route};
use crate::runtime::jvm::perf_map;
use crate::runtime::libuv;

const REGISTERS: u64 = 0;
pub const UV_LOOP: u64 = 0x800;
/// Lists that end at the first entry that begins with 0.
const FRAMES: u64 = 0x1000;
const NAMES: u64 = 0x2000;
const SAVED: u64 = 0x4000;
const MOST_FRAMES: u64 = 128;
/// From here to 64 KB is for what a reader learns from the binary.
pub const BUILD: u64 = 0x8000;

/// The pc, the stack and frame pointers, and these flags.
type Row = [u64; 4];
const IS_GENERATED: u64 = 1;
const IS_IN_BINARY: u64 = 2;
type Name = [u8; 48];

/// The fuzzer's own stand in for the target's.
pub static MODULES: LazyLock<Modules> =
    LazyLock::new(|| Modules::read(Pid(std::process::id()), &ElfCache::default()).unwrap());

fn place<T>(list: u64, index: u64) -> u64 {
    list + index * size_of::<T>() as u64
}

fn machine_frame(image: &Image, index: u64) -> Option<MachineFrame> {
    let [pc, sp, fp, flags]: Row = image.get(place::<Row>(FRAMES, index));
    let name: Name = image.get(place::<Name>(NAMES, index));
    let function = Some(String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned());
    let name = NativeName {
        function: function.filter(|it| !it.is_empty()),
        module: None,
        address: pc,
        unnamed_start: None,
    };
    (pc != 0).then(|| MachineFrame {
        at: NativeFrame { pc, sp, fp },
        name: (flags & IS_IN_BINARY != 0).then(|| Arc::new(name)),
        is_generated: flags & IS_GENERATED != 0,
    })
}

/// Asks all that there is to ask of a thread. Gives its stack, and what it is working for.
pub fn interpret(
    image: &Image,
    interpreter: &mut dyn Interpreter,
) -> Option<(Stack, Option<Origin>)> {
    let mut capture = Capture::from_memory(image.get(REGISTERS), image)?;
    let saved = (0..MOST_FRAMES).map(|at| image.get::<SavedFrame>(place::<SavedFrame>(SAVED, at)));
    capture.frames = saved.take_while(|frame| frame.fp != 0).collect();
    capture.is_asleep = capture.frames.is_empty();
    let frames: Vec<_> = (0..MOST_FRAMES).map_while(|index| machine_frame(image, index)).collect();
    let mut stack = Stack { native: frames.iter().map(|it| it.at).collect(), ..Stack::default() };
    let thread = Thread { frames: &frames, capture: &capture, modules: &MODULES, live: image };
    interpreter.interpret(&thread, &mut stack);
    for frame in &stack.frames {
        let texts = [&frame.function, &frame.file];
        assert!(texts.into_iter().flatten().all(|text| text.chars().count() <= 1024), "{frame:?}");
        assert!(frame.line != Some(0) && frame.column != Some(0), "{frame:?}");
    }
    interpreter.look_up(&thread);
    interpreter.connections(&thread, image.get(UV_LOOP));
    survey(image, interpreter);
    Some((stack, interpreter.origin(&thread, RequestDetail::Path).inspect(assert_bounded)))
}

/// Asks what is asked of a process that is in no stall.
fn survey(image: &Image, interpreter: &mut dyn Interpreter) {
    let survey = &Survey::new(&MODULES, image, Instant::now() + Duration::from_millis(100));
    let uv_loop = image.get(UV_LOOP);
    interpreter.describe_handles(survey, uv_loop, &mut libuv::handles_of(survey, uv_loop));
    interpreter.heap(survey, uv_loop);
    interpreter.served(survey, &[uv_loop], &Vec::from_iter(0..32), RequestDetail::Path);
    interpreter.tasks(survey);
    interpreter.full_pool(survey);
}

pub fn assert_bounded(Origin { request, awaiting, .. }: &Origin) {
    assert!(awaiting.len() <= MOST_AWAITING);
    let Some(request) = request else { return };
    let length = |text: &Option<String>| text.iter().flat_map(|it| it.chars()).count();
    assert!(
        length(&request.route.pattern) <= Route::LONGEST && request.route.method.len() < 10,
        "{request:?}"
    );
    assert!(
        length(&request.path) <= LONGEST_TARGET && length(&request.request_id) <= LONGEST_HEADER,
        "{request:?}"
    );
    assert!(request.path.iter().all(|it| !it.contains('?')), "{request:?}");
    assert!(
        request.trace_id.iter().all(|it| it.len() == 32 && u128::from_str_radix(it, 16).is_ok()),
        "{request:?}"
    );
}

/// Writes down a real thread. Of its stack, only the words around generated frames are kept.
#[cfg(test)]
pub fn record(thread: &Thread, to: &crate::fuzz::image::Recorder) {
    to.put(REGISTERS, &thread.capture.saved);
    for (index, saved) in (0..8).zip(&thread.capture.frames) {
        to.put(place::<SavedFrame>(SAVED, index), saved);
    }
    for (index, frame) in (0..MOST_FRAMES).zip(thread.frames) {
        let NativeFrame { pc, sp, fp } = frame.at;
        let flags = u64::from(frame.is_generated) * IS_GENERATED
            + u64::from(frame.name.is_some()) * IS_IN_BINARY;
        to.put::<Row>(place::<Row>(FRAMES, index), &[pc, sp, fp, flags]);
        let name = frame.function().unwrap_or_default().as_bytes();
        to.put_bytes(place::<Name>(NAMES, index), &name[..name.len().min(size_of::<Name>())]);
        for (at, len) in [(sp, 16), (fp.wrapping_sub(64), 128)] {
            let words = thread.capture.get(at, len).filter(|_| frame.is_generated);
            to.put_bytes(at & (u64::MAX >> 1), words.unwrap_or_default());
        }
    }
}

/// Names one function of a binary, and steps to its caller.
pub fn unwind(elf: &Elf, symbol: &str, address: u64) {
    assert!(native::demangle(symbol).len() <= MAX_NAME);
    if let Some(rule) = FrameRule::at(elf, address) {
        rule.caller(NativeFrame { pc: address, sp: 0x1000, fp: 0x1100 }, None, &Image::default());
    }
}

pub fn perf_map(input: &[u8]) -> bool {
    let entries = perf_map::parse(input);
    for pc in entries.iter().flat_map(|it| [it.start, it.start.wrapping_add(it.size)]) {
        let found = perf_map::containing(&entries, pc);
        assert!(found.is_none_or(|it| pc - it.start < it.size && it.name.len() <= MAX_NAME));
    }
    !entries.is_empty()
}

#[cfg(test)]
pub fn perf_map_seeds() -> Vec<Vec<u8>> {
    let long = format!("0x7f1000 0x40 int a.b.C.{}(long, java.lang.String[])\n", "é".repeat(120));
    vec![long.into(), b"7f2000 100 Interpreter\n7f2080 20 StubRoutines (1)\n".into()]
}
