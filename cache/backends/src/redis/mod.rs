//! Redis, in any of the three formats that Salt's drivers have used.

mod connection;
mod format;
mod group;
mod hashes;
mod pool;
mod router;
mod settings;
mod strings;
mod swap;
mod topology;
mod tracking;
mod watch;
mod write_times;

use std::sync::Arc;

use futures_util::{TryFutureExt, TryStreamExt};
use salt_rs_cache::bulk::Census;
use salt_rs_cache::{
    Address, Bank, Batches, Bytes, CacheBackend, CacheError, Capabilities, Changes, ErrorKind,
    Fetched, Listing, Location, Record, Swap, Timestamp, Watch, async_trait,
};
use salt_rs_model::{Config, ConfigError};
use tokio::sync::OnceCell;

use crate::stamp;
use connection::Connection;
use format::{BATCH, Format, Part};
pub(crate) use group::RedisGroup;
use hashes::Hashes;
use strings::Strings;
use swap::Swapper;

const FORMAT: &str = "cache.redis.format";

#[derive(Clone, Copy)]
enum FormatName {
    Salt3006,
    Saltext,
    Salt3008,
}

impl FormatName {
    fn as_str(self) -> &'static str {
        match self {
            Self::Salt3006 => "3006",
            Self::Saltext => "saltext",
            Self::Salt3008 => "3008",
        }
    }
}

pub(crate) struct Redis {
    connection: Arc<Connection>,
    formats: Arc<Formats>,
    in_force: OnceCell<FormatName>,
    when_empty: FormatName,
    swapper: Swapper,
}

struct Formats {
    salt_3006: Strings,
    saltext: Strings,
    salt_3008: Hashes,
}

impl Redis {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let choices = [
            ("auto", None),
            ("3006", Some(FormatName::Salt3006)),
            ("3007", Some(FormatName::Salt3006)),
            ("saltext", Some(FormatName::Saltext)),
            ("3008", Some(FormatName::Salt3008)),
        ];
        let salt_3006 = Strings::from_config(config)?;
        Ok(Self {
            connection: Arc::new(Connection::from_config(config)?),
            formats: Arc::new(Formats {
                saltext: salt_3006.as_saltext(),
                salt_3006,
                salt_3008: Hashes::from_config(config)?,
            }),
            in_force: OnceCell::new_with(config.choice(FORMAT, &choices)?.flatten()),
            swapper: Swapper::default(),
            // No Python Salt reads the 3006 layout in the 3008 format.
            when_empty: match config.text("cache.layout")?.as_deref() {
                Some("3006" | "3007") => FormatName::Salt3006,
                _ => FormatName::Salt3008,
            },
        })
    }

    async fn in_force(&self) -> Result<FormatName, CacheError> {
        self.in_force
            .get_or_try_init(|| self.detect())
            .await
            .copied()
    }

    async fn commands(&self) -> Result<&dyn Format, CacheError> {
        Ok(match self.in_force().await? {
            FormatName::Salt3006 => &self.formats.salt_3006,
            FormatName::Saltext => &self.formats.saltext,
            FormatName::Salt3008 => &self.formats.salt_3008,
        })
    }

    async fn detect(&self) -> Result<FormatName, CacheError> {
        let redis = &*self.connection;
        let old = &self.formats.salt_3006;
        let (has_new, seems_old, seems_saltext) = tokio::try_join!(
            self.formats.salt_3008.has_index(redis),
            old.seems_present(redis),
            old.seems_saltext(redis),
        )?;
        let old_format = if seems_saltext {
            FormatName::Saltext
        } else {
            FormatName::Salt3006
        };
        if has_new && !seems_old {
            return Ok(FormatName::Salt3008);
        }
        // An index outlives its data, so only values decide.
        if !format::any(old.walk(redis, None)).await? {
            return Ok(if has_new {
                FormatName::Salt3008
            } else {
                self.when_empty
            });
        }
        let new_census = self.census(FormatName::Salt3008).await?;
        if new_census.is_empty() {
            return Ok(old_format);
        }
        let old_name = old_format.as_str();
        let problem = format!(
            "it holds data in two formats\n  {old_name}: {}\n  3008: {new_census}\n\
             Add the one in use to the master config: '{FORMAT}: {old_name}' or '{FORMAT}: 3008'",
            self.census(old_format).await?,
        );
        Err(self.location().error(ErrorKind::Misconfigured, problem))
    }

    fn census(
        &self,
        format: FormatName,
    ) -> futures_util::future::BoxFuture<'_, Result<Census, CacheError>> {
        let fixed = Self {
            connection: self.connection.clone(),
            formats: self.formats.clone(),
            in_force: format.into(),
            when_empty: format,
            swapper: Swapper::default(),
        };
        Box::pin(async move {
            let addresses = fixed.walk_from(None).try_concat().await?;
            Census::of(&fixed, &addresses).await
        })
    }

    fn walk_from<'a>(&'a self, bank: Option<&'a Bank>) -> Batches<'a, Address> {
        let walk = self
            .commands()
            .map_ok(move |format| format.walk(&self.connection, bank));
        Box::pin(walk.try_flatten_stream())
    }

    fn read<'a>(&'a self, part: Part, addresses: &'a [Address]) -> Batches<'a, (usize, Vec<u8>)> {
        let read = move |format| format::read(format, &self.connection, part, addresses);
        Box::pin(self.commands().map_ok(read).try_flatten_stream())
    }

    async fn read_one(&self, part: Part, address: &Address) -> Result<Option<Vec<u8>>, CacheError> {
        let mut found = self
            .read(part, std::slice::from_ref(address))
            .try_concat()
            .await?;
        Ok(found.pop().map(|(_, bytes)| bytes))
    }
}

