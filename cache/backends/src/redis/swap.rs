//! Conditional writes, with `WATCH`. A script would be shorter, but restricted users may run none.

use std::collections::HashMap;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisResult, Value, cmd};
use salt_rs_cache::{CacheError, Record};
use tokio::sync::Mutex;

use super::connection::Connection;
use super::format::{Format, Part};
use super::settings::Node;

/// `WATCH` belongs to a connection, so these are not shared. One is out of the map while it is in
/// use, and so is closed if its request fails or is dropped.
#[derive(Default)]
pub(super) struct Swapper(Mutex<HashMap<Node, MultiplexedConnection>>);

impl Swapper {
    pub(super) async fn store_if(
        &self,
        redis: &Connection,
        format: &dyn Format,
        expected: Option<&[u8]>,
        record: &Record,
    ) -> Result<bool, CacheError> {
        let key = format.key_of_value(&record.address);
        let (mut read, mut write, mut afterwards) = (redis::pipe(), redis::pipe(), redis::pipe());
        read.cmd("WATCH").arg(&key).ignore();
        format.queue_read(
            &mut read,
            Part::Value,
            std::slice::from_ref(&record.address),
        );
        format.queue_value(write.atomic(), record);
        format.queue_time_and_index(
            if redis.is_cluster() {
                &mut afterwards
            } else {
                &mut write
            },
            record,
        );

        let mut idle = self.0.lock().await;
        let node = redis.topology().await?.primary_of(key.as_bytes()).clone();
        let swap = async {
            let settings = redis.settings();
            let mut server = match idle.remove(&node) {
                Some(server) => server,
                None => {
                    settings
                        .dial(&node, &settings.login, AsyncConnectionConfig::new())
                        .await?
                }
            };
            let is_stored = loop {
                let ((found,),): ((Option<Vec<u8>>,),) = read.query_async(&mut server).await?;
                if found.as_deref() != expected {
                    cmd("UNWATCH").exec_async(&mut server).await?;
                    break false;
                }
                // In the 3008 format the key is the whole bank, so another entry may have changed.
                if write.query_async::<Value>(&mut server).await? != Value::Nil {
                    break true;
                }
            };
            idle.insert(node, server);
            RedisResult::Ok(is_stored)
        };
        let is_stored = redis.answered(swap).await?;
        drop(idle);
        if is_stored {
            redis.pipeline::<()>(&afterwards).await?;
        }
        Ok(is_stored)
    }
}
