//! The OTLP export, as OpenTelemetry's own messages decode it in a server on loopback.

use std::path::PathBuf;
use std::process::Command;

use loopscope_tests::*;

const SECRET: &str = "hunter2";
const EXPORTS: &str = "loopscope_otlp_exports_total";
const DROPPED: &str = "loopscope_otlp_dropped_logs_total";

pub struct Collector(pub Workload);

impl Collector {
    /// It refuses connections until it is asked to `listen`.
    pub fn start(tls: &[PathBuf]) -> Self {
        let mut python = web_python();
        python.arg(workload_path("python/collector.py")).args(tls);
        Self(Workload::start(python))
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.0.greeting.int("port"))
    }

    fn requests(&mut self, signal: &str) -> Vec<Value> {
        let all = self.0.ask("requests");
        let all = all.as_array().unwrap().iter();
        all.filter(|it| it["path"] == format!("/v1/{signal}")).cloned().collect()
    }

    /// The metrics or log records that it took, the oldest first.
    pub fn items(&mut self, signal: &str) -> Vec<Value> {
        let taken = self.requests(signal).into_iter().filter(|it| it["answer"] == "200");
        taken.flat_map(|it| it["items"].as_array().unwrap().clone()).collect()
    }

    fn metrics(&mut self, name: &str) -> Vec<Value> {
        self.items("metrics").into_iter().filter(|it| it["name"] == name).collect()
    }
}

/// A daemon for `cgroup` that exports often, and has no `OTEL_` variables but these.
pub fn exporting(cgroup: &Cgroup, url: &str, variables: &[(&str, &str)]) -> Command {
    let mut command = Daemon::command(&["--threshold", "150ms"]);
    command.arg("--cgroup").arg(&cgroup.path);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", url);
    command.env("OTEL_EXPORTER_OTLP_HEADERS", format!("Authorization=Bearer%20{SECRET}"));
    command.env("OTEL_METRIC_EXPORT_INTERVAL", "250").env("OTEL_BLRP_SCHEDULE_DELAY", "10");
    command.envs(variables.iter().map(|(name, value)| (format!("OTEL_{name}"), value)));
    command
}

fn watched(url: &str, variables: &[(&str, &str)]) -> (Cgroup, Workload, Daemon) {
    let cgroup = Cgroup::new("otlp");
    let node = default_node().start("culprits/timed.js");
    cgroup.add(node.pid);
    let daemon = Daemon::spawn(exporting(&cgroup, url, variables));
    wait_until("the loop is traced", || {
        daemon.value("loopscope_poll_wait_seconds_total", &[]).is_some_and(|it| it > 0.0)
    });
    (cgroup, node, daemon)
}

/// Gives its standard error.
fn stop(daemon: Daemon) -> String {
    let ended = daemon.stop();
    assert!(!ended.stderr.contains(SECRET) && !ended.stdout.contains(SECRET));
    ended.stderr
}

/// 64-bit integers come as strings.
fn number(value: &Value) -> f64 {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).expect("a number")
}

/// The data point of a metric that has `label` as the value of an attribute.
fn point<'a>(data: &'a Value, label: &str) -> &'a Value {
    let labels = |it: &'a Value| it["attributes"].as_object().into_iter().flatten();
    let mut points = data["data_points"].as_array().unwrap().iter();
    points.find(|it| labels(it).any(|(_, value)| value == label)).expect(label)
}