#[async_trait]
impl CacheBackend for Redis {
    fn location(&self) -> &Location {
        self.connection.location()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.is_on_network = true;
        capabilities.keeps_timestamps = true;
        capabilities.swaps_atomically = true;
        capabilities.signals_changes = true;
        capabilities
    }

    async fn format(&self) -> Result<Option<&'static str>, CacheError> {
        Ok(Some(self.in_force().await?.as_str()))
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        self.store_many(&[Record::new(address.clone(), value)])
            .await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        Ok(self.read_one(Part::Value, address).await?.map(Bytes::from))
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        let time = self.read_one(Part::Time, address).await?;
        Ok(time.and_then(|time| stamp::decode(&time)))
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        let format = self.commands().await?;
        let address = std::slice::from_ref(address);
        Ok(format::remove(format, &self.connection, address).await? > 0)
    }

    async fn store_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: Bytes,
    ) -> Result<bool, CacheError> {
        let format = self.commands().await?;
        let record = Record::new(address.clone(), value);
        self.swapper
            .store_if(&self.connection, format, expected, &record)
            .await
    }

    async fn changes(&self, bank: &Bank, since: Watch) -> Result<(Changes, Watch), CacheError> {
        watch::look(&self.connection, self.commands().await?, bank, since).await
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.commands()
            .await?
            .remove_bank(&self.connection, bank)
            .await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        Ok(Listing::of(bank, self.walk_from(bank).try_concat().await?))
    }

    async fn contains_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        self.commands()
            .await?
            .contains_bank(&self.connection, bank)
            .await
    }

    fn walk<'a>(&'a self, bank: &'a Bank) -> Batches<'a, Address> {
        self.walk_from(Some(bank))
    }

    fn fetch_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, Fetched> {
        let readable = |(at, value): (usize, Vec<u8>)| (at, Ok(value.into()));
        let values = self.read(Part::Value, addresses);
        Box::pin(values.map_ok(move |batch| batch.into_iter().map(readable).collect()))
    }

    fn updated_many<'a>(&'a self, addresses: &'a [Address]) -> Batches<'a, (usize, Timestamp)> {
        let decoded = |(at, time): (usize, Vec<u8>)| Some((at, stamp::decode(&time)?));
        let times = self.read(Part::Time, addresses);
        Box::pin(times.map_ok(move |batch| batch.into_iter().filter_map(decoded).collect()))
    }

    async fn store_many(&self, records: &[Record]) -> Result<(), CacheError> {
        let format = self.commands().await?;
        for batch in records.chunks(BATCH) {
            let mut pipeline = redis::pipe();
            for record in batch {
                format.queue_value(pipeline.atomic(), record);
            }
            // With no transaction, the index must come second: a remover checks in the other order.
            if self.connection.is_cluster() {
                self.connection
                    .pipeline::<()>(&std::mem::take(&mut pipeline))
                    .await?;
            }
            for record in batch {
                format.queue_time_and_index(&mut pipeline, record);
            }
            self.connection.pipeline::<()>(&pipeline).await?;
        }
        Ok(())
    }

    async fn flush_many(&self, addresses: &[Address]) -> Result<(), CacheError> {
        let format = self.commands().await?;
        for batch in addresses.chunks(BATCH) {
            format::remove(format, &self.connection, batch).await?;
        }
        Ok(())
    }

    async fn swap_many(&self, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
        let format = self.commands().await?;
        self.swapper
            .swap_many(&self.connection, format, swaps)
            .await
    }
}
