//! A C library with no unwind tables and no frame pointers.

use std::path::Path;
use std::process::Command;

use loopscope_tests::*;

use crate::culprits::causes::BLOCKING_CALLS;
use crate::culprits::expect::list;
use crate::culprits::session::{Session, script};
use crate::idle::snapshot_when;

/// Each way of `in_libc.c`, with the functions that its source puts on the stack above `handle`.
const WAYS: [(&str, &[&str]); 8] = [
    ("sleep", &["in_sleep"]),
    ("poll", &["in_poll"]),
    ("stream", &["in_stream"]),
    ("join", &["in_join"]),
    ("child", &["in_child"]),
    ("sort", &["in_sleep", "in_comparison", "in_sort"]),
    ("signal", &["in_sleep", "in_handler", "in_signal"]),
    ("format", &["in_format"]),
];

fn start(compiler: &str, linking: &str) -> Workload {
    Workload::start(compile("platforms/in_libc.c", compiler, &["-O2", linking, "-pthread"]))
}

/// The program's own functions on a stack.
fn own_callers(stack: &Value) -> Vec<&str> {
    let names = list(stack).iter().filter_map(|frame| frame["function"].as_str());
    names.filter(|name| name.starts_with("in_") || ["handle", "main"].contains(name)).collect()
}

#[test]
fn a_program_on_musl_has_the_callers_that_it_has_on_glibc() {
    for (compiler, linking) in [("gcc", "-pie"), ("musl-gcc", "-pie"), ("musl-gcc", "-static")] {
        again_if_paused(|| {
            let mut workload = start(compiler, linking);
            let mut trace = Trace::attach(&workload);
            let spans = WAYS.map(|(way, _)| workload.ask(&format!("{way} 130")));
            trace.next_boundary(workload.pid);
            let records = trace.finish();

            for ((way, callers), span) in WAYS.iter().zip(&spans) {
                let stall = records.stall_during(workload.pid, span);
                let expected = [callers, &["handle", "main"][..]].concat();
                assert_eq!(own_callers(&stall["stack"]), expected, "{compiler} {linking} {way}");
                // A sample may have lost its callers, and then says so. None has others.
                for stack in list(&stall["stacks"]).iter().map(|it| &it["stack"]) {
                    let (found, last) = (own_callers(stack), list(stack).last().unwrap());
                    let is_cut = found.is_empty() && last["cut"] == true;
                    assert!(expected.ends_with(&found) && !found.is_empty() || is_cut, "{stack}");
                }
            }
        });
    }
}

#[test]
fn inspect_finds_them_too() {
    for way in ["stream", "sort"] {
        let mut workload = start("musl-gcc", "-pie");
        workload.wait_until_asleep();
        workload.send(&format!("{way} 60000"));
        let callers = WAYS.iter().find(|it| it.0 == way).unwrap().1;
        let found = snapshot_when(workload.pid, "frozen");
        assert_eq!(
            own_callers(&found["stack"]),
            [callers, &["handle", "main"]].concat(),
            "{found}"
        );
    }
}

/// Makes a command load a copy of glibc that has no unwind tables. No Node for musl can be had from
/// Debian or conda-forge.
fn without_tables(mut command: Command, folder: &Path) -> Command {
    let (mut find, mut strip, copy) = (program("gcc"), program("strip"), folder.join("libc.so.6"));
    find.arg("-print-file-name=libc.so.6");
    strip.args(["--remove-section=.eh_frame", "--remove-section=.eh_frame_hdr", "-o"]).arg(&copy);
    strip.arg(run(find).stdout.trim());
    run(strip).assert_status(0);
    let mut entries = program("readelf");
    entries.arg("--debug-dump=frames,no-follow-links").arg(&copy);
    assert!(!run(entries).stdout.contains("FDE"));
    command.env("LD_LIBRARY_PATH", folder);
    command
}

#[test]
fn nodes_blocking_calls_are_named_to_the_line_through_a_libc_without_tables() {
    again_if_paused(|| {
        let folder = tempfile::tempdir().unwrap();
        let command = script(&default_node(), &[], "causes.js", folder.path().to_str().unwrap());
        let workload = Workload::start(without_tables(command, folder.path()));
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", workload.pid)).unwrap();
        assert!(maps.contains(folder.path().join("libc.so.6").to_str().unwrap()), "{maps}");
        Session::of(workload, folder).run(&BLOCKING_CALLS);
    });
}
