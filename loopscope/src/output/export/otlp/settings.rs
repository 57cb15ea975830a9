//! Reads the `OTEL_*` variables as the OpenTelemetry specification has them. Headers and URLs may
//! hold secrets, so no message quotes them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::Signal;
use crate::failure::Failure;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const PROTOCOL: &str = "http/protobuf";
/// The largest number that a variable may hold. As a timeout it stands for none.
const LARGEST: u32 = i32::MAX as u32;

pub struct Settings {
    pub metrics: Option<Endpoint>,
    pub logs: Option<Endpoint>,
    pub interval: Duration,
    pub batching: Batching,
    /// Of the daemon's own resource.
    pub attributes: BTreeMap<String, String>,
}

pub struct Endpoint {
    pub signal: Signal,
    pub url: Uri,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub gzip: bool,
    pub certificate: Option<File>,
    /// The certificate and the key for mutual TLS.
    pub client: Option<(File, File)>,
}

pub struct File {
    /// The variable that named it.
    pub variable: String,
    pub path: PathBuf,
}

#[derive(Clone, Copy)]
pub struct Batching {
    pub delay: Duration,
    pub queue_size: usize,
    pub batch_size: usize,
}

impl Settings {
    /// `None` if nothing is to be exported.
    pub fn read(
        variable: &dyn Fn(&str) -> Option<String>,
        warn: &dyn Fn(String),
    ) -> Result<Option<Self>, Failure> {
        let env = Environment { variable, warn };
        if env.word("OTEL_SDK_DISABLED", &["true", "false"]) == Some("true") {
            return Ok(None);
        }
        let (metrics, logs) = (env.endpoint(Signal::Metrics)?, env.endpoint(Signal::Logs)?);
        if metrics.is_none() && logs.is_none() {
            return Ok(None);
        }
        env.word("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", &["cumulative"]);
        let queue_size = env.number("OTEL_BLRP_MAX_QUEUE_SIZE", 1, 2048) as usize;
        let batch_size = env.number("OTEL_BLRP_MAX_EXPORT_BATCH_SIZE", 1, 512) as usize;
        let delay = millis(env.number("OTEL_BLRP_SCHEDULE_DELAY", 0, 1000));
        Ok(Some(Self {
            metrics,
            logs,
            interval: millis(env.number("OTEL_METRIC_EXPORT_INTERVAL", 1, 60_000)),
            batching: Batching { delay, queue_size, batch_size: batch_size.min(queue_size) },
            attributes: env.attributes(),
        }))
    }
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

struct Environment<'a> {
    variable: &'a dyn Fn(&str) -> Option<String>,
    warn: &'a dyn Fn(String),
}

