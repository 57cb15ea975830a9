//! Unwinds through V8's frames to the phase of libuv. Expected phases come from the scripts.

use std::iter::repeat_with;
use std::thread::sleep;
use std::time::Duration;

use super::target::{Target, capture};
use super::{NATIVES, own};
use crate::process::fixtures::node_builds;
use crate::record::Phase;
use crate::runtime::libuv::Layout;
use crate::stack::Stack;

const MOST_SAMPLES: usize = 20_000;

fn samples(target: &mut Target, pause: Duration) -> impl Iterator<Item = (Stack, Option<Phase>)> {
    let libuv = Clone::clone(target.modules.find_symbol("uv_run").unwrap().0);
    let layout = Layout::of(&libuv.elf).unwrap();
    let sample = move || {
        sleep(pause);
        let stack = target.read(&capture(target.thread, &target.memory, 0));
        let mut addresses = stack.native.iter().map(|it| it.pc.wrapping_sub(libuv.bias));
        let phase = addresses.find_map(|it| layout.phase_of_return(it));
        (stack, phase)
    };
    repeat_with(sample).take(MOST_SAMPLES)
}

/// V8 has then taken a frame off the stack, with its return address.
fn is_deoptimising(stack: &Stack) -> bool {
    let mut functions = stack.frames.iter().filter_map(|frame| frame.function.as_deref());
    functions
        .any(|it| it.ends_with("ComputeOutputFrames") || it.starts_with("Builtins_Deoptimization"))
}

#[test]
fn a_blocked_node_unwinds_to_the_phase_that_it_is_in() {
    let wait = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)";
    let cases = [
        ("setTimeout(block, 1)", "for (;;) process.hrtime.bigint()", Phase::Timers),
        ("fs.stat('/', block)", "crypto.pbkdf2Sync('a', 'b', 2e9, 64, 'sha512')", Phase::Poll),
        ("setImmediate(block)", "for (;;) JSON.parse('[1, 2]')", Phase::Check),
        ("new MessageChannel().port1.on('close', block).close()", wait, Phase::Closing),
    ];
    for node in node_builds() {
        for (schedule, work, phase) in cases {
            let script = format!(
                "{{ const crypto = require('crypto'); function block() {{ ready(); {work} }} {schedule} }}"
            );
            let mut target = Target::start(&node, &[], &script);
            let all = samples(&mut target, Duration::from_millis(2));
            let taken: Vec<_> = all.filter(|it| !is_deoptimising(&it.0)).take(20).collect();
            assert_eq!(taken.len(), 20, "{node:?} {work}");
            for (stack, found) in taken {
                assert_eq!(found, Some(phase), "{node:?} {work}: {:#?}", stack.frames);
            }
        }
    }
}

#[test]
fn a_frame_that_is_being_deoptimised_gives_no_other_culprit_or_phase() {
    // Where V8 leaves the frame pointer depends on the number of parameters.
    let script = "const names = (count) => Array.from({ length: count }, (_, n) => 'v' + n);
        const all = [0, 1, 2, 3, 4, 5].map((count) => require('vm').runInThisContext(
          `(function victim(${names(count)}) { var ${names(60)}; if (leave) %DeoptimizeNow() })`,
          { filename: __filename }));
        function work() { ready(); for (;;) for (const victim of all) {
          globalThis.leave = false; %PrepareFunctionForOptimization(victim); victim(); victim();
          %OptimizeFunctionOnNextCall(victim); victim(); leave = true; victim() } }
        %NeverOptimizeFunction(work); setImmediate(work)";
    for node in node_builds() {
        let mut target = Target::start(&node, NATIVES, script);
        let all = samples(&mut target, Duration::from_micros(100));
        let taken: Vec<_> = all.filter(|it| is_deoptimising(&it.0)).take(4).collect();
        assert_eq!(taken.len(), 4, "{node:?}");
        for (stack, phase) in taken {
            let context = format!("{node:?} {phase:?}: {:#?}", stack.frames);
            let culprit = own(&stack).and_then(|it| it.function.as_deref());
            assert!(stack.is_partial || culprit == Some("victim"), "{context}");
            let is_cut = stack.frames.last().unwrap().cut;
            assert!(phase.map_or(is_cut, |it| it == Phase::Check), "{context}");
        }
    }
}
