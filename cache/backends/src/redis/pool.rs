//! One shared connection to each server, made on first use and again after any failure.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisResult};
use tokio::sync::OnceCell;

use super::settings::{Deployment, Node, Settings};
use crate::forget::ForgetUnlessAnswered;

pub(super) struct Pool {
    pub(super) settings: Settings,
    /// The connection to each node. The cell makes concurrent callers share one attempt to connect.
    open: Mutex<HashMap<Node, Arc<OnceCell<MultiplexedConnection>>>>,
}

impl Pool {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings,
            open: Mutex::default(),
        }
    }

    pub(super) async fn command<T: FromRedisValue>(
        &self,
        node: &Node,
        command: &Cmd,
    ) -> RedisResult<T> {
        self.ask(node, |mut server| async move {
            command.query_async(&mut server).await
        })
        .await
    }

    pub(super) async fn pipeline<T: FromRedisValue>(
        &self,
        node: &Node,
        pipeline: &Pipeline,
    ) -> RedisResult<T> {
        self.ask(node, |mut server| async move {
            pipeline.query_async(&mut server).await
        })
        .await
    }

    /// Closes the connections to servers that have gone from a cluster.
    pub(super) fn keep_only(&self, is_wanted: impl Fn(&Node) -> bool) {
        self.open.lock().retain(|node, _| is_wanted(node));
    }

    async fn ask<T, F: Future<Output = RedisResult<T>>>(
        &self,
        node: &Node,
        request: impl FnOnce(MultiplexedConnection) -> F,
    ) -> RedisResult<T> {
        let login = match &self.settings.deployment {
            Deployment::Sentinel {
                sentinels, login, ..
            } if sentinels.contains(node) => login,
            _ => &self.settings.login,
        };
        let cell = self.open.lock().entry(node.clone()).or_default().clone();
        let forget = ForgetUnlessAnswered::new(|| {
            self.open.lock().remove(node);
        });
        let server = cell.get_or_try_init(|| {
            self.settings
                .dial(node, login, AsyncConnectionConfig::new())
        });
        let answer = request(server.await?.clone()).await?;
        forget.answered();
        Ok(answer)
    }
}
