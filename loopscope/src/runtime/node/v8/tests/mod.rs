//! Reads real Node processes. Expected frames come from V8's own `Error().stack`, or the source.

mod connections;
mod phases;
pub mod target;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::thread::sleep;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};

use self::target::Target;
use super::*;
use crate::process::fixtures::{Running, compile, node_builds, output_of};
use crate::process::{ElfCache, LiveMemory, Memory};
use crate::record::{Frame, Language, Queue};
use crate::stack::interpreter::MAX_FRAMES;
use crate::stack::native;
use crate::stack::reader::StackReader;

pub const EXACT: &str = include_str!("exact.js");
pub const NATIVES: &[&str] = &["--allow-natives-syntax"];

fn javascript(stack: &Stack) -> impl Iterator<Item = &Frame> {
    stack.frames.iter().filter(|frame| frame.language == Language::Javascript)
}

fn own(stack: &Stack) -> Option<&Frame> {
    javascript(stack)
        .find(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with("main.js")))
}

#[test]
fn frames_and_queues_agree_with_v8_in_every_tier() {
    type Expected = (Option<String>, Option<String>, u32, u32);
    for node in node_builds() {
        let mut target = Target::start(&node, NATIVES, EXACT);
        let mut inlined = HashSet::new();
        while let line = target.line()
            && line != "end"
        {
            let (tag, queue, expected): (String, Option<Queue>, Vec<Expected>) =
                serde_json::from_str(&line).unwrap();
            let capture = target.asleep();
            let stack = target.read(&capture);
            let context = format!("{node:?} {tag}: {:#?}", stack.frames);
            let is_stop = |frame: &&Frame| frame.function.as_deref() == Some("stop");
            let found: Vec<_> = javascript(&stack).skip_while(|it| !is_stop(it)).skip(1).collect();
            assert_eq!(found.len(), expected.len(), "{expected:?} {context}");
            for (frame, (function, file, line, column)) in found.iter().zip(expected) {
                let place = (&frame.file, frame.line, frame.column);
                assert_eq!(place, (&file, Some(line), Some(column)), "{context}");
                if !file.is_some_and(|file| file.starts_with("node:")) {
                    let function = function.as_deref().unwrap_or("(anonymous)");
                    assert_eq!(frame.function.as_deref(), Some(function), "{context}");
                }
            }
            assert_eq!((stack.queue, stack.is_partial), (queue, false), "{context}");
            if found.iter().any(|frame| frame.inlined) {
                inlined.insert(tag);
            }
            target.wake();
        }
        assert!(inlined.contains("turbofan") && !inlined.contains("baseline"), "{node:?}");
        assert_eq!(target.reader.limit(), None);
    }
}

#[test]
fn running_code_is_named_though_the_heap_moves_before_it_is_read() {
    let script = "const keep = []; ready();
        function hot(n) { let sum = 0;
          for (let i = 0; i < 3000; i++) { keep[i & 1023] = [() => i, { n }]; sum += Math.sin(i) }
          return sum }
        for (let n = 0; ; n++) { const step = () => hot(n); step(); (function decoy() {}).x = keep }";
    let tiers: [&[&str]; 4] = [
        &["--no-opt", "--no-maglev", "--no-sparkplug"],
        &["--no-opt", "--no-maglev", "--always-sparkplug"],
        &["--no-opt"],
        &[],
    ];
    for node in node_builds() {
        let has_maglev = output_of(node.to_str().unwrap(), &["--v8-options"]).contains("--maglev ");
        for flags in tiers {
            let mut flags = flags.to_vec();
            flags.retain(|&flag| has_maglev || flag != "--no-maglev");
            let mut target = Target::start(&node, &flags, script);
            target.line();
            sleep(Duration::from_millis(50));
            let captures: Vec<_> = (0..60).map(|_| target.running()).collect();
            let stacks: Vec<_> = captures.iter().map(|capture| target.read(capture)).collect();
            let mut seen = BTreeMap::new();
            for frame in stacks.iter().filter(|stack| !stack.is_partial).filter_map(own) {
                *seen.entry((frame.function.as_deref().unwrap(), frame.line)).or_insert(0) += 1;
            }
            let context = format!("{node:?} {flags:?}: {seen:?}");
            for place in seen.keys() {
                let is_real = matches!(
                    place,
                    ("hot", None | Some(2..=4)) | ("step" | "(anonymous)", None | Some(5))
                );
                assert!(is_real, "{context}");
            }
            assert!(seen.get(&("hot", Some(3))) >= Some(&30), "{context}");
        }
    }
}

