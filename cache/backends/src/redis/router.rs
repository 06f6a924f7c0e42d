//! Spreading a pipeline over the primaries of a cluster.
//!
//! The `redis` crate's cluster client keeps a pipeline to one slot, and does not show which server
//! holds what. Scans, conditional writes and change tracking all need to know that.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use redis::aio::ConnectionLike;
use redis::{Arg, Cmd, Pipeline, RedisFuture, RedisResult, ServerErrorKind, Value};

use super::pool::Pool;
use super::settings::Node;
use super::topology::Topology;

/// A connection that sends each command to the primary that holds its key. Each command must have
/// one key, as its first argument. Commands keep their order only on one server, and a transaction
/// is atomic only for each command.
pub(super) struct Router<'a>(pub(super) &'a Pool, pub(super) &'a Topology);

impl Router<'_> {
    async fn spread(&self, commands: Vec<&Cmd>) -> RedisResult<Vec<Value>> {
        let mut shares = HashMap::<_, Vec<_>>::new();
        for (position, command) in commands.iter().enumerate() {
            let key = match command.args_iter().nth(1) {
                Some(Arg::Simple(key)) => key,
                _ => &[],
            };
            shares
                .entry(self.1.primary_of(key))
                .or_default()
                .push((position, *command));
        }
        let mut replies = try_join_all(
            shares
                .into_iter()
                .map(|(node, share)| self.send(node, share)),
        )
        .await?
        .concat();
        replies.sort_unstable_by_key(|(position, _)| *position);
        Ok(replies.into_iter().map(|(_, reply)| reply).collect())
    }

    async fn send(
        &self,
        node: &Node,
        share: Vec<(usize, &Cmd)>,
    ) -> RedisResult<Vec<(usize, Value)>> {
        let mut pipeline = redis::pipe();
        for (_, command) in &share {
            pipeline.add_command((*command).clone());
        }
        let replies: Vec<Value> = self.0.pipeline(node, pipeline.ignore_errors()).await?;
        let mut settled = Vec::with_capacity(share.len());
        for ((position, command), mut reply) in share.into_iter().zip(replies) {
            // While a slot is moving, the keys that have left are served by its new owner, on request.
            if let Value::ServerError(error) = &reply
                && error.kind() == Some(ServerErrorKind::Ask)
                && let Some((host, port)) = error
                    .details()
                    .and_then(|slot_and_node| slot_and_node.split_once(' ')?.1.rsplit_once(':'))
                && let Ok(port) = port.parse()
            {
                let mut asking = redis::pipe();
                asking.cmd("ASKING").ignore().add_command(command.clone());
                (reply,) = self
                    .0
                    .pipeline(&node.neighbour(host, port), &asking)
                    .await?;
            }
            settled.push((position, reply));
        }
        Ok(settled)
    }
}

impl ConnectionLike for Router<'_> {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move {
            Ok(self
                .spread(vec![command])
                .await?
                .pop()
                .unwrap_or(Value::Nil))
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let replies = self.spread(pipeline.cmd_iter().collect()).await?;
            Ok(if pipeline.is_transaction() {
                vec![Value::Array(replies)]
            } else {
                replies
            })
        })
    }

    fn get_db(&self) -> i64 {
        0
    }
}
