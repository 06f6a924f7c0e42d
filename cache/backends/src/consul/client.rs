//! Consul's KV and transaction endpoints. Nothing here knows about banks.

use std::error::Error;

use async_stream::try_stream;
use futures_util::Stream;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use salt_rs_cache::{Bytes, CacheError, ErrorKind, Location};
use serde::de::DeserializeOwned;

use super::http::Agent;
use super::names::is_addressable;
use super::pairs::{self, Pair, PairReader};
use super::plan::Wanted;
use super::settings::Settings;
use super::transaction::{Answer, Operation};
use super::watch::PrefixState;
use crate::forget::ForgetUnlessAnswered;

const PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');

pub(super) struct Client {
    settings: Settings,
    /// The position of the agent in use among several, until that agent fails.
    chosen: Mutex<Option<usize>>,
    pub(super) location: Location,
}

/// Consul's answer to a read.
struct Reading {
    /// The index of what was asked for.
    index: u64,
    /// Whether Consul says that the ACL left keys out, as 1.11 and later do.
    is_filtered: bool,
    /// The answer, or `None` if the key or prefix does not exist, or the ACL hides all of it.
    response: Option<Response>,
}

impl Client {
    pub(super) fn new(settings: Settings, prefix: &str) -> Self {
        let mut address = format!("{}/{prefix}", settings.origins)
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

    /// The value, after the index that [`change_if`](Self::change_if) takes.
    pub(super) async fn get_indexed(&self, key: &str) -> Result<(u64, Option<Bytes>), CacheError> {
        let (index, value) = self.read_whole(key, "raw").await?;
        Ok((if value.is_some() { index } else { 0 }, value))
    }

    /// The answer is as small for a bank of 100,000 as for an empty one, because `prefix` has no final
    /// slash. With one, it would also miss the way that Salt flushes a bank.
    pub(super) async fn prefix_state(&self, prefix: &str) -> Result<PrefixState, CacheError> {
        let (index, names) = self.read_whole(prefix, "keys&separator=/").await?;
        Ok(PrefixState { index, names })
    }

    /// The index of `prefix`, unless it is empty. Consul gives that only with the names under it, each
    /// cut at `separator`.
    pub(super) async fn index_of(
        &self,
        prefix: &str,
        separator: char,
    ) -> Result<Option<u64>, CacheError> {
        let separator = separator.to_string();
        let query = format!(
            "keys&separator={}",
            utf8_percent_encode(&separator, NON_ALPHANUMERIC)
        );
        let (index, names) = self.read_whole(prefix, &query).await?;
        Ok(names.map(|_| index))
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
        let reading = self.read(prefix, query).await?;
        // At the root, other programs' keys are none of our business.
        if reading.is_filtered && !prefix.is_empty() {
            return Err(self.hides_keys(prefix));
        }
        let mut keys: Vec<String> = match reading.response {
            None => Vec::new(),
            Some(response) => self.json(response).await?,
        };
        // A listing hides what the ACL forbids, but the read of one key is refused openly.
        if keys.is_empty() {
            self.get(&format!("{prefix}_")).await?;
        }
        keys.sort_unstable();
        Ok(keys)
    }

    /// The `wanted` keys, which are sorted and start with `prefix`, and their values as they arrive.
    /// A server that does not say so may have left out some that the ACL forbids.
    pub(super) fn pairs<'a>(
        &'a self,
        prefix: &'a str,
        wanted: &'a [Wanted],
    ) -> impl Stream<Item = Result<Vec<Pair>, CacheError>> + Send + 'a {
        let position_of = |key: &str| {
            let found = wanted.binary_search_by(|(wanted, _)| wanted.as_str().cmp(key));
            Some(wanted[found.ok()?].1)
        };
        try_stream! {
            let reading = self.read(prefix, "recurse").await?;
            let mut found = 0;
            if let Some(mut response) = reading.response {
                let mut reader = PairReader::default();
                while let Some(chunk) = response.chunk().await.map_err(|e| self.broken(&e))? {
                    let pairs = reader.feed(&chunk, position_of).ok_or_else(|| self.not_consul())?;
                    found += pairs.len();
                    yield pairs;
                }
                if !reader.is_complete() {
                    Err(self.location.error(ErrorKind::Unavailable, "its answer was cut short"))?;
                }
            }
            if reading.is_filtered && found < wanted.len() {
                Err(self.hides_keys(prefix))?;
            }
        }
    }

    /// Reads `keys` in one transaction. Returns the pairs, and the keys that Consul has neither given
    /// nor declared missing. It gives none if any is missing, and says nothing of one that the ACL hides.
    pub(super) async fn get_many<'k>(
        &self,
        keys: &[&'k Wanted],
    ) -> Result<(Vec<Pair>, Vec<&'k Wanted>), CacheError> {
        let reads = Vec::from_iter(keys.iter().map(|(key, _)| Operation::get(key.clone())));
        let response = self.send_transaction(&reads, &self.consistency()).await?;
        let response = match response.status() {
            StatusCode::CONFLICT => response,
            _ => self.successful(response, "apply", "a transaction").await?,
        };
        let Answer { errors, results } = self.json(response).await?;
        let missing = errors
            .iter()
            .flatten()
            .filter(|failure| failure.is_missing_key());
        let missing = Vec::from_iter(missing.map(|failure| failure.op_index));
        let mut entries = results
            .into_iter()
            .flatten()
            .map(|outcome| outcome.entry)
            .peekable();
        let mut pairs = Vec::new();
        let mut unanswered = Vec::new();
        for (index, wanted @ (key, position)) in keys.iter().copied().enumerate() {
            if let Some(entry) = entries.next_if(|entry| entry.key == *key) {
                let value = pairs::decode(entry.value.as_deref().unwrap_or_default());
                pairs.push((*position, value.ok_or_else(|| self.not_consul())?));
            } else if !missing.contains(&index) {
                unanswered.push(wanted);
            }
        }
        Ok((pairs, unanswered))
    }

    /// Whether ACLs may be on. This is false only if the server says that they are off.
    pub(super) async fn may_have_acls(&self) -> Result<bool, CacheError> {
        let response = self.send(Method::GET, "acl/token/self", "", None).await?;
        let is_refused = response.status() == StatusCode::UNAUTHORIZED;
        let body = response.bytes().await.map_err(|e| self.broken(&e))?;
        Ok(!(is_refused && body.starts_with(b"ACL support disabled")))
    }

    pub(super) async fn put(&self, key: &str, value: Bytes) -> Result<(), CacheError> {
        self.change_or_fail(key, "", Some(value)).await
    }

    pub(super) async fn delete(&self, key: &str, as_prefix: bool) -> Result<(), CacheError> {
        self.change_or_fail(key, if as_prefix { "recurse" } else { "" }, None)
            .await
    }

    /// Writes `value`, or with `None` deletes, unless the key has changed since it had `index`. Says whether it did.
    pub(super) async fn change_if(
        &self,
        key: &str,
        index: u64,
        value: Option<Bytes>,
    ) -> Result<bool, CacheError> {
        self.change(key, &format!("cas={index}"), value).await
    }

    /// Applies all of `operations` and returns true, or none and returns false. Consul gives the
    /// same status for a failed check and for a forbidden key, so the caller must find out which.
    pub(super) async fn transact(&self, operations: &[Operation]) -> Result<bool, CacheError> {
        let response = self.send_transaction(operations, "").await?;
        if [StatusCode::CONFLICT, StatusCode::PAYLOAD_TOO_LARGE].contains(&response.status()) {
            return Ok(false);
        }
        let response = self.successful(response, "apply", "a transaction").await?;
        Ok(self
            .json::<Answer>(response)
            .await?
            .errors
            .is_none_or(|errors| errors.is_empty()))
    }

    async fn send_transaction(
        &self,
        operations: &[Operation],
        query: &str,
    ) -> Result<Response, CacheError> {
        let body = serde_json::to_vec(operations).expect("strings always encode");
        self.send(Method::PUT, "txn", query, Some(body.into()))
            .await
    }

    async fn change_or_fail(
        &self,
        key: &str,
        query: &str,
        value: Option<Bytes>,
    ) -> Result<(), CacheError> {
        if self.change(key, query, value).await? {
            Ok(())
        } else {
            Err(self
                .location
                .error(ErrorKind::Other, format!("it declined to change {key}")))
        }
    }

    async fn change(
        &self,
        key: &str,
        query: &str,
        value: Option<Bytes>,
    ) -> Result<bool, CacheError> {
        let (method, action) = match value {
            Some(_) => (Method::PUT, "write"),
            None => (Method::DELETE, "delete"),
        };
        let response = self.send(method, &kv(key), query, value).await?;
        self.json(self.successful(response, action, key).await?)
            .await
    }

    async fn json<T: DeserializeOwned>(&self, response: Response) -> Result<T, CacheError> {
        let body = response.bytes().await.map_err(|e| self.broken(&e))?;
        serde_json::from_slice(&body).map_err(|_| self.not_consul())
    }

    async fn read_whole(&self, key: &str, query: &str) -> Result<(u64, Option<Bytes>), CacheError> {
        let Reading {
            index, response, ..
        } = self.read(key, query).await?;
        let Some(response) = response else {
            return Ok((index, None));
        };
        Ok((
            index,
            Some(response.bytes().await.map_err(|e| self.broken(&e))?),
        ))
    }

    /// What to add to the query of a read.
    fn consistency(&self) -> String {
        self.settings
            .consistency
            .map(|mode| format!("&{mode}="))
            .unwrap_or_default()
    }

    async fn read(&self, key: &str, query: &str) -> Result<Reading, CacheError> {
        if !is_addressable(key) {
            return Ok(Reading {
                index: 0,
                is_filtered: false,
                response: None,
            });
        }
        let mode = self.consistency();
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
        let filtered = response.headers().get("X-Consul-Results-Filtered-By-ACLs");
        Ok(Reading {
            index,
            is_filtered: filtered.is_some_and(|filtered| filtered == "true"),
            response: Some(response).filter(|response| response.status() == StatusCode::OK),
        })
    }

    fn hides_keys(&self, prefix: &str) -> CacheError {
        let cause = format!("permission denied: the ACL hides keys under {prefix}");
        self.location.error(ErrorKind::Denied, cause)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        query: &str,
        body: Option<Bytes>,
    ) -> Result<Response, CacheError> {
        let mut request = self.request(self.agent().await?, method, &format!("{path}?{query}"));
        if let Some(datacenter) = &self.settings.datacenter {
            request = request.query(&[("dc", datacenter)]);
        }
        if let Some(token) = &self.settings.token {
            request = request.header("X-Consul-Token", token);
        }
        if let Some(body) = body {
            request = request.body(body);
        }
        let forget = ForgetUnlessAnswered::new(|| *self.chosen.lock() = None);
        let response = request.send().await.map_err(|error| self.broken(&error))?;
        if !response.status().is_server_error() {
            forget.answered();
        }
        Ok(response)
    }

    fn request(&self, agent: &Agent, method: Method, path: &str) -> RequestBuilder {
        let request = agent
            .http
            .request(method, format!("{}v1/{path}", agent.url));
        match &self.settings.authorization {
            Some(authorization) => request.header(reqwest::header::AUTHORIZATION, authorization),
            None => request,
        }
    }

    /// The agent to send requests to. Of several, that is the first to say that it knows a leader,
    /// because a frozen agent would never refuse a request.
    async fn agent(&self) -> Result<&Agent, CacheError> {
        let agents = &self.settings.agents;
        let chosen = if agents.len() == 1 {
            Some(0)
        } else {
            *self.chosen.lock()
        };
        if let Some(position) = chosen {
            return Ok(&agents[position]);
        }
        let ask = |position: usize| {
            let request = self.request(&agents[position], Method::GET, "status/leader");
            Box::pin(async move {
                let leader = async { request.send().await?.error_for_status()?.bytes().await };
                match serde_json::from_slice::<String>(&leader.await.map_err(|e| self.broken(&e))?)
                {
                    Ok(leader) if !leader.is_empty() => Ok(position),
                    _ => Err(self
                        .location
                        .error(ErrorKind::Unavailable, "it has no leader")),
                }
            })
        };
        let (position, _) = futures_util::future::select_ok((0..agents.len()).map(ask)).await?;
        *self.chosen.lock() = Some(position);
        Ok(&agents[position])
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
        self.location.error(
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