#[test]
fn the_caller_of_interpreted_code_keeps_its_line() {
    let script = "function spin() { ready(); for (let sum = 0; ; ) sum = (sum * 31 + 7) & 0xffff }
        function caller() {
          spin() }
        caller()";
    for node in node_builds() {
        let mut target = Target::start(&node, &["--jitless"], script);
        target.line();
        sleep(Duration::from_millis(10));
        for stack in target.samples(20) {
            let caller = javascript(&stack).find(|it| it.function.as_deref() == Some("caller"));
            assert_eq!(caller.and_then(|it| it.line), Some(3), "{node:?}: {:#?}", stack.frames);
        }
    }
}

#[test]
fn a_stack_that_unwinding_has_gaps_in_blames_no_caller() {
    let script = "const text = JSON.stringify(Array(2000).fill({ a: [1.5] }));
        function hot() { JSON.parse(text) }
        function step() { [0].forEach(hot) }
        ready(); for (;;) step()";
    for node in node_builds() {
        let mut target = Target::start(&node, &["--always-sparkplug"], script);
        target.line();
        sleep(Duration::from_millis(10));
        let mut named = 0;
        for _ in 0..20 {
            let capture = target.running();
            let whole = target.read(&capture);
            let cut = target.read(&capture.without_stack());
            let [before, after] = [&whole, &cut].map(|it| own(it).map(|it| it.function.clone()));
            assert!(cut.is_partial || after.is_none() || after == before, "{node:?}: {cut:#?}");
            named += u32::from(!cut.is_partial && after == Some(Some("hot".into())));
        }
        assert!(named >= 10, "{node:?}: {named} of 20");
    }
}

#[test]
fn a_name_of_countless_parts_is_cut_and_its_frame_is_kept() {
    let script = "let filename = ''; for (let n = 0; n < 1e5; n++) filename += 'f';
        require('vm').runInThisContext('(function joined() { pause() })', { filename })()";
    for node in node_builds() {
        let stack = Target::start(&node, &[], script).next_pause();
        let frame = javascript(&stack).find(|it| it.function.as_deref() == Some("joined"));
        let file = frame.and_then(|it| it.file.as_deref());
        assert_eq!(file.map(|it| it.trim_start_matches('f')), Some("…"), "{node:?}");
    }
}

#[test]
fn a_worker_is_read_like_the_main_thread() {
    let script = "const { Worker, isMainThread } = require('worker_threads');
        function spin() { fs.writeSync(1, fs.readlinkSync('/proc/thread-self') + '\\n');
          for (;;) JSON.parse('[1, 2, 3]') }
        if (isMainThread) new Worker(__filename); else spin()";
    for node in node_builds() {
        let mut target = Target::start(&node, &[], script);
        target.thread = target.line().rsplit('/').next().unwrap().parse().unwrap();
        let is_named = |stack: &Stack| {
            own(stack)
                .is_some_and(|it| (it.function.as_deref(), it.line) == (Some("spin"), Some(3)))
        };
        let named = target.samples(20).iter().filter(|stack| is_named(stack)).count();
        assert!(named >= 12, "{node:?}: {named} of 20");
    }
}

#[test]
fn the_collector_a_child_process_and_a_regular_expression_are_recognised() {
    type Check = fn(&Stack) -> bool;
    fn in_regexp(stack: &Stack) -> bool {
        stack.frames.iter().any(|frame| frame.function.as_deref() == Some("(regular expression)"))
    }
    let checks: [Check; 3] = [|stack| stack.in_gc, |stack| stack.in_spawn, in_regexp];
    let works = [
        "for (;;) gc()",
        "child.execFileSync('cat', { stdio: 'inherit' })",
        "for (let n = 1; ; n++) /^(a+)+$/.test('a'.repeat(Math.min(n, 20)) + 'b')",
    ];
    for node in node_builds() {
        for (index, work) in works.into_iter().enumerate() {
            let script = format!(
                "const child = require('child_process'); (function work() {{ ready(); {work} }})()"
            );
            let mut target = Target::start(&node, &["--expose-gc"], &script);
            target.line();
            sleep(Duration::from_millis(100));
            let stacks = target.samples(10);
            let is_named = |stack| own(stack).and_then(|it| it.function.as_deref()) == Some("work");
            let count =
                stacks.iter().filter(|stack| checks[index](stack) && is_named(stack)).count();
            assert!(count >= 6, "{node:?} {work}: {:#?}", stacks[9].frames);
            assert!(index == 1 || !stacks.iter().any(checks[1]), "{node:?} {work}");
        }
    }
}