impl Environment<'_> {
    /// An empty variable counts as unset.
    fn text(&self, name: &str) -> Option<String> {
        (self.variable)(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn word(&self, name: &str, known: &[&'static str]) -> Option<&'static str> {
        let text = self.text(name)?;
        let word = known.iter().find(|word| word.eq_ignore_ascii_case(&text));
        if word.is_none() {
            (self.warn)(format!("{name} is ignored: set it to {}", known.join(" or ")));
        }
        word.copied()
    }

    fn number(&self, name: &str, least: u32, default: u32) -> u32 {
        match self.text(name).map(|text| text.parse()) {
            None => default,
            Some(Ok(number)) if (least..=LARGEST).contains(&number) => number,
            Some(_) => {
                let range = format!("a whole number from {least} to {LARGEST}");
                (self.warn)(format!("{name} is ignored: set it to {range}, such as {default}"));
                default
            }
        }
    }

    fn timeout(&self, name: &str, default: u32) -> Duration {
        match self.number(name, 0, default) {
            0 => millis(LARGEST),
            count => millis(count),
        }
    }

    /// The variable for an option of a signal: its own if that is set, and else the general one.
    fn option(&self, signal: Signal, option: &str) -> String {
        let own = format!("OTEL_EXPORTER_OTLP_{signal}_{option}").to_uppercase();
        if self.text(&own).is_some() { own } else { format!("OTEL_EXPORTER_OTLP_{option}") }
    }

    fn is_exported(&self, signal: Signal) -> bool {
        let name = format!("OTEL_{signal}_EXPORTER").to_uppercase();
        let list = self.text(&name).unwrap_or_default().to_lowercase();
        let has = |word| list.split(',').any(|item| item.trim() == word);
        if has("otlp") {
            return true;
        }
        if ["none", "prometheus", "console", "logging", "otlp/stdout"].into_iter().any(has) {
            return false;
        }
        self.word(&name, &["otlp", "none"]);
        self.text(&self.option(signal, "ENDPOINT")).is_some()
    }

    fn endpoint(&self, signal: Signal) -> Result<Option<Endpoint>, Failure> {
        if !self.is_exported(signal) {
            return Ok(None);
        }
        let option = |option| self.option(signal, option);
        let protocol = option("PROTOCOL");
        if self.text(&protocol).is_some_and(|text| !text.eq_ignore_ascii_case(PROTOCOL)) {
            return Err(Failure::Usage(format!(
                "only OTLP over HTTP with Protobuf is supported: set {protocol}={PROTOCOL}, and \
                 give the collector's HTTP port, usually 4318, in the endpoint"
            )));
        }
        let file = |variable: String| Some(File { path: self.text(&variable)?.into(), variable });
        let client = match (file(option("CLIENT_CERTIFICATE")), file(option("CLIENT_KEY"))) {
            (Some(_), None) | (None, Some(_)) => {
                let both = [option("CLIENT_CERTIFICATE"), option("CLIENT_KEY")].join(" and ");
                return Err(Failure::Usage(format!("mutual TLS needs both {both}")));
            }
            (certificate, key) => certificate.zip(key),
        };
        let overall = match signal {
            Signal::Metrics => "OTEL_METRIC_EXPORT_TIMEOUT",
            Signal::Logs => "OTEL_BLRP_EXPORT_TIMEOUT",
        };
        Ok(Some(Endpoint {
            signal,
            url: self.url(signal)?,
            headers: self.headers(&option("HEADERS"))?,
            timeout: self.timeout(&option("TIMEOUT"), 10_000).min(self.timeout(overall, 30_000)),
            gzip: self.word(&option("COMPRESSION"), &["gzip", "none"]) == Some("gzip"),
            certificate: file(option("CERTIFICATE")),
            client,
        }))
    }

    fn url(&self, signal: Signal) -> Result<Uri, Failure> {
        let name = self.option(signal, "ENDPOINT");
        let mut text = self.text(&name).unwrap_or(DEFAULT_ENDPOINT.into());
        if name == "OTEL_EXPORTER_OTLP_ENDPOINT" {
            let (base, query) = text.split_at(text.find(['?', '#']).unwrap_or(text.len()));
            text = format!("{}/v1/{signal}{query}", base.strip_suffix('/').unwrap_or(base));
        }
        text.parse().ok().filter(is_http).ok_or_else(|| {
            Failure::Usage(format!("{name} is not a URL: give one like http://collector:4318"))
        })
    }

    fn headers(&self, name: &str) -> Result<HeaderMap, Failure> {
        let header = |pair: Option<(String, String)>| {
            let (key, value) = pair?;
            let mut value = HeaderValue::try_from(value).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(key).ok()?, value))
        };
        let invalid = |place: usize| {
            Failure::Usage(format!(
                "entry {place} of {name} is not a header: write name=value, with commas between \
                 entries and %2C for a comma in a value"
            ))
        };
        let list = self.text(name).unwrap_or_default();
        pairs(&list).zip(1..).map(|(pair, at)| header(pair).ok_or_else(|| invalid(at))).collect()
    }

    fn attributes(&self) -> BTreeMap<String, String> {
        let name = "OTEL_RESOURCE_ATTRIBUTES";
        let all: Option<_> = pairs(&self.text(name).unwrap_or_default()).collect();
        let mut all: BTreeMap<_, _> = all.unwrap_or_else(|| {
            (self.warn)(format!("{name} is ignored: write it as key=value,key=value"));
            BTreeMap::new()
        });
        all.extend(self.text("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name)));
        all
    }
}

/// A port that is not a number would be read as no port, and so as another server.
fn is_http(url: &Uri) -> bool {
    let (Some(authority), Some(host)) = (url.authority(), url.host()) else { return false };
    let has_port = !authority.as_str().trim_end_matches(':').ends_with(host);
    matches!(url.scheme_str(), Some("http" | "https"))
        && !host.is_empty()
        && has_port == url.port().is_some()
}

/// The entries of `key=value,key=value`, percent-decoded; `None` for one that is malformed.
fn pairs(list: &str) -> impl Iterator<Item = Option<(String, String)>> {
    let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into());
    list.split(',').filter(|entry| !entry.trim().is_empty()).map(move |entry| {
        let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        decode(key).zip(decode(value))
    })
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    const BASE: &str = "~ENDPOINT=http://c:1";

    /// `variables` are apart by `;`, and `~` stands for the exporter's prefix. Gives the warnings too.
    fn read(variables: &str) -> (Result<Option<Settings>, Failure>, Vec<String>) {
        let text = variables.replace('~', "OTEL_EXPORTER_OTLP_");
        let all: BTreeMap<_, _> = text.split(';').filter_map(|it| it.split_once('=')).collect();
        let warnings = RefCell::new(Vec::new());
        let warn = |message| warnings.borrow_mut().push(message);
        (Settings::read(&|name| all.get(name).map(|it| it.to_string()), &warn), warnings.take())
    }

    #[test]
    fn each_signal_goes_where_it_was_asked_to_and_nowhere_else() {
        for (variables, expected) in [
            ("", ["", ""]),
            ("~ENDPOINT=;~PROTOCOL=grpc;~TRACES_ENDPOINT=http://c", ["", ""]),
            (BASE, ["http://c:1/v1/metrics", "http://c:1/v1/logs"]),
            (
                "~ENDPOINT=http://c/a/;~LOGS_ENDPOINT=http://d",
                ["http://c/a/v1/metrics", "http://d/"],
            ),
            ("~METRICS_ENDPOINT=http://[::1]:2/m/", ["http://[::1]:2/m/", ""]),
            ("~ENDPOINT=http://c?k=v;OTEL_METRICS_EXPORTER=None", ["", "http://c/v1/logs?k=v"]),
            ("~METRICS_ENDPOINT=http://c;OTEL_METRICS_EXPORTER=prometheus", ["", ""]),
            ("OTEL_LOGS_EXPORTER=console, otlp", ["", "http://localhost:4318/v1/logs"]),
            ("~ENDPOINT=http://c;OTEL_SDK_DISABLED=TRUE", ["", ""]),
            ("~LOGS_ENDPOINT=http://c;OTEL_SDK_DISABLED=1", ["", "http://c/"]),
        ] {
            let both = read(variables).0.unwrap().map_or([None, None], |it| [it.metrics, it.logs]);
            let urls = both.map(|it| it.map(|it| it.url.to_string()).unwrap_or_default());
            assert_eq!(urls, expected, "{variables}");
        }
    }

    #[test]
    fn a_signals_own_option_replaces_the_general_one() {
        let general = "~HEADERS=A=b%20c , d=e==,;~TIMEOUT=5;~COMPRESSION=gzip";
        let own = "~LOGS_HEADERS=f=g;~LOGS_TIMEOUT=0;~LOGS_COMPRESSION=none";
        let settings = read(&[BASE, general, own].join(";")).0.unwrap().unwrap();
        let (metrics, logs) = (settings.metrics.unwrap(), settings.logs.unwrap());
        assert_eq!([&metrics.headers["a"], &metrics.headers["d"]], ["b c", "e=="]);
        assert_eq!(Vec::from_iter(logs.headers.keys()), ["f"]);
        assert_eq!((metrics.timeout, metrics.gzip), (millis(5), true));
        assert_eq!((logs.timeout, logs.gzip), (millis(30_000), false));
    }

    #[test]
    fn a_bad_value_is_ignored_with_a_warning() {
        let bad = "OTEL_METRIC_EXPORT_INTERVAL=5s;OTEL_BLRP_MAX_QUEUE_SIZE=0;\
                   ~LOGS_COMPRESSION=zstd;OTEL_RESOURCE_ATTRIBUTES=a=b,c";
        let (settings, warnings) = read(&[BASE, bad].join(";"));
        let settings = settings.unwrap().unwrap();
        assert_eq!((settings.interval, settings.batching.queue_size), (millis(60_000), 2048));
        assert!(settings.attributes.is_empty() && !settings.logs.unwrap().gzip);
        assert_eq!(warnings.len(), 4, "{warnings:?}");
    }

    #[test]
    fn a_refusal_names_the_fix_and_quotes_no_secret() {
        for (variables, words) in [
            ("~LOGS_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_LOGS_PROTOCOL=http/protobuf"),
            ("~HEADERS=a=b,hunter2", "entry 2 of OTEL_EXPORTER_OTLP_HEADERS"),
            ("~HEADERS=a=hunter2%0d%0ab", "entry 1 of"),
            ("~HEADERS=Authorization: Basic hunter2==", "entry 1 of"),
            ("~ENDPOINT=hunter2:4318", "is not a URL"),
            ("~ENDPOINT=http://me:hunter2@c:99999", "is not a URL"),
            ("~CLIENT_KEY=/k", "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE"),
        ] {
            let message = read(&[BASE, variables].join(";")).0.err().expect(variables).to_string();
            assert!(message.contains(words) && !message.contains("hunter2"), "{message}");
        }
    }
}
