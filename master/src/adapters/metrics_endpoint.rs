//! `/metrics` and `/health`, over HTTP. Neither asks the cache anything.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use salt_rs_fleet::FleetError;
use salt_rs_model::{Config, ConfigError};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tracing::debug;

use super::listen::{BoundPort, Listener, address_setting};
use super::ports::ConnectionLimiter;
use crate::delivery::Publisher;
use crate::group::Membership;
use crate::metrics::{Metrics, Readings};
use crate::minion_data::MinionData;
use crate::presence::Presence;
use crate::tasks::Tasks;

const MOST_CONNECTIONS: usize = 16;
/// How long a connection may last. Each serves one request.
const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_REQUEST_BYTES: usize = 16 << 10;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// Where metrics are served, if they are.
pub(crate) fn address(config: &Config) -> Result<Option<SocketAddr>, ConfigError> {
    let interface = address_setting(config, "metrics_interface", "127.0.0.1")?;
    let port = config.number("metrics_port", 1..=u16::MAX)?;
    Ok(port.map(|port| SocketAddr::new(interface, port)))
}

/// The port for metrics, taken and not yet served.
pub(crate) struct MetricsPort(BoundPort);

impl MetricsPort {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self, FleetError> {
        BoundPort::bind("metrics_port", address).map(Self)
    }
}

/// What metrics are read from.
pub(crate) struct MetricsEndpoint {
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) publisher: Arc<Publisher>,
    pub(crate) data: Arc<MinionData>,
    pub(crate) limiter: Arc<ConnectionLimiter>,
    pub(crate) group: Option<Arc<Membership>>,
}

impl MetricsEndpoint {
    pub(crate) fn serve(self, port: MetricsPort, tasks: &Tasks) -> Result<(), FleetError> {
        let listener = port.0.into_listener()?;
        tasks.until_stopped(Arc::new(self).accept_all(listener, tasks.clone()));
        Ok(())
    }

    async fn accept_all(self: Arc<Self>, listener: Listener, tasks: Tasks) {
        let turns = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(turn) = turns.clone().acquire_owned().await {
            let (stream, _) = listener.accept().await;
            let this = self.clone();
            tasks.until_stopped(async move {
                this.serve_connection(stream).await;
                drop(turn);
            });
        }
    }

    async fn serve_connection(&self, stream: TcpStream) {
        let service = service_fn(|request| {
            let response = self.answer(request.method(), request.uri().path());
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let exchange = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MOST_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let outcome = tokio::time::timeout(TIMEOUT, exchange).await;
        debug!("a request for metrics ended: {outcome:?}");
    }

    fn answer(&self, method: &Method, path: &str) -> Response<String> {
        let (status, kind, body) = match path {
            _ if ![Method::GET, Method::HEAD].contains(method) => {
                (StatusCode::METHOD_NOT_ALLOWED, TEXT, String::new())
            }
            "/metrics" => (
                StatusCode::OK,
                OPEN_METRICS,
                self.metrics.report(&self.readings()),
            ),
            "/health" => match self.problem() {
                None => (StatusCode::OK, TEXT, "ok\n".into()),
                Some(problem) => (
                    StatusCode::SERVICE_UNAVAILABLE,
                    TEXT,
                    format!("{problem}\n"),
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

    fn readings(&self) -> Readings {
        let subscribers = self.publisher.subscribers();
        let data = self.data.health();
        Readings {
            accepted_minions: self.presence.accepted().len(),
            connected_minions: self.presence.count(),
            subscribers: subscribers.count(),
            unnamed_subscribers: subscribers.count_unnamed(),
            connections: self.limiter.count(),
            max_connections: self.limiter.max_connections,
            queued_writes: data.queued_writes,
            queued_write_bytes: data.queued_write_bytes,
            subscriber_backlog_bytes: subscribers.longest_backlog(),
        }
    }

    /// What makes the master unhealthy. The log has the cause, which may name a minion or an address.
    fn problem(&self) -> Option<&'static str> {
        let data = self.data.health();
        if self.metrics.is_cache_down() || data.cannot_read {
            return Some("the cache or the keys cannot be read");
        }
        if self.group.as_ref().is_some_and(|group| group.is_cut_off()) {
            return Some("the group's store cannot be used");
        }
        data.cannot_write.then_some("the cache cannot be written")
    }
}
