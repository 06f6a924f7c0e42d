//! Questions about many minions at once: which values, which paths, and what could be typed next.

use std::collections::HashMap;

use salt_rs_model::{Node, Packed, View, python};
use salt_rs_targeting::{DataPath, Source, Target, TargetKind, TypoSearch, members};

use super::minions::{delimiter, target_or_all};
use crate::command::{Arguments, Outcome, Shape, Status};
use crate::report::counted;
use crate::storage::layout::Kind;
use crate::{Fleet, FleetError, FleetErrorKind};

const MAX_PATHS: usize = 1_000_000;

/// `cache.summary`: how many minions have each value at a path.
pub async fn summary(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let text = arguments.required_text("path")?;
    let text = text.as_str();
    let (kind, source) = source(arguments)?;
    let (text, kind, source) = text
        .strip_prefix("I@")
        .map_or((text, kind, source), |path| {
            (path, Kind::Pillar, Source::Pillar)
        });
    let path = [DataPath::new(text, &delimiter(arguments)?)];
    let mut typos = TypoSearch::of_paths(source, &path);
    let value = |data: View<'_>| {
        typos.observe(source, data);
        Ok(path[0].follow(data).map(Packed::from))
    };
    let found = fleet
        .lookup()
        .gather(&target_or_all(fleet, arguments)?, kind, value)
        .await?;
    for typo in typos.finish() {
        fleet.reporter.note(&typo.message);
    }

    let mut counts = HashMap::<_, usize>::new();
    let mut lacking = 0;
    for value in found.iter().filter_map(|(_, value)| value.as_ref()) {
        let mut own = Vec::from_iter(
            value
                .iter()
                .flat_map(|value| members(value.view()))
                .map(python::str),
        );
        own.sort_unstable();
        own.dedup();
        lacking += usize::from(own.is_empty());
        for member in own {
            *counts.entry(member).or_default() += 1;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable_by(|(a, of_a), (b, of_b)| of_b.cmp(of_a).then(a.cmp(b)));
    let unknown = found.iter().filter(|(_, value)| value.is_none()).count();
    let mut footnote = format!(
        "{}, {lacking} without {text}",
        counted(found.len(), "minion")
    );
    if unknown > 0 {
        footnote += &format!(", {unknown} with no {} cached", kind.name());
    }
    let mut outcome = Outcome::of_entries(
        counts
            .iter()
            .map(|(value, count)| (&**value, *count as u64)),
        status(&found),
    )?;
    outcome.shape = Shape::Counts {
        footnote,
        is_partial: lacking + unknown > 0,
    };
    Ok(outcome)
}

/// `cache.paths`: the paths in grains or pillar.
pub async fn paths(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let (kind, _) = source(arguments)?;
    let delimiter = delimiter(arguments)?;
    let mut tree = PathTree::new(&delimiter);
    let found = fleet
        .lookup()
        .gather(&target_or_all(fleet, arguments)?, kind, |data| {
            tree.paths_in(data)
        })
        .await?;
    let mut counts = vec![0_u64; tree.nodes.len()];
    for path in found
        .iter()
        .filter_map(|(_, paths)| paths.as_ref())
        .flatten()
    {
        counts[*path as usize] += 1;
    }
    let mut paths = Vec::from_iter(
        tree.nodes
            .iter()
            .map(|node| &*node.text)
            .zip(counts)
            .filter(|(_, count)| *count > 0),
    );
    paths.sort_unstable();
    let unknown = found.iter().filter(|(_, paths)| paths.is_none()).count();
    let footnote = format!(
        "{}, {unknown} with no {} cached",
        counted(found.len(), "minion"),
        kind.name()
    );
    let mut outcome = Outcome::of_entries(paths, status(&found))?;
    outcome.shape = Shape::Counts {
        footnote,
        is_partial: unknown > 0,
    };
    Ok(outcome)
}

fn status<T>(found: &[T]) -> Status {
    if found.is_empty() {
        Status::NothingMatched
    } else {
        Status::Success
    }
}

fn source(arguments: &Arguments) -> Result<(Kind, Source), FleetError> {
    match arguments.text("source")?.as_deref().unwrap_or("grains") {
        "grains" => Ok((Kind::Grains, Source::Grains)),
        "pillar" => Ok((Kind::Pillar, Source::Pillar)),
        _ => Err(arguments.error("source must be grains or pillar")),
    }
}

/// Numbers each path, so that a minion's are kept in four bytes apiece. Node 0 is the record itself.
struct PathTree<'a> {
    delimiter: &'a str,
    nodes: Vec<PathNode>,
}

