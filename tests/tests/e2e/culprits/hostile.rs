//! Deep recursion, huge names and corrupt memory shorten a stack, and do the tool no harm.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use loopscope_tests::*;

use super::expect::{Planted, function_of, javascript, list};
use super::hung::line_of;
use super::session::{Case, script};

const MOST_FRAMES: usize = 1000;
const LONGEST_NAME: usize = 8192;
const MOST_MEMORY_KB: u64 = 512 << 10;

fn is_bounded(stall: &Value) {
    let stacks = list(&stall["stacks"]).iter().map(|weighted| &weighted["stack"]);
    for stack in stacks.chain([&stall["stack"]]).map(list) {
        assert!(stack.len() <= MOST_FRAMES, "a stack has {} frames", stack.len());
        let names = stack.iter().flat_map(|frame| [&frame["function"], &frame["file"]]);
        let longest = names.filter_map(Value::as_str).map(str::len).max().unwrap_or(0);
        assert!(longest <= LONGEST_NAME, "a name has {longest} bytes");
    }
}

pub fn assert_modest_memory(trace: &Trace) {
    let status = fs::read_to_string(format!("/proc/{}/status", trace.process.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("it is alive");
    let peak: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak < MOST_MEMORY_KB, "the tool took {peak} kB");
}

fn keeps_the_innermost_frames(planted: &Planted) {
    is_bounded(planted.stall);
    planted.blames_the_site();
    let frames = javascript(&planted.stall["stack"]);
    assert!(frames.filter(|frame| function_of(frame) == "descend").count() >= 32);
    assert_eq!(list(&planted.stall["stack"]).last().unwrap()["cut"], true);
}

fn keeps_the_start_of_the_name(planted: &Planted) {
    is_bounded(planted.stall);
    assert!(function_of(&planted.stall["culprit"]).starts_with("nnnnnnnn"));
}

/// Commands of `code.js`.
pub const OVERSIZED: [Case; 2] = [
    ("recursion 5000", keeps_the_innermost_frames),
    ("hugeNames 2000000", keeps_the_start_of_the_name),
];

/// Spoils one word in `one_in` of a sleeping workload's V8 heap, whose pages are aligned to 256 KiB.
/// The new words are what misleads a reader: other objects, cycles, huge lengths and noise.
fn corrupt(pid: u32, one_in: u64) {
    let mut state = 0x9e37_79b9_7f4a_7c15 ^ one_in;
    let mut random = || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state >> 8
    };
    let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem")).unwrap();
    for mapping in fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines() {
        let fields: Vec<_> = mapping.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let is_file = fields[4] != "0";
        if is_file || !fields[1].starts_with("rw") || start % (256 << 10) != 0 {
            continue;
        }
        let mut bytes = vec![0; (end - start).min(8 << 20) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        let (words, _) = bytes.as_chunks_mut::<8>();
        for index in 0..words.len() {
            if random() % one_in == 0 {
                words[index] = match random() % 4 {
                    0 => words[random() as usize % words.len()],
                    1 => (start + 8 * index.saturating_sub(random() as usize % 4) as u64 + 1)
                        .to_le_bytes(),
                    2 => 0x7fff_ffff_0000_0000_u64.to_le_bytes(),
                    _ => random().to_le_bytes(),
                };
            }
        }
        memory.write_all_at(&bytes, start).unwrap();
    }
}

/// The stall that a new trace of a hung process ends with. `meanwhile` runs during the trace.
fn traced_stall(hung: &Workload, meanwhile: impl FnOnce()) -> Value {
    let mut trace = Trace::attach(hung);
    trace.wait_for("a stack", |record| record.is("stall") && !record["stack"].is_null());
    meanwhile();
    trace.next_boundary(hung.pid);
    assert_modest_memory(&trace);
    let stall = trace.finish().stalls(hung.pid)[0].clone();
    is_bounded(&stall);
    stall
}

#[test]
fn a_corrupt_heap_gives_a_shorter_stack() {
    // The reader meets other layouts on other builds, but defends itself in the same way.
    let node = default_node();
    // No thread of the workload runs again, so none trips over its heap.
    let hung = Workload::start(script(&node, &["--single-threaded"], "endless.js", "lock"));
    hung.wait_until_asleep();
    let named = |stall: &Value| {
        javascript(&stall["stack"]).filter(|frame| function_of(frame) == "waitsForever").count()
    };

    let sound = traced_stall(&hung, || ());
    assert_eq!(sound["culprit"]["line"], line_of("lock"));
    assert_eq!(named(&sound), 21);
    for one_in in [200, 30, 8] {
        traced_stall(&hung, || corrupt(hung.pid, one_in));
    }
    corrupt(hung.pid, 1);
    let ruined = traced_stall(&hung, || ());
    assert_eq!(named(&ruined), 0);
    assert!(javascript(&ruined["stack"]).all(|frame| frame["file"].is_null()), "{ruined}");
    assert_eq!(ruined["cause"], "lock");
}
