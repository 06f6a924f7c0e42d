//! Consul's KV and transaction endpoints. Nothing here knows about banks.

use std::error::Error;

use async_stream::try_stream;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::Stream;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Response, StatusCode, Url};
use salt_rs_cache::{Bytes, CacheError, ErrorKind, Location};
use serde::Serialize;

use super::names::is_addressable;
use super::pairs::{Pair, PairReader};
use super::settings::Settings;
use super::watch::Outline;
use crate::forget::ForgetUnlessAnswered;

const PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');

pub(super) struct Client {
    settings: Settings,
    /// Of several agents, the one in use, until it fails.
    chosen: Mutex<Option<Url>>,
    pub(super) location: Location,
}

/// One step of a transaction.
#[derive(Serialize)]
pub(super) enum Operation {
    #[serde(rename = "KV", rename_all = "PascalCase")]
    Kv {
        verb: &'static str,
        key: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<String>,
    },
}

impl Operation {
    pub(super) fn set(key: String, value: &[u8]) -> Self {
        let (verb, value) = ("set", Some(BASE64_STANDARD.encode(value)));
        Self::Kv { verb, key, value }
    }

    pub(super) fn delete(key: String) -> Self {
        let (verb, value) = ("delete", None);
        Self::Kv { verb, key, value }
    }

    pub(super) fn require_absent(key: String) -> Self {
        let (verb, value) = ("check-not-exists", None);
        Self::Kv { verb, key, value }
    }
}

impl Client {
    pub(super) fn new(settings: Settings, prefix: &str) -> Self {
        let origins = settings
            .agents
            .iter()
            .map(|agent| agent.origin().ascii_serialization());
        let origin = Vec::from_iter(origins).join(",");
        let mut address = format!("{origin}/{prefix}")
            .trim_end_matches('/')
            .to_owned();
        if let Some(datacenter) = &settings.datacenter {
            address += &format!(" (datacenter {datacenter})");
        }
        let location = Location::new("consul", address);
        Self {
            settings,
            chosen: Mutex::default(),
            location,
        }
    }

