//! Checks on banks and how they nest.

use super::{Outcome, ROOT, Scratch, address, bank, expect};
use crate::{Address, Bank};

pub(super) async fn flushing_a_bank_spares_its_neighbours(s: &Scratch<'_>) -> Outcome {
    let neighbours = ["minions/web10", "minions/web1-a", "minions/Web1"];
    s.seed(&neighbours.map(|bank| (bank, "data"))).await?;
    s.seed(&[("minions/web1", "data")]).await?;
    expect(
        "flush_bank",
        s.cache.flush_bank(&bank("minions/web1")?).await?,
        true,
    )?;
    s.expect_entry("minions/web1", "data", false).await?;
    for neighbour in neighbours {
        s.expect_entry(neighbour, "data", true).await?;
    }
    s.expect_names("minions", &["Web1", "web1-a", "web10"])
        .await?;

    let top_level = Address::new(&format!("{ROOT}-other"), "key")?;
    s.cache.store(&top_level, "kept".into()).await?;
    s.cache.flush_bank(&Bank::new(ROOT)?).await?;
    expect(
        "a top-level neighbour",
        s.cache.contains(&top_level).await?,
        true,
    )
}

pub(super) async fn flushing_a_bank_takes_its_children(s: &Scratch<'_>) -> Outcome {
    s.seed(&[("minions/web1", "data"), ("minions/a/b/c", "data")])
        .await?;
    expect(
        "flush_bank",
        s.cache.flush_bank(&bank("minions")?).await?,
        true,
    )?;
    s.expect_entry("minions/web1", "data", false).await?;
    s.expect_entry("minions/a/b/c", "data", false).await?;
    s.expect_names("minions", &[]).await
}

pub(super) async fn a_listing_shows_children_at_any_depth(s: &Scratch<'_>) -> Outcome {
    s.seed(&[("a/b/c", "key"), ("a/d", "key")]).await?;
    s.expect_names("a", &["b", "d"]).await?;
    s.expect_names("a/b", &["c"]).await?;
    let walked = crate::bulk::addresses(s.cache, &bank("a")?).await?;
    expect(
        "walk",
        walked,
        [address("a/b/c", "key")?, address("a/d", "key")?],
    )
}

pub(super) async fn the_top_level_can_be_listed(s: &Scratch<'_>) -> Outcome {
    s.seed(&[("a/b", "key")]).await?;
    let top = s.cache.list(None).await?;
    expect("keys at the top level", top.keys.len(), 0)?;
    let ours = top
        .banks
        .iter()
        .map(Bank::as_str)
        .filter(|path| path.starts_with(ROOT));
    expect("top-level banks", Vec::from_iter(ours), [ROOT])
}

pub(super) async fn a_bank_ends_with_its_last_entry(s: &Scratch<'_>) -> Outcome {
    s.seed(&[("minions/web1/deep", "data"), ("minions/db1", "data")])
        .await?;
    s.cache
        .flush(&address("minions/web1/deep", "data")?)
        .await?;
    s.expect_names("minions", &["db1"]).await?;
    s.expect_names("minions/web1", &[]).await?;
    expect(
        "flush_bank",
        s.cache.flush_bank(&bank("minions/web1")?).await?,
        false,
    )
}

pub(super) async fn a_key_and_a_child_can_share_a_name(s: &Scratch<'_>) -> Outcome {
    let both = [("bank", "x"), ("bank/x", "key")];
    s.seed(&both).await?;
    s.expect_names("bank", &["x"]).await?;

    s.cache.flush(&address("bank", "x")?).await?;
    s.expect_entry("bank/x", "key", true).await?;
    s.expect_names("bank", &["x"]).await?;

    s.seed(&both).await?;
    s.cache.flush_bank(&bank("bank/x")?).await?;
    s.expect_entry("bank", "x", true).await?;
    s.expect_names("bank", &["x"]).await
}

pub(super) async fn a_child_is_not_a_key(s: &Scratch<'_>) -> Outcome {
    s.seed(&[("minions/web1", "data")]).await?;
    s.expect_entry("minions", "web1", false).await?;
    expect(
        "flush",
        s.cache.flush(&address("minions", "web1")?).await?,
        false,
    )?;
    s.expect_names("minions", &["web1"]).await
}

pub(super) async fn awkward_bank_names_are_kept_exactly(s: &Scratch<'_>) -> Outcome {
    let names = [
        "%", "*", "?", "[a]", "_", "a", "a b#c", "db.p", "x.tstamp", "é",
    ];
    let paths = names.map(|name| format!("top/{name}"));
    s.seed(&paths.each_ref().map(|path| (path.as_str(), "key")))
        .await?;
    s.expect_entry("top", "db", false).await?;
    for (flushed, path) in paths.iter().enumerate() {
        s.expect_names("top", &names[flushed..]).await?;
        s.expect_names(path, &["key"]).await?;
        s.cache.flush_bank(&bank(path)?).await?;
    }
    Ok(())
}

/// Salt's localfs looks for a missing key inside the value of the key named like its bank.
pub(super) async fn a_key_is_not_a_bank(s: &Scratch<'_>) -> Outcome {
    let map_with_key_k = b"\x81\xa1k\x01";
    s.cache
        .store(&address("a", "b")?, map_with_key_k[..].into())
        .await?;
    s.expect_entry("a/b", "k", false).await?;
    s.expect_names("a/b", &[]).await?;
    s.expect_entry("a/b.p", "k", false).await?;
    expect(
        "flush_bank",
        s.cache.flush_bank(&bank("a/b.p")?).await?,
        false,
    )?;
    s.expect_names("a", &["b"]).await
}
