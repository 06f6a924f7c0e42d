//! `/metrics` and `/health`, over HTTP. Neither asks the cache anything.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use salt_rs_fleet::{FleetError, FleetErrorKind};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tracing::debug;

use crate::daemon::Tasks;
use crate::net;
use crate::state::Master;

const MOST_CONNECTIONS: usize = 16;
/// For a connection, from start to end. Each serves one request.
const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_REQUEST_BYTES: usize = 16 << 10;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// Its port, taken before there is a runtime.
pub(crate) struct Endpoint(std::net::TcpListener);

impl Endpoint {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self, FleetError> {
        net::bind("metrics_port", address).map(Self)
    }

    pub(crate) fn serve(
        self,
        master: Arc<Master>,
        tasks: Tasks,
    ) -> Result<impl Future<Output = ()>, FleetError> {
        let listener =
            TcpListener::from_std(self.0).map_err(|error| FleetErrorKind::Outage.because(error))?;
        let turns = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        Ok(async move {
            while let Ok(turn) = turns.clone().acquire_owned().await {
                let (stream, _) = net::accept(&listener).await;
                let master = master.clone();
                tasks.until_stopped(async move {
                    let service = service_fn(|request| {
                        std::future::ready(Ok::<_, Infallible>(answer(
                            &master,
                            request.method(),
                            request.uri().path(),
                        )))
                    });
                    let mut http = http1::Builder::new();
                    let exchange = http
                        .keep_alive(false)
                        .max_buf_size(MOST_REQUEST_BYTES)
                        .serve_connection(TokioIo::new(stream), service);
                    let outcome = tokio::time::timeout(TIMEOUT, exchange).await;
                    debug!("a request for metrics ended: {outcome:?}");
                    drop(turn);
                });
            }
        })
    }
}

fn answer(master: &Master, method: &Method, path: &str) -> Response<String> {
    let (status, kind, body) = match path {
        _ if ![Method::GET, Method::HEAD].contains(method) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, String::new())
        }
        "/metrics" => (StatusCode::OK, OPEN_METRICS, master.metrics.report(master)),
        "/health" => match ailment(master) {
            None => (StatusCode::OK, TEXT, "ok\n".into()),
            Some(ailment) => (
                StatusCode::SERVICE_UNAVAILABLE,
                TEXT,
                format!("{ailment}\n"),
            ),
        },
        _ => (
            StatusCode::NOT_FOUND,
            TEXT,
            "there are /metrics and /health\n".into(),
        ),
    };
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, kind)
        .header(ALLOW, "GET, HEAD");
    response.body(body).expect("these are valid headers")
}

/// The log has the cause, which may name a minion or an address.
fn ailment(master: &Master) -> Option<&'static str> {
    if master.metrics.cache_is_down.load(Ordering::Relaxed) || master.healer.is_blind() {
        return Some("the cache or the keys cannot be read");
    }
    master
        .writes
        .is_failing()
        .then_some("the cache cannot be written")
}
