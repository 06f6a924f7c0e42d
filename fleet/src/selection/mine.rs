//! The mine: results that minions leave for each other, and who may see which.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use salt_rs_cache::CacheError;
use salt_rs_model::{Config, ConfigError, Fields, MinionId, Pack, Packed, Value, View, python};
use salt_rs_targeting::{Parser, Search, TargetKind, Verdict};
use tokio::sync::Mutex;

use crate::selection::Lookup;
use crate::storage::layout::Kind;
use crate::{FleetError, FleetErrorKind, Minions, Reporter, Selection, Snapshot, first_few};

const RULES: &str = "mine_get";

pub(crate) struct Mine {
    /// It knows no aliases, which are for what operators type.
    pub(crate) parser: Parser,
    exact_parser: Parser,
    /// For the ids that match, the functions that they may read. Without the setting, any may read all.
    rules: Option<Vec<(Search, Vec<Search>)>>,
    /// A change reads and then writes, so those to one minion's mine take turns and need not try again.
    turns: [Mutex<()>; 32],
    hasher: RandomState,
}

/// What a minion does to its own mine.
#[derive(Clone, Copy)]
pub enum MineChange<'a> {
    /// Adds or replaces the entries of this map.
    Update(View<'a>),
    /// Makes it this map.
    Replace(View<'a>),
    /// Removes one function's result.
    Delete(&'a str),
    /// Removes all of it.
    Flush,
}

/// The arguments of `mine.get`.
#[derive(Clone, Copy)]
pub struct MineQuery<'a> {
    /// Who asks: a minion, or the master under a name of its own.
    pub asker: &'a str,
    /// Text, or a list.
    pub target: View<'a>,
    /// Salt's `tgt_type`.
    pub kind: &'a str,
    /// One name, names with commas between, or a list.
    pub functions: View<'a>,
}

/// What the mine holds for a query.
pub struct MineAnswer {
    /// `{id: result}`, or for several functions `{function: {id: result}}`.
    pub found: Packed,
    /// The unknown minions whose data could add to it, sorted: those that have an entry, and an
    /// asker that an `allow_tgt` cannot judge.
    pub undecided: Vec<MinionId>,
    /// The minions that may be selected, and whose mine is damaged.
    pub unreadable: Vec<MinionId>,
}

impl MineAnswer {
    /// Whether no minion is undecided or unreadable.
    pub fn is_whole(&self) -> bool {
        self.undecided.is_empty() && self.unreadable.is_empty()
    }

    /// What was found, or an error if a connected minion may be missing from it.
    pub fn unless_lacking(
        mut self,
        is_connected: impl Fn(&MinionId) -> bool,
    ) -> Result<Packed, FleetError> {
        self.undecided.retain(&is_connected);
        self.unreadable.retain(&is_connected);
        if self.is_whole() {
            return Ok(self.found);
        }
        let (what, ids) = if !self.undecided.is_empty() {
            ("grains or pillar are not in the cache", self.undecided)
        } else {
            (
                "mine is unreadable (cache.clear_mine removes it)",
                self.unreadable,
            )
        };
        Err(FleetErrorKind::Operation.because(format!(
            "the answer depends on connected minions whose {what}: {}",
            first_few(&ids)
        )))
    }
}

impl Mine {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let regex = |text: &Value| {
            Search::new(&text.scalar_text().unwrap_or_default())
                .map_err(|why| config.error(RULES, why))
        };
        let rule = |(ids, functions): (&Value, &Value)| {
            Ok((
                regex(ids)?,
                functions
                    .members()
                    .iter()
                    .map(regex)
                    .collect::<Result<_, _>>()?,
            ))
        };
        let rules = match config.value(RULES) {
            None => None,
            Some(Value::Map(rules)) => {
                Some(rules.iter().map(rule).collect::<Result<_, ConfigError>>()?)
            }
            Some(Value::Null) => Some(Vec::new()),
            Some(_) => {
                return Err(config.error(
                    RULES,
                    "expected a map from regexes of ids to lists of regexes of functions",
                ));
            }
        };
        let parser = Parser::from_config(config)?;
        Ok(Self {
            exact_parser: parser.clone().with_exact_pillar(),
            turns: Default::default(),
            hasher: RandomState::new(),
            parser,
            rules,
        })
    }

    fn allows(&self, asker: &str, function: &str) -> bool {
        let grants = |(ids, functions): &(Search, Vec<Search>)| {
            ids.matches_start(asker) && functions.iter().any(|own| own.matches_start(function))
        };
        self.rules
            .as_ref()
            .is_none_or(|rules| rules.iter().any(grants))
    }
}

