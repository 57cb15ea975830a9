//! What the outputs say of a request, and what they must not. The client puts a secret everywhere.

use std::fs;
use std::path::Path;

use loopscope_tests::*;

use super::{Site, node_servers, python_servers};
use crate::daemon::otlp::{Collector, exporting};

const SECRET: &str = "secret-in-";
const EXPRESS: &str = "/v1.0/users/:user/orders/:order";
const FORMATS: [&str; 7] = ["text", "markdown", "html", "trace", "folded", "pprof", "cpuprofile"];

fn node_site() -> Site {
    Site::start(node_servers(&default_node().path, &[], &["main", "express4", "http", "http2"]))
}

/// Records a stall in each server, and gives what each request was.
fn record(mut site: Site, recording: &Path, flags: &[&str]) -> Vec<(Value, Value)> {
    let trace =
        site.attach(&[&["--record", recording.to_str().unwrap(), "--force"], flags].concat());
    let names = site.servers.as_object().unwrap().keys();
    let planted: Vec<_> =
        names.map(|name| site.client.ask(&format!("plant {name} await 150 PUT"))).collect();
    let records = site.finish(trace);
    planted
        .into_iter()
        .map(|it| (records.stall_during(site.tid, &it)["request"].clone(), it))
        .collect()
}

fn report(recording: &Path, format: &str) -> String {
    let output = recording.with_extension(format);
    let mut command = loopscope(&["report", "--format", format]);
    command.arg(recording).stdout(fs::File::create(&output).unwrap());
    assert!(command.status().unwrap().success());
    let mut read = program("gzip");
    read.arg("-dcf").arg(&output);
    String::from_utf8_lossy(&read.output().unwrap().stdout).into_owned()
}

#[test]
fn by_default_no_recording_or_report_has_a_secret() {
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("recording.jsonl");
    let python = || {
        Site::start(python_servers(web_python(), &["asyncio", "fastapi", "starlette", "django"]))
    };
    for site in [&python as &dyn Fn() -> Site, &node_site] {
        again_if_paused(|| {
            for (named, truth) in record(site(), &recording, &[]) {
                assert_eq!(named["trace_id"], truth["trace_id"]);
                assert_eq!([&named["path"], &named["request_id"]], [&Value::Null; 2]);
            }
        });
        assert!(!fs::read_to_string(&recording).unwrap().contains(SECRET));
        FORMATS.iter().for_each(|it| assert!(!report(&recording, it).contains(SECRET), "{it}"));
    }
    for format in ["text", "markdown", "html"] {
        let said =
            [&format!("during PUT {EXPRESS}"), &format!("PUT {EXPRESS}: ~"), "PUT (no pattern): ~"];
        let text = report(&recording, format);
        said.iter().for_each(|words| assert!(text.contains(words), "no {words:?} in {format}"));
    }
    assert!(report(&recording, "html").contains("--requests path gives"));
}

#[test]
fn the_path_is_written_on_request_and_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("recording.jsonl");
    let python = || Site::start(python_servers(web_python(), &["asyncio", "starlette"]));
    for site in [&python as &dyn Fn() -> Site, &node_site] {
        again_if_paused(|| {
            for (named, truth) in record(site(), &recording, &["--requests", "path"]) {
                assert_eq!(
                    [&named["path"], &named["request_id"]],
                    [&truth["path"], &truth["request_id"]]
                );
            }
        });
        let text = fs::read_to_string(&recording).unwrap();
        assert_eq!(text.matches(SECRET).count(), text.matches("secret-in-path").count());
        for format in ["markdown", "html"] {
            let text = report(&recording, format);
            assert!(text.contains("secret-in-path") && !text.contains("<i>secret"), "{format}");
        }
    }
    record(node_site(), &recording, &["--requests", "off"]);
    let text = fs::read_to_string(&recording).unwrap();
    assert!(["\"request\"", "\"routes\"", "held_requests"].iter().all(|it| !text.contains(it)));
}

#[test]
fn the_verdict_and_the_screen_name_the_route_and_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("recording.jsonl");
    again_if_paused(|| assert_eq!(record(node_site(), &recording, &[])[0].0["route"], EXPRESS));
    let check = |flags: &[&str]| {
        let mut command = loopscope(&["check", "--max-stall", "100ms", "--recording"]);
        command.arg(&recording).args(flags);
        let ended = run(command);
        ended.assert_status(1);
        assert!(!ended.stdout.contains(SECRET) && !ended.stderr.contains(SECRET));
        ended.stdout + &ended.stderr
    };
    assert!(check(&[]).contains(&format!("PUT {EXPRESS}: ~")));
    let verdict: Value = serde_json::from_str(check(&["--json"]).lines().next().unwrap()).unwrap();
    let route = verdict["routes"].as_array().unwrap().iter().find(|it| it["route"] == EXPRESS);
    assert_eq!(route.unwrap()["stalls"], 1);
    assert_eq!(verdict["culprits"][0]["request"]["method"], "PUT");

    let mut replay = loopscope(&["replay"]);
    replay.arg(&recording);
    let terminal = Terminal::open(120, 40, &replay);
    terminal.wait_for("Loops");
    terminal.press("End");
    for (page, title) in [("3", "Stalls by culprit"), ("6", "By function")] {
        terminal.press(page);
        terminal.wait_for(title);
        let screen = terminal.screen();
        assert!(
            screen.contains("By route") && screen.contains(EXPRESS) && !screen.contains(SECRET),
            "{screen}"
        );
    }
}

#[test]
fn the_daemon_exports_the_route_and_the_trace_id_and_no_secret() {
    again_if_paused(|| {
        let (mut collector, cgroup, mut site) =
            (Collector::start(&[]), Cgroup::new("requests"), node_site());
        collector.0.ask("listen");
        cgroup.add(site.server.pid);
        let daemon = Daemon::spawn(exporting(&cgroup, &collector.url("http"), &[]));
        wait_until("the loop is traced", || {
            daemon.value("loopscope_poll_wait_seconds_total", &[]) > Some(0.0)
        });
        let truth = site.client.ask("plant express4 await 1200 PUT");
        let route = [r#"method="PUT""#, &format!(r#"route="{EXPRESS}""#)];
        wait_until("the route has its time", || {
            daemon.value("loopscope_route_busy_seconds_total", &route) > Some(0.3)
        });
        wait_until("the route has its stall", || {
            daemon.value("loopscope_route_stalls_total", &route) == Some(1.0)
        });
        assert!(!daemon.scrape().contains(SECRET));
        daemon.stop();

        let log = collector.items("logs").pop().unwrap();
        assert_eq!(log["trace_id"], truth["trace_id"]);
        assert_eq!(log["attributes"]["http.route"], EXPRESS);
        assert!(!collector.0.ask("requests").to_string().contains(SECRET));
    });
}
