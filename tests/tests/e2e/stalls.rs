//! Planted blocks: each is one stall, of the right length, in the right phase.

use loopscope_tests::*;

#[test]
fn a_block_in_each_kind_of_callback_is_one_stall_in_its_phase() {
    let places =
        [("timer", "timers"), ("io", "poll"), ("immediate", "check"), ("close", "closing")];
    for_each_node(|node| {
        again_if_paused(|| {
            let mut service = node.start("service.js");
            let trace = Trace::attach(&service);
            let blocks = places.map(|(place, _)| service.ask(&format!("block {place} 200")));
            let records = trace.finish();

            for ((place, phase), block) in places.iter().zip(&blocks) {
                let stall = records.stall_matching(service.pid, block);
                assert_eq!(stall["phase"], *phase, "the phase of the {place} callback");
                assert_eq!(stall["startup"], false);
                assert_near("the stall's start", stall.start(), block.start(), 2 * MS);
            }
            assert_eq!(records.stalls(service.pid).len(), places.len());
            assert_eq!(records.summary(service.pid)["stalls"], places.len());
        });
    });
}

#[test]
fn exec_sync_is_a_stall_not_poll_wait() {
    for_each_node(|node| {
        again_if_paused(|| {
            let mut service = node.start("service.js");
            let trace = Trace::attach(&service);
            let call = service.ask("execSync 300");
            let records = trace.finish();

            assert_eq!(records.stall_matching(service.pid, &call)["phase"], "timers");
            assert_eq!(records.sum(service.pid, call.start(), call.end(), "poll_wait_ns"), 0);
            assert!(records.summary(service.pid).int("busy_ns") >= call.int("duration_ns"));
            assert_eq!(records.of_type("summary").count(), 1, "the nested wait is not a loop");
        });
    });
}

#[test]
fn a_stall_is_reported_while_it_lasts_and_again_when_it_ends() {
    again_if_paused(|| {
        let mut service = default_node().start("service.js");
        let mut trace = Trace::attach(&service);
        service.send("block immediate 800");
        let first = trace.wait_for("a stall", |record| record.is("stall"));
        let arrived = now();
        let block = service.answer();
        let records = trace.finish();

        assert!(arrived < block.end(), "the first Record came only after the stall");
        assert_eq!(first["ongoing"], true);
        assert_eq!(first["phase"], "check");
        assert!((50 * MS..block.int("duration_ns")).contains(&first.int("duration_ns")));
        assert_eq!(records.stall_matching(service.pid, &block)["id"], first["id"]);
        assert_eq!(records.summary(service.pid)["stalls"], 1);
    });
}

#[test]
fn the_threshold_decides_what_is_a_stall() {
    again_if_paused(|| {
        let mut service = default_node().start("service.js");
        let trace = Trace::attach_with(&service, &["--threshold", "120ms"]);
        service.ask("block timer 100");
        let block = service.ask("block timer 140");
        let records = trace.finish();

        records.stall_matching(service.pid, &block);
        assert_eq!(records.stalls(service.pid).len(), 1);
    });
}
