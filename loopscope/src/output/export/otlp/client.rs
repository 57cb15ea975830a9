//! Posts one signal's requests to the collector, and retries them where OTLP allows it.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use prost::Message;
use ureq::Agent;
use ureq::http::{HeaderValue, Method, Request, header};

use super::counters::{Counters, Outcome};
use super::settings::Endpoint;
use super::{Stop, Warn, proto, tls};
use crate::failure::Failure;

const RETRYABLE: [u16; 4] = [429, 502, 503, 504];
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
const LONGEST_RESPONSE: u64 = 64 << 10;
/// A collector that comes and goes is not warned of more often than this.
const WARNING_GAP: Duration = Duration::from_secs(600);

pub struct Client {
    agent: Agent,
    endpoint: Endpoint,
    pub counters: Counters,
    warn: Warn,
    backoff: Duration,
    ready_at: Instant,
    warned_at: Option<Instant>,
}

/// What became of a request.
pub enum Delivery {
    /// The collector took it, but for this many items.
    Taken {
        rejected: u64,
    },
    /// It must not be sent again.
    Refused,
    Unavailable,
    /// The collector was still unavailable when the export was told to stop.
    Stopped,
}

enum PostError {
    Transient { why: String, retry_after: Option<Duration> },
    Permanent(String),
}

impl Client {
    pub fn new(endpoint: Endpoint, counters: Counters, warn: Warn) -> Result<Self, Failure> {
        let agent = Agent::config_builder()
            .tls_config(tls::configure(&endpoint)?)
            .timeout_global(Some(endpoint.timeout))
            .user_agent(concat!("loopscope/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // The headers are for this endpoint alone.
            .max_redirects(0)
            .proxy(None)
            .build()
            .new_agent();
        let (backoff, ready_at) = (FIRST_BACKOFF, Instant::now());
        Ok(Self { agent, endpoint, counters, warn, backoff, ready_at, warned_at: None })
    }

    /// When the wait after the last failure is over.
    pub fn ready_at(&self) -> Instant {
        self.ready_at
    }

    /// Sends at once, and again after each wait that ends before `deadline`. A stop cuts a wait
    /// short for one last try.
    pub fn deliver(
        &mut self,
        request: &proto::Request,
        deadline: Instant,
        stop: &Stop,
    ) -> Delivery {
        let body = request.encode_to_vec();
        let mut is_last = stop.comes_before(Instant::now());
        loop {
            match self.attempt(&body) {
                Delivery::Unavailable if is_last => return Delivery::Stopped,
                Delivery::Unavailable if self.ready_at < deadline => {
                    is_last = stop.comes_before(self.ready_at);
                }
                delivery => return delivery,
            }
        }
    }

    fn attempt(&mut self, body: &[u8]) -> Delivery {
        let (outcome, delivery) = match self.post(body) {
            Ok(0) => {
                self.warned_at.take_if(|at| at.elapsed() > WARNING_GAP);
                (Outcome::Ok, Delivery::Taken { rejected: 0 })
            }
            Ok(rejected) => {
                self.warn(&format!("it rejected {rejected} of the items; see its log"));
                (Outcome::Partial, Delivery::Taken { rejected })
            }
            Err(PostError::Permanent(why)) => {
                self.warn(&why);
                (Outcome::Refused, Delivery::Refused)
            }
            Err(PostError::Transient { why, retry_after }) => {
                self.warn(&format!("{why}; will keep trying"));
                let jittered = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
                self.ready_at = Instant::now() + jittered.max(retry_after.unwrap_or_default());
                (Outcome::Unavailable, Delivery::Unavailable)
            }
        };
        self.backoff = match outcome {
            Outcome::Unavailable => (self.backoff * 2).min(LONGEST_BACKOFF),
            _ => FIRST_BACKOFF,
        };
        self.counters.exported(self.endpoint.signal, outcome);
        delivery
    }

    /// Gives how many items were rejected. What the collector says in words is never shown, as it
    /// may repeat the headers.
    fn post(&self, body: &[u8]) -> Result<u64, PostError> {
        let transient = |why| PostError::Transient { why, retry_after: None };
        let request =
            self.request(body).map_err(|error| PostError::Permanent(error.to_string()))?;
        let mut response = self.agent.run(request).map_err(|error| transient(describe(&error)))?;
        let answer = response.body_mut().with_config().limit(LONGEST_RESPONSE).read_to_vec();
        let status = response.status();
        let why = format!("it answered {status}");
        let permanent = |what| Err(PostError::Permanent(format!("{why}; check {what}")));
        match status.as_u16() {
            200..300 => {
                let answer = answer.ok().and_then(|bytes| proto::Response::decode(&*bytes).ok());
                let partial = answer.and_then(|answer| answer.partial_success);
                Ok(partial.map_or(0, |partial| partial.rejected.try_into().unwrap_or(0)))
            }
            code if RETRYABLE.contains(&code) => {
                let asked = response.headers().get(header::RETRY_AFTER);
                let retry_after = asked.and_then(|it| wait(it.to_str().ok()?, Timestamp::now()));
                Err(PostError::Transient { why, retry_after })
            }
            401 | 403 => permanent("OTEL_EXPORTER_OTLP_HEADERS"),
            _ => permanent("the endpoint and the collector's log"),
        }
    }

    fn request(&self, body: &[u8]) -> io::Result<Request<Vec<u8>>> {
        let mut headers = self.endpoint.headers.clone();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        let mut request = Request::new(if self.endpoint.gzip {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(body)?;
            encoder.finish()?
        } else {
            body.to_vec()
        });
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.endpoint.url.clone();
        *request.headers_mut() = headers;
        Ok(request)
    }

    /// Warns once until an export has succeeded again. Of the URL it gives only the host and port.
    pub fn warn(&mut self, why: &str) {
        if self.warned_at.is_none() {
            self.warned_at = Some(Instant::now());
            let Endpoint { signal, url, .. } = &self.endpoint;
            let server = url.authority().and_then(|it| it.as_str().rsplit('@').next());
            (self.warn)(format!("cannot export {signal} to {}: {why}", server.unwrap_or_default()));
        }
    }
}

fn describe(error: &ureq::Error) -> String {
    let inner = match error {
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        ureq::Error::Rustls(error) => Some(error),
        _ => None,
    };
    match (error, inner) {
        (_, Some(tls @ rustls::Error::InvalidCertificate(_))) => {
            format!("{tls}; check OTEL_EXPORTER_OTLP_CERTIFICATE")
        }
        (ureq::Error::Timeout(_), _) => "no answer within OTEL_EXPORTER_OTLP_TIMEOUT".into(),
        (ureq::Error::Protocol(_), _) => "no HTTP answer; is that its port for gRPC?".into(),
        (ureq::Error::Io(error), _) => error.to_string(),
        _ => error.to_string(),
    }
}

/// Reads `Retry-After`, which is a count of seconds or a date.
fn wait(text: &str, now: Timestamp) -> Option<Duration> {
    let until_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(now).try_into().ok()
    };
    let asked = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(asked.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let now = "2015-10-21T07:28:00Z".parse().unwrap();
        for (text, seconds) in [
            ("7", Some(7)),
            ("18446744073709551615", Some(300)),
            ("Wed, 21 Oct 2015 07:28:09 GMT", Some(9)),
            ("Wed, 21 Oct 2015 07:27:00 GMT", None),
            ("-1", None),
        ] {
            assert_eq!(wait(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