impl Minions {
    /// Changes that are made at the same time are all kept, even through several salt-rs masters.
    pub async fn change_mine(
        &self,
        id: &MinionId,
        change: MineChange<'_>,
    ) -> Result<(), CacheError> {
        if !self.caches(Kind::Mine) {
            return Ok(());
        }
        let _turn = self.mine.turns[self.mine.hasher.hash_one(id) as usize % self.mine.turns.len()]
            .lock()
            .await;
        if let MineChange::Flush = change {
            return self.store.flush_mine(id).await;
        }
        let changed = |old: Option<View<'_>>| match (change, old) {
            (MineChange::Delete(function), old) => old
                .filter(|old| old.get(function).is_some())
                .map(|old| Fields::copy(old, &[function])),
            (MineChange::Update(new), Some(old)) => {
                let names = Vec::from_iter(new.as_map()?.filter_map(|(name, _)| name.as_str()));
                let mut merged = Fields::copy(old, &names);
                merged.extend(new.as_map()?);
                Some(merged)
            }
            (MineChange::Update(new) | MineChange::Replace(new), _) => Some(Fields::copy(new, &[])),
            (MineChange::Flush, _) => None,
        };
        self.store.change_mine(id, changed).await
    }

    /// What the cached data selects. Unknown minions are left out, and named to the reporter.
    pub async fn read_mine(
        &self,
        query: MineQuery<'_>,
        reporter: &dyn Reporter,
    ) -> Result<Packed, FleetError> {
        Ok(self.search_mine(query, &[], reporter).await?.found)
    }

    /// Like [`read_mine`](Self::read_mine), for a caller that can ask unknown minions for their data.
    /// The `unwritten` data is newer than the cache's.
    pub async fn search_mine(
        &self,
        query: MineQuery<'_>,
        unwritten: &[(MinionId, Snapshot)],
        reporter: &dyn Reporter,
    ) -> Result<MineAnswer, FleetError> {
        let mut functions = match query.functions.as_list() {
            Some(names) => Vec::from_iter(names.filter_map(View::as_str)),
            None => query
                .functions
                .as_str()
                .into_iter()
                .flat_map(|names| names.split(','))
                .collect(),
        };
        functions.sort_unstable();
        functions.dedup();
        let is_by_function = functions.len() > 1 || query.functions.as_list().is_some();
        functions.retain(|function| self.mine.allows(query.asker, function));

        let target =
            self.mine
                .exact_parser
                .parse_published(kind_named(query.kind)?, query.target, ":")?;
        let lookup = Lookup::new(self, reporter);
        let mut candidates = lookup.candidates().await?;
        if self.caches(Kind::Mine) {
            candidates = self.masters.sharing_the_mine(candidates).await?;
        }
        let mut selection = lookup.selection_among(&candidates, &target).await?;
        let is_candidate = |(id, _): &&(MinionId, _)| candidates.binary_search(id).is_ok();
        selection.amend(&target, unwritten.iter().filter(is_candidate))?;
        let Selection { selected, unknown } = selection;
        let mut ids = [&selected[..], &unknown].concat();
        ids.sort();
        let (mines, unreadable) = lookup
            .gather_with_unreadable(ids, Kind::Mine, |mine| Ok(Packed::from(mine)))
            .await?;

        let mut all = Fields::new();
        let mut undecided = BTreeSet::new();
        let mut audiences = HashMap::new();
        for function in functions {
            let mut results = Vec::new();
            for (id, entry) in mines
                .iter()
                .filter_map(|(id, mine)| Some((id, mine.as_ref()?.view().get(function)?)))
            {
                let (may_read, result) = match entry.get("__saltmine_acl__") {
                    None => (Verdict::Yes, Some(entry)),
                    Some(_) => (
                        self.may_read(entry, query.asker, unwritten, &mut audiences)
                            .await?,
                        entry.get("__data__"),
                    ),
                };
                match may_read {
                    Verdict::No => {}
                    Verdict::Unknown => undecided.extend(MinionId::new(query.asker)),
                    Verdict::Yes if unknown.binary_search(id).is_ok() => {
                        _ = undecided.insert(id.clone())
                    }
                    Verdict::Yes => results.extend(result.map(|result| (id, result))),
                }
            }
            if !is_by_function {
                all.extend(results);
            } else if !results.is_empty() {
                all = all.with(function, Fields::from_iter(results));
            }
        }
        let found = all.packed().map_err(|error| {
            FleetErrorKind::Operation.because(format!("cannot give the mine's answer: {error}"))
        })?;
        // With no grains or pillar in the cache by choice, nobody can be waited for.
        let undecided = Vec::from_iter(undecided.into_iter().filter(|_| self.caches_minion_data()));
        Ok(MineAnswer {
            found,
            undecided,
            unreadable,
        })
    }

    /// Whether an entry's `allow_tgt` selects `asker`. A bad target selects nobody.
    async fn may_read(
        &self,
        entry: View<'_>,
        asker: &str,
        unwritten: &[(MinionId, Snapshot)],
        known: &mut HashMap<String, Verdict>,
    ) -> Result<Verdict, FleetError> {
        let Some(audience) = entry.get("allow_tgt") else {
            return Ok(Verdict::Yes);
        };
        let kind = entry.text("allow_tgt_type").unwrap_or("glob");
        let key = format!("{kind} {}", python::repr(audience));
        if let Some(verdict) = known.get(&key) {
            return Ok(*verdict);
        }
        let target = kind_named(kind)
            .ok()
            .and_then(|kind| self.mine.parser.parse_published(kind, audience, ":").ok());
        let has_key = self.keys.has_accepted(asker).await?;
        let asker = MinionId::new(asker).ok().filter(|_| has_key);
        let verdict = match target.zip(asker) {
            None => Verdict::No,
            Some((target, asker)) => {
                let lookup = Lookup::new(self, &());
                let own = unwritten.iter().filter(|(id, _)| *id == asker);
                let selection = lookup
                    .selection_among(std::slice::from_ref(&asker), &target)
                    .await;
                match selection.and_then(|mut found| found.amend(&target, own).map(|()| found)) {
                    Err(error) if error.kind() == FleetErrorKind::Call => Verdict::No,
                    Err(error) => return Err(error),
                    Ok(selection) if !selection.unknown.is_empty() => Verdict::Unknown,
                    Ok(selection) => Verdict::from(!selection.selected.is_empty()),
                }
            }
        };
        known.insert(key, verdict);
        Ok(verdict)
    }
}

fn kind_named(name: &str) -> Result<TargetKind, FleetError> {
    let name = name.to_lowercase();
    let kind = TargetKind::from_name(name.strip_suffix("_pillar_exact").unwrap_or(&name));
    kind.ok_or_else(|| FleetErrorKind::Call.because(format!("there is no tgt_type '{name:.40}'")))
}
