//! Programs with no runtime: memcached on libevent, tokio, and plain C++.

use std::process::Command;

use super::*;
use crate::threads::hung_stall;

fn tokio_echo() -> Workload {
    Workload::start(Command::new(env!("CARGO_BIN_EXE_tokio-echo")))
}

#[test]
fn memcached_is_healthy_libevent_loops() {
    again_if_paused(|| {
        let port = free_port();
        let mut command = program("memcached");
        command.args(["-u", "root", "-l", "127.0.0.1", "-t", "2", "-p", &port.to_string()]);
        let server = Running::spawn(command);
        wait_for_port(port);
        let clients = Clients::connect(port, 16);
        clients.round("set key 0 0 2\r\nok\r\n");
        let mut trace = attach(server.pid(), &[]);
        idle(&mut trace);
        clients.load("get key\r\n");
        let records = trace.finish();
        assert_healthy(&records);
        assert_eq!(records.last("process", server.pid())["runtime"], "native");
        // The listener, and two workers.
        assert_epoll_loops(&records, 3, "libevent");

        let (mut stream, mut stats) = (&clients.0[0], String::new());
        stream.write_all(b"stats\r\nquit\r\n").unwrap();
        stream.read_to_string(&mut stats).unwrap();
        let version = format!("STAT libevent {}-", loops(&records)[0].text("library_version"));
        assert!(stats.contains(&version), "{stats}");
    });
}

#[test]
fn tokio_is_one_healthy_loop_and_parked_threads_raise_no_stalls() {
    again_if_paused(|| {
        let workload = tokio_echo();
        let mut trace = attach(workload.pid, &[]);
        idle(&mut trace);
        let clients = Clients::to(&workload, 16);
        clients.load("hello");
        idle(&mut trace);
        let records = trace.finish();
        assert_healthy(&records);
        assert_eq!(records.of_type("stall").next(), None);
        assert_eq!(records.last("process", workload.pid)["runtime"], "native");
        assert_epoll_loops(&records, 1, "tokio");
        let version = loops(&records)[0].text("library_version");
        let locked = format!("name = \"tokio\"\nversion = \"{version}\"");
        assert!(include_str!("../../../../Cargo.lock").contains(&locked), "{version}");
    });
}

#[test]
fn a_task_that_blocks_the_polling_tokio_worker_is_a_stall_with_its_rust_name() {
    again_if_paused(|| {
        let mut workload = tokio_echo();
        let client = Clients::to(&workload, 1);
        client.round("hello");
        let mut trace = attach(workload.pid, &[]);
        client.round("!");
        let span = workload.answer();
        idle(&mut trace);
        let records = trace.finish();
        assert_epoll_loops(&records, 1, "tokio");
        let stall = records.stall_matching(loops(&records)[0].id("tid"), &span);
        assert_eq!(stall["cause"], "sleep");
        assert_eq!(stall.text("culprit.function"), "tokio_echo::planted");
    });
}

#[test]
fn a_tokio_worker_that_hung_before_the_trace_is_stalled_with_or_without_symbols() {
    let folder = tempfile::tempdir().unwrap();
    let stripped = folder.path().join("echo");
    let mut strip = program("strip");
    strip.arg("-o").arg(&stripped).arg(env!("CARGO_BIN_EXE_tokio-echo"));
    run(strip).assert_status(0);
    let hang = |mut workload: Workload| {
        let client = Clients::to(&workload, 1);
        client.round("hello");
        // By now every worker is parked, so none takes over from the one that is woken.
        std::thread::sleep(Duration::from_millis(200));
        client.send("#");
        workload.answer();
        let stall = hung_stall(&workload);
        assert_eq!(stall["detail"]["syscall"], "clock_nanosleep");
        stall
    };
    assert_eq!(hang(tokio_echo())["culprit"]["function"], "tokio_echo::planted");
    hang(Workload::start(Command::new(stripped)));
}

#[test]
fn a_lone_thread_that_is_stuck_at_attach_is_a_stall_with_its_cpp_name() {
    let workload = Workload::start(compile("stuck.cc", "g++", &[]));
    workload.wait_until_asleep();
    let mut trace = Trace::attach(&workload);
    assert_eq!(trace.wait_for_loop(workload.pid)["provisional"], true);
    let stall = trace.wait_for("a stall", |it| it.is("stall") && it["stack"].is_array());
    assert_eq!(
        (stall.text("cause"), stall.text("culprit.function")),
        ("sleep", "shop::Cart::total")
    );
    assert!(stall["ongoing"] == true && stall["began_before_trace"] == true, "{stall}");
}

#[test]
fn a_child_that_only_inherited_an_epoll_fd_is_no_loop() {
    let mut command = compile("stuck.cc", "g++", &[]);
    command.arg("fork");
    let child = Workload::start(command);
    let mut trace = attach(child.process.pid(), &["--children"]);
    idle(&mut trace);
    let records = trace.finish();
    assert_eq!(records.of_thread("loop", child.pid).next(), None);
    assert_eq!(records.of_type("stall").next(), None);
}
