//! One text as `loopscope.toml`, as `daemon.toml`, as `OTEL_*` variables and as a flag's value.

use std::time::Duration;

use crate::check::rules::Rules;
use crate::config::{self, duration, share, size};
use crate::daemon::settings as daemon;
use crate::failure::Failure;
use crate::output::export::otlp::settings as otlp;
use crate::record::Frame;

pub fn read(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    check_file(&text) | daemon_file(&text) | variables(&text) | value(&text)
}

fn check_file(text: &str) -> bool {
    let mut rules = Rules::default();
    let outcome = config::parse(text, "file").and_then(|entries| rules.fill_from(&entries));
    if let Err(Failure::Usage(message)) = &outcome {
        let line = message.strip_prefix("file, line ").and_then(|it| it.split(':').next());
        let line: usize = line.unwrap().parse().unwrap();
        assert!((1..=text.lines().count()).contains(&line), "{message}");
    }
    let frame = Frame { file: Some("/app/src/a.js".into()), ..Frame::default() };
    rules.allow.iter().for_each(|allowance| _ = allowance.covers(&frame));
    assert!(!rules.kept_from().is_zero());
    outcome.is_ok()
}

fn daemon_file(text: &str) -> bool {
    let entries = config::parse(text, "file");
    let settings = entries.and_then(|it| daemon::Settings::of(daemon::Flags::default(), &it));
    let is_sound =
        |it: &daemon::Settings| it.max_processes > 0 && !it.fixed.tracing.interval.is_zero();
    settings.inspect(|settings| assert!(is_sound(settings), "{settings:?}")).is_ok()
}

fn variables(text: &str) -> bool {
    let variable = |name: &str| {
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.into()))
    };
    let Ok(Some(settings)) = otlp::Settings::read(&variable, &drop) else { return false };
    assert!((1..=settings.batching.queue_size).contains(&settings.batching.batch_size));
    for endpoint in [settings.metrics, settings.logs].into_iter().flatten() {
        assert!(endpoint.url.host().is_some() && !endpoint.timeout.is_zero());
    }
    true
}

fn value(text: &str) -> bool {
    let (time, share, size) = (duration::parse(text), share::parse(text), size::parse(text));
    let times = Duration::from_nanos(1)..=Duration::from_hours(365 * 24);
    assert!(time.iter().all(|time| times.contains(time)));
    assert!(share.iter().all(|share| (0.0..=1.0).contains(share)));
    time.is_ok() || share.is_ok() || size.is_ok()
}

#[cfg(test)]
pub fn seeds() -> Vec<Vec<u8>> {
    let check = r#"[check]
max-stall = 100ms # why
max_stalls = 3
max-lag-p50 = "1.5 ms"
max-lag-p99 = "2s 5ms"
max-utilization = 80%
max-waste = "0.5 %"
max-pool-wait = "1m"
no-sync-io = true
threshold = "50ms"
warmup = "0s"
include = ["startup", "held"]
ignore = "esbuild"
timeout = "1h"
runs = 5
[[check.allow]]
function = "hash"
file = "./src/**/[a-z]*.js"
reason = "known"
"#;
    let daemon = include_str!("../../deploy/daemon.toml");
    let more = r#"all = true
cgroup = "/sys/fs/cgroup/cpu/shop"
comm = ["nginx"]
listen = ":9464"
max-processes = 200
expire = "5m"
interval = "1s"
level = "light"
overhead = "1%"
source-maps = ["/maps"]
no-source = false
service = [{ name = "shop", runtime = "python" }]
"#;
    let variables = "OTEL_SDK_DISABLED=false
OTEL_EXPORTER_OTLP_ENDPOINT=https://user:word@localhost:4318/a?b=1
OTEL_EXPORTER_OTLP_LOGS_ENDPOINT=http://[::1]:4318/logs
OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf
OTEL_EXPORTER_OTLP_HEADERS=key=a%2Cb, other=2
OTEL_EXPORTER_OTLP_TIMEOUT=1000
OTEL_EXPORTER_OTLP_COMPRESSION=gzip
OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE=/a.pem
OTEL_EXPORTER_OTLP_CLIENT_KEY=/a.key
OTEL_METRICS_EXPORTER=console,otlp
OTEL_METRIC_EXPORT_INTERVAL=500
OTEL_BLRP_MAX_QUEUE_SIZE=100
OTEL_BLRP_MAX_EXPORT_BATCH_SIZE=10
OTEL_RESOURCE_ATTRIBUTES=a=1,b=%20
OTEL_SERVICE_NAME=shop
";
    [check, daemon, more, variables, "1h 0.5s", "12.5%", "1.5 GiB"].map(Vec::from).into()
}
