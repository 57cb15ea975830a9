//! Bun and Deno, which offer Node's interface to addons and are not Node.

use super::*;
use crate::threads::hung_stall;

fn start(runtime: &str, argument: &str) -> Workload {
    let mut command = program(runtime);
    command.arg("run").args((runtime == "deno").then_some("--allow-all"));
    command.arg(workload_path("portable.mjs")).arg(argument);
    command.envs([("DENO_NO_UPDATE_CHECK", "1"), ("DO_NOT_TRACK", "1")]);
    Workload::start(command)
}

#[test]
fn each_is_named_and_idle_but_for_a_planted_block() {
    for runtime in ["bun", "deno"] {
        again_if_paused(|| {
            let mut workload = start(runtime, "idle");
            let mut trace = Trace::attach(&workload);
            let from = trace.next_boundary(workload.pid);
            idle(&mut trace);
            let to = trace.next_boundary(workload.pid);
            let block = workload.ask("300");
            idle(&mut trace);
            let records = trace.finish();

            let process = records.last("process", workload.pid);
            assert_eq!(process["runtime"], runtime);
            assert_eq!(process["runtime_version"], workload.greeting["version"]);
            let limit = records.limit(workload.pid, "no_script_frames");
            assert_eq!(limit.is_some(), runtime == "bun", "{limit:?}");
            assert!(records.sum(workload.pid, from, to, "busy_ns") < (to - from) / 2);
            assert_eq!(records.of_type("waste").next(), None);
            let [stall] = records.stalls(workload.pid)[..] else { panic!("not one stall") };
            assert_near("the stall", stall.int("duration_ns"), block.int("duration_ns"), 20 * MS);
            assert_eq!((&stall["cause"], &stall["startup"]), (&"cpu".into(), &false.into()));
        });
    }
}

#[test]
fn each_is_stalled_if_it_hung_before_the_trace() {
    for runtime in ["bun", "deno"] {
        let workload = start(runtime, "hung");
        assert_eq!(hung_stall(&workload)["tid"], workload.pid);
    }
}
