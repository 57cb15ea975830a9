//! What `/metrics` says, and how it is served.

use std::io::Write;
use std::net::TcpStream;

use loopscope_tests::*;

use super::watched;

#[test]
fn the_processes_of_a_service_add_up_and_a_hang_shows_at_once() {
    let cgroup = Cgroup::new("sums");
    let mut nodes = [(); 2].map(|()| watched(&cgroup));
    let daemon = Daemon::start(&cgroup, &[]);
    nodes.iter().for_each(|node| daemon.wait_until_traced(node.pid));
    let value = |name: &str, labels: &[&str]| daemon.value(name, labels).unwrap_or(0.0);
    let planted: i64 = nodes.iter_mut().map(|node| node.ask("block 300").int("duration_ns")).sum();
    let planted = planted as f64 / 1e9;
    let late = || {
        value("loopscope_lag_seconds_count", &[])
            - value("loopscope_lag_seconds_bucket", &["le=\"0.1\""])
    };
    // In a stall of 300 ms, the events of the first 200 ms wait for over 100 ms.
    wait_until("both stalls count in lag", || late() > (planted - 0.2) * 1000.0 - 10.0);
    // A stall is counted once its stacks are named, which may be after its interval.
    wait_until("both have ended", || value("loopscope_stall_duration_seconds_count", &[]) >= 2.0);
    let stalled = value("loopscope_stall_duration_seconds_sum", &[]);
    assert!((planted..planted + 0.15).contains(&(stalled + 0.01)), "{stalled} s for {planted} s");
    assert!(value("loopscope_busy_seconds_total", &[]) > planted - 0.01);
    assert_eq!(daemon.scrape().matches("\nloopscope_processes{").count(), 1);

    nodes[0].send("hang");
    wait_until("the hang shows", || value("loopscope_stall_in_progress_seconds", &[]) > 0.5);
    drop(nodes);
    wait_until("it ends with its process", || {
        value("loopscope_stall_in_progress_seconds", &[]) == 0.0
    });
    assert!(value("loopscope_stall_duration_seconds_sum", &[]) > stalled + 0.45);
}

#[test]
fn slow_and_many_clients_do_not_keep_a_scrape_out() {
    let cgroup = Cgroup::new("clients");
    let daemon = Daemon::start(&cgroup, &[]);
    let before = daemon.value("process_open_fds", &[]).unwrap();
    let slow = |_| {
        let mut stream = TcpStream::connect(&daemon.address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.1\r\nX-Slow: ").unwrap();
        stream
    };
    let _clients: Vec<_> = (0..120).map(slow).collect();
    wait_until("the oldest are dropped", || {
        daemon.value("loopscope_http_dropped_total", &[]) >= Some(88.0)
    });
    assert!(daemon.value("process_open_fds", &[]).unwrap() <= before + 36.0);
    assert_eq!([daemon.get("/healthz").0, daemon.get("/").0], [200, 404]);
}

#[test]
fn a_taken_port_and_an_empty_selection_are_bad_usage() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, cgroup) = (taken.local_addr().unwrap().to_string(), Cgroup::new("usage"));
    for (selection, fix) in
        [(&["--cgroup", cgroup.path.to_str().unwrap()][..], "--listen"), (&[], "--all")]
    {
        let mut command = loopscope(&["daemon", "--listen", &address]);
        command.args(selection);
        let ended = run(command);
        ended.assert_status(2);
        assert!(ended.stderr.contains(fix), "{}", ended.stderr);
    }
}
