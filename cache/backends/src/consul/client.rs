//! Consul's KV and transaction endpoints. Nothing here knows about banks.

use std::error::Error;

use async_stream::try_stream;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::Stream;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use salt_rs_cache::{Bytes, CacheError, ErrorKind, Location};
use serde::Serialize;

use super::names::is_addressable;
use super::pairs::{Pair, PairReader};
use super::settings::Settings;

const PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');

pub(super) struct Client {
    settings: Settings,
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
        let origin = settings.base.origin().ascii_serialization();
        let mut address = format!("{origin}/{prefix}")
            .trim_end_matches('/')
            .to_owned();
        if let Some(datacenter) = &settings.datacenter {
            address += &format!(" (datacenter {datacenter})");
        }
        let location = Location::new("consul", address);
        Self { settings, location }
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<Bytes>, CacheError> {
        match self.read(key, "raw").await? {
            Some(response) => Ok(Some(response.bytes().await.map_err(|e| self.broken(&e))?)),
            None => Ok(None),
        }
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
        let mut keys: Vec<String> = match self.read(prefix, query).await? {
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
            if let Some(mut response) = self.read(prefix, "recurse").await? {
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
        let response = self.send(self.kv(Method::PUT, key, "").body(value)).await?;
        self.successful(response, "write", key).await.map(drop)
    }

    pub(super) async fn delete(&self, key: &str, as_prefix: bool) -> Result<(), CacheError> {
        let query = if as_prefix { "recurse" } else { "" };
        let response = self.send(self.kv(Method::DELETE, key, query)).await?;
        self.successful(response, "delete", key).await.map(drop)
    }

    /// Applies all of `operations` and returns true, or none and returns false. Consul gives the
    /// same status for a failed check and for a forbidden key, so the caller must find out which.
    pub(super) async fn transact(&self, operations: &[Operation]) -> Result<bool, CacheError> {
        let body = serde_json::to_vec(operations).expect("strings always encode");
        let response = self
            .send(self.request(Method::PUT, "txn", "").body(body))
            .await?;
        if [StatusCode::CONFLICT, StatusCode::PAYLOAD_TOO_LARGE].contains(&response.status()) {
            return Ok(false);
        }
        self.successful(response, "apply", "a transaction").await?;
        Ok(true)
    }

    async fn read(&self, key: &str, query: &str) -> Result<Option<Response>, CacheError> {
        if !is_addressable(key) {
            return Ok(None);
        }
        let mode = self.settings.consistency.map(|mode| (mode, ""));
        let request = self.kv(Method::GET, key, query).query(mode.as_slice());
        let response = self.send(request).await?;
        // Any web server says 404 or 200. Only Consul's answer means anything about the fleet.
        let is_from_consul = response.headers().contains_key("X-Consul-Index");
        match response.status() {
            StatusCode::OK | StatusCode::NOT_FOUND if !is_from_consul => Err(self.not_consul()),
            StatusCode::NOT_FOUND => Ok(None),
            _ => self.successful(response, "read", key).await.map(Some),
        }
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

    fn kv(&self, method: Method, key: &str, query: &str) -> RequestBuilder {
        self.request(
            method,
            &format!("kv/{}", utf8_percent_encode(key, PATH)),
            query,
        )
    }

    fn request(&self, method: Method, path: &str, query: &str) -> RequestBuilder {
        let Settings { base, http, .. } = &self.settings;
        let datacenter = self.settings.datacenter.as_ref().map(|dc| ("dc", dc));
        let request = http.request(method, format!("{base}v1/{path}?{query}"));
        match (request.query(datacenter.as_slice()), &self.settings.token) {
            (request, Some(token)) => request.header("X-Consul-Token", token),
            (request, None) => request,
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, CacheError> {
        request.send().await.map_err(|error| self.broken(&error))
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

/// The outer layers of an HTTP error say only that a request failed.
pub(super) fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    causes.last().unwrap_or(error).to_string()
}
