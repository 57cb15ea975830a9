//! Serves `/metrics` and `/healthz` from a thread of its own. Each connection gets one answer and a
//! deadline, and a new one pushes out the oldest, so slow clients cannot keep Prometheus out.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::Published;
use crate::output::export::metrics::prometheus;

const MOST_CONNECTIONS: usize = 32;
const DEADLINE: Duration = Duration::from_secs(10);
const MOST_REQUEST_BYTES: usize = 16 << 10;
/// An answer is used again for this many times as long as it took, which bounds what a flood costs.
const REUSE: u32 = 4;
const UNHEALTHY: &str = "tracing has not begun, or is held up\n";
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

struct Server {
    published: Arc<Published>,
    /// The last metrics, and until when they are good.
    last: Mutex<Option<(Bytes, Instant)>>,
}

pub(super) fn serve(
    listener: std::net::TcpListener,
    published: Arc<Published>,
) -> io::Result<SocketAddr> {
    let address = listener.local_addr()?;
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let server = Arc::new(Server { published, last: Mutex::new(None) });
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(server.accept(listener)))?;
    Ok(address)
}

impl Server {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut open = VecDeque::<JoinHandle<()>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of fds, most likely, which takes a moment to pass.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            if open.len() >= MOST_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
                self.published.counters.http_dropped.fetch_add(1, Relaxed);
            }
            open.push_back(tokio::spawn(self.clone().serve_connection(stream)));
            // A request that is there already is answered before the next client is let in.
            tokio::task::yield_now().await;
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream) {
        let service =
            service_fn(|request| std::future::ready(Ok::<_, Infallible>(self.answer(&request))));
        let mut builder = http1::Builder::new();
        builder.keep_alive(false).half_close(true).max_buf_size(MOST_REQUEST_BYTES);
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        if tokio::time::timeout(DEADLINE, connection).await.is_err() {
            self.published.counters.http_dropped.fetch_add(1, Relaxed);
        }
    }

    fn answer<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        let (status, kind, body) = match request.uri().path() {
            _ if !is_read => (StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".into()),
            "/metrics" => (StatusCode::OK, METRICS, self.metrics()),
            "/healthz" if self.published.is_healthy() => (StatusCode::OK, TEXT, "ok\n".into()),
            "/healthz" => (StatusCode::SERVICE_UNAVAILABLE, TEXT, UNHEALTHY.into()),
            _ => (StatusCode::NOT_FOUND, TEXT, "try /metrics or /healthz\n".into()),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        response
    }

    fn metrics(&self) -> Bytes {
        let (mut last, began) = (crate::locked(&self.last), Instant::now());
        last.take_if(|(_, until)| began >= *until);
        let encode = || prometheus::encode(&self.published.snapshot()).into();
        let fresh = || (encode(), Instant::now() + began.elapsed() * REUSE);
        last.get_or_insert_with(fresh).0.clone()
    }
}