#[test]
fn deep_recursion_and_huge_names_are_cut_and_the_loop_is_still_found() {
    let script = "const name = 'é'.repeat(1e5);
        const source = `(function ${name}(n) { if (n) ${name}(n - 1); else pause() })`;
        const dive = require('vm').runInThisContext(source, { filename: name });
        setImmediate(() => dive(5000))";
    for node in node_builds() {
        let mut target = Target::start(&node, &[], script);
        target.line();
        let capture = target.asleep();
        let stack = target.read(&capture);
        assert_eq!(stack.frames.len(), MAX_FRAMES);
        let Frame { function, file, .. } = stack.frames.last().unwrap().clone();
        assert_eq!(function.unwrap(), "é".repeat(126) + "…");
        assert_eq!(file.unwrap(), "é".repeat(510) + "…");
        let names = stack.native.iter().map(|it| native::name(&target.modules, it.pc, true));
        assert!(names.filter_map(|name| name.function).any(|name| name == "uv_run"), "{node:?}");
        assert_eq!(stack.callback, None);
    }
}

#[test]
fn each_of_many_callbacks_has_a_fingerprint_of_its_own() {
    let serve = |handler| {
        format!(
            "const http = require('http'); const server = http.createServer({handler});
            server.listen(0, '127.0.0.1', () =>
              twelve(() => http.get({{ host: '127.0.0.1', port: server.address().port }})))"
        )
    };
    let scripts = [
        serve("() => twice()"),
        serve("async () => { await 0; twice() }"),
        "twelve(() => setTimeout(() => twice(), 1))".into(),
        "twelve(() => setTimeout(async () => { await 0; twice() }, 1))".into(),
        "twelve(() => setImmediate(() => twice()))".into(),
        "twelve(() => setImmediate(async () => { await 0; twice() }))".into(),
        "twelve(() => fs.stat('/', () => twice()))".into(),
    ];
    for node in node_builds() {
        for script in &scripts {
            let script = format!(
                "const twelve = (f) => Array.from({{ length: 12 }}, f);
                function twice() {{ pause(); [0].map(pause) }} {script}"
            );
            // No collection comes between the two stops.
            let mut target = Target::start(&node, &["--min-semi-space-size=16"], &script);
            let mut seen = HashSet::new();
            for _ in 0..12 {
                let (first, second) = (target.next_pause().callback, target.next_pause().callback);
                assert!(first.is_some() && first == second, "{node:?} {script}");
                seen.insert(first);
            }
            assert_eq!(seen.len(), 12, "{node:?} {script}");
        }
    }
}

#[test]
fn one_slow_callback_keeps_its_fingerprint() {
    let works = [
        "for (;;) churn()",
        "(function again() { churn(); process.nextTick(again) })()",
        "(async () => { for (;;) await churn() })()",
    ];
    for node in node_builds() {
        for work in works {
            for schedule in ["setTimeout(slow); setTimeout(slow)", "fs.stat('/', slow)"] {
                let script = format!(
                    "const keep = []; let n = 0;
                    function churn() {{ for (let i = 0; i < 999; i++) keep[n++ % 999] = {{ i }} }}
                    function slow() {{ ready(); {work} }} {schedule}"
                );
                let mut target = Target::start(&node, &[], &script);
                target.line();
                let stacks = target.samples(40);
                let mut seen: Vec<_> = stacks.iter().filter_map(|stack| stack.callback).collect();
                assert!(seen.len() >= 10, "{node:?} {script}: {seen:?}");
                seen.dedup();
                assert!(seen.len() <= 4, "{node:?} {script}: {seen:?}");
            }
        }
    }
}

#[test]
fn an_unknown_v8_gives_native_frames_and_says_so() {
    let source = r#"#include <unistd.h>
        int _ZN2v88internal7Version6major_E = 12, _ZN2v88internal7Version6minor_E = 9;
        int main(void) { write(1, "\n", 1); pause(); }"#;
    let (_directory, program) = compile(source, &[]);
    let mut process = Running::start(&mut std::process::Command::new(program));
    process.line();
    let modules = Modules::read(process.pid(), &ElfCache::default()).unwrap();
    let memory = LiveMemory::open(process.pid()).unwrap();
    let mut reader = StackReader::new(crate::runtime::of(&modules).interpreter(&modules));
    assert!(reader.limit().unwrap().text.contains("V8 12.9"));
    assert_eq!(reader.v8_shared(), 0);
    let capture = target::capture(process.pid().0, &memory, 0);
    let stack = reader.read(&modules, &capture, &memory);
    assert!(stack.frames.iter().any(|frame| frame.function.as_deref() == Some("main")));
}

