//! Kernels that the probes could harm. The override makes this one count as such.

use std::process::Command;

use loopscope_tests::*;

fn lacking(fix: &str, mut tool: Command) -> Command {
    tool.env("LOOPSCOPE_KERNEL_FIXES", format!("no-{fix}"));
    tool
}

#[test]
fn where_reading_user_memory_can_deadlock_no_stack_is_taken_in_the_kernel() {
    let mut service = default_node().start("service.js");
    let pid = service.pid.to_string();
    let mut stacks_in = |command: &str, tool: Command| {
        let mut trace = Trace::spawn(tool);
        trace.wait_for_loop(service.pid);
        let span = service.ask(command);
        let records = trace.finish();
        let stacks = records.stall_during(service.pid, &span)["stacks"].as_array().unwrap().iter();
        let deep = stacks.filter(|it| it["stack"].as_array().unwrap().len() > 1);
        let limit = records.limit(service.pid, "kernel_hazard").is_some();
        (deep.map(|it| it.int("samples")).sum::<i64>(), limit)
    };
    let [usual, guarded] = [|it| it, |it| lacking("usercopy", it)].map(|with: fn(_) -> _| {
        ["block timer 300", "zeros 300"].map(|it| stacks_in(it, with(Trace::command(&[&pid]))))
    });
    let [(in_script, has_limit), (in_kernel, _)] = guarded;
    assert!(has_limit && in_script >= 10, "{guarded:?}");
    assert!(usual[1].0 >= 10 && in_kernel * 4 < usual[1].0, "{guarded:?} against {usual:?}");

    let doctor = run(lacking("usercopy", loopscope(&["doctor"])));
    doctor.assert_status(0);
    assert!(doctor.stdout.contains("LOOPSCOPE_KERNEL_FIXES=usercopy"), "{doctor:?}");
}

#[test]
fn where_no_safe_way_is_left_nothing_is_traced() {
    let service = default_node().start("service.js");
    let attach = run(lacking("ringbuf", Trace::command(&[&service.pid.to_string()])));
    attach.assert_status(3);
    assert!(attach.stderr.contains("LOOPSCOPE_KERNEL_FIXES=ringbuf"), "{attach:?}");
    run(lacking("ringbuf", loopscope(&["doctor"]))).assert_status(3);
}
