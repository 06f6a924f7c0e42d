//! `| yaml` of a list or a map that is in two places: the first gets an anchor, and the rest an alias.

use std::collections::{HashMap, HashSet};

use libyaml_safer::{Emitter, Event, EventData, Parser};
use minijinja::Value;
use salt_rs_model::{self as model, Map, Node, View, python};

use super::{Result, lookup, markup, problem, values};

#[derive(Default)]
pub(super) struct Anchors {
    /// The identity of each list and map in the order of writing, less those inside a repeated one.
    order: Vec<Option<usize>>,
    seen: HashSet<usize>,
    /// The anchor of each repeated list or map, numbered as each is met for the second time.
    names: HashMap<usize, String>,
}

impl Anchors {
    /// The anchors that `value` needs. `view` is the value as data, in the order of writing.
    pub(super) fn of(value: &Value, view: View<'_>) -> Result<Self> {
        let mut anchors = Self::default();
        anchors.visit(value, view)?;
        Ok(anchors)
    }

    fn visit(&mut self, value: &Value, view: View<'_>) -> Result<()> {
        markup::refuse(value, "'| yaml'")?;
        if value.as_object().is_none() {
            return Ok(());
        }
        self.order.push(values::identity(value));
        if let Some(identity) = values::identity(value)
            && !self.seen.insert(identity)
        {
            let name = format!("id{:03}", self.names.len() + 1);
            self.names.entry(identity).or_insert(name);
            return Ok(());
        }
        match view.node() {
            Node::List(views) => {
                for (member, view) in values::items(value)?.iter().zip(views) {
                    self.visit(member, view)?;
                }
            }
            Node::Map(views) => {
                for (key, view) in views {
                    self.visit(&member(value, key)?, view)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Puts anchors and aliases into `yaml`, which has every repeat written out.
    pub(super) fn add_to(self, yaml: String) -> Result<String> {
        if self.names.is_empty() {
            return Ok(yaml);
        }
        let mut out = Vec::new();
        self.rewrite(&yaml, &mut out)
            .map_err(|_| problem("cannot write the anchors of this YAML"))?;
        Ok(String::from_utf8_lossy(&out).into())
    }

    fn rewrite(&self, yaml: &str, out: &mut Vec<u8>) -> Result<(), libyaml_safer::Error> {
        let mut parser = Parser::new();
        parser.set_input(yaml.as_bytes());
        let mut emitter = Emitter::new();
        emitter.set_output(out);
        emitter.set_unicode(true);
        let mut order = self.order.iter();
        let mut written = HashSet::new();
        // How far the events lie inside a list or map that an alias stands for.
        let mut skipped_depth = 0;
        for event in parser {
            let mut event = event?;
            match &mut event.data {
                EventData::SequenceStart { .. } | EventData::MappingStart { .. }
                    if skipped_depth > 0 =>
                {
                    skipped_depth += 1
                }
                EventData::SequenceEnd | EventData::MappingEnd if skipped_depth > 0 => {
                    skipped_depth -= 1
                }
                _ if skipped_depth > 0 => {}
                EventData::SequenceStart { anchor, .. }
                | EventData::MappingStart { anchor, .. } => {
                    let name = order
                        .next()
                        .and_then(|identity| self.names.get(identity.as_ref()?));
                    *anchor = name.cloned();
                    if let Some(name) = name
                        && !written.insert(name)
                    {
                        skipped_depth = 1;
                        event = Event::alias(name);
                    }
                    emitter.emit(event)?;
                }
                _ => emitter.emit(event)?,
            }
        }
        Ok(())
    }
}

/// `view`, which is `value` as data, in the order of writing. Only an `odict` keeps its own.
pub(super) fn in_order(value: &Value, view: View<'_>) -> Result<model::Value> {
    match view.node() {
        Node::List(views) => values::items(value)?
            .iter()
            .zip(views)
            .map(|(member, view)| in_order(member, view))
            .collect(),
        Node::Map(views) => {
            let entries = if values::is_odict(value) {
                views.collect()
            } else {
                sorted(views.collect())
            };
            let entries = entries.into_iter().map(|(key, view)| {
                Ok((
                    model::Value::from(key),
                    in_order(&member(value, key)?, view)?,
                ))
            });
            entries.collect::<Result<Map>>().map(Into::into)
        }
        _ => Ok(view.into()),
    }
}

fn member(map: &Value, key: View<'_>) -> Result<Value> {
    lookup::member(map, &values::from_data(&key.into()))?
        .ok_or_else(|| problem("YAML cannot have this kind of key"))
}

/// `entries` sorted by key, unless some keys are text and some are not.
fn sorted<'a>(entries: Vec<(View<'a>, View<'a>)>) -> Vec<(View<'a>, View<'a>)> {
    let all = |holds: fn(Node<'_>) -> bool| entries.iter().all(|(key, _)| holds(key.node()));
    if all(|key| matches!(key, Node::Str(_)))
        || all(|key| matches!(key, Node::Int(_) | Node::Float(_) | Node::Bool(_)))
    {
        python::sorted(entries)
    } else {
        entries
    }
}
