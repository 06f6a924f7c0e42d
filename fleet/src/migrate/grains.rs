//! Importing what `salt '*' grains.items --out=json` prints: one object, or one for each minion.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use salt_rs_model::{Fields, MinionId, Packed, Value, View};
use serde::de::{Deserializer, Error, MapAccess, Visitor};

use crate::layout::Kind;
use crate::report::{counted, first_few};
use crate::runners::{Outcome, Status};
use crate::{Blame, Fleet, FleetError, Snapshot};

const BATCH: usize = 256;

#[derive(Default)]
pub(super) struct Returns {
    grains: BTreeMap<MinionId, Packed>,
    /// Those that returned a message, or nothing.
    without: Vec<MinionId>,
    /// Those whose map lacks their own id, and so may be pillar or a few chosen grains.
    doubtful: Vec<MinionId>,
    /// The id that is being read.
    current: Option<String>,
}

impl<'de> Visitor<'de> for &mut Returns {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an export, or a map from ids to grains")
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        // The default would quote the text.
        Err(E::custom("expected an export, or a map from ids to grains"))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(name) = entries.next_key::<String>()? {
            let id = MinionId::new(self.current.insert(name)).map_err(Error::custom)?;
            match entries.next_value()? {
                Value::Map(grains) if !grains.is_empty() => {
                    let claimed = grains.at("id").and_then(Value::as_str);
                    // That is what `salt-call` calls its minion.
                    let own = claimed
                        .filter(|_| id.as_str() == "local")
                        .map(MinionId::new);
                    let id = own.unwrap_or(Ok(id)).map_err(Error::custom)?;
                    self.doubtful
                        .extend((claimed != Some(id.as_str())).then(|| id.clone()));
                    let grains = Value::from(grains.with("id", id.as_str()))
                        .pack()
                        .map_err(Error::custom)?;
                    self.grains.insert(id, grains);
                }
                // `--batch` puts these beside each return.
                _ if matches!(id.as_str(), "retcode" | "jid") => {}
                _ => self.without.push(id),
            }
            self.current = None;
        }
        Ok(())
    }
}

pub(super) fn read(input: impl Read) -> Result<Returns, String> {
    let (mut json, mut returns) = (
        serde_json::Deserializer::from_reader(input),
        Returns::default(),
    );
    while json.end().is_err() {
        if let Err(error) = json.deserialize_any(&mut returns) {
            return Err(returns.current.map_or(error.to_string(), |id| {
                format!("the grains of '{id}': {error}")
            }));
        }
    }
    match returns.grains.is_empty() {
        true => Err("it is no export, and holds no minion's grains".into()),
        false => Ok(returns),
    }
}

/// Each minion keeps its pillar and its mine.
pub(super) async fn store(
    fleet: &Fleet<'_>,
    Returns {
        grains,
        without,
        doubtful,
        ..
    }: Returns,
    dry_run: bool,
    overwrite: bool,
) -> Result<Outcome, FleetError> {
    let (store, all) = (&fleet.roster.store, Vec::from_iter(grains));
    let most = store
        .cache()
        .capabilities()
        .max_value_bytes
        .unwrap_or(usize::MAX);
    if let Some((id, _)) = all
        .iter()
        .find(|(_, grains)| grains.as_bytes().len() > most)
    {
        return Err(Blame::Operation.because(format!("nothing was imported: the grains of '{id}' are past the backend's limit of {most} bytes")));
    }
    let refuse = |position: usize, _, _: View<'_>| {
        match overwrite {
        true => Ok(()),
        false => Err(Blame::Operation.because(format!(
            "nothing was imported: the map of '{}' lacks its id, so it is not what grains.items prints; overwrite=True replaces the cached grains anyway",
            doubtful[position]
        ))),
    }
    };
    store.read(&doubtful, &[Kind::Grains], refuse).await?;
    let mut refused = Vec::new();
    for batch in all.chunks(BATCH).filter(|_| !dry_run) {
        let ids = Vec::from_iter(batch.iter().map(|(id, _)| id.clone()));
        let mut snapshots = Vec::from_iter(batch.iter().cloned().map(|(id, grains)| {
            (
                id,
                Snapshot {
                    grains,
                    pillar: None,
                },
            )
        }));
        store
            .read(&ids, &[Kind::Pillar], |position, _, pillar| {
                snapshots[position].1.pillar = Some(pillar.into());
                Ok(())
            })
            .await?;
        refused.extend(store.write(&snapshots).await?);
    }
    refused
        .iter()
        .for_each(|(id, error)| fleet.reporter.note(&format!("{id}: {error}")));
    if !without.is_empty() {
        fleet.reporter.note(&format!(
            "passed over {} with no grains in the input: {}",
            counted(without.len(), "minion"),
            first_few(&without)
        ));
    }
    let report = Fields::new()
        .with("dry_run", dry_run)
        .with("minions", (all.len() - refused.len()) as u64)
        .with("passed_over", without.len() as u64);
    Outcome::of(
        report,
        if refused.is_empty() {
            Status::Success
        } else {
            Status::Incomplete
        },
    )
}
