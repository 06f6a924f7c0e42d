//! Conditional changes. Each row is read, and then changed only if it is still the row that was read.

use salt_rs_cache::{Address, CacheError, Swap, Timestamp, Version};
use tokio_postgres::types::Type;

use super::database::Database;
use super::names;
use crate::batching::by_bytes;

/// `xmin` is the transaction that wrote a row, so it changes with each write.
const READ: &str = "
    SELECT n, value, updated, writer
    FROM unnest($1, $2) WITH ORDINALITY wanted (bank, key, n), LATERAL (
        SELECT value, updated, xmin::text AS writer FROM salt_rs.entries
        WHERE bank = wanted.bank AND key = wanted.key LIMIT 1) found";
/// A NULL `writer` expects no row, and a NULL `value` asks for a removal.
const APPLY: &str = "
    WITH swaps AS (
        SELECT * FROM unnest($1, $2, $3, $4, $5, $6) swap (bank, key, n, writer, updated, value)
    ), inserted AS (
        INSERT INTO salt_rs.entries
        SELECT bank, key, updated, value FROM swaps
        WHERE writer IS NULL AND value IS NOT NULL ORDER BY bank, key
        ON CONFLICT DO NOTHING RETURNING bank, key
    ), replaced AS (
        UPDATE salt_rs.entries e SET updated = s.updated, value = s.value FROM swaps s
        WHERE e.bank = s.bank AND e.key = s.key AND e.xmin::text = s.writer AND s.value IS NOT NULL
        RETURNING n
    ), removed AS (
        DELETE FROM salt_rs.entries e USING swaps s
        WHERE e.bank = s.bank AND e.key = s.key AND e.xmin::text = s.writer AND s.value IS NULL
        RETURNING n)
    SELECT n FROM swaps JOIN inserted USING (bank, key)
    UNION ALL SELECT n FROM swaps WHERE writer IS NULL AND value IS NULL
    UNION ALL SELECT n FROM replaced
    UNION ALL SELECT n FROM removed";

/// A swap whose row was as it expected.
struct Current<'a> {
    position: i64,
    swap: &'a Swap,
    writer: Option<String>,
}

pub(super) async fn apply(database: &Database, swaps: &[Swap]) -> Result<Vec<bool>, CacheError> {
    let mut applied = vec![false; swaps.len()];
    let current = current(database, swaps).await?;
    let size = |one: &Current<'_>| one.swap.record().map_or(0, |record| record.value.len());
    for batch in by_bytes(&current, size) {
        let (banks, keys) = names(batch.iter().map(|one| one.swap.address()));
        let positions = Vec::from_iter(batch.iter().map(|one| one.position));
        let writers = Vec::from_iter(batch.iter().map(|one| one.writer.as_deref()));
        let records = || batch.iter().map(|one| one.swap.record());
        let times = Vec::from_iter(records().map(|it| Some(it?.updated.unix_seconds())));
        let values = Vec::from_iter(records().map(|it| Some(&it?.value[..])));
        let parameters = [
            (&banks as _, Type::TEXT_ARRAY),
            (&keys as _, Type::TEXT_ARRAY),
            (&positions as _, Type::INT8_ARRAY),
            (&writers as _, Type::TEXT_ARRAY),
            (&times as _, Type::INT8_ARRAY),
            (&values as _, Type::BYTEA_ARRAY),
        ];
        for row in database.write(APPLY, &parameters).await? {
            if let Some(slot) = applied.get_mut(database.column::<i64>(&row, 0)? as usize) {
                *slot = true;
            }
        }
    }
    Ok(applied)
}

async fn current<'a>(
    database: &Database,
    swaps: &'a [Swap],
) -> Result<Vec<Current<'a>>, CacheError> {
    let addresses: Vec<&Address> = swaps.iter().map(Swap::address).collect();
    let (banks, keys) = names(addresses);
    let parameters = [
        (&banks as _, Type::TEXT_ARRAY),
        (&keys as _, Type::TEXT_ARRAY),
    ];
    let mut found = vec![(Version::ABSENT, None); swaps.len()];
    for row in database.query(READ, &parameters).await? {
        let time = Timestamp::from_unix_seconds(database.column(&row, 2)?);
        let version = Version::of(database.column(&row, 1)?, time);
        if let Some(slot) = found.get_mut(database.column::<i64>(&row, 0)? as usize - 1) {
            *slot = (version, database.column(&row, 3)?);
        }
    }
    let all = (0..).zip(swaps).zip(found);
    let unchanged = all.filter(|((_, swap), (version, _))| swap.expected() == *version);
    let current = unchanged.map(|((position, swap), (_, writer))| Current {
        position,
        swap,
        writer,
    });
    Ok(current.collect())
}