#[test]
fn a_stall_reaches_the_collector_with_its_line_and_in_the_metrics() {
    let mut collector = Collector::start(&[]);
    collector.0.ask("listen");
    let variables = [
        ("EXPORTER_OTLP_LOGS_COMPRESSION", "gzip"),
        ("SERVICE_NAME", "watcher"),
        ("RESOURCE_ATTRIBUTES", "service.name=overruled,k8s.node.name=a%2Cb"),
    ];
    let (_cgroup, mut node, daemon) = watched(&collector.url("http"), &variables);
    let truth = node.ask("stall 1600");
    let (site, seconds) = (&truth["sites"][0], truth.int("duration_ns") as f64 / 1e9);
    wait_until("the stall is in the metrics", || {
        daemon.value("loopscope_lag_seconds_sum", &["main"]).is_some_and(|sum| sum > 1000.0)
    });
    let active = number(&node.ask("active")["seconds"]);
    assert!(!stop(daemon).contains("cannot export"));

    let mut logs = collector.items("logs");
    logs.retain(|it| it["attributes"]["code.function.name"] == "renderReport");
    let [ongoing, ended] = &logs[..] else { panic!("not two log records: {logs:#?}") };
    for (log, state) in [(ongoing, "ongoing"), (ended, "ended")] {
        let found = &log["attributes"];
        assert_eq!(found["loopscope.stall.state"], state);
        assert_eq!(found["loopscope.stall.id"], ended["attributes"]["loopscope.stall.id"]);
        assert_eq!(found["process.pid"], node.pid);
        assert_eq!(found["loopscope.stall.cause"], "cpu");
        assert_eq!(found["code.file.path"], site["file"]);
        assert_eq!(found["code.line.number"], site["line"]);
        let stack = found["code.stacktrace"].as_str().unwrap();
        assert!(stack.contains(&format!("timed.js:{}:", site["line"])), "{stack}");
        assert!(stack.contains("at witness ("), "{stack}");
        assert_eq!(log["severity_number"], "SEVERITY_NUMBER_WARN");
        assert_eq!(log["event_name"], "loopscope.stall");
    }
    let duration = |log: &Value| number(&log["attributes"]["loopscope.stall.duration"]);
    assert!((1.0..seconds).contains(&duration(ongoing)), "{ongoing}");
    assert!((duration(ended) - seconds).abs() < 0.1, "{ended}");
    let headers = &collector.requests("logs")[0]["headers"];
    assert_eq!(headers["authorization"], format!("Bearer {SECRET}"));
    assert_eq!(headers["content-type"], "application/x-protobuf");
    assert_eq!(headers["content-encoding"], "gzip");

    let own = collector.metrics(EXPORTS).pop().unwrap();
    assert_eq!(own["resource"]["service.name"], "watcher");
    let stalls = collector.metrics("loopscope_stall_duration_seconds").pop().unwrap();
    assert_eq!(stalls["resource"], ended["resource"]);
    assert!(stalls["resource"]["service.name"].as_str().unwrap().contains("timed"), "{stalls}");
    assert_eq!(stalls["resource"]["k8s.node.name"], "a,b");
    assert_eq!(stalls["unit"], "s");
    let histogram = &stalls["histogram"]["data_points"][0];
    let [bounds, counts] = ["explicit_bounds", "bucket_counts"]
        .map(|field| Vec::from_iter(histogram[field].as_array().unwrap().iter().map(number)));
    assert_eq!(
        (counts.len(), counts.iter().sum()),
        (bounds.len() + 1, number(&histogram["count"]))
    );
    assert_eq!(counts[bounds.partition_point(|bound| *bound < duration(ended))], 1.0);

    let times = collector.metrics("nodejs.eventloop.time");
    let [first, last] = [&times[0], times.last().unwrap()].map(|it| point(&it["sum"], "active"));
    assert_eq!(times[0]["sum"]["aggregation_temporality"], "AGGREGATION_TEMPORALITY_CUMULATIVE");
    assert_eq!(times[0]["sum"]["is_monotonic"], true);
    assert_eq!(first["start_time_unix_nano"], last["start_time_unix_nano"]);
    assert!((seconds - 0.1..active + 0.1).contains(&number(&last["as_double"])), "{last} {active}");
    let mut peak = |name: &str| {
        let all = collector.metrics(&format!("nodejs.eventloop.{name}")).into_iter();
        all.map(|it| number(&it["gauge"]["data_points"][0]["as_double"]))
            .reduce(f64::max)
            .expect(name)
    };
    assert!((peak("delay.max") - seconds).abs() < 0.1);
    assert!(peak("utilization") > 0.95);
    // Over a stall the lag falls evenly from its length to zero.
    for (name, share) in [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("mean", 0.5), ("min", 0.0)] {
        let found = peak(&format!("delay.{name}"));
        assert!((found - share * seconds).abs() < 0.3, "{name} is {found}");
    }
}

