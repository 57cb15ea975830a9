//! A thread that is kept from the CPU. Its code is to blame only for its own time.

use std::thread::{self, sleep};
use std::time::Duration;

use loopscope_tests::*;
use rustix::process::{Pid, setpriority_process};

use super::expect::{Planted, function_of, list};
use super::session::{Session, on_each_build};

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Does `meanwhile` once the workload says that it has begun the command. Adds `stolen_ns` to the answer.
fn during(workload: &mut Workload, command: &str, meanwhile: impl FnOnce(&Workload)) -> Value {
    let stolen_before = stolen_ns();
    workload.ask(command);
    meanwhile(workload);
    let mut answer = workload.answer();
    answer["stolen_ns"] = (stolen_ns() - stolen_before).into();
    answer
}

/// What a hypervisor takes in short pieces counts as `cpu`, and is not on the workload's CPU clock.
#[track_caller]
fn has_run_for(planted: &Planted, reported: i64) {
    let least = planted.truth.int("cpu_ns");
    let truth = reported.clamp(least, least + planted.truth.int("stolen_ns"));
    assert_near("its time on a CPU", reported, truth, 25 * MS);
}

fn is_denied(planted: &Planted, cause: &str) {
    planted.has_cause(cause).blames_nothing();
    has_run_for(planted, planted.share("cpu"));
}

fn is_stretched(planted: &Planted, cause: &str) {
    planted.has_cause(cause);
    assert_eq!(function_of(&planted.stall["culprit"]), "crunch");
    has_run_for(planted, planted.stall.int("own_ns"));
    // The quota may also hold up the workload's answer, and no code is to blame for that stall.
    let summary = planted.records.summary(planted.stall.id("tid"));
    let groups = list(&summary["culprits"]).iter();
    let its: Vec<_> = groups.filter(|it| function_of(&it["culprit"]) == "crunch").collect();
    let excuses = |group: &&Value| group.text("advice").contains("no code is to blame");
    assert!(!its.is_empty() && !its.iter().any(excuses), "{summary}");
}

fn is_denied_its_wakeup(planted: &Planted) {
    planted.has_cause("preempted").blames_nothing();
    assert_near("the wait", planted.share("preempted"), planted.truth.int("duration_ns"), 10 * MS);
}

#[test]
fn a_stop_a_quota_and_a_neighbour_are_the_cause_and_no_code_is_blamed() {
    on_each_build(|node| {
        let mut session = Session::start(node, &[], "causes.js");
        let workload = &mut session.workload;

        let stopped = during(workload, "crunch 60", |workload| {
            sleep(ms(10));
            workload.process.signal(Signal::STOP);
            sleep(ms(150));
            workload.process.signal(Signal::CONT);
        });

        let quota = Quota::impose(workload.pid, ms(5));
        let throttled = during(workload, "crunch 250", |_| ());
        drop(quota);

        let core = SharedCore::with(workload.pid);
        let unwoken = during(workload, "timer 50", |workload| {
            workload.wait_until_asleep();
            core.monopolise(ms(200));
        });

        setpriority_process(Pid::from_raw(workload.pid as i32), 10).unwrap();
        // The neighbour outlasts the stall, whose beginning it delays.
        let preempted = during(workload, "crunch 200", |_| core.compete(ms(400)));

        session.check(
            &[
                ("stopped", |planted| is_denied(planted, "stopped")),
                ("throttled", |planted| is_denied(planted, "throttled")),
                ("woken without a CPU", is_denied_its_wakeup),
                ("noisy neighbour", |planted| is_denied(planted, "preempted")),
            ],
            vec![stopped, throttled, unwoken, preempted],
        );
    });
}

#[test]
fn code_whose_own_time_is_a_stall_is_blamed_under_a_quota_and_beside_neighbours() {
    on_each_build(|node| {
        let mut session = Session::start(node, &[], "causes.js");
        let workload = &mut session.workload;

        let quota = Quota::impose(workload.pid, ms(25));
        let throttled = during(workload, "work 250", |_| ());
        drop(quota);

        let core = SharedCore::with(workload.pid);
        let preempted = during(workload, "work 250", |_| {
            thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(|| core.compete(ms(900)))));
        });

        session.check(
            &[
                ("throttled", |planted| is_stretched(planted, "throttled")),
                ("two neighbours", |planted| is_stretched(planted, "preempted")),
            ],
            vec![throttled, preempted],
        );
    });
}
