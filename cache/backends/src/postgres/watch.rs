//! What has been written since the last look.
//!
//! A number that is drawn during a transaction says nothing of when that commits. So each look keeps its
//! snapshot, and the next asks for the changes of every transaction that was not yet visible in it.

use salt_rs_cache::{Address, Bank, CacheError, Changes, Watch};
use tokio_postgres::types::Type;

use super::WITHIN;
use super::database::Database;

struct Snapshot {
    /// Transactions are numbered anew after a failover or a restore, and this is then another text.
    server: String,
    oldest_running: i64,
    first_unborn: i64,
    running: Vec<i64>,
}

/// A look at a database that has no schema yet.
struct NoSchema;

pub(super) async fn look(
    database: &Database,
    bank: &Bank,
    since: Watch,
) -> Result<(Changes, Watch), CacheError> {
    let earlier = since.into_state::<Result<Snapshot, NoSchema>>();
    let known = earlier.as_ref().and_then(|earlier| earlier.as_ref().ok());
    // The snapshot of a standby does not list what is running.
    let sql = format!(
        "WITH written AS (
             SELECT DISTINCT bank, key FROM salt_rs.changes
             WHERE (writer >= $2 AND writer < txid_snapshot_xmax(txid_current_snapshot())
                    OR writer = ANY ($3))
               AND (bank = '' OR {WITHIN}))
         SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || tableoid,
                txid_snapshot_xmin(now), txid_snapshot_xmax(now), ARRAY(SELECT txid_snapshot_xip(now)),
                first_kept, pg_is_in_recovery(),
                (SELECT coalesce(array_agg(bank ORDER BY bank, key), '{{}}') FROM written),
                (SELECT coalesce(array_agg(key ORDER BY bank, key), '{{}}') FROM written)
         FROM salt_rs.pruning, txid_current_snapshot() now"
    );
    let first_unborn = known.map_or(i64::MAX, |known| known.first_unborn);
    let running = known.map_or(&[][..], |known| &known.running);
    let parameters = [
        (&bank.as_str() as _, Type::TEXT),
        (&first_unborn as _, Type::INT8),
        (&running as _, Type::INT8_ARRAY),
    ];
    let Some(row) = database.query(&sql, &parameters).await?.pop() else {
        let changes = Changes::any_unless(matches!(earlier, Some(Err(NoSchema))));
        return Ok((changes, Watch::holding(Err::<Snapshot, _>(NoSchema))));
    };
    let now = Snapshot {
        server: database.column(&row, 0)?,
        oldest_running: database.column(&row, 1)?,
        first_unborn: database.column(&row, 2)?,
        running: database.column(&row, 3)?,
    };
    let first_kept: i64 = database.column(&row, 4)?;
    let is_standby: bool = database.column(&row, 5)?;
    let banks: Vec<&str> = database.column(&row, 6)?;
    let keys: Vec<&str> = database.column(&row, 7)?;
    let follows_on = known.is_some_and(|known| {
        known.server == now.server
            && known.first_unborn <= now.first_unborn
            && known.oldest_running >= first_kept
    });
    let changes = if follows_on && !is_standby && !banks.contains(&"") {
        let names = banks.into_iter().zip(keys);
        Changes::Only(
            names
                .flat_map(|(bank, key)| Address::new(bank, key))
                .collect(),
        )
    } else {
        Changes::Any
    };
    Ok((changes, Watch::holding(Ok::<_, NoSchema>(now))))
}
