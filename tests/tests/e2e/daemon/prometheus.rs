//! A real Prometheus scrapes the daemon, and runs the dashboard's queries and the alert rules.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use loopscope_tests::*;
use tempfile::TempDir;

use super::deploy::deployed;

/// Prometheus looks for new targets only every five seconds.
const PATIENCE: Duration = Duration::from_secs(30);

struct Prometheus {
    url: String,
    _process: Running,
    _folder: TempDir,
}

impl Prometheus {
    fn scraping(daemon: &Daemon) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = format!(
            "scrape_configs:\n- {{job_name: loopscope, scrape_interval: 200ms, \
             static_configs: [{{targets: ['{}']}}]}}",
            daemon.address
        );
        fs::write(folder.path().join("config.yml"), config).unwrap();
        let mut server = program("prometheus");
        server.args(["--config.file=config.yml", "--storage.tsdb.path=data"]);
        server.arg("--web.listen-address=127.0.0.1:0");
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"exec "$@" 2>log"#, "sh"]).current_dir(&folder);
        let process = Running::spawn(under(shell, &server));

        let mut log = String::new();
        wait_until("Prometheus is ready", || {
            log = fs::read_to_string(folder.path().join("log")).unwrap_or_default();
            log.contains("Server is ready") && log.contains("TLS is disabled")
        });
        let listening = log.split_once(r#""Listening on" address="#).expect("its address").1;
        let url = format!("http://{}", listening.split_whitespace().next().unwrap());
        Self { url, _process: process, _folder: folder }
    }

    /// Waits until a query gives a number, and gives the first.
    #[track_caller]
    fn value(&self, query: &str) -> f64 {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let ended = run(promtool(&["query", "instant", "--format=json", &self.url, query]));
            ended.assert_status(0);
            let series: Vec<Value> = serde_json::from_str(&ended.stdout).unwrap();
            let mut values =
                series.iter().map(|it| it["value"][1].as_str().unwrap().parse::<f64>());
            if let Some(value) = values.find_map(|it| it.ok().filter(|value| value.is_finite())) {
                return value;
            }
            assert!(Instant::now() < deadline, "no data for {query}");
            sleep(Duration::from_millis(50));
        }
    }
}

fn promtool(arguments: &[&str]) -> Command {
    let mut command = program("promtool");
    command.args(arguments);
    command
}

/// With the variables as Grafana fills them in when all is selected.
fn dashboard_queries() -> Vec<String> {
    let text = fs::read_to_string(deployed("grafana/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let panels = list(&dashboard["panels"]);
    let targets = panels.iter().flat_map(|panel| list(&panel["targets"]));
    let of_variables = list(&dashboard["templating"]["list"]).into_iter().filter_map(|variable| {
        let call = variable.text("query").strip_prefix("label_values(")?.strip_suffix(')')?;
        let (series, label) = call.rsplit_once(", ")?;
        Some(format!(r#"{series} and on ({label}) {{{label}!=""}}"#))
    });
    let queries = targets.map(|target| target.text("expr").to_owned()).chain(of_variables);
    let filled = |query: String| {
        query.replace("$__rate_interval", "1m").replace("$instance", ".+").replace("$service", ".+")
    };
    queries.map(filled).collect()
}

/// Each of the daemon's metrics that a rule names, with the labels that it asks for.
fn selectors_in_alerts() -> Vec<String> {
    let rules = fs::read_to_string(deployed("prometheus/alerts.yml")).unwrap();
    let selectors = rules.match_indices("loopscope_").map(|(at, _)| &rules[at..]);
    selectors.map(|rest| rest.split([' ', '[', ')']).next().unwrap().to_owned()).collect()
}

#[test]
fn promql_finds_a_planted_stall_and_every_dashboard_query_has_data() {
    let cgroup = Cgroup::new("prometheus");
    let daemon = Daemon::start(&cgroup, &["--interval", "200ms"]);
    let prometheus = Prometheus::scraping(&daemon);
    let mut service = default_node().start("deployed.js");
    cgroup.add(service.pid);
    service.ask("usePool");
    prometheus.value(&format!(r#"loopscope_process_info{{pid="{}"}}"#, service.pid));
    prometheus.value("sum(rate(loopscope_stalls_total[1m]))");

    service.send("block 1200");
    let planted = service.answer().int("duration_ns") as f64 / 1e9;
    let blamed = r#"sum(loopscope_culprit_seconds_total{function="waitForLock"})"#;
    let blamed = prometheus.value(&format!("{blamed} > {}", planted * 0.9));
    assert!(blamed < planted * 1.1, "{blamed} s are blamed for a stall of {planted} s");
    let long = r#"sum(loopscope_stall_duration_seconds_count)
        - sum(loopscope_stall_duration_seconds_bucket{le="1"}) > 0"#;
    assert_eq!(prometheus.value(long), 1.0);
    // Only a scrape during the stall can have seen a part of it.
    let in_progress = r#"loopscope_stall_in_progress_seconds{startup="false"}"#;
    let seen = prometheus.value(&format!("max_over_time({in_progress}[1m])"));
    assert!((0.05..planted * 1.1).contains(&seen), "{seen} s of a stall of {planted} s");
    prometheus.value(&format!("{in_progress} == 0"));

    service.ask("collect");
    service.ask("spin");
    let (queries, selectors) = (dashboard_queries(), selectors_in_alerts());
    assert!(queries.len() > 15 && selectors.len() > 8, "{queries:?} {selectors:?}");
    prometheus.value("sum(loopscope_waste_seconds_total) > 0");
    for query in queries.iter().chain(&selectors) {
        prometheus.value(query);
    }

    let mut check = Running::spawn(promtool(&["check", "metrics"]));
    check.send(daemon.scrape().trim_end());
    check.close_stdin();
    check.wait().assert_status(0);
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let tests = deployed("prometheus/alerts.test.yml");
    let ended = run(promtool(&["test", "rules", tests.to_str().unwrap()]));
    assert_eq!(ended.status, Some(0), "{}{}", ended.stdout, ended.stderr);

    let tests = fs::read_to_string(tests).unwrap();
    let rules = fs::read_to_string(deployed("prometheus/alerts.yml")).unwrap();
    for (_, alert) in rules.lines().filter_map(|line| line.split_once("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {alert}\n")), "{alert} has no test");
    }
}