#[test]
fn a_collector_that_is_down_gets_what_the_queue_held_once_it_is_up() {
    let mut collector = Collector::start(&[]);
    let (_cgroup, mut node, daemon) =
        watched(&collector.url("http"), &[("BLRP_MAX_QUEUE_SIZE", "1")]);
    node.ask("stall 200");
    node.ask("stall 200");
    let count = |name, labels: &[&str]| daemon.value(name, labels).unwrap();
    wait_until("a record is dropped", || count(DROPPED, &["queue_full"]) >= 1.0);
    wait_until("it has retried", || count(EXPORTS, &["logs", "unavailable"]) >= 2.0);
    collector.0.ask("listen");
    wait_until("it has caught up", || {
        ["logs", "metrics"].iter().all(|signal| count(EXPORTS, &[signal, "\"ok\""]) >= 1.0)
    });
    assert_eq!(collector.items("logs")[0]["attributes"]["loopscope.stall.id"], 1);
    let stderr = stop(daemon);
    for signal in ["logs", "metrics"] {
        assert_eq!(stderr.matches(&format!("cannot export {signal}")).count(), 1, "{stderr}");
    }
}

#[test]
fn only_a_passing_failure_is_retried_and_a_silent_collector_cannot_delay_the_exit() {
    let mut collector = Collector::start(&[]);
    collector.0.ask("listen 429 500 partial never");
    let variables = [
        ("METRICS_EXPORTER", "none"),
        ("BLRP_MAX_EXPORT_BATCH_SIZE", "1"),
        ("EXPORTER_OTLP_TIMEOUT", "0"),
    ];
    let (_cgroup, mut node, daemon) = watched(&collector.url("http"), &variables);
    for _ in 0..3 {
        node.ask("stall 200");
    }
    wait_until("each answer is given", || collector.requests("logs").len() == 4);
    let requests = collector.requests("logs");
    let ids = requests.iter().map(|it| &it["items"][0]["attributes"]["loopscope.stall.id"]);
    assert_eq!(Vec::from_iter(ids.map(number)), [1.0, 1.0, 2.0, 3.0]);
    assert!(requests[1].int("at_ns") - requests[0].int("at_ns") >= 1000 * MS);
    assert_eq!(daemon.value(DROPPED, &["refused"]), Some(2.0));
    assert!(stop(daemon).contains("did not take in time"));
    assert!(collector.requests("metrics").is_empty());
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let [ours, other] = ["ours", "other"].map(|name| {
        let files = ["crt", "key"].map(|kind| folder.path().join(name).with_extension(kind));
        let mut openssl = program("openssl");
        openssl.args("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '));
        openssl.args(["-subj", &format!("/CN={name}"), "-addext", "subjectAltName=IP:127.0.0.1"]);
        openssl.args(["-addext", "basicConstraints=CA:FALSE"]);
        openssl.arg("-out").arg(&files[0]).arg("-keyout").arg(&files[1]);
        run(openssl).assert_status(0);
        files
    });
    let mut collector = Collector::start(&ours);
    collector.0.ask("listen");
    let (cgroup, url) = (Cgroup::new("otlp"), collector.url("https"));
    let command = |trusted: &PathBuf, key: &PathBuf| {
        let files = [
            ("EXPORTER_OTLP_CERTIFICATE", trusted),
            ("EXPORTER_OTLP_CLIENT_CERTIFICATE", &ours[0]),
            ("EXPORTER_OTLP_CLIENT_KEY", key),
        ];
        exporting(&cgroup, &url, &files.map(|(name, path)| (name, path.to_str().unwrap())))
    };

    let mismatched = run(command(&ours[0], &other[1]));
    mismatched.assert_status(2);
    assert!(mismatched.stderr.contains("OTEL_EXPORTER_OTLP_CLIENT_KEY"), "{}", mismatched.stderr);

    let stderr = stop(Daemon::spawn(command(&other[0], &ours[1])));
    assert!(stderr.contains("check OTEL_EXPORTER_OTLP_CERTIFICATE"), "{stderr}");
    assert!(collector.requests("metrics").is_empty());

    stop(Daemon::spawn(command(&ours[0], &ours[1])));
    assert!(!collector.metrics("loopscope_build_info").is_empty());
}
