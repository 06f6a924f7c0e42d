//! Finding the rows of many addresses. Stepping to a neighbour costs half as much as looking it up.

use rusqlite::{Connection, Row, Statement};
use salt_rs_cache::Address;

/// Shows `visit` the row of each of `addresses` that has one, with its position. The row starts with
/// `column`.
pub(super) fn each_at(
    db: &Connection,
    column: &'static str,
    addresses: &[Address],
    mut visit: impl FnMut(usize, &Row<'_>) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    let mut query = db.prepare_cached(&format!(
        "SELECT {column}, key FROM entries WHERE bank = ?1 AND key BETWEEN ?2 AND ?3 ORDER BY key"
    ))?;
    let mut first = 0;
    for run in addresses.chunk_by(|a, b| a.bank() == b.bank() && key(a) < key(b)) {
        each_in_run(&mut query, run, |position, row| {
            visit(first + position, row)
        })?;
        first += run.len();
    }
    Ok(())
}

/// `run` is in one bank, and in order. A row that is not in it starts a new lookup, so that the rows
/// between two wanted ones are not all read.
fn each_in_run(
    query: &mut Statement<'_>,
    run: &[Address],
    mut visit: impl FnMut(usize, &Row<'_>) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    let mut next = 0;
    while let Some((from, to)) = run.get(next).zip(run.last()) {
        let mut rows = query.query([from.bank().as_str(), key(from), key(to)])?;
        loop {
            let Some(row) = rows.next()? else {
                return Ok(());
            };
            let found = row.get_ref(1)?.as_bytes()?;
            let absent = run[next..]
                .iter()
                .take_while(|at| key(at).as_bytes() < found);
            next += absent.count();
            if run.get(next).is_none_or(|at| key(at).as_bytes() != found) {
                break;
            }
            visit(next, row)?;
            next += 1;
        }
    }
    Ok(())
}

fn key(address: &Address) -> &str {
    address.key().as_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_addresses_find_exactly_their_own_rows() {
        let db = Connection::open_in_memory().unwrap();
        super::super::schema::upgrade(&db).unwrap();
        let stored = ["a/1", "a/10", "a/2", "a/é", "b/1"];
        for name in stored {
            let sql = "INSERT INTO entries VALUES (?1, ?2, 0, CAST(?3 AS BLOB))";
            db.execute(sql, [&name[..1], &name[2..], name]).unwrap();
        }
        let all = [&stored[..], &["a/0", "a/11", "b/2"]].concat();
        // Every list of four, so in any order and with repeats.
        for number in 0..all.len().pow(4) {
            let names = [0, 1, 2, 3].map(|place| all[number / all.len().pow(place) % all.len()]);
            let addresses = names.map(|name| Address::new(&name[..1], &name[2..]).unwrap());
            let mut found = [const { None }; 4];
            let keep = |position: usize, row: &Row<'_>| {
                row.get(0)
                    .map(|value: Vec<u8>| found[position] = Some(value))
            };
            each_at(&db, "value", &addresses, keep).unwrap();
            let expected = names.map(|name| stored.contains(&name).then(|| name.into()));
            assert_eq!(found, expected, "{names:?}");
        }
    }
}