#[derive(Default)]
struct PathNode {
    text: String,
    children: HashMap<Box<[u8]>, u32>,
}

impl<'a> PathTree<'a> {
    fn new(delimiter: &'a str) -> Self {
        Self {
            delimiter,
            nodes: vec![PathNode::default()],
        }
    }

    fn paths_in(&mut self, record: View<'_>) -> Result<Box<[u32]>, FleetError> {
        let mut found = Vec::new();
        self.walk(record, 0, &mut found)?;
        found.sort_unstable();
        found.dedup();
        Ok(found.into())
    }

    /// As in a target, the keys of maps in a list count as the list's own.
    fn walk(
        &mut self,
        value: View<'_>,
        parent: u32,
        found: &mut Vec<u32>,
    ) -> Result<(), FleetError> {
        match value.as_bytes().is_none().then(|| value.node()) {
            Some(Node::List(items)) => items
                .filter(|item| item.as_map().is_some())
                .try_for_each(|item| self.walk(item, parent, found)),
            Some(Node::Map(mut entries)) => entries.try_for_each(|(key, inner)| {
                let path = self.child(parent, key)?;
                found.push(path);
                self.walk(inner, path, found)
            }),
            _ => Ok(()),
        }
    }

    fn child(&mut self, parent: u32, key: View<'_>) -> Result<u32, FleetError> {
        let next = self.nodes.len();
        let node = &mut self.nodes[parent as usize];
        let known = |name| node.children.get(name).copied();
        if let Some(path) = key.as_bytes().and_then(known) {
            return Ok(path);
        }
        let name = python::str(key);
        if let Some(path) = node.children.get(name.as_bytes()) {
            return Ok(*path);
        }
        if next > MAX_PATHS {
            return Err(FleetErrorKind::Operation.because(format!(
                "there are more paths than the limit of {MAX_PATHS}; narrow the target"
            )));
        }
        node.children.insert(name.as_bytes().into(), next as u32);
        let text = if parent == 0 {
            name.into()
        } else {
            [&node.text, self.delimiter, &name].concat()
        };
        self.nodes.push(PathNode {
            text,
            ..PathNode::default()
        });
        Ok(next as u32)
    }
}

impl Fleet<'_> {
    /// The ids that start with `typed`.
    pub async fn complete_id(&self, typed: &str) -> Result<Vec<String>, FleetError> {
        let ids = self.lookup().candidates().await?;
        Ok(ids
            .iter()
            .map(ToString::to_string)
            .filter(|id| id.starts_with(typed))
            .collect())
    }

    /// What `typed` could go on to: the next name of a path, or if `is_term` a grain's value. Then a
    /// name ends with its colon. A pillar value is never offered.
    pub async fn complete_path(
        &self,
        source: Source,
        typed: &str,
        is_term: bool,
    ) -> Result<Vec<String>, FleetError> {
        let (lead, last) = typed.split_at(typed.rfind(':').map_or(0, |colon| colon + 1));
        let path = lead.strip_suffix(':').map(|path| DataPath::new(path, ":"));
        let mut words: std::collections::BTreeSet<_> = Default::default();
        let everyone: Target = self.parser().parse(TargetKind::Glob, "*")?;
        let collect = |data: View<'_>| {
            let value = path.as_ref().map_or(Some(data), |path| path.follow(data));
            let is_map = value.is_some_and(|value| value.as_map().is_some());
            let offered = value
                .filter(|_| is_map || is_term && source == Source::Grains)
                .into_iter()
                .flat_map(members);
            let ending = if is_map && is_term { ":" } else { "" };
            let names = offered
                .filter(|member| member.as_map().is_none())
                .map(python::str);
            words.extend(
                names
                    .filter(|name| name.starts_with(last))
                    .map(|name| [lead, &name, ending].concat()),
            );
            Ok(())
        };
        let kind = if source == Source::Grains {
            Kind::Grains
        } else {
            Kind::Pillar
        };
        self.lookup().gather(&everyone, kind, collect).await?;
        Ok(Vec::from_iter(words))
    }
}
