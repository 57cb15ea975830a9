//! A healthy process is served as promptly beside the worst neighbours as without them.

use std::fs;
use std::process::Command;
use std::time::Duration;

use loopscope_tests::*;

use super::hung::{SILENT, hold_mmap_lock};
use super::{has_limit, untrusted};

const BUNDLES: usize = 6;

/// Of all its threads, by the kernel's own count.
fn cpu_ns(pid: u32) -> i64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    ticks.map(|it| it.parse::<i64>().unwrap()).sum::<i64>() * 1000 * MS
        / rustix::param::clock_ticks_per_second() as i64
}

/// Gives the stall's last Record, and how long after the stall that came.
fn ended(trace: &mut Trace, pid: u32, span: &Value) -> (Value, i64) {
    let is_its = |it: &Value| {
        it.is("stall") && it["pid"] == pid && it.start() < span.end() && span.start() < it.end()
    };
    let stall = trace.wait_for("the end of a stall", |it| is_its(it) && it["ongoing"] == false);
    (stall, now() - span.end())
}

#[test]
fn stalls_are_named_at_once_beside_a_hung_process_and_one_with_huge_source_maps() {
    let (node, files) = (default_node(), tempfile::tempdir().unwrap());
    let bundles = |words: &[&str]| -> Command {
        let mut command = node.command("big_bundles.js");
        command.args(words).arg(files.path());
        command
    };
    run(bundles(&["write"])).assert_status(0);
    again_if_paused(|| {
        let (cgroup, folder) = (Cgroup::new("neighbours"), tempfile::tempdir().unwrap());
        let mut huge = Workload::start(cgroup.around(&bundles(&[])));
        let mut healthy = Workload::start(cgroup.around(&node.command("watched.js")));
        let mut daemon = Daemon::command(&["--json", "--interval", "1s", "--cgroup"]);
        daemon.arg(&cgroup.path);
        let mut trace = Trace::spawn(daemon);
        // It ends before the daemon, which lets go of all that waits for its mount.
        let mut hung = Workload::start(cgroup.around(&untrusted(folder.path())));
        hung.ask("mount");
        [huge.pid, healthy.pid, hung.pid].into_iter().for_each(|pid| _ = trace.wait_for_loop(pid));
        hold_mmap_lock(&mut hung, folder.path());
        hung.send("block");

        let mut slowest_ns = 0;
        let mut stall_healthy = |trace: &mut Trace| {
            let span = healthy.ask("block 80");
            let (stall, delay_ns) = ended(trace, healthy.pid, &span);
            assert_eq!(stall["culprit"]["function"], "hog", "{stall}");
            slowest_ns = delay_ns.max(slowest_ns);
        };
        let mut stall_huge = |trace: &mut Trace, meanwhile: &mut dyn FnMut(&mut Trace)| {
            let truth = huge.ask("stall 80");
            meanwhile(trace);
            let culprit = &ended(trace, huge.pid, &truth).0["culprit"];
            assert_eq!([&culprit["file"], &culprit["line"]], [&truth["file"], &truth["line"]]);
        };
        // Twelve stalls come while a map is being decoded, and eight after all have been.
        for _ in 0..BUNDLES {
            stall_huge(&mut trace, &mut |trace| (0..2).for_each(|_| stall_healthy(trace)));
        }
        let (began, cpu_before) = (now(), cpu_ns(trace.process.pid()));
        for _ in 0..8 {
            stall_huge(&mut trace, &mut stall_healthy);
            std::thread::sleep(Duration::from_millis(250));
        }
        let share = (cpu_ns(trace.process.pid()) - cpu_before) as f64 / (now() - began) as f64;
        trace.wait_for("the limit of the hung process", |it| has_limit(it, hung.pid, SILENT));
        let figures = format!(
            "neighbours: 20 of 20 stalls named, the slowest {:.1} ms after its end; {:.1}% of a core after decoding\n",
            slowest_ns as f64 / MS as f64,
            100.0 * share
        );
        // Written directly, as the test runner hides what a passing test prints.
        std::io::Write::write_all(&mut std::io::stderr(), figures.as_bytes()).unwrap();
        assert!(slowest_ns < 100 * MS && share < 0.1, "{figures}");
    });
}