/// A process's memory with some words replaced. It notes the words that are read.
struct Damaged<'a> {
    live: &'a LiveMemory,
    words: BTreeMap<u64, u64>,
    read: RefCell<Vec<u64>>,
}

impl Memory for Damaged<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.live.read(address, into)?;
        let range = address..address + into.len() as u64;
        for (at, word) in self.words.range(range.clone()) {
            let bytes = into[(at - address) as usize..].iter_mut();
            bytes.zip(word.to_le_bytes()).for_each(|(byte, new)| *byte = new);
        }
        if self.words.is_empty() {
            self.read.borrow_mut().extend(range.filter(|at| at.is_multiple_of(8)));
        }
        Some(())
    }
}

/// Memory that is damaged for the first two reads of one word.
struct Moving<'a> {
    damaged: Damaged<'a>,
    at: u64,
    reads: Cell<u32>,
}

impl Memory for Moving<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let is_of_word = (address..address + into.len() as u64).contains(&self.at);
        self.reads.set(self.reads.get() + u32::from(is_of_word));
        let memory: &dyn Memory =
            if self.reads.get() > 2 { self.damaged.live } else { &self.damaged };
        memory.read(address, into)
    }
}

#[test]
fn a_name_or_a_source_that_the_collector_is_moving_is_waited_for() {
    let (name, source) = ("moved", "(function moved() { pause() })");
    for node in node_builds() {
        let script = format!("require('vm').runInThisContext('{source}', 'moved.js')()");
        let mut target = Target::start(&node, &[], &script);
        let (capture, live) = (target.asleep(), &target.memory);
        let intact = Damaged { live, words: BTreeMap::new(), read: RefCell::default() };
        let expected = target.reader.read(&target.modules, &capture, &intact).frames;
        assert!(
            expected.iter().any(|it| it.function.as_deref() == Some(name) && it.line.is_some())
        );
        // A string's length and its text are 12 and 16 bytes into it.
        let string = |text: &str| {
            let is_at = |at: &u64| {
                live.u32(at + 12) == Some(text.len() as u32)
                    && live.bytes(at + 16, text.len()).as_deref() == Some(text.as_bytes())
            };
            intact.read.borrow().iter().copied().find(is_at).unwrap()
        };
        for (at, to) in [(string(name), string(source)), (string(source), string(name))] {
            let damaged = Damaged { live, words: [(at, to)].into(), read: RefCell::default() };
            let moving = Moving { damaged, at, reads: Cell::new(0) };
            let found = target.reader.read(&target.modules, &capture, &moving).frames;
            assert_eq!(found, expected, "{node:?}");
        }
    }
}

#[test]
fn damaged_memory_gives_a_bounded_stack() {
    for node in node_builds() {
        let mut target = Target::start(&node, NATIVES, EXACT);
        let mut tags = HashSet::new();
        while let line = target.line()
            && !line.contains("locals")
        {
            let capture = target.asleep();
            if tags.insert(line.split(',').next().unwrap().to_owned()) {
                let (modules, live) = (&target.modules, &target.memory);
                let reader = RefCell::new(&mut target.reader);
                let read = |words| {
                    let memory = Damaged { live, words, read: RefCell::default() };
                    (reader.borrow_mut().read(modules, &capture, &memory), memory.read.take())
                };
                let (intact, addresses) = read(BTreeMap::new());
                let address = || prop::sample::select(addresses.clone());
                let word = prop_oneof![
                    any::<u64>(),
                    prop::sample::select(vec![0, u64::MAX, 0x7fff_ffff << 32]),
                    (0..300_u64).prop_map(|small| small << 32),
                    address().prop_map(move |other| live.word(other).unwrap()),
                ];
                let damage = prop::collection::btree_map(address(), word, 1..400);
                let config = Config { cases: 100, ..crate::seeded() };
                let changed = RefCell::new(0);
                let outcome = TestRunner::new(config).run(&damage, |words| {
                    let (stack, _) = read(words);
                    *changed.borrow_mut() += u32::from(stack.frames != intact.frames);
                    prop_assert!(stack.frames.len() <= MAX_FRAMES);
                    for frame in &stack.frames {
                        prop_assert!(frame.function.as_ref().map_or(0, String::len) <= 256);
                        prop_assert!(frame.file.as_ref().map_or(0, String::len) <= 1024);
                    }
                    Ok(())
                });
                outcome.unwrap();
                assert!(changed.take() > 10, "the damage missed what the reader uses");
            }
            target.wake();
        }
    }
}
