//! What `attach` writes (JSON, a recording, text lines, the TUI), and the memory that it takes.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use loopscope_tests::*;

#[test]
fn the_recording_holds_the_same_records_as_the_json_stream() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("recording.jsonl");
    let mut service = default_node().start("service.js");
    let trace = Trace::attach_with(&service, &["--record", path.to_str().unwrap()]);
    service.ask("block timer 150");
    let records = trace.finish();

    assert!(Records::read(path).all == records.all, "the recording differs from stdout");
    let header = &records.all[0];
    assert!(header.is("header"));
    assert_eq!([header.int("schema"), header.int("threshold_ns")], [1, 50 * MS]);
    for kind in ["process", "loop", "interval", "stall", "summary"] {
        assert!(records.of_type(kind).next().is_some(), "no `{kind}` Record");
    }
    assert_eq!(records.of_type("iteration").count(), 0, "iterations were not asked for");
    for record in &records.all {
        assert!(record.text("time").ends_with('Z'), "not UTC: {record}");
        assert_near("an offset", record.int("offset_ns"), record.start() - header.start(), MS);
    }
}

#[test]
fn without_a_terminal_the_output_is_plain_lines() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("recording.jsonl");
    let mut service = default_node().start("service.js");
    let pid = service.pid.to_string();
    let args = ["attach", &pid, "--level", "full", "--record", path.to_str().unwrap()];
    let mut tool = Running::spawn(loopscope(&args));
    Records::wait_in_file(&path, "loop");
    service.ask("block immediate 200");
    tool.signal(Signal::INT);
    let ended = tool.wait();

    ended.assert_status(0);
    let text = ended.stdout.to_lowercase();
    assert!(text.contains(&pid) && text.contains("util"), "{text}");
    assert!(text.lines().any(|line| line.contains("stall") && line.contains("check")), "{text}");
    assert!(!text.contains('\x1b') && !text.starts_with('{'), "not plain text: {text:?}");
}

fn open_tui(service: &Workload, recording: &std::path::Path) -> Terminal {
    let mut command = loopscope(&["attach", &service.pid.to_string(), "--level", "full"]);
    command.arg("--record").arg(recording);
    let terminal = Terminal::open(120, 40, &command);
    Records::wait_in_file(recording, "loop");
    terminal.wait_for(&service.pid.to_string());
    terminal
}

#[test]
fn on_a_terminal_the_tui_shows_a_stall_and_q_restores_the_screen() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("recording.jsonl");
    let mut service = default_node().start("service.js");
    let terminal = open_tui(&service, &path);
    assert!(terminal.on_alternate_screen());
    terminal.wait_for("service.js");
    terminal.wait_for("util");

    let span = service.ask("block immediate 370");
    wait_until("the stall has ended", || {
        Records::read(&path)
            .of_type("stall")
            .any(|it| it["ongoing"] == false && it.end() > span.start())
    });
    let ms = Records::read(&path).stall_during(service.pid, &span).int("duration_ns") / MS;
    wait_until("a row shows the stall's length and phase", || {
        let has_length = |row: &str| (ms..=ms + 1).any(|ms| row.contains(&ms.to_string()));
        terminal.screen().lines().any(|row| has_length(row) && row.contains("check"))
    });
    terminal.press("q");
    terminal.assert_clean_exit();
    Records::read(path).summary(service.pid);
}

#[test]
fn ctrl_c_in_the_tui_restores_the_screen() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("recording.jsonl");
    let service = default_node().start("service.js");
    let terminal = open_tui(&service, &path);
    terminal.press("C-c");
    terminal.assert_clean_exit();
    Records::read(path).summary(service.pid);
}

/// Makes requests one after another for a second, checks each answer, and gives their number.
fn request_for_a_second(port: u32) -> i64 {
    let mut socket = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
    let (end, mut requests) = (now() + 1000 * MS, 0);
    while now() < end {
        let path = format!("/secret-{requests}");
        socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
        assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
        assert_eq!(lines.by_ref().skip_while(|line| !line.is_empty()).nth(1), Some(path));
        requests += 1;
    }
    requests
}

#[test]
fn the_agent_stays_under_60_mb_on_a_server_under_load() {
    for_each_node(|node| {
        let mut server = node.start("service.js");
        let port = server.ask("listen").id("port");
        let trace = Trace::attach(&server);
        let requests = request_for_a_second(port);
        let status = fs::read_to_string(format!("/proc/{}/status", trace.process.pid())).unwrap();
        let records = trace.finish();

        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak = peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024;
        assert!(peak < 60_000_000, "the agent's resident memory peaked at {peak} bytes");
        assert!(records.summary(server.pid).int("calls.receives") >= requests);
        assert!(!records.all.iter().any(|record| record.to_string().contains("secret-")));
    });
}
