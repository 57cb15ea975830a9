//! A healthy service has no culprit, whether idle or busy.

use std::io::{self, Read, Write};
use std::iter;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use loopscope_tests::*;

use super::expect::{Planted, brief};
use super::session::{Session, on_each_build};

/// Reads more slowly than the server writes, as over a network, so that it waits for `EPOLLOUT`.
fn download(address: &str) -> u64 {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    socket.write_all(b"GET /download HTTP/1.0\r\n\r\n").unwrap();
    let read_some = || {
        sleep(Duration::from_millis(1));
        io::copy(&mut (&socket).take(256 << 10), &mut io::sink()).unwrap()
    };
    iter::repeat_with(read_some).take_while(|&bytes| bytes > 0).sum()
}

#[test]
fn idling_slices_a_download_and_full_load_have_no_culprit() {
    on_each_build(|node| {
        let mut session = Session::start(node, &[], "causes.js");
        let pid = session.workload.pid;
        let address = format!("127.0.0.1:{}", session.workload.ask("listen").int("port"));
        session.trace.next_boundary(pid);
        session.workload.ask("slices 40");
        assert!(download(&address) > 32 << 20);
        let mut wrk = program("wrk");
        wrk.args(["--threads", "1", "--connections", "150", "--duration", "1s"]);
        wrk.arg(format!("http://{address}/"));
        run(wrk).assert_status(0);
        session.trace.next_boundary(pid);

        // The same trace does name a slow callback.
        session.workload.ask("crunch 100");
        let control = session.workload.answer();
        let (workload, records) = session.finish();
        Planted::find(&records, &workload, &control).blames_the_site();

        for stall in records.stalls(pid).iter().filter(|stall| stall.end() < control.start()) {
            assert!(stall["culprit"].is_null(), "it is blamed: {}", brief(stall));
            // The load's generator shares the machine.
            let is_overload = stall["saturated"] == true || stall["cause"] == "preempted";
            assert!(is_overload, "it is not saturated: {}", brief(stall));
        }
    });
}