    pub(super) fn reads_may_lag(&self) -> bool {
        self.settings.consistency == Some("stale")
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<Bytes>, CacheError> {
        Ok(self.get_indexed(key).await?.1)
    }

    /// The value, after the index that [`put_if`](Self::put_if) takes.
    pub(super) async fn get_indexed(&self, key: &str) -> Result<(u64, Option<Bytes>), CacheError> {
        let (index, value) = self.read_whole(key, "raw").await?;
        Ok((if value.is_some() { index } else { 0 }, value))
    }

    /// The answer is as small for a bank of 100,000 as for an empty one, because `prefix` has no final
    /// slash. With one, it would also miss the way that Salt flushes a bank.
    pub(super) async fn outline(&self, prefix: &str) -> Result<Outline, CacheError> {
        let (index, names) = self.read_whole(prefix, "keys&separator=/").await?;
        Ok(Outline { index, names })
    }

    /// The keys that start with `prefix`, sorted. With `one_level`, deeper ones show as folders.
    pub(super) async fn keys(
        &self,
        prefix: &str,
        one_level: bool,
    ) -> Result<Vec<String>, CacheError> {
        let query = if one_level {
            "keys&separator=/"
        } else {
            "keys"
        };
        let mut keys: Vec<String> = match self.read(prefix, query).await?.1 {
            None => Vec::new(),
            Some(response) => {
                // At the root, other programs' keys are none of our business.
                if !prefix.is_empty() {
                    self.check_unfiltered(&response, prefix)?;
                }
                let body = response.bytes().await.map_err(|e| self.broken(&e))?;
                serde_json::from_slice(&body).map_err(|_| self.not_consul())?
            }
        };
        // A listing hides what the ACL forbids, but the read of one key is refused openly.
        if keys.is_empty() {
            self.get(&format!("{prefix}_")).await?;
        }
        keys.sort_unstable();
        Ok(keys)
    }

    /// The keys that start with `prefix` and their values, as they arrive. The ACL may hide some.
    pub(super) fn pairs<'a>(
        &'a self,
        prefix: &'a str,
        is_wanted: impl Fn(&str) -> Option<usize> + Send + 'a,
    ) -> impl Stream<Item = Result<Vec<Pair>, CacheError>> + Send + 'a {
        try_stream! {
            if let Some(mut response) = self.read(prefix, "recurse").await?.1 {
                let mut reader = PairReader::default();
                while let Some(chunk) = response.chunk().await.map_err(|e| self.broken(&e))? {
                    yield reader.feed(&chunk, &is_wanted).ok_or_else(|| self.not_consul())?;
                }
                if !reader.is_complete() {
                    Err(self.location.error(ErrorKind::Unavailable, "its answer was cut short"))?;
                }
            }
        }
    }

    pub(super) async fn put(&self, key: &str, value: Bytes) -> Result<(), CacheError> {
        let response = self.send(Method::PUT, &kv(key), "", Some(value)).await?;
        self.successful(response, "write", key).await.map(drop)
    }

    /// Writes unless the key has changed since it had `index`, and says whether it did.
    pub(super) async fn put_if(
        &self,
        key: &str,
        index: u64,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let response = self
            .send(Method::PUT, &kv(key), &format!("cas={index}"), Some(value))
            .await?;
        let body = self.successful(response, "write", key).await?.bytes().await;
        serde_json::from_slice(&body.map_err(|e| self.broken(&e))?).map_err(|_| self.not_consul())
    }

    pub(super) async fn delete(&self, key: &str, as_prefix: bool) -> Result<(), CacheError> {
        let query = if as_prefix { "recurse" } else { "" };
        let response = self.send(Method::DELETE, &kv(key), query, None).await?;
        self.successful(response, "delete", key).await.map(drop)
    }

    /// Applies all of `operations` and returns true, or none and returns false. Consul gives the
    /// same status for a failed check and for a forbidden key, so the caller must find out which.
    pub(super) async fn transact(&self, operations: &[Operation]) -> Result<bool, CacheError> {
        let body = serde_json::to_vec(operations).expect("strings always encode");
        let response = self.send(Method::PUT, "txn", "", Some(body.into())).await?;
        if [StatusCode::CONFLICT, StatusCode::PAYLOAD_TOO_LARGE].contains(&response.status()) {
            return Ok(false);
        }
        self.successful(response, "apply", "a transaction").await?;
        Ok(true)
    }

    async fn read_whole(&self, key: &str, query: &str) -> Result<(u64, Option<Bytes>), CacheError> {
        match self.read(key, query).await? {
            (index, Some(response)) => Ok((
                index,
                Some(response.bytes().await.map_err(|e| self.broken(&e))?),
            )),
            (index, None) => Ok((index, None)),
        }
    }

    /// The index of what was asked for, and the answer unless there is no such thing.
    async fn read(&self, key: &str, query: &str) -> Result<(u64, Option<Response>), CacheError> {
        if !is_addressable(key) {
            return Ok((0, None));
        }
        let mode = self
            .settings
            .consistency
            .map(|mode| format!("&{mode}="))
            .unwrap_or_default();
        let response = self
            .send(Method::GET, &kv(key), &format!("{query}{mode}"), None)
            .await?;
        let response = match response.status() {
            StatusCode::NOT_FOUND => response,
            _ => self.successful(response, "read", key).await?,
        };
        // Any web server says 404 or 200. Only Consul's answer means anything about the fleet.
        let index = response.headers().get("X-Consul-Index");
        let index = index
            .and_then(|index| index.to_str().ok()?.parse().ok())
            .ok_or_else(|| self.not_consul())?;
        Ok((
            index,
            Some(response).filter(|response| response.status() == StatusCode::OK),
        ))
    }

    /// Consul 1.11 and later say when they leave keys out.
    fn check_unfiltered(&self, response: &Response, prefix: &str) -> Result<(), CacheError> {
        match response.headers().get("X-Consul-Results-Filtered-By-ACLs") {
            Some(filtered) if filtered == "true" => {
                let cause = format!("permission denied: the ACL hides keys under {prefix}");
                Err(self.location.error(ErrorKind::Denied, cause))
            }
            _ => Ok(()),
        }
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        query: &str,
        body: Option<Bytes>,
    ) -> Result<Response, CacheError> {
        let Settings {
            http,
            datacenter,
            token,
            ..
        } = &self.settings;
        let mut request = http.request(method, format!("{}v1/{path}?{query}", self.agent().await?));
        request = request.query(datacenter.as_ref().map(|dc| ("dc", dc)).as_slice());
        if let Some(token) = token {
            request = request.header("X-Consul-Token", token);
        }
        if let Some(body) = body {
            request = request.body(body);
        }
        let doubt = ForgetUnlessAnswered::new(|| *self.chosen.lock() = None);
        let response = request.send().await.map_err(|error| self.broken(&error))?;
        if !response.status().is_server_error() {
            doubt.answered();
        }
        Ok(response)
    }

    /// Of several, the first to say that it knows a leader. A frozen one would never refuse a request.
    async fn agent(&self) -> Result<Url, CacheError> {
        let chosen = self.chosen.lock().clone();
        let agents = match (&self.settings.agents[..], chosen) {
            ([only], _) => return Ok(only.clone()),
            (_, Some(chosen)) => return Ok(chosen),
            (agents, None) => agents,
        };
        let ask = |agent: &Url| {
            let (agent, request) = (
                agent.clone(),
                self.settings.http.get(format!("{agent}v1/status/leader")),
            );
            Box::pin(async move {
                let leader = async { request.send().await?.error_for_status()?.bytes().await };
                match serde_json::from_slice::<String>(&leader.await.map_err(|e| self.broken(&e))?)
                {
                    Ok(leader) if !leader.is_empty() => Ok(agent),
                    _ => Err(self
                        .location
                        .error(ErrorKind::Unavailable, "it has no leader")),
                }
            })
        };
        let (agent, _) = futures_util::future::select_ok(agents.iter().map(ask)).await?;
        Ok(self.chosen.lock().insert(agent).clone())
    }

    async fn successful(
        &self,
        mut response: Response,
        action: &str,
        key: &str,
    ) -> Result<Response, CacheError> {
        let status = response.status();
        let (kind, advice) = match status.as_u16() {
            200 => return Ok(response),
            401 | 403 => (ErrorKind::Denied, "; check consul.token and its ACL policy"),
            413 => (ErrorKind::Rejected, ""),
            429 | 500.. => (ErrorKind::Unavailable, ""),
            _ => (ErrorKind::Other, ""),
        };
        let body = response.chunk().await.ok().flatten().unwrap_or_default();
        let mut reason = String::from_utf8_lossy(&body).into_owned();
        if let Some(token) = self.settings.token.as_ref().and_then(|t| t.to_str().ok()) {
            reason = reason.replace(token, "<token>");
        }
        let reason = reason.lines().next().unwrap_or_default();
        let cause = format!("cannot {action} {key}: {status} ({reason:.200}){advice}");
        Err(self.location.error(kind, cause))
    }

    fn broken(&self, error: &reqwest::Error) -> CacheError {
        self.location
            .error(ErrorKind::Unavailable, root_cause(error))
    }

    fn not_consul(&self) -> CacheError {
        (self.location).error(
            ErrorKind::Other,
            "what answers there is not Consul's KV store",
        )
    }
}

fn kv(key: &str) -> String {
    format!("kv/{}", utf8_percent_encode(key, PATH))
}

/// The outer layers of an HTTP error say only that a request failed.
pub(super) fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    causes.last().unwrap_or(error).to_string()
}
