//! Reading grains as Salt prints them in JSON: objects from ids to grains, or one host's bare grains.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use salt_rs_model::{Map, MinionId, Packed, Value};
use serde::de::{Deserializer, Error, MapAccess, Visitor};

/// Grains that every minion has, and that no minion is likely to be named after.
const CORE_GRAINS: [&str; 7] = [
    "os",
    "os_family",
    "osrelease",
    "kernel",
    "kernelrelease",
    "fqdn",
    "saltversion",
];

#[derive(Default)]
pub(super) struct Returns {
    pub(super) grains: BTreeMap<MinionId, Packed>,
    /// Those that returned a message, or nothing.
    pub(super) without: Vec<MinionId>,
    /// Those whose map lacks their own id, and so may be pillar or a few chosen grains.
    pub(super) doubtful: Vec<MinionId>,
    /// Those of the doubtful whose map has no core grain either, or that have `salt-call`'s name for any host.
    pub(super) unlikely: Vec<MinionId>,
}

/// The entries of one object, each packed as soon as it is read, because one object may hold a fleet.
#[derive(Default)]
struct Object {
    entries: Vec<(String, Packed)>,
    /// The name of the entry that is being read.
    current: Option<String>,
}

impl<'de> Visitor<'de> for &mut Object {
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
            self.current = Some(name.clone());
            let value = entries
                .next_value::<Value>()?
                .pack()
                .map_err(Error::custom)?;
            self.entries.push((name, value));
            self.current = None;
        }
        Ok(())
    }
}

impl Object {
    /// The entry's value, if it is a word or a number. What a minion returns in place of grains is
    /// a sentence, a flag or null.
    fn word(&self, name: &str) -> Option<String> {
        let (_, value) = self.entries.iter().find(|(key, _)| key == name)?;
        let word = match value.view().as_int::<i128>() {
            Some(number) => number.to_string(),
            None => value.view().as_str()?.into(),
        };
        (!word.contains(' ')).then_some(word)
    }
}

impl Returns {
    fn add_object(&mut self, object: Object) -> Result<(), String> {
        if let Some(id) = object.word("id") {
            let entries = object
                .entries
                .iter()
                .map(|(name, value)| (name.as_str(), value.view()));
            return self.add(&id, Map::from_iter(entries).with("id", id.as_str()));
        }
        if let Some(grain) = CORE_GRAINS
            .iter()
            .find(|grain| object.word(grain).is_some())
        {
            return Err(format!(
                "it has the grain '{grain}' where an id should be, and no grain 'id' to say whose it is"
            ));
        }
        let is_null_id = |(name, value): &(String, Packed)| {
            name == "id" && Value::from(value.view()) == Value::Null
        };
        if object.entries.iter().any(is_null_id) {
            return Err("it has the grain 'id' with no value, so nothing says whose it is".into());
        }
        for (name, value) in object.entries {
            match Value::from(value.view()) {
                Value::Map(grains) if !grains.is_empty() => self.add(&name, grains)?,
                // `--batch` puts these beside each return.
                _ if matches!(&*name, "retcode" | "jid") => {}
                _ => self
                    .without
                    .push(MinionId::new(&name).map_err(|error| error.to_string())?),
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, grains: Map) -> Result<(), String> {
        let claimed = grains.at("id").and_then(Value::scalar_text);
        // That is what `salt-call` calls its minion.
        let is_local = name == "local";
        let id = MinionId::new(claimed.as_deref().filter(|_| is_local).unwrap_or(name));
        let id = id.map_err(|error| error.to_string())?;
        if claimed.as_deref() != Some(id.as_str()) {
            self.doubtful.push(id.clone());
            if is_local || CORE_GRAINS.iter().all(|grain| grains.at(grain).is_none()) {
                self.unlikely.push(id.clone());
            }
        }
        let grains = Value::from(grains.with("id", id.as_str())).pack();
        let grains = grains.map_err(|error| format!("the grains of '{id}': {error}"))?;
        self.grains.insert(id, grains);
        Ok(())
    }
}

pub(super) fn read(input: impl Read) -> Result<Returns, String> {
    let mut json = serde_json::Deserializer::from_reader(input);
    let mut returns = Returns::default();
    while let Err(more) = json.end() {
        if more.is_io() {
            return Err(more.to_string());
        }
        let mut object = Object::default();
        if let Err(error) = json.deserialize_any(&mut object) {
            return Err(object.current.map_or(error.to_string(), |id| {
                format!("the grains of '{id}': {error}")
            }));
        }
        returns.add_object(object)?;
    }
    if returns.grains.is_empty() {
        Err("it is no export, and holds no minion's grains".into())
    } else {
        Ok(returns)
    }
}
